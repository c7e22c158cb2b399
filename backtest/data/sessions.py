"""A session's bar is known by its trading date, so the zone in which that was written must not matter."""

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, HOUR, MONTH, WEEK, bar_length, micros, stamps
from backtest.data.identify import Identified
from backtest.jit import Array

_FIRST_MIDNIGHT = 10 * HOUR  # in UTC, when the next date begins furthest east
_TOKYO_MIDNIGHT = 15 * HOUR  # every western exchange has opened by then
_SERVER_MIDNIGHT = 21 * HOUR  # or later; a broker's day of anything but a stock really opens then


def on_trading_dates(bars: pd.DataFrame, symbol: Identified) -> pd.DataFrame:
    """What trades round the clock keeps its times, which say when each bar really opened."""
    times, instrument = micros(bars.index), symbol.instrument
    if instrument.base or instrument.calendar == "crypto" or bar_length(times) < DAY - HOUR:
        return bars
    is_stock = instrument.calendar == "stocks" and "calendar" in symbol.sources
    if not is_stock and np.median(times % DAY) >= _SERVER_MIDNIGHT:
        return bars
    dates = session_dates(times)
    return bars.set_axis(stamps(dates)) if (dates != times).any() and np.diff(dates).all() else bars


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
