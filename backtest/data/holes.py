"""Where bars are missing although the market was open."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries import holiday

from backtest.data.clock import (
    DAY,
    HOUR,
    MINUTE,
    NEW_YORK,
    WEEK,
    Calendar,
    bar_length,
    day_ends,
    local_to_utc,
    micros,
)
from backtest.data.notes import written
from backtest.data.symbols import named_pair
from backtest.data.zones import rows_before_pauses, share_of_fx_weekends, weekends
from backtest.jit import Array

SHORTEST_HOLE = 15 * MINUTE  # a quiet market may have no tick for some minutes
_LISTED = 5
_LONG = 4 * DAY
# When a day's trading surely runs, from midnight in New York. Metals and many brokers pause at the rollover.
_SESSIONS = {"fx": (-6 * HOUR, 17 * HOUR), "stocks": (9 * HOUR + 30 * MINUTE, 16 * HOUR)}


class Gaps(NamedTuple):
    starts: Array  # of the holes
    ends: Array
    weekends: int
    holidays: int


def find_gaps(times: Array, calendar: Calendar, length: int | None = None) -> Gaps:
    length = max(length or bar_length(times), MINUTE)
    # A change of the clocks makes one long bar an hour longer.
    rows = rows_before_pauses(times, length + max(SHORTEST_HOLE, length // 2))
    starts, ends = times[rows] + length, times[rows + 1]
    if DAY < length < WEEK or not len(rows):  # a few daily bars, around a weekend
        return Gaps(starts[:0], ends[:0], 0, 0)
    if calendar == "crypto" or length > DAY:
        return Gaps(starts, ends, 0, 0)
    days = np.arange(times[0] // DAY - 2, times[-1] // DAY + 3).astype("datetime64[D]")
    holidays = _holidays(*(int(day.astype(object).year) for day in days[[0, -1]]))
    on_weekdays, on_workdays = (
        _open_time(starts, ends, days[np.is_busday(days, holidays=closed)], calendar, length)
        >= max(length, SHORTEST_HOLE)
        for closed in (holidays[:0], holidays)
    )
    weekend = ~on_weekdays & (ends - starts > 20 * HOUR)
    return Gaps(
        starts[on_workdays], ends[on_workdays], int(weekend.sum()), int((on_weekdays & ~on_workdays).sum())
    )


def describe_holes(gaps: Gaps) -> list[str]:
    """The longest few, and a count of the rest."""
    longest = np.sort(np.argsort(gaps.starts - gaps.ends, kind="stable")[:_LISTED])
    lines = [f"No bars from {written(gaps.starts[row])} to {written(gaps.ends[row])}." for row in longest]
    return lines + [f"Shorter holes: {len(gaps.starts) - _LISTED:,}."] * (len(gaps.starts) > _LISTED)


def describe_absences(times: Array, calendar: Calendar, start: int, end: int) -> list[str]:
    """Where bars start after `start`, stop before `end`, or have a long hole between the two."""
    length = max(bar_length(times), MINUTE)
    inside = times[slice(*times.searchsorted([start, end]))]
    starts, ends, *_ = find_gaps(np.concatenate([[start - length], inside, [end]]), calendar, length)
    # Another market's holiday is no absence, unless it takes much of the run.
    long = ends - starts > max(min(_LONG, (end - start) // 10), length)
    at_start, at_end = long & (ends <= times[0]), long & (starts > times[-1])
    holes = long & ~at_start & ~at_end
    return [
        *[f"Its bars start at {written(times[0])}, after the run does."] * bool(at_start.any()),
        *[f"Its bars end at {written(times[-1])}, before the run does."] * bool(at_end.any()),
        *describe_holes(Gaps(starts[holes], ends[holes], 0, 0))[:_LISTED],
    ]


def describe_clock(times: Array, calendar: Calendar) -> list[str]:
    closes, opens = weekends(times)
    if calendar != "fx" or len(closes) < 2 or share_of_fx_weekends(closes, opens) >= 0.7:
        return []
    return ["Its weeks often do not end at 17:00 New York, as FX weeks do. Check `timezone` and `stamp`."]


def likely_calendar(times: Array, name: str) -> Calendar:
    """For bars whose instrument is not known: by the name of their symbol or file, or by their hours."""
    pair = named_pair(name)
    if pair and not pair.startswith(("BTC", "ETH")):
        return "fx"
    if pair or "USDT" in name.upper() or (((times - 2 * DAY) % (7 * DAY) < 20 * HOUR).mean() > 0.08):
        return "crypto"  # the last test is for Saturdays
    return "fx" if len(np.unique(times % DAY // HOUR)) > 18 else "stocks"


def on_fx_weekend(times: Array) -> Array:
    """Whether the middle of each bar falls between Friday's close and Sunday's open."""
    middles = times + min(abs(bar_length(times)), DAY) // 2
    days = day_ends("fx", np.array([middles.min(), middles.max()]))
    return days.weekdays[np.searchsorted(days.ends, middles, side="right")] >= 5


def _open_time(starts: Array, ends: Array, days: Array, calendar: Calendar, length: int) -> Array:
    """How much of each gap falls in the sessions of `days`."""
    midnights = days.astype("datetime64[us]").view(np.int64)
    if not len(days):
        return np.zeros(len(starts))
    if length == DAY:  # a daily bar is stamped anywhere from the evening before to the session's opening
        first, last = (np.searchsorted(midnights, (edge + 9 * HOUR) // DAY * DAY) for edge in (starts, ends))
        return (last - first) * DAY
    edges = np.column_stack([local_to_utc(midnights + at, NEW_YORK) for at in _SESSIONS[calendar]])
    elapsed = np.cumsum(np.diff(edges, prepend=edges[:, :1]))
    return np.rint(np.interp(ends, edges.ravel(), elapsed) - np.interp(starts, edges.ravel(), elapsed))


@lru_cache(maxsize=16)
def _holidays(first_year: int, last_year: int) -> Array:
    """The days on which New York's exchanges close or close early, when FX and metals may too."""
    fixed = [(1, 1), (6, 19), (7, 4), (12, 25)]
    rules = [
        *(holiday.Holiday("", month=m, day=d, observance=holiday.nearest_workday) for m, d in fixed),
        *(holiday.Holiday("", month=m, day=d) for m, d in [(7, 3), (12, 24), (12, 31)]),
        holiday.Holiday("", month=11, day=23, offset=pd.DateOffset(weekday=holiday.FR(1))),
        holiday.USMartinLutherKingJr,
        holiday.USPresidentsDay,
        holiday.GoodFriday,
        holiday.USMemorialDay,
        holiday.USLaborDay,
        holiday.USThanksgivingDay,
    ]
    dates = [micros(rule.dates(f"{first_year}-01-01", f"{last_year}-12-31")) for rule in rules]
    return (np.concatenate(dates) // DAY).astype("datetime64[D]")
