"""Coarser bars from finer ones."""

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, MONTH, WEEK, Calendar, day_ends, micros, stamps
from backtest.jit import Array

_RULES = {"open": "first", "high": "max", "low": "min", "volume": "sum"}


def resample(bars: pd.DataFrame, length: int, calendar: Calendar) -> pd.DataFrame:
    """Bars of `length`, counted from the start of each trading day. Other columns keep their last value."""
    times = micros(bars.index)
    if length in (WEEK, MONTH):
        openings = _long_bars(times, length, calendar)[0]
    else:
        ends = day_ends(calendar, times).ends
        day_starts = ends[np.searchsorted(ends, times, side="right") - 1]
        openings = times - (times - day_starts) % length
    rules = {name: _RULES.get(name, "last") for name in bars.columns if name not in ("bid", "ask")}
    return bars.groupby(stamps(openings)).agg(rules)


def closing_times(openings: Array, length: int, calendar: Calendar) -> Array:
    """When each of the bars that `resample` made is due to be complete."""
    return _long_bars(openings, length, calendar)[1] if length in (WEEK, MONTH) else openings + length


def _long_bars(times: Array, length: int, calendar: Calendar) -> tuple[Array, Array]:
    """The start of the week or month that each time's trading day is in, and the end of its last trading day."""
    if not len(times):
        return times, times
    ends, weekdays, _ = day_ends(calendar, np.array([times[0] - MONTH, times[-1] + MONTH]))
    dates = ((ends - 1) // DAY).astype("datetime64[D]")
    firsts = weekdays == 0 if length == WEEK else dates == dates.astype("datetime64[M]")
    starts = ends[:-1][firsts[1:]]
    rows = starts.searchsorted(times, "right")
    trading = ends if calendar == "crypto" else ends[weekdays < 5]
    return starts[rows - 1], trading[trading.searchsorted(starts[rows], "right") - 1]
