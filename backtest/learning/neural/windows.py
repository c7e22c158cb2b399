"""Windows of features that are never all in memory, and inference over them."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from backtest.engine.runtime import Progress
from backtest.jit import Array
from backtest.learning.neural.device import upload

INFERENCE_BATCH = 256


class Samples(Protocol):
    def __getitem__(self, rows: Array) -> Tensor: ...


class Windows:
    """`windows[rows]` is [rows, length, ...], each window ending at its row, built on the device."""

    def __init__(self, features: Array, length: int, device: torch.device) -> None:
        self._length = length
        self._views = (
            torch.from_numpy(np.ascontiguousarray(features)).to(device).unfold(0, length, 1).movedim(-1, 1)
        )

    def __getitem__(self, rows: Array) -> Tensor:
        return self._views.index_select(0, upload(rows - self._length + 1, self._views.device))


def infer(
    function: Callable[[Tensor], Tensor],
    windows: Samples,
    rows: Array,
    progress: Progress,
    batch_size: int = INFERENCE_BATCH,
) -> Tensor:
    """`function` over the windows of `rows`, in batches. Results leave the device once, at the end."""
    outputs = None
    with torch.no_grad(), progress.task("Reading the market", len(rows)) as advance:
        for start in range(0, len(rows), batch_size):
            batch = function(windows[rows[start : start + batch_size]])
            if outputs is None:
                outputs = batch.new_empty(len(rows), *batch.shape[1:], dtype=torch.float32)
            outputs[start : start + len(batch)] = batch
            advance(len(batch))
    return torch.empty(0, 0) if outputs is None else outputs.cpu()
