"""Features as a model gets them: scaled, and only where a whole window of them is known."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.jit import Array

PRESENT = "present"  # a panel's last feature
LIMIT = 6.0  # standard deviations; a news spike would otherwise swamp its whole window


class Features(NamedTuple):
    index: pd.DatetimeIndex
    names: list[str]
    values: Array  # [rows, features], or [rows, symbols, features] for a panel
    usable: Array  # the rows that end a whole window

    @property
    def present(self) -> Array:
        """[rows, symbols]: which of them have a whole window."""
        return self.usable[:, None] if self.values.ndim == 2 else self.values[..., -1] == 1


@dataclass(frozen=True)
class Scaler:
    mean: list[float]
    deviation: list[float]

    @classmethod
    def fit(cls, features: Array, unscaled: Any = False) -> "Scaler":
        """`unscaled` marks the features that are codes between 0 and 1, and must stay as they are."""
        rows = features.reshape(-1, features.shape[-1])
        known = rows[np.isfinite(rows).all(1)]
        deviation = np.where(np.ptp(known, 0) > 0, known.std(0), 0)
        return cls(np.where(unscaled, 0, known.mean(0)).tolist(), np.where(unscaled, 1, deviation).tolist())

    def __call__(self, features: Array) -> Array:
        """What is unknown becomes zero. So does a feature that never varied in training, such as an empty volume."""
        deviation = np.array(self.deviation)
        with np.errstate(invalid="ignore"):
            scaled = ((features - self.mean) / np.where(deviation > 0, deviation, np.inf)).clip(-LIMIT, LIMIT)
        return np.nan_to_num(scaled.astype(np.float32), copy=False)


def whole_runs(good: Any, length: int) -> Array:
    """For each row, whether it ends a run of `length` good rows."""
    rows = np.arange(len(good))
    return rows - np.maximum.accumulate(np.where(good, -1, rows)) >= length


def in_batches(rows: Array, size: int) -> list[Array]:
    """Batches of nearly equal size: a last batch of one row would break batch normalisation."""
    return np.array_split(rows, -(-len(rows) // size))


def evenly_spaced(rows: Array, count: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]
