"""The one training loop. It takes batches and a loss, and knows nothing of bars."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from backtest.engine.runtime import Progress
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.neural.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from backtest.learning.neural.device import seeded
from backtest.learning.neural.rates import OurRates, Rates, own_optimiser
from backtest.learning.samples import by_weight, in_batches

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
    least_epochs: int = 1  # earlier ones are never kept, whatever their validation loss
    averaging: float = 5  # the weights that are kept average about the last 2 / averaging of the steps so far
    clip: float = 1.0
    betas: tuple[float, float] = (0.9, 0.99)
    optimiser: Callable[[list[nn.Parameter]], Any] | None = None  # the user's, with its own rates
    seed: int = 0
    folder: Path | None = None  # of the finished model; checkpoints are kept beside it
    progress: Progress = field(default_factory=Progress)


def train(
    network: nn.Module,
    loss: Callable[[Batch], Tensor],
    draw_epoch: Callable[[int, np.random.Generator], Sequence[Batch]],
    validation: Sequence[Batch],
    schedule: Schedule,
) -> History:
    """Leaves `network` evaluating, with the averaged weights of its best epoch. Returns each epoch's losses.

    Each epoch has random numbers of its own, so a resumed run ends exactly where an unbroken one would.
    """
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError("The network has no parameters to train.")
    if schedule.optimiser and (theirs := schedule.optimiser(parameters)) is not NotImplemented:
        optimiser, rates = own_optimiser(theirs, network)
    else:
        optimiser = torch.optim.Adam(parameters, schedule.learning_rate, schedule.betas, fused=True)
        rates = OurRates(optimiser, schedule.learning_rate, schedule.epochs)
    phase, folder = zlib.crc32(schedule.name.encode()), schedule.folder
    checkpoint = folder.with_name(f".{folder.name}-{phase:x}") if folder else None
    resumed = load_checkpoint(checkpoint, network, optimiser) if checkpoint else None
    state = resumed or Checkpoint(deepcopy(network.state_dict()))
    history = state.history
    if resumed:
        schedule.progress.note(f"{schedule.name}: resuming after epoch {len(history)}")
        rates.replay(history)
    network.eval()
    while (done := len(history)) < schedule.epochs and done - state.best_epoch < schedule.patience:
        random, epoch = np.random.default_rng([schedule.seed, phase, done]), done + 1
        with seeded(int(random.integers(2**63))):
            batches = draw_epoch(done, random)
            trained = _run_epoch(network, optimiser, rates, state.average, loss, batches, schedule, epoch)
            with torch.no_grad(), _with_weights(network, state.average):
                judged = float(torch.stack(list(map(loss, validation))).mean())
        if not math.isfinite(trained + judged):
            raise InputError(f"The loss is not finite in epoch {epoch}. Check it, or lower `learning_rate`.")
        schedule.progress.note(f"{schedule.name}, epoch {epoch}: loss {trained:.4f}, validation {judged:.4f}")
        if epoch <= schedule.least_epochs or judged < history[state.best_epoch - 1]["validation"]:
            state.best_epoch, state.best = epoch, deepcopy(state.average)
        losses = {"train": trained, "validation": judged}
        history.append({"phase": schedule.name, "epoch": epoch, "batches": len(batches), **losses})
        rates.after_epoch(judged)
        if checkpoint:
            save_checkpoint(checkpoint, state, network, optimiser)
    network.load_state_dict(state.best)
    return history


def train_on_rows(
    network: nn.Module,
    loss: Callable[[Array], Tensor],
    rows: Array,
    held_out: Array,
    schedule: Schedule,
    weights: Array | None = None,
) -> History:
    """For samples that are numbered. None is drawn again until all have been drawn.

    Until then nothing can have been memorised, and a worse validation loss is only noise. With `weights`, each
    is drawn as often as its weight asks, which suits any loss.
    """
    size = min(schedule.epoch_size or len(rows), len(rows))
    order = np.random.default_rng(schedule.seed).permutation(rows)

    def draw_epoch(done: int, random: np.random.Generator) -> list[Array]:
        drawn = order.take(done * size + np.arange(size), mode="wrap")
        drawn = drawn if weights is None else by_weight(order, weights, size, random.random())
        return in_batches(random.permutation(drawn), schedule.batch_size)

    count = min(schedule.validation_size or len(held_out), len(held_out))
    judged = in_batches(by_weight(held_out, weights, count), schedule.batch_size)
    return train(network, loss, draw_epoch, judged, replace(schedule, least_epochs=round(len(rows) / size)))


def _run_epoch(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    rates: Rates,
    average: dict[str, Tensor],
    loss: Callable[[Batch], Tensor],
    batches: Sequence[Batch],
    schedule: Schedule,
    epoch: int,
) -> float:
    """A module may leave a loss of its own in `self.penalty`, which is added to the one that is reported."""
    losses, modules = [], list(network.modules())

    def gradients(batch: Batch) -> Any:
        optimiser.zero_grad()
        batch_loss = loss(batch)
        penalties = (vars(module).pop("penalty") for module in modules if "penalty" in vars(module))
        sum(penalties, batch_loss).backward()
        nn.utils.clip_grad_norm_(network.parameters(), schedule.clip)
        return batch_loss.detach()

    with schedule.progress.task(f"{schedule.name}, epoch {epoch}/{schedule.epochs}", len(batches)) as advance:
        network.train()
        for step, batch in enumerate(batches, (epoch - 1) * len(batches)):
            rates.before_batch((step + 0.5) / len(batches))
            if isinstance(optimiser, torch.optim.LBFGS):  # it asks for gradients again and again
                losses.append(optimiser.step(partial(gradients, batch)))
            else:
                losses.append(gradients(batch))
                optimiser.step()
            rates.after_batch()
            _follow(average, network, 1 / (1 + step / schedule.averaging))
            advance(1)
        network.eval()
    return float(torch.stack(losses).mean())


def _follow(average: dict[str, Tensor], network: nn.Module, share: float) -> None:
    """Running statistics are averaged with the weights that they describe. A mask's infinities stay as they are."""
    for name, now in network.state_dict(keep_vars=True).items():
        if isinstance(now, nn.Parameter) or now.requires_grad:  # TorchScript's weights are plain tensors
            average[name].lerp_(now.detach(), share)
        elif now.is_floating_point():
            average[name] = torch.where(now.isfinite(), average[name].lerp(now, share), now)
        else:
            average[name].copy_(now)


@contextmanager
def _with_weights(network: nn.Module, weights: dict[str, Tensor]) -> Iterator[None]:
    own = deepcopy(network.state_dict())
    network.load_state_dict(weights)
    yield
    network.load_state_dict(own)
