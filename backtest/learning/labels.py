"""What a network should have said, and which rows may teach it."""

import re
from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.engine.columns import on_rows
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel

UNKNOWN = np.iinfo(np.int64).max  # as the time at which a label is known


class _Pair(NamedTuple):
    values: Any  # one row for each bar; NaN where unknown
    end: Any  # for each bar, the time of the last bar that its label looks at


class Labels(_Pair):
    """It unpacks as (values, end). `weight` says how much each bar counts in training."""

    weight: Any = None

    def __new__(cls, values: Any, end: Any, weight: Any = None) -> Self:
        labels = super().__new__(cls, values, end)
        labels.weight = weight
        return labels


class Split(NamedTuple):
    train: Array  # rows
    validation: Array
    boundary: int  # the first row that is held out


def horizon_ends(bars: pd.DataFrame, horizon: int) -> pd.Series:
    return bars.index.to_series().shift(-horizon)


def forward_returns(bars: pd.DataFrame, horizon: int) -> Labels:
    return Labels(bars["close"].shift(-horizon) / bars["close"] - 1, horizon_ends(bars, horizon))


def mean_sign(closes: pd.Series, horizon: int) -> Array:
    """The mean sign of the moves over 1, 2, 4 ... and `horizon` bars. It is far less noisy than the last alone."""
    spans = {*(2**power for power in range(horizon.bit_length())), horizon}
    return np.mean([np.sign(closes.shift(-span) - closes) for span in sorted(spans)], axis=0)


def triple_barrier(bars: pd.DataFrame, distance: Any, horizon: int) -> Labels:
    """+1 if the price first rises by `distance` from the close, -1 if it first falls by it, and else 0.

    `distance` is in price, a number or one for each bar. A bar that reaches both barriers gives 0.
    """
    if not isinstance(horizon, int | np.integer) or horizon < 1:
        raise InputError(
            f"triple_barrier: `horizon` should be a whole number of bars above zero, not {horizon!r}."
        )
    if np.shape(distance) not in ((), (len(bars),)) or np.any(np.asarray(distance) < 0):
        raise InputError("triple_barrier: `distance` should be above zero: a number, or one for each bar.")
    highs, lows, closes = (frozen(bars[name], np.float64) for name in ("high", "low", "close"))
    distances = frozen(np.broadcast_to(distance, len(bars)), np.float64)
    sides, ends = _first_touches(highs, lows, closes, distances, min(int(horizon), len(bars)))
    return Labels(pd.Series(sides, bars.index), bars.index[ends])


@kernel
def _first_touches(
    highs: Array, lows: Array, closes: Array, distances: Array, horizon: int
) -> tuple[Array, Array]:
    sides, ends = np.full(len(closes), np.nan), np.arange(len(closes))
    for row in range(len(closes) - horizon):  # keeping later rows only when they touch early would bias them
        if distances[row] > 0:
            sides[row], ends[row] = 0, row + horizon
            for later in range(row + 1, row + horizon + 1):
                up, down = (
                    highs[later] >= closes[row] + distances[row],
                    lows[later] <= closes[row] - distances[row],
                )
                if up or down:
                    sides[row], ends[row] = int(up) - int(down), later
                    break
    return sides, ends


def label_ends(ends: Any, times: pd.DatetimeIndex, known: Any) -> Array:
    if isinstance(ends, pd.Series) and isinstance(ends.index, pd.DatetimeIndex):
        ends = on_rows(ends, times, "Labels.end")
    if (
        np.ndim(ends) != 1
        or not isinstance(ends := pd.Index(ends), pd.DatetimeIndex)
        or len(ends) != len(times)
    ):
        raise InputError("Labels.end should hold one time for each bar.")
    return np.where(known & ends.notna(), micros(ends), UNKNOWN)


def held_out_from(times: pd.DatetimeIndex, validation: float) -> pd.Timestamp:
    return times[min(len(times) - 1, round(len(times) * (1 - validation)))]


def purged_split(
    times: pd.DatetimeIndex, ends: Array, usable: Array, since: pd.Timestamp, alone: bool = True
) -> Split:
    """Hold out the rows from `since`, and drop training rows whose labels reach into them.

    A symbol that is not `alone` in teaching its model needs no held-out rows.
    """
    boundary = min(len(times) - 1, int(times.searchsorted(since)))
    rows = np.flatnonzero(usable & (ends <= micros(times)[-1]))
    train, held_out = rows[(rows < boundary) & (ends[rows] < since.value // 1000)], rows[rows >= boundary]
    if not len(train) or (alone and not len(held_out)):
        raise too_short(len(times))
    return Split(train, held_out, boundary)


class TooShort(InputError):
    pass


def too_short(bars: int) -> TooShort:
    return TooShort(
        f"train: its {bars:,} bars are too few to train and validate on, once each sample has a whole window "
        "of features and a known label."
    )


def as_utc(time: Any) -> Any:
    """Only year-first spellings, because 01/02/2025 is two different days."""
    if time is None:
        return None
    if not isinstance(time, date | np.datetime64) and not re.match(r"\d{4}[-./]\d", str(time)):
        raise ValueError(f"should be a date such as 2025-01-31, not {time!r}.")
    return pd.to_datetime(time, utc=True).to_pydatetime()
