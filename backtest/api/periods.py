"""The `train` and `test` sections, and the bars that each of them means."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import field_validator

from backtest.data.clock import WEEK, micros
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.labels import as_utc
from backtest.settings import Section

_EARLIEST, _LATEST = -(2**62), 2**62
_TEST_SHARE = 0.2


class Period(Section):
    """In UTC unless a time names its offset. The end is excluded."""

    start: datetime | None = None
    end: datetime | None = None

    _are_times = field_validator("start", "end", mode="before")(as_utc)


class Span(NamedTuple):
    start: int
    end: int

    def __str__(self) -> str:
        start = "the first bar" if self.start == _EARLIEST else _day_or_time(self.start)
        return f"{start} to {'the last bar' if self.end == _LATEST else _day_or_time(self.end)}"

    def cut(self, bars: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        return {
            symbol: frame.iloc[slice(*micros(frame.index).searchsorted(self))]
            for symbol, frame in bars.items()
        }

    def holds_any(self, bars: pd.DataFrame) -> bool:
        first, last = micros(bars.index).searchsorted(self)
        return bool(last > first)

    def period(self) -> Period:
        start, end = (
            None if abs(time) == _LATEST else pd.Timestamp(time, unit="us", tz="UTC") for time in self
        )
        return Period(start=start, end=end)

    def with_warm_up(self) -> "Span":
        return Span(_EARLIEST, self.end)


def _day_or_time(time: int) -> str:
    return f"{pd.Timestamp(time, unit='us'):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def span_of(period: Period) -> Span:
    start, end = (
        None if time is None else round(time.timestamp() * 1e6) for time in (period.start, period.end)
    )
    return Span(_EARLIEST if start is None else start, _LATEST if end is None else end)


def end_of_both(train: Period, test: Period) -> int:
    """No bar from this time on is used. A training period without an end stops at the test, unless it follows it."""
    training, testing = span_of(train), span_of(test)
    return max(training.end, testing.end) if train.end or training.start >= testing.end else testing.end


def choose_periods(
    train: Period, test: Period, bars: Mapping[str, pd.DataFrame], learns: bool
) -> tuple[Span | None, Span]:
    """The training period, if the strategy learns, and the test period. What is not given takes what is left.

    Symbols may start late and end early, so the bars of any one will do.
    """
    training, testing = span_of(train), span_of(test)
    for name, span in (("train", training), ("test", testing)):
        if span.start >= span.end:
            raise InputError(f"{name}: the period from {span} is empty. Its end should be after its start.")
    if test.start is None and train.end is not None and training.end < testing.end:
        testing = Span(training.end, testing.end)
    elif test.start is None and train.end is None and learns:
        both = Span(training.start, testing.end)
        require_bars("train", both, bars)
        times = common_clock(both.cut(bars).values())
        testing = Span(int(times[int(len(times) * (1 - _TEST_SHARE))]), testing.end)
    if train.end is None and training.start < testing.start:
        training = Span(training.start, testing.start)
    if (learns or train != Period()) and training.start < testing.end and testing.start < training.end:
        raise InputError(
            f"The test period ({testing}) overlaps the training period ({training}). "
            "A model must be tested on bars that it has not seen."
        )
    if learns:
        require_bars("train", training, bars)
    require_bars("test", testing, bars)
    return training if learns else None, testing


def common_clock(frames: Iterable[pd.DataFrame]) -> Array:
    """The times of the symbol with most bars, and of others where they start well before it or end well after."""
    times, *others = sorted((micros(bars.index) for bars in frames), key=len, reverse=True)
    for own in filter(len, others):
        if own[0] < times[0] - WEEK or own[-1] > times[-1] + WEEK:
            times = np.concatenate([own[own < times[0]], times, own[own > times[-1]]])
    return times


def require_bars(name: str, span: Span, bars: Mapping[str, pd.DataFrame]) -> None:
    if not any(map(span.holds_any, bars.values())):
        symbol = max(bars, key=lambda symbol: len(bars[symbol]))
        times = micros(bars[symbol].index)
        raise InputError(
            f"{name}: {symbol} has no bars from {span}, so the period is empty. "
            f"Its bars run from {Span(times[0], times[-1])}. Change `{name}`, or leave it out."
        )
