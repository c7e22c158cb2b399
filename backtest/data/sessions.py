"""A session's bar is known by its trading date, so the zone in which that was written must not matter."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, HOUR, MONTH, WEEK, bar_length, micros, nearest_openings, stamps
from backtest.data.identify import Identified
from backtest.errors import InputError
from backtest.jit import Array
from backtest.settings import for_symbol

_FIRST_MIDNIGHT = 10 * HOUR  # in UTC, when the next date begins furthest east
_FIRST_FRIDAY, _FIRST_SUNDAY = DAY, 3 * DAY  # of Unix time
_TOKYO_MIDNIGHT = 15 * HOUR  # every western exchange has opened by then
_SERVER_MIDNIGHT = 21 * HOUR  # or later; a broker's day of anything but a stock really opens then


def on_trading_dates(bars: pd.DataFrame, symbol: Identified, stamp: str | None) -> pd.DataFrame:
    """What trades round the clock keeps its times, if they can be when each bar really opened."""
    times, instrument = micros(bars.index), symbol.instrument
    if (length := bar_length(times)) < DAY - HOUR:
        return bars
    dates, is_coin = session_dates(times), instrument.calendar == "crypto"
    is_stock = instrument.calendar == "stocks" and "calendar" in symbol.sources
    is_late = not is_stock and np.median(times % DAY) >= _SERVER_MIDNIGHT
    # A broker's day opens on the evening before its date. At that hour of the date itself, the day has closed.
    is_the_eve = np.median(dates - times) > 0
    if length == MONTH and np.median(dates - _first_of_month(dates)) >= 24 * DAY:
        dates = _first_of_month(dates)
    elif stamp == "close" and _are_sundays(times):
        dates = times - 6 * DAY
    elif length == WEEK and not is_coin and np.mean((dates - _FIRST_FRIDAY) % WEEK <= DAY) > 0.8:
        dates = nearest_openings(dates - 3 * DAY, WEEK)
    elif instrument.base and not is_coin and length == DAY and is_late and not is_the_eve:
        dates = times - DAY
    elif instrument.base or is_coin or (is_late and is_the_eve):
        return bars
    return bars.set_axis(stamps(dates)) if (dates != times).any() and np.diff(dates).all() else bars


def refuse_unclear_weeks(bars: Mapping[str, pd.DataFrame], stamp: str | Mapping[str, str] | None) -> None:
    """A Sunday may begin a week, as vendors have it, or end one, as pandas does. It matters beside other bars."""
    if len(bars) < 2:
        return
    clocks = {symbol: micros(own.index) for symbol, own in bars.items()}
    sundays = [symbol for symbol, times in clocks.items() if len(times) > 1 and _are_sundays(times)]
    if len(sundays) < len(bars) and (unclear := [one for one in sundays if not for_symbol(stamp, one)]):
        raise InputError(
            f"The weekly bars of {unclear[0]} are dated on Sundays, which may begin or end each week. Say which: "
            f"`data.stamp: {{{unclear[0]}: open}}`, or `close` if pandas resampled them."
        )


def _are_sundays(times: Array) -> bool:
    return times[-1] % WEEK == _FIRST_SUNDAY and bool((times % WEEK == _FIRST_SUNDAY).all())


def _first_of_month(times: Array) -> Array:
    return times.astype("datetime64[us]").astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


def session_dates(times: Array) -> Array:
    """Midnight UTC of the trading date of each daily, weekly or monthly bar, however its time was written.

    A time late in the UTC day is either a session in the west or the next date's midnight in the east. Only one
    of the two puts the bars on weekdays, on Mondays, or on the first of the month.
    """
    same_day, length = times // DAY, bar_length(times)
    next_day = same_day + (times % DAY >= _FIRST_MIDNIGHT)

    def fitting(days: Array) -> int:
        dates = days.astype("datetime64[D]")
        if length == MONTH:
            return int((dates == dates.astype("datetime64[M]")).sum())
        return int(np.is_busday(dates, "Mon" if length == WEEK else "1111100").sum())

    lead = fitting(next_day) - fitting(same_day)
    is_eastern = lead > 0 or (lead == 0 and (times % DAY).max() >= _TOKYO_MIDNIGHT)
    return DAY * (next_day if is_eastern else same_day)
