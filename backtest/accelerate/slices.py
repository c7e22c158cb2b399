"""Inference in slices whose intermediate values stay in the processor's cache."""

from collections.abc import Callable

import torch
from torch import Tensor

_VALUES = 400_000  # in one activation of a slice


def in_slices(function: Callable[[Tensor], Tensor], windows: Tensor, values_each: int) -> Tensor:
    """`values_each` is the size of one window's activation. A GPU, and training, take the batch whole."""
    if not windows.is_cpu or torch.is_grad_enabled():
        return function(windows)
    return torch.cat([function(part) for part in windows.split(max(1, _VALUES // values_each))])
