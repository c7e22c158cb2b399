"""Coarser bars from finer ones."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.data.check import TICK_PRICES
from backtest.data.clock import DAY, MONTH, WEEK, Calendar, Days, day_ends, micros, stamps
from backtest.jit import Array, frozen, kernel

_MARGIN = 34  # days, which reach the start of any month
_FOLDS: dict[str, np.ufunc] = {"high": np.maximum, "low": np.minimum, "volume": np.add}


def resample(bars: pd.DataFrame, length: int, calendar: Calendar) -> pd.DataFrame:
    """Bars of `length`, counted from the start of each trading day. Other columns keep their last value."""
    times = micros(bars.index)
    firsts, openings = _bars_in(times, length, calendar)
    edges = np.append(firsts, len(times))
    columns = {name: _combined(bars[name], name, edges) for name in bars.columns if name not in TICK_PRICES}
    resampled = pd.DataFrame(columns, stamps(openings), copy=False)
    return resampled.astype({"spread": float}) if "spread" in resampled else resampled


def _combined(column: pd.Series, name: str, edges: Array) -> Any:
    if name in _FOLDS:
        values = column.to_numpy()
        folded = _FOLDS[name].reduceat(values, edges[:-1])
        return np.add.reduceat(np.nan_to_num(values), edges[:-1]) if np.isnan(folded).any() else folded
    rows = edges[:-1] if name == "open" else edges[1:] - 1
    if column.array.take(rows).isna().any():  # then the last that is known
        known = np.append(-1, np.flatnonzero(column.notna()))
        rows = known[known.searchsorted(rows, "right") - 1]
        rows[rows < edges[:-1]] = -1
    return column.array.take(rows, allow_fill=True)


def _bars_in(times: Array, length: int, calendar: Calendar) -> tuple[Array, Array]:
    starts = _starts(length, day_ends(calendar, times, _MARGIN))
    firsts, openings = _groups(frozen(times, np.int64), frozen(starts, np.int64), length)
    return firsts, openings.copy()


@kernel
def _groups(times: Array, starts: Array, length: int) -> tuple[Array, Array]:
    """The first row of each bar, and when it opens. None reaches beyond the next of `starts`."""
    firsts, openings = np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    count, period, end = 0, 0, times[0]
    for row, time in enumerate(times):
        if time >= end:
            while starts[period + 1] <= time:
                period += 1
            end = starts[period + 1]
            openings[count] = starts[period] if length > DAY else time - (time - starts[period]) % length
            firsts[count], end = row, end if length > DAY else min(end, openings[count] + length)
            count += 1
    return firsts[:count], openings[:count]


def bar_openings(times: Array, length: int, calendar: Calendar) -> Array:
    """Of the bars that `resample` would put `times` in."""
    firsts, openings = _bars_in(times, length, calendar)
    return np.repeat(openings, np.diff(firsts, append=len(times)))


def closing_times(openings: Array, length: int, calendar: Calendar) -> Array:
    """When each of the bars that `resample` made is due to be complete."""
    if length not in (WEEK, MONTH) or not len(openings):
        return openings + length
    days = day_ends(calendar, openings, _MARGIN)
    starts = _starts(length, days)
    trading = days.ends if calendar == "crypto" else days.ends[days.weekdays < 5]
    return trading[trading.searchsorted(starts[starts.searchsorted(openings, "right")], "right") - 1]


def _starts(length: int, days: Days) -> Array:
    """Of each week, month or else day."""
    if length not in (WEEK, MONTH):
        return days.ends
    dates = ((days.ends - DAY // 2) // DAY).astype("datetime64[D]")
    firsts = days.weekdays == 0 if length == WEEK else dates == dates.astype("datetime64[M]")
    return days.ends[:-1][firsts[1:]]
