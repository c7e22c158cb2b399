"""The state of training after an epoch, so that an interrupted run resumes there."""

import json
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from backtest.errors import InputError
from backtest.folders import draft_folder
from backtest.learning.neural.migration import from_format_1


@dataclass
class Checkpoint:
    average: dict[str, Tensor]  # of the weights over the recent steps
    best: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0


def tensor_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copies, because safetensors refuses weights that are tied together.
    return safetensors.torch.save(
        {name: x.detach().cpu().contiguous().clone() for name, x in tensors.items()}, metadata
    )


def load_weights(network: nn.Module, content: bytes) -> None:
    try:
        network.load_state_dict(from_format_1(safetensors.torch.load(content), network))
    except RuntimeError as error:
        raise ValueError(
            f"its weights do not fit the network ({str(error).splitlines()[-1].strip()})"
        ) from None
    network.eval()


def save_checkpoint(
    path: Path, state: Checkpoint, network: nn.Module, optimiser: torch.optim.Optimizer
) -> None:
    groups = {"now": network.state_dict(), "average": state.average, "best": state.best}
    groups |= optimiser.state_dict()["state"]
    tensors = {f"{group}/{name}": x for group, members in groups.items() for name, x in members.items()}
    if not all(
        isinstance(x, Tensor) for x in tensors.values()
    ):  # an optimiser of the user's may keep anything
        return
    content = tensor_bytes(tensors, {"epochs": json.dumps([state.history, state.best_epoch])})
    # On a full disk training goes on, and storing the model says why it cannot.
    with suppress(InputError), draft_folder(path.parent) as draft:
        (draft / "state").write_bytes(content)
        (draft / "state").replace(path)


def load_checkpoint(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> Checkpoint | None:
    """None if there is no sound checkpoint."""
    groups: dict[str, dict[str, Tensor]] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            history, best_epoch = json.loads(file.metadata()["epochs"])
            for key in file.keys():  # noqa: SIM118 - it is not a mapping
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    except (OSError, safetensors.SafetensorError):
        return None
    network.load_state_dict(groups.pop("average"))  # which puts it on the network's device
    state = Checkpoint(deepcopy(network.state_dict()), groups.pop("best"), history, best_epoch)
    network.load_state_dict(groups.pop("now"))
    optimiser.load_state_dict(
        optimiser.state_dict() | {"state": {int(number): state for number, state in groups.items()}}
    )
    return state
