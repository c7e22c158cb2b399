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

    def with_gaps(self, window: int) -> "Features":
        """For a model that takes NaN: once every feature has had a value, any row will do."""
        started = np.logical_or.accumulate(np.isfinite(self.values), 0).all(1)
        return self._replace(usable=whole_runs(started, window))

    def gaps(self, rows: Array) -> str:
        """In words, why some of `rows` are not usable, if that is not only the warm-up."""
        rows = rows[rows > self.usable.argmax()] if self.values.ndim == 2 else rows[:0]
        if not (count := np.count_nonzero(~self.usable[rows])):
            return ""
        name = self.names[int((~np.isfinite(self.values[rows])).sum(0).argmax())]
        return (
            f"{count:,} of {len(rows):,} bars are left out, since '{name}' is NaN or infinite in their window"
        )

    @property
    def present(self) -> Array:
        """[rows, symbols]: which of them have a whole window."""
        return self.usable[:, None] if self.values.ndim == 2 else self.values[..., -1] == 1


@dataclass(frozen=True)
class Scaler:
    mean: list[float]
    deviation: list[float]
    keeps_nan: bool = False

    @classmethod
    def fit(cls, features: Array, unscaled: Any = False, keeps_nan: bool = False) -> "Scaler":
        """`unscaled` marks the features that are codes between 0 and 1, and must stay as they are."""
        rows = features.reshape(-1, features.shape[-1])
        finite = np.isfinite(rows)
        kept = np.logical_or.accumulate(finite, 0).all(1) if keeps_nan else finite.all(1)
        known = np.ma.masked_invalid(rows[kept]) if not finite[kept].all() else rows[kept]
        mean, deviation = np.ma.filled(known.mean(0), 0), np.ma.filled(known.std(0), 0)
        deviation = np.where(np.ma.filled(known.max(0) > known.min(0), False), deviation, 0)
        return cls(np.where(unscaled, 0, mean).tolist(), np.where(unscaled, 1, deviation).tolist(), keeps_nan)

    def __call__(self, features: Array) -> Array:
        """What is unknown becomes zero. So does a feature that never varied in training, such as an empty volume."""
        deviation = np.array(self.deviation)
        with np.errstate(invalid="ignore"):
            scaled = ((features - self.mean) / np.where(deviation > 0, deviation, np.inf)).clip(-LIMIT, LIMIT)
        return (
            scaled.astype(np.float32)
            if self.keeps_nan
            else np.nan_to_num(scaled.astype(np.float32), copy=False)
        )


def whole_runs(good: Any, length: int) -> Array:
    """For each row, whether it ends a run of `length` good rows."""
    rows = np.arange(len(good))
    return rows - np.maximum.accumulate(np.where(good, -1, rows)) >= length


def in_batches(rows: Array, size: int) -> list[Array]:
    """Batches of nearly equal size: a last batch of one row would break batch normalisation."""
    return np.array_split(rows, -(-len(rows) // size))


def evenly_spaced(rows: Array, count: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def by_weight(rows: Array, weights: Array | None, count: int, offset: float = 0.5) -> Array:
    """`count` of the rows, each as often as its weight asks. Even draws add less noise than random ones."""
    if weights is None:
        return evenly_spaced(rows, count)
    total = np.cumsum(weights[rows])
    return rows[total.searchsorted((np.arange(count) + offset) * total[-1] / count)]
