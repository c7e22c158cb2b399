"""From the clock that a file was written in to UTC."""

from contextlib import suppress
from datetime import UTC

import numpy as np
import pandas as pd

from backtest.data.clock import (
    BROKER_CLOCK,
    DAY,
    HISTDATA_CLOCK,
    HOUR,
    MINUTE,
    NEW_YORK,
    bar_length,
    day_ends,
    distinct,
    find_zone,
    local_to_utc,
)
from backtest.errors import InputError
from backtest.jit import Array

_NO_TIME = pd.NaT.value
_MANY, _BLOCK = 10_000, 1 << 20
_LIKELY = ["UTC", BROKER_CLOCK, NEW_YORK, "Europe/London", "Europe/Berlin", "Europe/Athens"]
_CANDIDATES = [*_LIKELY, HISTDATA_CLOCK, *(f"UTC{hours:+}" for hours in range(-11, 13) if hours)]


def to_utc(times: Array, zone: str | None, source: object) -> Array:
    """`times` are in the order they were written, which tells apart the two hours that autumn repeats."""
    if zone is None:
        if not has_times_of_day(times):
            return times
        likely = suggest_zone(times)
        raise InputError(
            f"{source}: its times name no zone. Set `timezone` (data.timezone for a run, --timezone for `data`): "
            f"UTC, UTC+2, a name such as Europe/London, {BROKER_CLOCK} for most MetaTrader servers, or "
            f"{HISTDATA_CLOCK}." + (f" Its weekends point to {likely}." if likely else "")
        )
    clock, ahead = find_zone(zone)
    if clock is UTC:
        return times - ahead
    if len(times) > _MANY and (quick := _by_the_hour(times, zone)) is not None:
        return quick
    # Where the clocks change at midnight, a date still has a start.
    skipped = "NaT" if has_times_of_day(times) else "shift_forward"
    placed = local_to_utc(times, zone, "NaT", skipped)
    if _NO_TIME in placed:
        with suppress(ValueError):
            placed = local_to_utc(times, zone, "infer", skipped)
    if _NO_TIME in placed:
        raise InputError(
            f"{source}: {pd.Timestamp(times[placed.argmin()], unit='us')} is in an hour that the clocks "
            f"of {zone} skip or repeat, so it has no one time in UTC. Is `timezone` right?"
        )
    return placed


def has_times_of_day(times: Array) -> bool:
    return bool((times[:100] % DAY).any() or (times % DAY).any())


def _by_the_hour(times: Array, zone: str) -> Array | None:
    """Look up each hour once. None if a time is in an hour during which the offset is not one and the same."""
    hours = times // HOUR
    first = hours.min()
    starts = np.arange(first, hours.max() + 1) * HOUR
    begins, ends = (local_to_utc(starts + into, zone, "NaT", "NaT") for into in (0, HOUR - 1))
    hours -= first
    steady = ends - begins == HOUR - 1
    return times + (begins - starts)[hours] if steady[hours].all() else None


def suggest_zone(times: Array) -> str | None:
    """The clock in which most weeks open and close as FX weeks do."""
    closes, opens = weekends(distinct(times))
    if not len(closes):
        return None
    scores = {
        name: share_of_fx_weekends(local_to_utc(closes, name), local_to_utc(opens, name))
        for name in _CANDIDATES
    }
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= 0.5 else None


def weekends(times: Array) -> tuple[Array, Array]:
    """When trading stopped and started again around each pause of about two days, for bars up to H1."""
    length, rows = bar_length(times), rows_before_pauses(times, 44 * HOUR + 1)
    rows = rows[(times[rows + 1] - times[rows] < 54 * HOUR) & (length <= HOUR)]
    return times[rows] + length, times[rows + 1]


def rows_before_pauses(times: Array, shortest: int) -> Array:
    """A block at a time, since a year of ticks leaves no room for a copy."""
    blocks = range(0, len(times) + 1, _BLOCK)
    return np.concatenate(
        [at + np.flatnonzero(np.diff(times[at : at + _BLOCK + 1]) >= shortest) for at in blocks]
    )


def share_of_fx_weekends(closes: Array, opens: Array) -> float:
    """FX closes at 17:00 New York on Friday and opens then on Sunday; metals open an hour later."""
    days = day_ends("fx", np.array([closes.min() - 7 * DAY, closes.max() + 7 * DAY]))
    fridays = days.ends[days.weekdays == 4]
    nearest = fridays[np.searchsorted(fridays, closes - 3 * DAY)]
    sundays = days.ends[np.searchsorted(days.ends, nearest) + 2]
    on_time = (np.abs(closes - nearest) <= 20 * MINUTE) & (np.abs(opens - sundays - HOUR // 2) <= 50 * MINUTE)
    return float(on_time.mean())
