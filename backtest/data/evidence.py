"""What a symbol's bars show of its terms: its digits, its calendar, and whether it keeps New York's sessions."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, HOUR, MINUTE, WEEK, Calendar, bar_length, day_ends, distinct
from backtest.jit import Array

_SAMPLE = 500  # prices
_MOST_POINTS = 5e8  # half of what the broker can hold, which leaves room for levels
_SATURDAY = 2 * DAY  # from the start of a week of Unix time


class Prices(NamedTuple):
    least: float
    sample: Array

    @classmethod
    def of(cls, bars: pd.DataFrame) -> "Prices":
        """The sample spans the bars, and takes in the cheapest, which may have more digits than the rest."""
        lows = bars["low"].to_numpy()
        row = int(lows.argmin())
        return cls(float(lows[row]), np.append(lows[:: len(lows) // _SAMPLE + 1], lows[row : row + 20]))

    def fit(self, point: float) -> bool:
        """Whether rounding to `point` would spare them."""
        if self.least >= 1000 * point or self._lie_on(point):
            return True
        # A stock's odd trades between cents, and the endless digits of adjusted prices, show no finer tick.
        mostly = _are_whole(self.sample[self.sample < 1000 * point] / point).mean() > 0.5
        return self.least >= 100 * point and (mostly or not self._lie_on(10.0 ** -self._most_digits()))

    def point(self, fewest_points: int) -> float:
        """Their last digit, or a finer one if the least price would otherwise have under `fewest_points`."""
        most = self._most_digits()
        fewest = max(math.ceil(math.log10(fewest_points / self.least)), 0)
        digits = next((count for count in range(fewest, most) if self._lie_on(10.0**-count)), most)
        return float(f"1e{-min(digits, math.floor(math.log10(_MOST_POINTS / self.sample.max())))}")

    def _most_digits(self) -> int:
        return max(5 - math.floor(math.log10(self.least)), 2)

    def _lie_on(self, point: float) -> bool:
        return bool(_are_whole(self.sample / point).all())


def _are_whole(points: Array) -> Array:
    """But for the error of float32."""
    return np.abs(points - np.rint(points)) <= np.minimum(1e-7 * points, 0.05)


def trades_on_weekends(times: Array) -> bool | None:
    """None if the bars are too long, or too few, to tell."""
    if (length := bar_length(times)) > DAY:
        return None
    # Friday evening in New York reaches two hours into Saturday.
    edges = np.arange(times[0] // WEEK, times[-1] // WEEK + 1) * WEEK + _SATURDAY
    saturdays = times.searchsorted(edges + DAY) - times.searchsorted(edges + 2 * HOUR * (length < DAY))
    if times[-1] - times[0] < 2 * WEEK:
        return True if saturdays.any() and times[-1] - times[0] >= WEEK else None
    return bool(np.mean(saturdays > 0) > 0.4)


def calendar_shown(times: Array) -> Calendar | None:
    """Daily bars of five days a week could be `fx` or `stocks`, so they show neither."""
    if trades_on_weekends(times):
        return "crypto"
    if (length := bar_length(times)) >= DAY or times[-1] - times[0] < 2 * DAY:
        return None
    # A stride that is prime to a day's bars visits every hour.
    step, sample = max(length, HOUR), times[:: 1 if len(times) < 50_000 else 97]
    return "fx" if np.count_nonzero(np.bincount(sample % DAY // step)) * step > 18 * HOUR else "stocks"


def keeps_us_sessions(times: Array) -> bool | None:
    """By the hours of the bars and the holidays that they keep. None if they neither show nor deny it."""
    if (length := bar_length(times)) > DAY or len(times) < 2:
        return None
    if trades_on_weekends(times):
        return False
    if length == DAY:
        days = times // DAY
        # Some stamp a day's bar on the evening before.
        return _keeps_us_holidays(days + ((days % 7 == 3).mean() > 0.1))
    ends = day_ends("fx", times).ends
    opens = (times - ends[ends.searchsorted(times) - 1] + 17 * HOUR) % DAY
    if np.mean((opens + length <= 4 * HOUR) | (opens > 20 * HOUR)) > 0.01:
        return False
    if _keeps_us_holidays(distinct((times - 5 * HOUR) // DAY)) is False:
        return False
    return True if opens.min() <= 10 * HOUR + 30 * MINUTE and opens.max() + length >= 15 * HOUR else None


def _keeps_us_holidays(days: Array) -> bool | None:
    dates = days[[0, -1]].astype("datetime64[D]")
    holidays = _us_holidays(*dates.astype("datetime64[Y]").astype(int).tolist())
    if not len(holidays := holidays[(holidays >= days[0]) & (holidays <= days[-1])]):
        return None
    if np.mean(days[days.searchsorted(holidays)] == holidays) <= 0.1:
        return True
    # Bars on every weekday have been filled in. Those with other days off are another country's.
    return False if len(days) <= np.busday_count(*dates) else None


@lru_cache(maxsize=64)
def _us_holidays(first: int, last: int) -> Array:
    """Presidents', Memorial and Labor Day and Thanksgiving, which few others keep. Years and days are from 1970."""
    januaries = np.arange(first, last + 1).astype("datetime64[Y]").astype("datetime64[M]")
    rules = (1, 2, "Mon"), (5, -1, "Mon"), (8, 0, "Mon"), (10, 3, "Thu")
    days = [np.busday_offset(januaries + month, week, "forward", day) for month, week, day in rules]
    return np.concatenate(days).astype(np.int64)
