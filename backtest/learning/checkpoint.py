"""The state of training after an epoch, so that an interrupted run resumes there."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn


@dataclass
class Standing:
    learning_rate: float
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0


def tensor_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copies, because safetensors refuses weights that are tied together.
    return safetensors.torch.save(
        {name: x.detach().cpu().contiguous().clone() for name, x in tensors.items()}, metadata
    )


def load_weights(network: nn.Module, content: bytes) -> None:
    try:
        network.load_state_dict(safetensors.torch.load(content))
    except RuntimeError as error:
        raise ValueError(
            f"its weights do not fit the network ({str(error).splitlines()[-1].strip()})"
        ) from None
    network.eval()


def save_checkpoint(
    path: Path,
    standing: Standing,
    network: nn.Module,
    best: dict[str, Tensor],
    optimiser: torch.optim.Optimizer,
) -> None:
    groups = {"now": network.state_dict(), "best": best, **optimiser.state_dict()["state"]}
    tensors = {f"{group}/{name}": x for group, members in groups.items() for name, x in members.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    draft.write_bytes(tensor_bytes(tensors, {"standing": json.dumps(asdict(standing))}))
    draft.replace(path)


def load_checkpoint(
    path: Path, network: nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[Standing, dict[str, Tensor]] | None:
    """The standing and the best weights. None if there is no sound checkpoint."""
    groups: dict[str, dict[str, Tensor]] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            standing = Standing(**json.loads(file.metadata()["standing"]))
            for key in file.keys():  # noqa: SIM118 - it is not a mapping
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    except (OSError, safetensors.SafetensorError):
        return None
    network.load_state_dict(groups.pop("now"))
    best = groups.pop("best")
    optimiser.load_state_dict(
        optimiser.state_dict() | {"state": {int(number): state for number, state in groups.items()}}
    )
    return standing, best
