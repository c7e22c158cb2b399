"""Coarser bars from finer ones."""

from itertools import pairwise

import numpy as np
import pandas as pd

from backtest.data.check import TICK_PRICES
from backtest.data.clock import DAY, MONTH, WEEK, Calendar, Days, day_ends, micros, stamps
from backtest.jit import Array

_RULES = {"open": "first", "high": "max", "low": "min", "volume": "sum"}
_MARGIN = 34  # days, which reach the start of any month
_BLOCK = 1 << 20  # rows at a time, since grouping takes several times their memory


def resample(bars: pd.DataFrame, length: int, calendar: Calendar) -> pd.DataFrame:
    """Bars of `length`, counted from the start of each trading day. Other columns keep their last value."""
    times = micros(bars.index)
    rules = {name: _RULES.get(name, "last") for name in bars.columns if name not in TICK_PRICES}
    days = day_ends(calendar, times, _MARGIN)
    cuts = np.unique([0, *times.searchsorted(_openings(times[::_BLOCK], length, days)), len(times)])
    resampled = pd.concat(
        bars.iloc[first:last].groupby(stamps(_openings(times[first:last], length, days))).agg(rules)
        for first, last in pairwise(cuts)
    )
    return resampled.astype({"spread": float}) if "spread" in resampled else resampled


def bar_openings(times: Array, length: int, calendar: Calendar) -> Array:
    """Of the bars that `resample` would put `times` in."""
    return _openings(times, length, day_ends(calendar, times, _MARGIN))


def closing_times(openings: Array, length: int, calendar: Calendar) -> Array:
    """When each of the bars that `resample` made is due to be complete."""
    if length not in (WEEK, MONTH) or not len(openings):
        return openings + length
    days = day_ends(calendar, openings, _MARGIN)
    starts = _starts(length, days)
    trading = days.ends if calendar == "crypto" else days.ends[days.weekdays < 5]
    return trading[trading.searchsorted(starts[starts.searchsorted(openings, "right")], "right") - 1]


def _openings(times: Array, length: int, days: Days) -> Array:
    starts = _starts(length, days)
    latest = starts[starts.searchsorted(times, "right") - 1]
    return latest if length in (WEEK, MONTH) else times - (times - latest) % length


def _starts(length: int, days: Days) -> Array:
    """Of each week, month or else day."""
    if length not in (WEEK, MONTH):
        return days.ends
    dates = ((days.ends - DAY // 2) // DAY).astype("datetime64[D]")
    firsts = days.weekdays == 0 if length == WEEK else dates == dates.astype("datetime64[M]")
    return days.ends[:-1][firsts[1:]]
