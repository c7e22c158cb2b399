"""Which bars the times of an order list or a table of predictions mean."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from backtest.data.clock import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    NEW_YORK,
    SECOND,
    WEEK,
    Calendar,
    find_zone,
    local_to_utc,
    micros,
    stamps,
)
from backtest.data.instruments import Instrument
from backtest.jit import Array

# One for each rule of summer time. Any other clock is a fixed offset from one of these.
_CLOCKS = (
    *("UTC", NEW_YORK, "Europe/London", "Australia/Sydney", "Pacific/Auckland"),
    *("America/Santiago", "America/Sao_Paulo", "Asia/Jerusalem", "Africa/Cairo"),
)
_LENGTHS = (
    *(MONTH, WEEK, 5 * DAY, 3 * DAY, 2 * DAY, DAY),
    *(HOUR * count for count in (12, 8, 6, 4, 3, 2, 1)),
    *(MINUTE * count for count in (30, 20, 15, 10, 5, 3, 2, 1)),
    *(SECOND * count for count in (5, 3, 2)),
)
_FINEST_OFFSET = 15 * MINUTE  # of a zone or a session
# The currencies of the markets that are open at America's midnight.
_EASTERN = ("AUD", "CNH", "CNY", "HKD", "INR", "JPY", "KRW", "NZD", "SGD", "THB")
_FIRST_MIDNIGHT = 10 * HOUR  # in UTC, when the next date begins furthest east
_SAMPLE = 2000  # rows


class Grid(NamedTuple):
    """Longer bars, at whose openings a table's rows lie."""

    length: int
    chance: float  # that as many rows, picked at random among the shorter bars, would lie there
    is_usual: bool  # every row is on it, and platforms make such bars


def longer_grids(times: Array, bars: Array, length: int, zone: str) -> Iterator[Grid]:
    """Those that the ascending `times` fit, longest first. `bars` are the openings of bars of `length`."""
    if not len(times) or np.count_nonzero(np.diff(times) <= length) > len(times) / 2:
        return
    rng = np.random.default_rng(0)  # every nth row could be a grid of its own
    times, some = (one if len(one) <= _SAMPLE else rng.choice(one, _SAMPLE) for one in (times, bars))
    # Each time with that of the bar before it, since after a pause a longer bar's first one opens late.
    pairs = [np.stack([_bar_before(one, bars, length), one]) for one in (times, some)]
    clocks = [[_on_the_wall(pair, clock) for pair in pairs] for clock in dict.fromkeys((zone, *_CLOCKS))]
    for longer in (one for one in _LENGTHS if one > length and (one % length == 0 or one == MONTH)):
        for ours, theirs in clocks[: 1 if longer <= 30 * MINUTE else None]:
            phase = _commonest(ours[1] % longer)[0]
            fitting, share = (_open_a_bar(one, longer, phase) for one in (ours, theirs))
            if fitting.mean() >= 0.9 and share.mean() < 0.7:
                chance = float(max(share.mean(), length / longer) ** (fitting.sum() - 1))
                yield Grid(longer, chance, bool(fitting.all()) and _is_usual(longer, phase))


def closings(openings: Array, length: int, zone: str) -> Array:
    """When bars of `length` that open at these ascending times have closed, on whichever clock they keep."""
    if length <= HOUR or not len(openings):
        return openings + length
    walls = {clock: _on_the_wall(openings, clock) for clock in (zone, *_CLOCKS)}
    steadiness = {clock: _commonest(wall % min(length, DAY))[1] for clock, wall in walls.items()}
    ends = [
        local_to_utc(_next_month(wall) if length == MONTH else wall + length, clock)
        for clock, wall in walls.items()
        if steadiness[clock] == max(steadiness.values())
    ]
    return np.max([*ends, *[openings + length] * (length < DAY)], axis=0)  # those may keep no wall clock


