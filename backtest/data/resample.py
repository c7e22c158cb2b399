"""Coarser bars from finer ones."""

import numpy as np
import pandas as pd

from backtest.data.clock import Calendar, day_ends, micros, stamps

_RULES = {"open": "first", "high": "max", "low": "min", "volume": "sum"}


def resample(bars: pd.DataFrame, length: int, calendar: Calendar) -> pd.DataFrame:
    """Bars of `length`, counted from the start of each trading day. Other columns keep their last value."""
    times = micros(bars.index)
    ends = day_ends(calendar, times).ends
    day_starts = ends[np.searchsorted(ends, times, side="right") - 1]
    openings = times - (times - day_starts) % length
    rules = {name: _RULES.get(name, "last") for name in bars.columns if name not in ("bid", "ask")}
    return bars.groupby(stamps(openings)).agg(rules)
