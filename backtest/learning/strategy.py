"""A strategy around any torch network: windows, scaling, training, batching and storage are supplied."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from backtest.broker.ledger import Ledger
from backtest.engine.columns import as_columns
from backtest.engine.lookahead import refuse_lookahead
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.signals import Signals
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.closed_loop import Player, Statement, Stepper, trade_in_steps
from backtest.learning.device import choose_device, seeded
from backtest.learning.features import candle_features
from backtest.learning.fingerprint import describe_training
from backtest.learning.labels import Labels, Split, forward_returns, purged_split
from backtest.learning.store import Card, load_model, model_folder, save_model
from backtest.learning.trainer import Schedule, train
from backtest.learning.windows import Scaler, Windows, infer, whole_runs


@dataclass(frozen=True)
class Lesson:
    """The training period, ready to learn from."""

    stage: Stage
    symbol: str
    windows: Windows
    labels: Array  # [bars, outputs]
    split: Split
    random: np.random.Generator
    progress: Progress


class NeuralStrategy(Strategy):
    """Define `network`. Replace `features`, `labels`, `loss` or `decide` where the defaults do not fit."""

    window: int = 64  # bars that the network sees
    horizon: int = 12  # bars that it forecasts, and holds a position for
    lots: float = 0.1
    validation: float = 0.15  # the share of the training period, at its end, that is held out
    epochs: int = 20
    epoch_size: int = 100_000  # samples drawn for each epoch
    validation_size: int = 50_000  # samples, evenly spaced, on which each epoch is judged
    batch_size: int = 256
    learning_rate: float = 1e-3
    patience: int = 3

    state_size: ClassVar[int] = 0  # for `act`
    _POSITIVE: ClassVar[tuple[str, ...]] = (
        *("window", "horizon", "lots", "validation", "epochs", "epoch_size", "validation_size"),
        *("batch_size", "learning_rate", "patience"),
    )

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        for name in self._POSITIVE:  # here and not in the annotations, which a subclass writes anew
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise InputError(f"params.{name}: should be greater than 0, not {getattr(self, name)}.")
        if self.validation >= 1:
            raise InputError(f"params.validation: should be less than 1, not {self.validation}.")

    def network(self, features: int) -> nn.Module:
        """A module from [batch, window, features], oldest bar first, to [batch, outputs]."""
        raise InputError(f"{type(self).__name__} needs a method `network(self, features)`.")

    def features(self, bars: pd.DataFrame) -> Any:
        return candle_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        return forward_returns(bars, self.horizon)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """With this loss, labels are scaled to unit size for training and outputs are scaled back."""
        if outputs.shape != labels.shape:
            raise InputError(
                f"The network gives {outputs.shape[1]} numbers for a window, and a label has {labels.shape[1]}."
            )
        return nn.functional.mse_loss(outputs, labels)

    def decide(self, outputs: Array, bars: pd.DataFrame) -> Signals:
        """Enter when the forecast move beats the cost of a round trip, and leave after `horizon` bars.

        `outputs` is [bars, outputs], and NaN for bars before the period.
        """
        move = outputs[:, 0] * bars["close"].to_numpy()
        entries = np.sign(move) * (np.abs(move) > self._round_trip[: len(bars)])
        return Signals(entries=entries, lots=self.lots, max_bars=self.horizon)

    def act(self, outputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """Define this instead of `decide` to see the account at each bar.

        It gets one bar's outputs and the `state_size` numbers that it returned last, at first zero. It returns
        (wanted signed lots or NaN for no change, stop in points, target in points) and the next state.
        """
        raise NotImplementedError

    def _learns(self) -> bool:
        return True

    def _train(self, stage: Stage, symbol: str, runtime: Runtime) -> dict[str, Any]:
        super()._train(stage, symbol, runtime)
        bars, self._device = stage.bars[symbol], choose_device(runtime.device)
        names, features = self._checked_features(bars, runtime)
        self._stage_constants(stage, symbol)
        labelled = self.labels(bars.copy(deep=False))
        if not isinstance(labelled, tuple) or len(labelled) != 2:
            raise InputError(f"{type(self).__name__}.labels should return Labels(values, end).")
        labels = np.column_stack(
            list(as_columns(labelled[0], bars, f"{type(self).__name__}.labels").values())
        )
        usable = whole_runs(np.isfinite(features).all(1), self.window) & np.isfinite(labels).all(1)
        split = purged_split(bars.index, labelled[1], usable, self.validation)
        with seeded(runtime.seed):
            self._network = self._build(len(names))
            samples = [np.array(names), features, labels, split.train]
            settings = describe_training(self, self._network, stage, symbol, runtime.seed, samples)
            folder = model_folder(runtime.models, settings)
            reused = folder.exists()
            runtime.progress.note(f"{'Using' if reused else 'Training'} {folder} on {self._device}")
            if not reused:
                scaler = Scaler.fit(features[: split.boundary])
                windows = Windows(scaler(features), self.window, self._device)
                random = np.random.default_rng(runtime.seed)
                learned = self._learn(Lesson(stage, symbol, windows, labels, split, random, runtime.progress))
                save_model(folder, self._network, Card(settings, names, scaler, learned))
        # Read back even when just trained, so that a first run and its repeats cannot differ.
        self._card = load_model(folder, self._network, settings)
        self._network.eval()
        return {"folder": str(folder), "reused": reused, "device": str(self._device), **self._card.learned}

    def _stage_constants(self, stage: Stage, symbol: str) -> None:
        """A place to measure the training period before `labels` and `network` are called."""

    def _build(self, features: int) -> nn.Module:
        network = self.network(features)
        if not isinstance(network, nn.Module):
            raise InputError(f"{type(self).__name__}.network should return a torch module.")
        network.to(self._device).eval()
        try:
            with torch.no_grad():
                self._forward(network, torch.zeros(2, self.window, features, device=self._device))
        except RuntimeError as error:
            raise InputError(
                f"The network of {type(self).__name__} fails on windows of [batch, {self.window}, {features}]: {error}"
            ) from error
        return network

    def _forward(self, network: nn.Module, windows: Tensor) -> Tensor:
        outputs = network(windows)
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != windows.shape[:1]:
            raise InputError(
                f"The network of {type(self).__name__} should return one tensor, [batch, outputs]."
            )
        return outputs.reshape(len(windows), -1)

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        """Train the network. What is returned is stored with it."""
        standardise = type(self).loss is NeuralStrategy.loss
        scale = float(np.sqrt(np.mean(lesson.labels[lesson.split.train] ** 2))) if standardise else 1.0
        labels = torch.tensor(lesson.labels / (scale or 1.0), dtype=torch.float32, device=self._device)

        def loss(rows: Array) -> Tensor:
            return self.loss(self._forward(self._network, lesson.windows[rows]), labels[rows])

        schedule = Schedule("Training", self.epochs, self.learning_rate, self.patience)
        return {"label_scale": scale, "history": self._fit_rows(loss, lesson, schedule)}

    def _fit_rows(
        self, loss: Callable[[Array], Tensor], lesson: Lesson, schedule: Schedule
    ) -> list[dict[str, Any]]:
        """Train on single rows, drawn uniformly."""

        def draw_epoch() -> list[Array]:
            return in_batches(
                lesson.random.permutation(lesson.split.train)[: self.epoch_size], self.batch_size
            )

        held_out = in_batches(evenly_spaced(lesson.split.validation, self.validation_size), self.batch_size)
        return train(self._network, loss, draw_epoch, held_out, schedule, lesson.progress)

    def _checked_features(self, bars: pd.DataFrame, runtime: Runtime) -> tuple[list[str], Array]:
        what = f"{type(self).__name__}.features"

        def compute(bars: pd.DataFrame) -> dict[str, Array]:
            return as_columns(self.features(bars.copy(deep=False)), bars, what)

        columns = compute(bars)
        if runtime.check:
            refuse_lookahead(compute, bars, columns, what)
        return list(columns), np.column_stack(list(columns.values()))

    def _outputs(self, stage: Stage, symbol: str, runtime: Runtime) -> tuple[Array, Tensor]:
        """The rows of the period that have a whole window, and the network's outputs for them."""
        names, features = self._checked_features(stage.bars[symbol], runtime)
        if names != self._card.features:
            raise InputError(f"The model was trained on the features {self._card.features}, not {names}.")
        rows = np.flatnonzero(whole_runs(np.isfinite(features).all(1), self.window))
        rows = rows[rows >= stage.first_row(symbol)]
        if not len(rows):
            raise InputError(
                f"test: no bar of {symbol} has the {self.window} bars of features that it needs."
            )
        skipped = rows[0] - self.window + 1
        windows = Windows(self._card.scaler(features[skipped:]), self.window, self._device)
        outputs = infer(lambda x: self._forward(self._network, x), windows, rows - skipped, runtime.progress)
        outputs *= self._card.learned.get("label_scale", 1.0)
        self._accuracy = direction_accuracy(self._lean(outputs), stage.bars[symbol], rows, self.horizon)
        return rows, outputs

    def _lean(self, outputs: Tensor) -> Array | None:
        """Above zero where the network expects a rise, if its outputs say so in a known way."""
        forecasts_return = type(self).labels is NeuralStrategy.labels and outputs.shape[1] == 1
        return outputs[:, 0].numpy() if forecasts_return else None

    @classmethod
    def _trade(cls, copies: Mapping[str, Self], stage: Stage, runtime: Runtime) -> Ledger:
        if cls.act is NeuralStrategy.act:
            return super()._trade(copies, stage, runtime)
        players = [copy._player(stage, symbol, runtime) for symbol, copy in copies.items()]
        return trade_in_steps(stage, players)

    def _player(self, stage: Stage, symbol: str, runtime: Runtime) -> Player:
        rows, outputs = self._outputs(stage, symbol, runtime)
        self._network.cpu()  # one small step at a time is no work for a GPU
        stepper = Stepper(self.act, outputs.shape[1], self.state_size)
        if stepper.obstacle:
            runtime.progress.note(
                f"{type(self).__name__}.act steps in torch, which is slow: {stepper.obstacle}."
            )
        bars, resets = stage.fill_bars(symbol, rows), np.zeros(len(rows), bool)
        return Player(stepper, stage.symbols.index(symbol), outputs.numpy(), bars, resets)

    def _instructions(self, stage: Stage, symbol: str, runtime: Runtime) -> Array:
        bars = stage.bars[symbol]
        rows, known = self._outputs(stage, symbol, runtime)
        outputs = np.full((len(bars), known.shape[1]), np.nan)
        outputs[rows] = known.numpy()
        self._round_trip = stage.round_trip_costs(symbol)

        def decide(bars: pd.DataFrame) -> Signals:
            return self.decide(outputs[: len(bars)].copy(), bars)

        return self._checked_instructions(decide, stage, symbol, runtime, "decide")

    def _forecast_metrics(self) -> dict[str, float | None]:
        return {"direction_accuracy": self._accuracy}


def in_batches(rows: Array, size: int) -> list[Array]:
    """Batches of nearly equal size: a last batch of one row would break batch normalisation."""
    return np.array_split(rows, -(-len(rows) // size))


def evenly_spaced(rows: Array, count: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def direction_accuracy(lean: Array | None, bars: pd.DataFrame, rows: Array, horizon: int) -> float | None:
    """How often the lean had the sign of the next `horizon` bars' move, among bars that had one."""
    moves = forward_returns(bars, horizon).values.to_numpy()[rows]
    moved = np.abs(moves) > 0
    return (
        float(np.mean(np.sign(lean[moved]) == np.sign(moves[moved])))
        if lean is not None and moved.any()
        else None
    )
