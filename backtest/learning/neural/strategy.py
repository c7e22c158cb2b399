"""A strategy around any torch network: windows, scaling, training, batching and storage are supplied."""

from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from backtest.engine.strategy import has_own
from backtest.errors import InputError, blamed_on
from backtest.learning.forecaster import Rule, TrainedModel, TrainedUntil
from backtest.learning.hooks import default_hook
from backtest.learning.model import Fit, Model, ModelSpec, TrainingSet, Units, unshared
from backtest.learning.neural.device import seeded
from backtest.learning.neural.model import TorchForecaster, TorchModel, schedule_of
from backtest.learning.neural.stepping import ActRule, Statement
from backtest.learning.signal_rule import SignalForecaster

_OF_TRAINING = ("epoch_size", "validation_size", "batch_size", "learning_rate", "patience")


class NeuralStrategy(TorchForecaster, SignalForecaster):
    """Define `network`. Replace `features`, `labels`, `loss` or `decide` where the defaults do not fit."""

    trained_until: TrainedUntil = None  # of a network that comes with weights. With `epochs: 0` it is frozen

    state_size: ClassVar[int] = 0  # for `act`

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if not self.epochs and not self.trained_until:
            raise InputError(
                "params.epochs: 0 freezes the network, so say what it has seen with `trained_until`."
            )

    def network(self, features: int) -> nn.Module:
        """A module from [batch, window, features], oldest bar first, to [batch, outputs]."""
        raise InputError(f"{type(self).__name__} needs a method `network(self, features)`.")

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """With this loss, labels are scaled to unit size for training and outputs are scaled back."""
        if outputs.shape != labels.shape:
            raise InputError(
                f"The network gives {outputs.shape[1]} numbers for a window, and a label has {labels.shape[1]}."
            )
        return nn.functional.mse_loss(outputs, labels)

    def act(self, outputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """Define this instead of `decide` to see the account at each bar.

        It gets one bar's outputs and the `state_size` numbers that it returned last, at first zero. It returns
        (wanted signed lots or NaN for no change, stop in points, target in points) and the next state.
        """
        raise NotImplementedError

    def idle_params(self) -> dict[str, str]:
        frozen = dict.fromkeys(() if self.epochs else _OF_TRAINING, "`epochs: 0` freezes the network")
        return super().idle_params() | frozen

    def make_model(self, spec: ModelSpec) -> Model:
        return NetworkModel(self, spec)

    def make_rule(self, trained: TrainedModel) -> Rule:
        if has_own(self, "act"):
            return ActRule(self, trained, self.state_size, self.act)
        return super().make_rule(trained)


class NetworkModel(TorchModel):
    """A strategy's `network`, trained on its `loss`."""

    def __init__(self, strategy: NeuralStrategy, spec: ModelSpec) -> None:
        self._strategy, self._name = strategy, type(strategy).__name__
        self.is_given = not strategy.epochs

        def make_network() -> nn.Module:
            if not isinstance(network := strategy.network(spec.shape[-1]), nn.Module):
                raise InputError(f"{self._name}.network should return a torch module.")
            return network

        def make_own_network() -> nn.Module:
            with seeded(spec.seed):
                earlier = make_network()
            return unshared(earlier, make_network(), lambda one: [*one.parameters(), *one.buffers()])

        may_be_lent = not self.is_given and has_own(strategy, "network")
        super().__init__(make_own_network if may_be_lent else make_network, strategy.window, spec)
        self.is_linear = not has_own(strategy, "loss") or self._has_default_loss(spec)
        self.units = Units.LABELS if self.is_linear else Units.LOSS
        if self.is_given and not (self.is_linear and self._has_default_optimiser()):
            raise InputError(
                f"{self._name}.{'optimiser' if self.is_linear else 'loss'} would never be called, since "
                "`epochs: 0` freezes the network. Remove it, or give some `epochs`."
            )

    def _has_default_loss(self, spec: ModelSpec) -> bool:
        """Whether it gives what the default gives, on numbers of any size."""
        losses = default_hook(self._strategy, "loss"), self._strategy.loss
        with seeded(0), torch.no_grad(), suppress(Exception):  # made-up labels may not suit another loss
            outputs = self.forward(torch.randn(16, self.window, *spec.shape, device=self.device))
            batches = [size * torch.randn(2, *outputs.shape) for size in (1e-4, 1e-2, 1, 100)]
            usual, own = (torch.stack([loss(*one).reshape(()) for one in batches]) for loss in losses)
            return torch.allclose(own, usual, rtol=1e-5, atol=0)
        return False

    def _has_default_optimiser(self) -> bool:
        return self._strategy.optimiser(list(self.network.parameters())) is NotImplemented

    def forward(self, windows: Tensor) -> Tensor:
        with blamed_on(f"The network of {self._name} fails on windows of {list(windows.shape)}"):
            outputs = self.network(windows)
        # `squeeze()` leaves no batch axis when the batch is one window.
        if not isinstance(outputs, Tensor) or (len(windows) > 1 and outputs.shape[:1] != windows.shape[:1]):
            found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise InputError(
                f"The network of {self._name} should return one tensor of [batch, outputs], not {found}."
            )
        return outputs.reshape(len(windows), -1)

    def fit(self, data: TrainingSet) -> Fit:
        if self.is_given:
            return Fit({}, {})
        if self.is_linear:
            self.scale = float(np.sqrt(np.mean(data.labels[data.split.train] ** 2)))
        history = self.train_on(
            data, data.labels / (self.scale or 1.0), self._loss, schedule_of(self._strategy, data)
        )
        return Fit({"label_scale": self.scale, "history": history}, {})

    def _loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        loss = self._strategy.loss(outputs, labels)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or loss.requires_grad != torch.is_grad_enabled():
            raise InputError(f"{self._name}.loss should return one number, as a tensor that has a gradient.")
        return loss.reshape(())
