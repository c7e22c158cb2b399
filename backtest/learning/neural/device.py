"""Where networks run, and their random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from backtest.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    device = torch.device(name)
    backend = torch.get_device_module(device)
    if not backend.is_available() or (device.index or 0) >= backend.device_count():
        raise InputError(
            f"device: torch {torch.__version__} finds no {name} device here. "
            "Use `device: auto`, or install a build of torch for your GPU as pytorch.org describes."
        )
    return device


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, and give the caller's own generators back afterwards."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def in_mixed_precision(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """For training. bfloat16 is used on a GPU that has it; unlike float16, it needs no scaling of the loss."""
    wanted = inputs.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast("cuda" if wanted else "cpu", torch.bfloat16, wanted):
        return function(inputs).float()
