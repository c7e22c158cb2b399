"""The `leave_out` setting: the UTC dates whose bars the user does without."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, micros
from backtest.data.notes import Checked, Note
from backtest.jit import Array

_TO = ".."
_LISTED = 20  # dates


def as_dates(given: Any) -> tuple[str, ...]:
    """Each is a date, or a span of them such as `2020-04-20..2020-04-21`, which may lack an end."""
    listed = given if isinstance(given, list | tuple) else str(given or "").replace(",", " ").split()
    try:
        spans = tuple(str(one).strip() for one in listed)
        if all(first <= last for first, last in map(_ends, spans)):
            return spans
    except ValueError:
        pass
    raise ValueError(
        f"should be dates such as 2020-04-20, or spans such as 2020-04-20..2020-04-24; not {given!r}."
    )


def without_dates(frame: pd.DataFrame, spans: tuple[str, ...]) -> Checked:
    if not spans:
        return Checked(frame, [])
    days = (times := micros(frame.index)).astype("datetime64[us]").astype("datetime64[D]")
    out = np.any([(days >= first) & (days <= last) for first, last in map(_ends, spans)], axis=0)
    return Checked(frame[~out], [Note("Bars that `leave_out` names", times[out])])


def how_to_leave_out(damaged: Array, spans: tuple[str, ...]) -> str:
    days = np.unique(damaged // DAY).astype("datetime64[D]").astype(str).tolist()
    more = days if len(days) <= _LISTED else [f"{days[0]}{_TO}{days[-1]}"]
    return (
        f"Mend the bars, or to go on without those days, set `leave_out` to {','.join([*spans, *more])} "
        "(data.leave_out for a run, --leave-out for `data`)."
    )


def _ends(span: str) -> tuple[np.datetime64, np.datetime64]:
    first, last = span.split(_TO) if _TO in span else (span, span)
    return (
        np.datetime64(date.fromisoformat(first) if first else date.min),
        np.datetime64(date.fromisoformat(last) if last else date.max),
    )
