"""A sweep's finished trials, in columns, so that a million fit in memory."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from backtest.jit import Array
from backtest.metrics.trading import Metrics
from backtest.research.overfitting import BLOCKS
from backtest.sweeps.trials import Outcome

Trial = tuple[dict[str, Any], Outcome]


class TrialTable:
    """Rows are filled in any order."""

    def __init__(self, size: int) -> None:
        self._axes: dict[str, list[Any]] = defaultdict(lambda: [None] * size)
        self.metrics: dict[str, Array] = {}  # NaN where one is undefined
        self._fractional: set[str] = set()  # the other metrics are counts
        self.moments = np.empty((size, 3, BLOCKS))  # it takes no memory until it is written
        self.errors: list[str | None] = [None] * size
        self._ruined = np.zeros(size, bool)

    def __len__(self) -> int:
        return len(self.errors)

    def put(self, row: int, combination: dict[str, Any], outcome: Outcome) -> None:
        for name, value in combination.items():
            self._axes[name][row] = value
        for name, value in (outcome.metrics or {}).items():
            if name not in self.metrics:
                self.metrics[name] = np.full(len(self), np.nan)
            self.metrics[name][row] = value
            if not isinstance(value, int):
                self._fractional.add(name)
        if outcome.moments is not None:
            self.moments[row] = outcome.moments
        if outcome.metrics is None:
            for column in self.metrics.values():
                column[row] = np.nan
        self.errors[row] = sys.intern(outcome.error or "") if outcome.metrics is None else None
        self._ruined[row] = outcome.ruined

    def repeat(self, row: int, at: int) -> None:
        self.put(at, *self[row])
        self.moments[at] = self.moments[row]

    def __getitem__(self, row: int) -> Trial:
        """Without its `moments`."""
        combination = {name: values[row] for name, values in self._axes.items()}
        metrics = self._metrics_of(row) if self.errors[row] is None else None
        return combination, Outcome(metrics, None, self.errors[row], bool(self._ruined[row]))

    def __iter__(self) -> Iterator[Trial]:
        return map(self.__getitem__, range(len(self)))

    def measured(self) -> Iterator[Metrics]:
        return (self._metrics_of(row) for row, error in enumerate(self.errors) if error is None)

    def settings_frame(self) -> pd.DataFrame:
        return pd.DataFrame(dict(self._axes))

    def metrics_frame(self) -> pd.DataFrame:
        columns = {
            name: column if name in self._fractional or np.isnan(column).any() else column.astype(np.int64)
            for name, column in self.metrics.items()
        }
        return pd.DataFrame(columns, copy=False)

    def _metrics_of(self, row: int) -> Metrics:
        values = ((name, column.item(row)) for name, column in self.metrics.items())
        return {name: None if isnan(x) else x if name in self._fractional else int(x) for name, x in values}
