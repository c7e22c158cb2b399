"""The one training loop. It takes batches and a loss, and knows nothing of bars."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from backtest.engine.runtime import Progress
from backtest.errors import InputError

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Schedule:
    name: str
    epochs: int
    learning_rate: float
    patience: int  # epochs without a better validation loss before training stops


def train(
    network: nn.Module,
    loss: Callable[[Batch], Tensor],
    draw_epoch: Callable[[], Sequence[Batch]],
    validation: Sequence[Batch],
    schedule: Schedule,
    progress: Progress,
) -> list[dict[str, Any]]:
    """Leaves `network` evaluating, with the weights of its best epoch. Returns each epoch's losses."""
    optimiser = torch.optim.Adam(network.parameters(), schedule.learning_rate, betas=(0.9, 0.99), fused=True)
    history: list[dict[str, Any]] = []
    best_loss, best_epoch, best_weights = math.inf, 0, None
    for epoch in range(1, schedule.epochs + 1):
        batches = draw_epoch()
        with progress.task(f"{schedule.name}, epoch {epoch}/{schedule.epochs}", len(batches)) as advance:
            network.train()
            losses = []
            for batch in batches:
                optimiser.zero_grad()
                (batch_loss := loss(batch)).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimiser.step()
                losses.append(batch_loss.detach())
                advance(1)
            network.eval()
            with torch.no_grad():
                train_loss, validation_loss = _mean(losses), _mean([loss(batch) for batch in validation])
        if not math.isfinite(train_loss + validation_loss):
            raise InputError(f"The loss is not finite in epoch {epoch}. Check it, or lower `learning_rate`.")
        history.append(
            {"phase": schedule.name, "epoch": epoch, "train": train_loss, "validation": validation_loss}
        )
        progress.note(
            f"{schedule.name}, epoch {epoch}: loss {train_loss:.4f}, validation {validation_loss:.4f}"
        )
        if validation_loss < best_loss:
            best_loss, best_epoch, best_weights = validation_loss, epoch, deepcopy(network.state_dict())
        elif epoch - best_epoch >= schedule.patience:
            break
    if best_weights is not None:
        network.load_state_dict(best_weights)
    network.eval()
    return history


def _mean(losses: list[Tensor]) -> float:
    return float(torch.stack(losses).mean())
