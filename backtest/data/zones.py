"""From the clock that a file was written in to UTC."""

import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from backtest.data.clock import BROKER_CLOCK, DAY, HOUR, MINUTE, bar_length, day_ends, micros, stamps
from backtest.errors import InputError
from backtest.jit import Array

HISTDATA_CLOCK = "HistData"  # five hours behind London all year, though the vendor calls it EST
_MANY = 10_000
_LIKELY = ["UTC", BROKER_CLOCK, "America/New_York", "Europe/London", "Europe/Berlin", "Europe/Athens"]
_CANDIDATES = [*_LIKELY, HISTDATA_CLOCK, *(f"UTC{hours:+}" for hours in range(-11, 13) if hours)]


def find_zone(name: str) -> tuple[tzinfo, int]:
    """A zone, and how far ahead of it the named clock runs."""
    plain = name.replace(" ", "").upper()
    if plain == HISTDATA_CLOCK.upper():
        return ZoneInfo("Europe/London"), -5 * HOUR
    if match := re.fullmatch(r"(NY|UTC|GMT|)(?:([-+])(0?\d|1[0-4])(?::?([0-5]\d))?)?", plain or "?"):
        ahead = (int(match[3] or 0) * HOUR + int(match[4] or 0) * MINUTE) * (-1 if match[2] == "-" else 1)
        return ZoneInfo("America/New_York") if match[1] == "NY" else timezone(timedelta(0)), ahead
    try:
        return ZoneInfo(name), 0
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.upper() == plain:
                return ZoneInfo(known), 0
    raise InputError(
        f"'{name}' is not a clock such as UTC, UTC+2, Europe/Prague, {BROKER_CLOCK} or {HISTDATA_CLOCK}."
    )


def to_utc(times: Array, zone: str | None, source: object) -> Array:
    """`times` are in the order they were written, which tells apart the two hours that autumn repeats."""
    if zone is None:
        if not has_times_of_day(times):
            return times
        likely = suggest_zone(times)
        raise InputError(
            f"{source}: its times name no zone. Set `timezone` (data.timezone for a run, --timezone for `data`): "
            f"UTC, UTC+2, a name such as Europe/London, {BROKER_CLOCK} for the usual broker clock, or "
            f"{HISTDATA_CLOCK}." + (f" Its weekends point to {likely}." if likely else "")
        )
    clock, ahead = find_zone(zone)
    if isinstance(clock, timezone):
        return times - ahead
    if len(times) > _MANY and (quick := _by_the_hour(times - ahead, clock)) is not None:
        return quick
    local = pd.DatetimeIndex((times - ahead).view("datetime64[us]"))
    # Where the clocks change at midnight, a date still has a start.
    skipped = "NaT" if has_times_of_day(times) else "shift_forward"
    placed = local.tz_localize(clock, ambiguous="NaT", nonexistent=skipped)
    if placed.hasnans:
        with suppress(ValueError):
            placed = local.tz_localize(clock, ambiguous="infer", nonexistent=skipped)
    if placed.hasnans:
        raise InputError(
            f"{source}: {pd.Timestamp(times[placed.isna().argmax()], unit='us')} is in an hour that the clocks "
            f"of {zone} skip or repeat, so it has no one time in UTC. Is `timezone` right?"
        )
    return micros(placed)


def has_times_of_day(times: Array) -> bool:
    return bool((times[:100] % DAY).any() or (times % DAY).any())


def _by_the_hour(times: Array, clock: tzinfo) -> Array | None:
    """Look up each hour once. None if a time is in an hour during which the offset is not one and the same."""
    hours = times // HOUR
    first = hours.min()
    starts = np.arange(first, hours.max() + 1) * HOUR
    local = (pd.DatetimeIndex((starts + into).view("datetime64[us]")) for into in (0, HOUR - 1))
    begins, ends = (edge.tz_localize(clock, ambiguous="NaT", nonexistent="NaT") for edge in local)
    hours -= first
    steady = micros(ends) - micros(begins) == HOUR - 1
    return times + (micros(begins) - starts)[hours] if steady[hours].all() else None


def suggest_zone(times: Array) -> str | None:
    """The clock in which most weeks open and close as FX weeks do."""
    closes, opens = weekends(np.unique(times))
    if not len(closes):
        return None
    scores = {}
    for name in _CANDIDATES:
        clock, ahead = find_zone(name)
        local = (pd.DatetimeIndex((edge - ahead).view("datetime64[us]")) for edge in (closes, opens))
        edges = (edge.tz_localize(clock, ambiguous="NaT", nonexistent="NaT") for edge in local)
        closing, opening = (edge.fillna(stamps(closes)[0]) for edge in edges)
        scores[name] = share_of_fx_weekends(micros(closing), micros(opening))
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= 0.5 else None


def weekends(times: Array) -> tuple[Array, Array]:
    """When trading stopped and started again around each pause of about two days, for bars up to H1."""
    length, steps = bar_length(times), np.diff(times)
    rows = np.flatnonzero((steps > 44 * HOUR) & (steps < 54 * HOUR) & (length <= HOUR))
    return times[rows] + length, times[rows + 1]


def share_of_fx_weekends(closes: Array, opens: Array) -> float:
    """FX closes at 17:00 New York on Friday and opens then on Sunday; metals open an hour later."""
    days = day_ends("fx", np.array([closes.min() - 7 * DAY, closes.max() + 7 * DAY]))
    fridays = days.ends[days.weekdays == 4]
    nearest = fridays[np.searchsorted(fridays, closes - 3 * DAY)]
    sundays = days.ends[np.searchsorted(days.ends, nearest) + 2]
    on_time = (np.abs(closes - nearest) <= 20 * MINUTE) & (np.abs(opens - sundays - HOUR // 2) <= 50 * MINUTE)
    return float(on_time.mean())
