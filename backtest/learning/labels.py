"""What a network should have said, and which rows may teach it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.errors import InputError
from backtest.jit import Array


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


def purged_split(times: pd.DatetimeIndex, ends: Any, usable: Array, validation: float) -> Split:
    """Hold out the last `validation` of the rows, and drop training rows whose labels reach into it."""
    if isinstance(ends, pd.Series) and isinstance(ends.index, pd.DatetimeIndex):
        ends = ends.reindex(times)
    ends = pd.Index(ends)
    if not isinstance(ends, pd.DatetimeIndex) or len(ends) != len(times):
        raise InputError("Labels.end should hold one time for each bar.")
    boundary = min(len(times) - 1, round(len(times) * (1 - validation)))
    rows = np.flatnonzero(usable & ends.notna() & (micros(ends) <= micros(times)[-1]))
    train = rows[(rows < boundary) & (micros(ends)[rows] < micros(times)[boundary])]
    held_out = rows[rows >= boundary]
    if not len(train) or not len(held_out):
        raise too_short(len(times))
    return Split(train, held_out, boundary)


def too_short(bars: int) -> InputError:
    return InputError(
        f"train: its {bars:,} bars are too few to train and validate on, once each sample has a whole window "
        "of features and a known label."
    )
