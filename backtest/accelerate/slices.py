"""Inference in slices whose intermediate values stay in a core's cache."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

_VALUES = 300_000  # in one activation of a slice


def in_slices(function: Callable[[Tensor], Tensor], windows: Tensor, values_each: int) -> Tensor:
    """`values_each` is the size of one window's activation. A GPU, and training, take the batch whole.

    Each core takes whole slices. Sharing out every small operation would keep the cores waiting for each other.
    """
    if not windows.is_cpu or torch.is_grad_enabled() or len(windows) == 1:
        return function(windows)
    threads = torch.get_num_threads()
    size = max(1, min(_VALUES // values_each, -(-len(windows) // threads)))
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            return torch.cat(list(pool.map(torch.no_grad()(function), windows.split(size))))
    finally:
        torch.set_num_threads(threads)
