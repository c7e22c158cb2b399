"""What goes to a worker, which may lack the user's files, our operating system and our GPU."""

import io
import random
import sys
from pathlib import Path
from typing import Any, cast

import cloudpickle
import numpy as np

from backtest.errors import is_users_file


class _Portable(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return Path, (value.as_posix(),)
        for number, generator in enumerate(_global_generators()):
            if value is generator:  # as `from numpy.random import rand` holds it
                return _global_generator, (number,)
        if torch := sys.modules.get("torch"):
            if isinstance(value, torch.device):
                return torch.device, ("cpu",)
            if type(value) is torch.Tensor and not value.is_cpu:
                return value.detach().cpu().__reduce_ex__(cloudpickle.DEFAULT_PROTOCOL)
        return super().reducer_override(value)


def _global_generators() -> list[Any]:
    return [cast(Any, draw).__self__ for draw in (random.random, np.random.random)]


def _global_generator(number: int) -> Any:
    return _global_generators()[number]


def include_users_modules() -> None:
    """From now on their code is packed, not just their names."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if is_users_file(file) and sys.modules.get(module.__name__) is module:
            cloudpickle.register_pickle_by_value(module)


def pack(content: Any) -> bytes:
    _Portable(packed := io.BytesIO()).dump(content)
    return packed.getvalue()
