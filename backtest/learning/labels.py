"""What a network should have said, and which rows may teach it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.engine.columns import on_rows
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel

UNKNOWN = np.iinfo(np.int64).max  # as the time at which a label is known


class Labels(NamedTuple):
    values: Any  # one row for each bar; NaN where unknown
    end: Any  # for each bar, the time of the last bar that its label looks at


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


def purged_split(times: pd.DatetimeIndex, ends: Array, usable: Array, validation: float) -> Split:
    """Hold out the last `validation` of the rows, and drop training rows whose labels reach into it."""
    boundary = min(len(times) - 1, round(len(times) * (1 - validation)))
    rows = np.flatnonzero(usable & (ends <= micros(times)[-1]))
    train, held_out = rows[(rows < boundary) & (ends[rows] < micros(times)[boundary])], rows[rows >= boundary]
    if not len(train) or not len(held_out):
        raise too_short(len(times))
    return Split(train, held_out, boundary)


def too_short(bars: int) -> InputError:
    return InputError(
        f"train: its {bars:,} bars are too few to train and validate on, once each sample has a whole window "
        "of features and a known label."
    )