def first_knowing(
    openings: Array, known: Array, bars: Array, length: int, calendar: Calendar
) -> tuple[Array, Array]:
    """Some of the longer bars, and for each the first of `bars`, of `length`, at whose close it is `known`."""
    due = known
    if length >= DAY and calendar != "crypto":  # a week that ends on Sunday is complete on Friday
        last_days = ((known - DAY // 2) // DAY).astype("datetime64[D]")
        weekend = (last_days - np.busday_offset(last_days, 0, "backward")).astype(np.int64)
        due = known - weekend * (DAY + HOUR)
    rows = np.maximum(bars.searchsorted(due - length), bars.searchsorted(known) - 1)
    kept = np.flatnonzero((bars.searchsorted(openings) < bars.searchsorted(known)) & (rows < len(bars)))
    kept = kept[np.diff(rows[kept], append=-1) != 0]  # the newest of those that become known together
    return kept, bars[rows[kept]]


def are_dated(bars: Array, instrument: Instrument) -> bool:
    """Whether these are sessions' bars, which a run knows by midnight UTC of their dates."""
    return not (instrument.base or instrument.calendar == "crypto" or (bars[:100] % DAY).any())


def order_times(times: Array, bars: Array, instrument: Instrument) -> Array:
    """Where bars are dated, an order at a midnight in any zone is for the session that follows it."""
    if not are_dated(bars, instrument):
        return times
    hours = times % DAY
    in_the_east = (hours >= _FIRST_MIDNIGHT) & (hours % (30 * MINUTE) == 0)
    in_america = (hours <= 6 * HOUR) & (hours % HOUR == 0) & (instrument.currency not in _EASTERN)
    return np.where(in_the_east | in_america, times - hours + DAY * in_the_east, times)


def bar_dates(times: Array, bars: Array, instrument: Instrument) -> Array:
    """The bars that `times` name, if those are dated and these are their stamps in some zone."""
    if not are_dated(bars, instrument) or len(np.unique(hours := times % DAY)) > 2:  # summer's and winter's
        return times
    same_day = times - hours
    at_new_yorks_opening = _on_the_wall(times, NEW_YORK) % DAY == 9 * HOUR + 30 * MINUTE
    next_day = same_day + DAY * ((hours >= _FIRST_MIDNIGHT) & ~at_new_yorks_opening)
    # Of two readings that fit, the later cannot be early.
    inside = (same_day >= bars[0]) & (next_day <= bars[-1])
    return max((next_day, same_day), key=lambda dates: np.isin(dates[inside], bars).sum())


def _bar_before(times: Array, bars: Array, length: int) -> Array:
    rows = bars.searchsorted(times)
    return np.where((rows > 0) & (bars.take(rows, mode="clip") == times), bars[rows - 1], times - length)


def _on_the_wall(times: Array, zone: str) -> Array:
    clock, ahead = find_zone(zone)
    return micros(stamps(times.ravel()).tz_convert(clock).tz_localize(None)).reshape(times.shape) + ahead


def _commonest(values: Array) -> tuple[int, int]:
    """And its count."""
    found, counts = np.unique(values, return_counts=True)
    return int(found[counts.argmax()]), int(counts.max())


def _open_a_bar(pairs: Array, length: int, phase: int) -> Array:
    before, own = _months(pairs) if length == MONTH else (pairs - phase) // length
    return before != own


def _is_usual(longer: int, phase: int) -> bool:
    if longer == WEEK:  # from Saturday evening to Monday's session; Unix time starts on a Thursday
        return 2.5 * DAY < phase < 4.7 * DAY
    if longer > DAY:
        return longer == MONTH
    is_offered = longer >= 5 * MINUTE or longer == MINUTE
    return is_offered and phase % (longer if longer < HOUR else _FINEST_OFFSET) == 0


def _months(times: Array) -> Array:
    """A month may open on the evening before its first day."""
    return (times + (DAY - _FIRST_MIDNIGHT)).astype("datetime64[us]").astype("datetime64[M]")


def _next_month(times: Array) -> Array:
    first, following = (
        (_months(times) + ahead).astype("datetime64[us]").astype(np.int64) for ahead in (0, 1)
    )
    # No session opens after 15:00, so such a time is the evening before a day.
    return following + times % DAY - DAY * ((times < first) | (times % DAY >= 15 * HOUR))
