"""A strategy whose network sees its own account, and learns by imitating the teacher."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from backtest.data.clock import micros
from backtest.engine.metrics import Metrics, measure
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.learning.account_features import account_features
from backtest.learning.closed_loop import Player, Statement, Stepper, idle_statements, trade_in_steps
from backtest.learning.features import average_true_range, indicator_features
from backtest.learning.forecaster import Lesson
from backtest.learning.labels import Labels, too_short
from backtest.learning.neural import NeuralStrategy
from backtest.learning.order_rule import OrderRule, probabilities, tune_rule
from backtest.learning.samples import evenly_spaced, in_batches, whole_runs
from backtest.learning.scores import Forecast
from backtest.learning.teacher import imitation_loss, teacher_labels
from backtest.learning.trainer import History, train, train_on_rows
from backtest.learning.windows import Windows, infer

_SEQUENCES_A_BATCH = 8
_SEQUENCES_A_SCAN = 64


class _Reading(NamedTuple):
    """All that `act` needs of the market, for each decision."""

    latents: Array  # each ends in the ATR, in points
    bars: Array
    resets: Array


class _Episodes(NamedTuple):
    rows: Array  # [sequences, bars]
    statements: Tensor  # what the policy's own account read at each


class ActorStrategy(NeuralStrategy):
    """`network` returns a module with `encode`, `scan`, `act`, `scan_size` and `act_size`, as `DuetNet` has.

    `lots` is the largest position. The first phase trains on single bars, and the second on sequences.
    """

    window: int = 120
    horizon: int = 24  # bars that the teacher looks ahead
    epochs: int = 3
    epoch_size: int = 32_000
    validation_size: int = 6_000
    batch_size: int = 128
    learning_rate: float = 3e-4
    sequence: int = 60  # bars after which the memories are cleared
    sequence_epochs: int = 3
    sequence_epoch_size: int = 12_000
    max_points: float | None = None  # the farthest stop or target; 100 times the usual ATR unless given
    rule: Literal["tuned", "literal"] = "tuned"

    _POSITIVE = (
        *NeuralStrategy._POSITIVE,
        "sequence",
        "sequence_epochs",
        "sequence_epoch_size",
        "max_points",
    )
    _OF_THE_RULE = ()
    _OUTPUTS = "The logits of (buy, sell), and then what step.onnx needs."
    _WITHOUT = ("full_confidence", "threshold", "hold", "sl_points", "tp_points")  # the network sets its own
    _read: tuple[Array, _Reading] | None = None

    def features(self, bars: pd.DataFrame) -> Any:
        return indicator_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        return teacher_labels(bars, self.horizon, self._constants["point"], self._constants["max_points"])

    def forecast(self, outputs: Array) -> Forecast:
        """The direction model's opinion. It says nothing of the size of the move."""
        return Forecast(probability=(1 + probabilities(torch.tensor(outputs))[:, 0].numpy()) / 2)

    def act(self, outputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """The decision is followed by the action that led to it."""
        seen = account_features(account, self.lots, self._constants["money_unit"])
        logits, state = self._network.act(outputs[None, None, :-1], seen[None, None], state[None])
        action = probabilities(logits[0, 0])
        return torch.cat([self._rule(action, outputs[-1], account), action]), state[0]

    def _measure(self, stage: Stage) -> dict[str, Any]:
        bars, point = stage.bars[self._symbol], stage.instruments[self._symbol].point
        if len(bars) < self.window + 2 * self.sequence:
            raise too_short(len(bars))
        atr = max(float(np.nanmedian(average_true_range(bars))), point)
        money_unit = 10 * atr * self.lots * stage.lot_value(self._symbol) / stage.terms.account.deposit
        return {
            "point": point,
            "money_unit": money_unit,
            "max_points": self.max_points or round(100 * atr / point),
        }

    def _forward(self, windows: Tensor) -> Tensor:
        return self._network.encode(windows)

    def _player(self, stage: Stage, runtime: Runtime) -> Player:
        rows, encoded = self._outputs(stage, runtime)
        if self._read is None or self._read[0] is not encoded:
            self._read = (
                encoded,
                self._scan(stage, rows, torch.from_numpy(encoded), self._step_inputs(stage, rows)[1]),
            )
        self._rule, reading = OrderRule(**self._card.learned["rule"]), self._read[1]
        return Player(self._stepper(reading), stage.symbols.index(self._symbol), *reading)

    def _step_inputs(self, stage: Stage, rows: Array) -> tuple[Array, Array]:
        """Memories are cleared by the clock, so that they do not depend on where a test starts."""
        bars = stage.bars[self._symbol]
        blocks = micros(bars.index)[rows] // (self.sequence * stage.timeframe)
        return average_true_range(bars)[rows, None] / self._constants["point"], np.diff(
            blocks, prepend=-1
        ) != 0

    def _step(self, inputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        self._rule, split, size = (
            OrderRule(**self._card.learned["rule"]),
            self._network.scan_size,
            self._step_state_size(),
        )
        latent, scanned = self._network.scan(inputs[None, None, :-1], state[None, :split])
        decision, acted = self.act(torch.cat([latent[0, 0], inputs[-1:]]), account, state[split:size])
        return decision, torch.cat([scanned[0], acted]) if size else state

    def _step_state_size(self) -> int:
        return self._network.scan_size + self._network.act_size

    def _meanings(self) -> dict[str, Any]:
        meanings = super()._meanings()
        meanings["inputs"] = "The outputs of model.onnx, and then ATR(14) in points."
        meanings["state"] += (
            " Zeros again when the bar's time over `sequence` bars' length, rounded down, changes."
        )
        meanings["decision"] += " Then P(buy) - P(sell), and volume, target and stop to buy and to sell."
        return meanings

    def _scan(self, stage: Stage, rows: Array, encoded: Tensor, resets: Array) -> _Reading:
        lengths = np.diff(np.flatnonzero(resets), append=len(rows))
        padded = nn.utils.rnn.pad_sequence(list(encoded.split(lengths.tolist())), batch_first=True)
        with torch.no_grad():
            scanned = [
                self._network.scan(part, part.new_zeros(len(part), self._network.scan_size))[0]
                for part in padded.to(self._device).split(_SEQUENCES_A_SCAN)
            ]
        latents = torch.cat(scanned).cpu().numpy()[np.arange(padded.shape[1]) < lengths[:, None]]
        atr = self._step_inputs(stage, rows)[0]
        return _Reading(np.column_stack([latents, atr]), stage.fill_bars(self._symbol, rows), resets)

    def _stepper(self, reading: _Reading) -> Stepper:
        self._network.cpu()  # one small step at a time is no work for a GPU
        return Stepper(self.act, reading.latents.shape[1], self._network.act_size)

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        labels = torch.tensor(lesson.labels, dtype=torch.float32, device=self._device)
        windows, network, split = (
            Windows(lesson.features, self.window, self._device),
            self._network,
            lesson.split,
        )

        def loss(episodes: _Episodes) -> Tensor:
            count, account = len(episodes.rows), Statement.of(episodes.statements.to(self._device))
            latents = network.encode(windows[episodes.rows.ravel()]).unflatten(0, episodes.rows.shape)
            latents, _ = network.scan(latents, latents.new_zeros(count, network.scan_size))
            seen = account_features(account, self.lots, self._constants["money_unit"])
            logits, _ = network.act(latents, seen, latents.new_zeros(count, network.act_size))
            return imitation_loss(logits, labels[episodes.rows], account, self._constants["max_points"])

        def single_states(rows: Array) -> Tensor:
            return loss(_Episodes(rows[:, None], idle[rows, None]))

        starts = [self._sequence_starts(rows, len(labels)) for rows in (split.train, split.validation)]
        idle = torch.from_numpy(idle_statements(lesson.stage, self._symbol, np.arange(len(labels))))
        schedule = replace(self._schedule(lesson), name="Single states")
        history = train_on_rows(network, single_states, split.train, split.validation, schedule)
        terms = lesson.stage.instruments[self._symbol]
        rule = OrderRule(self.lots, self._constants["max_points"], terms.min_lots, terms.stops_level)
        self._rule = rule.steadied() if self.rule == "tuned" else rule
        return {
            "history": history + self._train_sequences(loss, lesson, windows, *starts),
            "rule": asdict(self._rule),
        }

    def _sequence_starts(self, rows: Array, bars: int) -> Array:
        allowed = np.zeros(bars, bool)
        allowed[rows] = True
        if not len(ends := np.flatnonzero(whole_runs(allowed, self.sequence))):
            raise too_short(bars)
        return ends - self.sequence + 1

    def _train_sequences(
        self,
        loss: Callable[[_Episodes], Tensor],
        lesson: Lesson,
        windows: Windows,
        starts: Array,
        held_out: Array,
    ) -> History:
        def count(size: int, among: Array) -> int:
            return max(1, min(size, len(among)) // self.sequence)

        def draw_epoch(random: np.random.Generator) -> list[_Episodes]:
            return self._roll_out(
                lesson.stage, windows, random.choice(starts, count(self.sequence_epoch_size, starts))
            )

        validation = self._roll_out(
            lesson.stage, windows, evenly_spaced(held_out, count(self.validation_size, held_out))
        )
        # Neighbouring bars are nearly one sample, so these gradients are noisier than the first phase's.
        changes = {
            "name": "Sequences",
            "epochs": self.sequence_epochs,
            "learning_rate": self.learning_rate / 3,
        }
        return train(self._network, loss, draw_epoch, validation, replace(self._schedule(lesson), **changes))  # type: ignore[arg-type]

    def _roll_out(self, stage: Stage, windows: Windows, starts: Array) -> list[_Episodes]:
        """Let the present policy trade a new account through each sequence.

        The teacher's account would give the label away: its position was chosen from later bars.
        """
        rows = starts[:, None] + np.arange(self.sequence)
        encoded = infer(self._forward, windows, rows.ravel(), Progress())
        reading = self._scan(stage, rows.ravel(), encoded, np.arange(rows.size) % self.sequence == 0)
        stepper, statements = self._stepper(reading), []
        for latents, bars, resets in zip(*(np.split(part, len(starts)) for part in reading), strict=True):
            player = Player(stepper, stage.symbols.index(self._symbol), latents, bars, resets)
            trade_in_steps(stage, [player], bars[0] - 1, bars[-1])
            statements.append(player.steps.statements)
        self._network.to(self._device)
        stacked = torch.from_numpy(np.stack(statements))
        return [
            _Episodes(rows[some], stacked[some])
            for some in in_batches(np.arange(len(rows)), _SEQUENCES_A_BATCH)
        ]

    def _validate(self, stage: Stage, runtime: Runtime) -> dict[str, Any]:
        def attempt(rule: OrderRule) -> tuple[Metrics, Array]:
            self._card.learned["rule"] = asdict(rule)
            player = self._player(stage, runtime)
            return measure(trade_in_steps(stage, [player]), stage), player.steps.decisions[:, 3:]

        rule = self._rule
        rule, metrics, tried = (
            tune_rule(rule, attempt, runtime.progress)
            if self.rule == "tuned"
            else (rule, attempt(rule)[0], 1)
        )
        return {"rule": asdict(rule), "validation": self._validation_figures(stage, metrics, tried)}
