"""The one training loop. It takes batches and a loss, and knows nothing of bars."""

import math
import zlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from backtest.engine.runtime import Progress
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.checkpoint import Standing, load_checkpoint, save_checkpoint
from backtest.learning.device import seeded
from backtest.learning.samples import evenly_spaced, in_batches

Batch = TypeVar("Batch")
History = list[dict[str, Any]]


@dataclass(frozen=True)
class Schedule:
    name: str
    epochs: int
    learning_rate: float
    patience: int  # epochs without a better validation loss before training stops
    batch_size: int = 256
    epoch_size: int | None = None  # samples drawn for each epoch
    validation_size: int | None = None
    decay_after: int | None = None  # such epochs after which the rate falls to a tenth
    decay: float = 1.0  # the factor on the rate after every epoch but the first
    clip: float = 1.0
    betas: tuple[float, float] = (0.9, 0.99)
    seed: int = 0
    folder: Path | None = None  # of the finished model; checkpoints are kept beside it
    progress: Progress = field(default_factory=Progress)


def train(
    network: nn.Module,
    loss: Callable[[Batch], Tensor],
    draw_epoch: Callable[[np.random.Generator], Sequence[Batch]],
    validation: Sequence[Batch],
    schedule: Schedule,
) -> History:
    """Leaves `network` evaluating, with the weights of its best epoch. Returns each epoch's losses.

    Each epoch has random numbers of its own, so a resumed run ends exactly where an unbroken one would.
    """
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError("The network has no parameters to train.")
    optimiser = torch.optim.Adam(parameters, schedule.learning_rate, schedule.betas, fused=True)
    phase, folder = zlib.crc32(schedule.name.encode()), schedule.folder
    checkpoint = folder.with_name(f".{folder.name}-{phase:x}") if folder else None
    resumed = load_checkpoint(checkpoint, network, optimiser) if checkpoint else None
    standing, best = resumed or (Standing(schedule.learning_rate), {})
    if resumed:
        schedule.progress.note(f"{schedule.name}: resuming after epoch {len(standing.history)}")
    network.eval()
    while (
        done := len(standing.history)
    ) < schedule.epochs and done - standing.best_epoch < schedule.patience:
        random = np.random.default_rng([schedule.seed, phase, done])
        optimiser.param_groups[0]["lr"] = standing.learning_rate * schedule.decay ** max(done - 1, 0)
        with seeded(int(random.integers(2**63))):
            record = _run_epoch(network, optimiser, loss, draw_epoch(random), validation, schedule, done + 1)
        if record["validation"] < min((one["validation"] for one in standing.history), default=math.inf):
            standing.best_epoch, best = done + 1, deepcopy(network.state_dict())
        elif schedule.decay_after and (done + 1 - standing.best_epoch) % schedule.decay_after == 0:
            standing.learning_rate /= 10
        standing.history.append(record)
        if checkpoint:
            save_checkpoint(checkpoint, standing, network, best, optimiser)
    network.load_state_dict(best)
    return standing.history


def train_on_rows(
    network: nn.Module, loss: Callable[[Array], Tensor], rows: Array, held_out: Array, schedule: Schedule
) -> History:
    """For samples that are numbered, and are drawn uniformly."""

    def draw_epoch(random: np.random.Generator) -> list[Array]:
        return in_batches(random.permutation(rows)[: schedule.epoch_size], schedule.batch_size)

    judged = evenly_spaced(held_out, schedule.validation_size or len(held_out))
    return train(network, loss, draw_epoch, in_batches(judged, schedule.batch_size), schedule)


def _run_epoch(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    loss: Callable[[Batch], Tensor],
    batches: Sequence[Batch],
    validation: Sequence[Batch],
    schedule: Schedule,
    epoch: int,
) -> dict[str, Any]:
    """A module may leave a loss of its own in `self.penalty`, which is added to the one that is reported."""
    losses, modules = [], list(network.modules())
    with schedule.progress.task(f"{schedule.name}, epoch {epoch}/{schedule.epochs}", len(batches)) as advance:
        network.train()
        for batch in batches:
            optimiser.zero_grad()
            batch_loss = loss(batch)
            sum(
                (vars(module).pop("penalty") for module in modules if "penalty" in vars(module)), batch_loss
            ).backward()
            nn.utils.clip_grad_norm_(network.parameters(), schedule.clip)
            optimiser.step()
            losses.append(batch_loss.detach())
            advance(1)
        network.eval()
        with torch.no_grad():
            trained, judged = (
                float(torch.stack(some).mean()) for some in (losses, list(map(loss, validation)))
            )
    if not math.isfinite(trained + judged):
        raise InputError(f"The loss is not finite in epoch {epoch}. Check it, or lower `learning_rate`.")
    schedule.progress.note(f"{schedule.name}, epoch {epoch}: loss {trained:.4f}, validation {judged:.4f}")
    return {"phase": schedule.name, "epoch": epoch, "train": trained, "validation": judged}
