"""A torch network as a model: windows, batching, devices and storage."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from backtest.engine.parameters import Positive
from backtest.engine.runtime import Progress
from backtest.engine.strategy import has_own
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster
from backtest.learning.hooks import refuse_unread, watched
from backtest.learning.model import Fingerprint, Fit, Model, ModelSpec, TrainingSet, Units
from backtest.learning.neural.checkpoint import load_weights, tensor_bytes
from backtest.learning.neural.device import choose_device, in_mixed_precision, seeded, upload
from backtest.learning.neural.trainer import History, Schedule, train_on_rows
from backtest.learning.neural.windows import Windows, infer

WEIGHTS = "weights.safetensors"


class TorchForecaster(Forecaster):
    """Its model is a `TorchModel`."""

    epochs: NonNegativeInt = 20
    epoch_size: Positive[int] = 100_000  # samples drawn for each epoch
    validation_size: Positive[int] = 50_000  # samples, evenly spaced, on which each epoch is judged
    batch_size: Positive[int] = 256
    learning_rate: Positive[float] = 1e-3
    patience: Positive[int] = 3

    def optimiser(self, parameters: list[nn.Parameter]) -> Any:
        """Define this to return a torch optimiser, or one with its scheduler, in place of Adam and our schedule."""
        return NotImplemented


def schedule_of(strategy: TorchForecaster, data: TrainingSet) -> Schedule:
    own = partial(_optimiser_of, strategy) if has_own(strategy, "optimiser") else None
    if not own and inspect.isfunction(getattr(type(strategy), "optimizer", None)):
        raise InputError(f"{type(strategy).__name__}.optimizer would never be called. Name it `optimiser`.")
    schedule = partial(Schedule, optimiser=own, seed=data.seed, folder=data.folder, progress=data.progress)
    sizes = strategy.batch_size, strategy.epoch_size, strategy.validation_size
    return schedule("Training", strategy.epochs, strategy.learning_rate, strategy.patience, *sizes)


def _optimiser_of(strategy: TorchForecaster, parameters: list[nn.Parameter]) -> Any:
    own, read = watched(strategy)
    if (made := own.optimiser(parameters)) is not NotImplemented:
        refuse_unread(strategy, ["learning_rate"], read, "optimiser")
    vars(strategy).update(vars(own))
    return made


class TorchModel(Model):
    """A subclass gives `fit`, and `forward` unless the network itself takes windows to outputs."""

    outputs_are = "The network's. With the default labels, the return over `horizon` bars."
    units = Units.LABELS
    scale = 1.0  # the labels were divided by it, so the outputs are multiplied

    def __init__(self, make_network: Callable[[], nn.Module], window: int, spec: ModelSpec) -> None:
        self.window, self.device = window, choose_device(spec.device)
        with seeded(spec.seed):
            self.network: Any = make_network().to(self.device).eval()
            with torch.no_grad():  # this finds a wrong shape early, and gives lazy layers their sizes
                self.forward(torch.zeros(2, window, *spec.shape, device=self.device))

    def forward(self, windows: Tensor) -> Tensor:
        """In plain torch, as it is trained and exported."""
        return self.network(windows)

    def accelerated(self) -> Callable[[Tensor], Tensor]:
        """A faster `forward` for inference, of the weights as they are now."""
        return self.forward

    def modules(self) -> list[nn.Module]:
        return [self.network]

    def train_on(
        self, data: TrainingSet, labels: Array, loss: Callable[[Tensor, Tensor], Tensor], schedule: Schedule
    ) -> History:
        windows = Windows(data.features, self.window, self.device)
        targets = torch.tensor(labels, dtype=torch.float32, device=self.device)

        def batch_loss(rows: Array) -> Tensor:
            return loss(in_mixed_precision(self.forward, windows[rows]), targets[upload(rows, self.device)])

        return train_on_rows(
            self.network, batch_loss, data.split.train, data.split.validation, schedule, data.weights
        )

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        self.network.to(self.device)
        outputs = infer(
            self._inference,
            Windows(features.astype(np.float32, copy=False), self.window, self.device),
            rows,
            progress,
        )
        return outputs.numpy() * np.float32(self.scale)

    def files(self) -> dict[str, bytes]:
        return {WEIGHTS: tensor_bytes(self.network.state_dict())}

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        load_weights(self.network, files[WEIGHTS])
        self.scale = fit.learned.get("label_scale", 1.0)
        vars(self).pop("_inference", None)

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(list(self.network.modules()), self.network.state_dict())

    def to_cpu(self) -> None:
        self.network.cpu()

    def portable(self) -> Self:
        """A copy in plain torch on the CPU."""
        own = copy(self)
        own.network, own.device = deepcopy(self.network).cpu(), torch.device("cpu")
        own._inference = own.forward
        return own

    @cached_property
    def _inference(self) -> Callable[[Tensor], Tensor]:
        return self.accelerated()

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights cannot be pickled, and are made again."""
        return {name: value for name, value in vars(self).items() if name != "_inference"}
