"""A strategy around any torch network: windows, scaling, training, batching and storage are supplied."""

from collections.abc import Mapping
from copy import copy, deepcopy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from backtest.broker.ledger import Ledger
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.errors import InputError, blamed_on
from backtest.jit import Array
from backtest.learning.checked import refuse_mixed_windows
from backtest.learning.checkpoint import load_weights, tensor_bytes
from backtest.learning.closed_loop import Player, Statement, Stepper, trade_in_steps
from backtest.learning.device import choose_device, in_mixed_precision, seeded
from backtest.learning.forecaster import Forecaster, Lesson
from backtest.learning.trainer import Schedule, train_on_rows
from backtest.learning.windows import Windows, infer

WEIGHTS = "weights.safetensors"


class NeuralStrategy(Forecaster):
    """Define `network`. Replace `features`, `labels`, `loss` or `decide` where the defaults do not fit."""

    epochs: int = 20
    epoch_size: int = 100_000  # samples drawn for each epoch
    validation_size: int = 50_000  # samples, evenly spaced, on which each epoch is judged
    batch_size: int = 256
    learning_rate: float = 1e-3
    patience: int = 3

    state_size: ClassVar[int] = 0  # for `act`
    _OUTPUTS: ClassVar[str] = "The network's. With the default labels, the return over `horizon` bars."
    _SCALE_FREE: ClassVar[bool] = (
        False  # its own loss wants labels of unit size, and every output is in their units
    )
    _POSITIVE = (
        *Forecaster._POSITIVE,
        "epochs",
        "epoch_size",
        "validation_size",
        "batch_size",
        "learning_rate",
        "patience",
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

    def _build(self, shape: tuple[int, ...], runtime: Runtime) -> list[object]:
        self._device = choose_device(runtime.device)
        with seeded(runtime.seed):
            self._network: Any = self.network(shape[-1])
            if not isinstance(self._network, nn.Module):
                raise InputError(f"{type(self).__name__}.network should return a torch module.")
            with torch.no_grad():  # this also gives lazy layers their sizes
                self._network.to(self._device).eval()
                self._forward(torch.zeros(2, self.window, *shape, device=self._device))
        return list(self._network.modules())

    def _forward(self, windows: Tensor) -> Tensor:
        with blamed_on(f"The network of {type(self).__name__} fails on windows of {list(windows.shape)}"):
            outputs = self._network(windows)
        # `squeeze()` leaves no batch axis when the batch is one window.
        if not isinstance(outputs, Tensor) or (len(windows) > 1 and outputs.shape[:1] != windows.shape[:1]):
            found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise InputError(
                f"The network of {type(self).__name__} should return one tensor of [batch, outputs], not {found}."
            )
        return outputs.reshape(len(windows), -1)

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        standardise = self._SCALE_FREE or type(self).loss is NeuralStrategy.loss
        scale = float(np.sqrt(np.mean(lesson.labels[lesson.split.train] ** 2))) if standardise else 1.0
        labels = torch.tensor(lesson.labels / (scale or 1.0), dtype=torch.float32, device=self._device)
        windows = Windows(lesson.features, self.window, self._device)

        def loss(rows: Array) -> Tensor:
            value = self.loss(in_mixed_precision(self._forward, windows[rows]), labels[rows])
            if (
                not isinstance(value, Tensor)
                or value.numel() != 1
                or value.requires_grad != torch.is_grad_enabled()
            ):
                raise InputError(
                    f"{type(self).__name__}.loss should return one number, as a tensor that has a gradient."
                )
            return value.reshape(())

        history = train_on_rows(
            self._network, loss, lesson.split.train, lesson.split.validation, self._schedule(lesson)
        )
        return {"label_scale": scale, "history": history}

    def _schedule(self, lesson: Lesson) -> Schedule:
        schedule = partial(Schedule, seed=lesson.seed, folder=lesson.folder, progress=lesson.progress)
        sizes = self.batch_size, self.epoch_size, self.validation_size
        return schedule("Training", self.epochs, self.learning_rate, self.patience, *sizes)

    def _predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        self._network.to(self._device)
        outputs = infer(self._forward, Windows(features, self.window, self._device), rows, progress)
        return outputs.numpy() * np.float32(self._card.learned.get("label_scale", 1.0))

    def _files(self) -> dict[str, bytes]:
        return {WEIGHTS: tensor_bytes(self._network.state_dict())}

    def _restore(self, files: Mapping[str, bytes]) -> None:
        load_weights(self._network, files[WEIGHTS])

    def _uses_threshold(self) -> bool:
        return super()._uses_threshold() and not self._steps()

    @classmethod
    def _steps(cls) -> bool:
        return cls.act is not NeuralStrategy.act

    # For export and for feeding one bar at a time: all that follows the batched network, as one step.

    def _step(self, inputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        decision, after = self.act(inputs, account, state[: self._step_state_size()])
        return decision, after if self._step_state_size() else state

    def _step_state_size(self) -> int:
        return self.state_size

    def _step_inputs(self, stage: Stage, rows: Array) -> tuple[Array, Array]:
        """What a step gets besides the network's outputs, and the rows at which its state returns to zero."""
        return np.zeros((len(rows), 0)), np.zeros(len(rows), bool)

    def _modules(self) -> list[nn.Module]:
        return [self._network]

    def _portable(self) -> Self:
        """A copy in plain torch on the CPU."""
        own = copy(self)
        own._network, own._device, own._seen = deepcopy(self._network).cpu(), torch.device("cpu"), None
        return own

    def _meanings(self) -> dict[str, Any]:
        """What an exported model's numbers are."""
        meanings: dict[str, Any] = {"outputs": self._OUTPUTS}
        if self._steps():
            meanings["account"] = list(Statement._fields)
            meanings["inputs"] = "The outputs of model.onnx."
            meanings["state"] = "Zeros at first, and then the last step's next_state."
            meanings["decision"] = (
                "The wanted signed lots (NaN for no change), and the stop and target in points."
            )
        return meanings

    @classmethod
    def _trade(cls, copies: Mapping[str, Self], stage: Stage, runtime: Runtime) -> Ledger:
        if not cls._steps():
            return super()._trade(copies, stage, runtime)
        stage.require_aligned_bars()
        players = [own._player(stage, runtime) for own in copies.values()]
        ledger = trade_in_steps(stage, players)
        for own, player in zip(copies.values(), players, strict=True):
            own._wishes = own._count_wishes(player.steps.decisions)
        return ledger

    def _count_wishes(self, decisions: Array) -> dict[str, int]:
        return {"wanted": int(np.count_nonzero(np.abs(decisions[:, 0]) > 0))}

    def _player(self, stage: Stage, runtime: Runtime) -> Player:
        rows, outputs = self._outputs(stage, runtime)
        refuse_mixed_windows(self, runtime)
        extras, resets = self._step_inputs(stage, rows)
        inputs = np.column_stack([outputs, extras])
        self._network.cpu()  # one small step at a time is no work for a GPU
        stepper = Stepper(self.act, inputs.shape[1], self._step_state_size())
        if stepper.obstacle:
            runtime.progress.note(
                f"{type(self).__name__}.act steps in torch, which is slow: {stepper.obstacle}."
            )
        return Player(
            stepper, stage.symbols.index(self._symbol), inputs, stage.fill_bars(self._symbol, rows), resets
        )
