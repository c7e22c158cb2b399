"""Timeframes and trading days. Times are UTC microseconds throughout."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from backtest.errors import InputError
from backtest.jit import Array, frozen

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

Calendar = Literal["fx", "crypto"]
DAYS_A_YEAR: dict[Calendar, int] = {"fx": 260, "crypto": 365}
_UNITS = {"D": DAY, "H": HOUR, "M": MINUTE, "S": SECOND}


def micros(times: pd.DatetimeIndex) -> Array:
    return frozen(times.values.astype("datetime64[us]", copy=False).view(np.int64), np.int64)


def stamps(times: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times, dtype="datetime64[us, UTC]", name="time", copy=False)


def timeframe_length(name: str) -> int:
    """The length of a bar of `M1`, `M5`, `H4`, `D1` and the like."""
    match = re.fullmatch(r"([SMHD])([1-9]\d*)", name.upper())
    if not match or DAY % (length := _UNITS[match[1]] * int(match[2])):
        raise InputError(f"'{name}' is not a timeframe that divides a day, such as M1, M15, H4 or D1.")
    return length


def timeframe_name(length: int) -> str:
    letter, unit = next((pair for pair in _UNITS.items() if length % pair[1] == 0), ("S", SECOND))
    return f"{letter}{length / unit:g}"


def bar_length(times: Array) -> int:
    """The commonest step between bars, from a sample that spans them all."""
    if len(times) < 2:
        return MINUTE
    rows = np.arange(0, len(times) - 1, max(1, len(times) // 1000))
    steps, counts = np.unique(times[rows + 1] - times[rows], return_counts=True)
    return int(steps[counts.argmax()])


def day_ends(calendar: Calendar, times: Array) -> tuple[Array, pd.DatetimeIndex]:
    """When each day around `times` ends, and its date: 17:00 New York for FX, midnight UTC for crypto."""
    dates = pd.DatetimeIndex(np.arange(times[0] // DAY - 2, times[-1] // DAY + 2).astype("datetime64[D]"))
    if calendar == "crypto":
        return micros(dates) + DAY, dates
    return micros((dates + pd.Timedelta(hours=17)).tz_localize("America/New_York")), dates
