"""Where networks run, and their random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from backtest.errors import InputError
from backtest.jit import Array

_RECURRENT = torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu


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
    # A card is counted even if its driver is too old to use.
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    with torch.random.fork_rng(range(cards)):
        torch.manual_seed(seed)
        yield


def upload(rows: Array, device: torch.device) -> Tensor:
    """A batch's row numbers. From pinned memory, the copy does not wait for the GPU to finish the last batch."""
    numbers = torch.from_numpy(rows)
    return numbers.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else numbers.to(device)


def in_mixed_precision(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """For training. bfloat16 is used on a GPU that has it; unlike float16, it needs no scaling of the loss."""
    if not (inputs.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)):
        return function(inputs).float()
    with torch.autocast(inputs.device.type, torch.bfloat16), _RecurrentInFloat32():
        return function(inputs).float()


class _RecurrentInFloat32(TorchFunctionMode):
    """Autocast would run cuDNN's recurrent layers in float16, whatever type it was asked for."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        if function not in _RECURRENT:
            return function(*arguments, **options or {})
        with torch.autocast(arguments[0].device.type, enabled=False):
            return function(*map(_in_float32, arguments), **options or {})


def _in_float32(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_in_float32(one) for one in value]
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
