"""Timeframes, time zones and trading days. Times are UTC microseconds throughout."""

import re
from datetime import UTC, tzinfo
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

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
HISTDATA_CLOCK = "HistData"
NEW_YORK = "America/New_York"
# HistData calls its clock EST. It was New York's until this date, and has been five hours behind London since.
_HISTDATA_CHANGE = pd.Timestamp("2018-12-16").value // 1000
_FIRST_MONDAY = 4 * DAY  # of Unix time
_STAMP = pd.DatetimeTZDtype("us", "UTC")
_UNITS = {"D": DAY, "H": HOUR, "M": MINUTE, "S": SECOND}
_LONG_NAMES = {WEEK: ("W1", "1W", "1WK"), MONTH: ("MN1", "MN", "1MO")}


def micros(times: pd.DatetimeIndex) -> Array:
    return frozen((times if times.unit == "us" else times.as_unit("us")).asi8, np.int64)


def stamps(times: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times, dtype=_STAMP, name="time", copy=False)


def stamp(time: int) -> pd.Timestamp:
    return pd.Timestamp(time, unit="us", tz=UTC)


def distinct(*runs: Array) -> Array:
    """`np.unique` for values that come in ascending runs, as times do. It is over fifty times as fast there."""
    merged = np.sort(np.concatenate(runs), kind="stable")
    return merged[np.append(True, merged[1:] != merged[:-1])] if len(merged) else merged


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


def closings_of(openings: Array, length: int) -> Array:
    """When bars that were given at that length close. A change of the clocks moves a long bar's by an hour."""
    due = openings + length
    if length == MONTH:
        due = openings + stamps(openings + MONTH // 2).days_in_month.to_numpy(np.int64) * DAY
    following = np.append(openings[1:], np.iinfo(np.int64).max)[: len(openings)]
    return np.where(following <= due + HOUR * (length > HOUR), following, due)


def nearest_openings(times: Array, length: int) -> Array:
    """Of the bars of `length` on the UTC clock, whose weeks start on Monday. A tie goes to the earlier."""
    middles = times + (length // 2 - 1)
    if length == MONTH:
        return (
            middles.astype("datetime64[us]").astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)
        )
    return middles - (middles - (_FIRST_MONDAY if length == WEEK else 0)) % length


@lru_cache(maxsize=64)
def find_zone(name: str) -> tuple[tzinfo, int]:
    """A zone, and how far ahead of it the named clock runs."""
    plain = name.replace(" ", "").upper()
    if plain == HISTDATA_CLOCK.upper():
        return ZoneInfo("Europe/London"), -5 * HOUR
    if match := re.fullmatch(r"(NY|UTC|GMT|)(?:([-+])(0?\d|1[0-4])(?::?([0-5]\d))?)?", plain or "?"):
        ahead = (int(match[3] or 0) * HOUR + int(match[4] or 0) * MINUTE) * (-1 if match[2] == "-" else 1)
        return ZoneInfo(NEW_YORK) if match[1] == "NY" else UTC, ahead
    try:
        return ZoneInfo(name), 0
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.upper() == plain:
                return ZoneInfo(known), 0
    raise InputError(
        f"'{name}' is not a time zone such as UTC, UTC+2, Europe/Prague, {BROKER_CLOCK} or {HISTDATA_CLOCK}."
    )


def check_zone(name: str) -> str:
    find_zone(name)
    return name


def local_to_utc(
    times: Array, zone: str, repeated: bool | str = True, skipped: str = "shift_forward"
) -> Array:
    """A time that the clocks repeat is its first, and one that they skip is the next. Either may be "NaT"."""
    clock, ahead = find_zone(zone)
    if (clock, ahead) == find_zone(HISTDATA_CLOCK) and (old := times < _HISTDATA_CHANGE).any():
        utc = np.empty_like(times)
        utc[old] = local_to_utc(times[old], NEW_YORK, repeated, skipped)
        utc[~old] = local_to_utc(times[~old], zone, repeated, skipped)
        return utc
    local = pd.DatetimeIndex((times - ahead).astype("datetime64[us]"))
    return micros(local.tz_localize(clock, ambiguous=repeated, nonexistent=skipped))


class Days(NamedTuple):
    ends: Array
    weekdays: Array  # from 0 for Monday
    holidays: Array  # Christmas and New Year's Day, when FX is closed


def day_ends(calendar: Calendar, times: Array, margin: int = 2) -> Days:
    """The days of `times`, and `margin` more on each side. They end at midnight on the market's clock."""
    first, last = int(times[0] // DAY) - margin, int(times[-1] // DAY) + margin
    return _day_ends(_market_clock(calendar, times), first, last)


def _market_clock(calendar: Calendar, times: Array) -> str:
    """One whose midnight splits no session. American stocks trade until 20:00 New York, and Asia's from then."""
    if calendar != "stocks":
        return "UTC" if calendar == "crypto" else BROKER_CLOCK
    hours = np.bincount(times[:: len(times) // 10_000 + 1] % DAY // HOUR, minlength=24)
    # Midnight UTC is New York's evening, if that has bars. But it is also Tokyo's morning, and a daily bar's date.
    begins_a_day = hours[0] and (not hours[20:].any() or _holds_a_mondays_midnight(times))
    return NEW_YORK if hours[4:21].any() and not (hours[1:4].any() or begins_a_day) else BROKER_CLOCK


def _holds_a_mondays_midnight(times: Array) -> bool:
    mondays = np.arange(times[0] + (_FIRST_MONDAY - times[0]) % WEEK, times[-1] + 1, WEEK)
    return bool((times[times.searchsorted(mondays)] == mondays).any())


@lru_cache(maxsize=64)
def _day_ends(zone: str, first: int, last: int) -> Days:
    dates = pd.DatetimeIndex(np.arange(first, last).astype("datetime64[D]"))
    ends = local_to_utc(micros(dates) + DAY, zone)
    return Days(ends, dates.day_of_week.to_numpy(), np.isin(dates.month * 100 + dates.day, [101, 1225]))
