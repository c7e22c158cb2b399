"""Timeframes and trading days. Times are UTC microseconds throughout."""

import re
from datetime import UTC
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from backtest.errors import InputError
from backtest.jit import Array, frozen

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 31 * DAY  # at its longest, so that no bar is taken to have closed before it has

Calendar = Literal["fx", "crypto", "stocks"]
DAYS_A_YEAR: dict[Calendar, int] = {"fx": 260, "crypto": 365, "stocks": 252}
BROKER_CLOCK = "NY+7"  # its midnight is the FX rollover
_STAMP = pd.DatetimeTZDtype("us", "UTC")
_UNITS = {"D": DAY, "H": HOUR, "M": MINUTE, "S": SECOND}
_LONG_NAMES = {WEEK: ("W1", "1W", "1WK"), MONTH: ("MN1", "MN", "1MO")}


def micros(times: pd.DatetimeIndex) -> Array:
    return frozen((times if times.unit == "us" else times.as_unit("us")).asi8, np.int64)


def stamps(times: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times, dtype=_STAMP, name="time", copy=False)


def stamp(time: int) -> pd.Timestamp:
    return pd.Timestamp(time, unit="us", tz=UTC)


def timeframe_length(name: str) -> int:
    """The length of a bar of `M1`, `M5`, `H4`, `D1`, `W1`, `MN1` and the like."""
    for length, names in _LONG_NAMES.items():
        if name.upper() in names:
            return length
    spelt = re.sub(r"^(\d+)(s|m|[hH]|[dD])(?:in)?$", r"\2\1", name)  # 5m and 1h too; 1M is a month elsewhere
    match = re.fullmatch(r"([SMHD])([1-9]\d*)", spelt.upper())
    if not match or DAY % (length := _UNITS[match[1]] * int(match[2])):
        raise InputError(
            f"'{name}' is not a timeframe that divides a day, such as M1, M15, H4 or D1, nor W1 or MN1."
        )
    return length


def timeframe_name(length: int) -> str:
    if length in _LONG_NAMES:
        return _LONG_NAMES[length][0]
    letter, unit = next((pair for pair in _UNITS.items() if length % pair[1] == 0), ("S", SECOND))
    return f"{letter}{length / unit:g}"


def bar_length(times: Array) -> int:
    """The commonest step between bars, from a sample that spans them all."""
    if len(times) < 2:
        return MINUTE
    rows = np.arange(0, len(times) - 1, max(1, len(times) // 1000))
    steps, counts = np.unique(times[rows + 1] - times[rows], return_counts=True)
    step = int(steps[counts.argmax()])
    # Months differ in length, and holidays and changes of the clocks move a week's or a month's first day.
    return WEEK if 6 * DAY <= step <= 8 * DAY else MONTH if 27 * DAY <= step <= 35 * DAY else step


def check_zone(name: str) -> str:
    if name.upper() in (BROKER_CLOCK, "UTC"):
        return name.upper()
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise InputError(f"'{name}' is not a zone such as UTC, Europe/Prague or {BROKER_CLOCK}.") from None


def local_to_utc(times: Array, zone: str) -> Array:
    """For times of day that we choose. One that the clocks repeat is its first; one they skip, the next."""
    if zone == BROKER_CLOCK:
        times, zone = times - 7 * HOUR, "America/New_York"
    local = pd.DatetimeIndex(times.astype("datetime64[us]"))
    return micros(local.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward"))


class Days(NamedTuple):
    ends: Array
    weekdays: Array  # from 0 for Monday
    holidays: Array  # Christmas and New Year's Day, when FX is closed


def day_ends(calendar: Calendar, times: Array) -> Days:
    """The days around `times`. They end at midnight UTC for crypto, and else 17:00 New York."""
    return _day_ends(calendar == "crypto", int(times[0] // DAY) - 2, int(times[-1] // DAY) + 2)


@lru_cache(maxsize=64)
def _day_ends(at_midnight: bool, first: int, last: int) -> Days:
    dates = pd.DatetimeIndex(np.arange(first, last).astype("datetime64[D]"))
    ends = local_to_utc(micros(dates) + DAY, "UTC" if at_midnight else BROKER_CLOCK)
    return Days(ends, dates.day_of_week.to_numpy(), np.isin(dates.month * 100 + dates.day, [101, 1225]))
