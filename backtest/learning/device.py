"""Where networks run, and their random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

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
