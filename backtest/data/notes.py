"""What was done to a file's bars, kept so that a report can say it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.jit import Array

ALWAYS = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class Note(NamedTuple):
    text: str
    times: Array | None = None  # of the bars that it is about; None for all of them

    def within(self, index: pd.DatetimeIndex) -> "Note":
        return self if self.times is None else Note(self.text, self.times[np.isin(self.times, micros(index))])


class Checked(NamedTuple):
    bars: pd.DataFrame
    notes: list[Note]


def sentences(notes: Iterable[Note], start: int = ALWAYS[0], end: int = ALWAYS[1]) -> list[str]:
    """One for each kind of note that touches the span."""
    kinds: dict[str, list[Array]] = {}
    for text, times in notes:
        if times is None:
            kinds[text] = []
        elif len(inside := times[(times >= start) & (times < end)]):
            kinds.setdefault(text, []).append(inside)
    return [
        f"{text}: {sum(map(len, parts)):,}, the first at {written(min(map(np.min, parts)))}."
        if parts
        else f"{text}."
        for text, parts in kinds.items()
    ]


def written(time: int) -> str:
    return f"{pd.Timestamp(time, unit='us'):%Y-%m-%d %H:%M:%S}".removesuffix(":00") + " UTC"
