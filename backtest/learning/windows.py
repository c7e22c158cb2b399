"""Scaled features, served as windows that are never all in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backtest.engine.runtime import Progress
from backtest.jit import Array

INFERENCE_BATCH = 256
_LIMIT = 6.0  # standard deviations; a news spike would otherwise swamp its whole window


@dataclass(frozen=True)
class Scaler:
    mean: list[float]
    deviation: list[float]

    @classmethod
    def fit(cls, features: Array) -> "Scaler":
        known = features[np.isfinite(features).all(1)]
        return cls(known.mean(0).tolist(), np.where(np.ptp(known, 0) > 0, known.std(0), 0).tolist())

    def __call__(self, features: Array) -> Array:
        """A feature that never varied in training, such as an empty volume, stays zero."""
        deviation = np.array(self.deviation)
        scaled = (features - self.mean) / np.where(deviation > 0, deviation, np.inf)
        return scaled.clip(-_LIMIT, _LIMIT).astype(np.float32)


def whole_runs(good: Any, length: int) -> Array:
    """For each row, whether it ends a run of `length` good rows."""
    rows = np.arange(len(good))
    return rows - np.maximum.accumulate(np.where(good, -1, rows)) >= length


class Windows:
    """`windows[rows]` is [rows, length, features], each window ending at its row, built on the device."""

    def __init__(self, features: Array, length: int, device: torch.device) -> None:
        self._length = length
        self._views = torch.from_numpy(np.ascontiguousarray(features)).to(device).unfold(0, length, 1).mT

    def __getitem__(self, rows: Array) -> Tensor:
        return self._views.index_select(0, torch.from_numpy(rows - self._length + 1).to(self._views.device))


def infer(function: Callable[[Tensor], Tensor], windows: Windows, rows: Array, progress: Progress) -> Tensor:
    """`function` over the windows of `rows`, in batches. Results leave the device once, at the end."""
    outputs = None
    with torch.no_grad(), progress.task("Reading the market", len(rows)) as advance:
        for start in range(0, len(rows), INFERENCE_BATCH):
            batch = function(windows[rows[start : start + INFERENCE_BATCH]])
            if outputs is None:
                outputs = batch.new_empty(len(rows), *batch.shape[1:])
            outputs[start : start + len(batch)] = batch
            advance(len(batch))
    return torch.empty(0, 0) if outputs is None else outputs.cpu()
