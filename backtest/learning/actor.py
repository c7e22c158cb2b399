"""A strategy whose network sees its own account, and learns by imitating the teacher."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from backtest.broker.statement import Line
from backtest.data.clock import micros
from backtest.engine.metrics import Metrics, measure
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.learning.account_features import account_features
from backtest.learning.baseline import smoothed
from backtest.learning.closed_loop import Player, Statement, Stepper, trade_in_steps
from backtest.learning.features import average_true_range, indicator_features
from backtest.learning.forecaster import Lesson
from backtest.learning.labels import Labels, too_short
from backtest.learning.neural import NeuralStrategy
from backtest.learning.order_rule import (
    ArticleRule,
    ConvictionRule,
    OrderRule,
    probabilities,
    stored_rule,
    tune_rule,
)
from backtest.learning.samples import evenly_spaced, in_batches, whole_runs
from backtest.learning.scores import Forecast
from backtest.learning.teacher import (
    account_volumes,
    article_volumes,
    direction_loss,
    imitation_loss,
    teacher_actions,
    teacher_labels,
)
from backtest.learning.trainer import History, train, train_on_rows
from backtest.learning.windows import Windows, infer

_SEQUENCES_A_BATCH = 4
_POLICY_RATE = 0.01
_PROPOSAL_WEIGHT = 0.01  # Adam undoes it, but it keeps the proposal's gradient from setting off the clipping
_STANDINGS = (0.75, 1.2)  # the range of equity, as a share of the deposit, with which sequences start


class _Episodes(NamedTuple):
    rows: Array  # [sequences, bars]
    latents: Tensor
    statements: Tensor  # what the policy's own account read at each


class ActorStrategy(NeuralStrategy):
    """`network` returns a module with `encode`, `scan`, `act` and `policy`, as `DuetNet` has.

    `lots` is the largest position. `encode` learns the direction from single bars. It is then frozen, while the
    policy's layers learn size, target and stop on sequences.
    """

    window: int = 120
    horizon: int = 24  # bars that the teacher looks ahead
    epochs: int = 4
    epoch_size: int = 40_000
    validation_size: int = 6_000
    batch_size: int = 128
    learning_rate: float = 3e-4
    sequence: int = (
        60  # bars in each that the policy learns from, and over which `predict` fills its memories
    )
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
    _OF_THE_RULE = ("lots",)
    _OUTPUTS = "The logits of (buy, sell), and then what step.onnx needs."
    _WITHOUT = ("full_confidence", "threshold", "hold", "sl_points", "tp_points")  # the network sets its own
    _rule: OrderRule

    def features(self, bars: pd.DataFrame) -> Any:
        return indicator_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        return teacher_labels(bars, self.horizon, self._constants["point"], self._constants["max_points"])

    def forecast(self, outputs: Array) -> Forecast:
        """The direction model's opinion. It says nothing of the size of the move."""
        return Forecast(probability=(1 + probabilities(torch.tensor(outputs))[:, 0].numpy()) / 2)

    def act(self, outputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """`outputs` end in the ATR, in points. The decision is followed by the action that led to it."""
        logits, state = self._policy(
            outputs[None, None, :-1], Statement(*(x[None, None] for x in account)), state[None]
        )
        action = probabilities(logits[0, 0])
        return torch.cat([self._rule(action, outputs[-1], account), action]), state[0]

    def _policy(self, latents: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        network, constants = self._network, self._constants
        scanned, acted = state.split([network.scan_size, network.act_size], -1)
        latents, scanned = network.scan(latents, scanned)
        lots = self._rule.max_lots
        unit = constants["money_unit"] * lots / constants["lots"]
        seen = account_features(account, lots, unit, constants.get("deposit"))
        logits, acted = network.act(latents, seen, acted)
        return logits, torch.cat([scanned, acted], -1)

    def _measure(self, stage: Stage) -> dict[str, Any]:
        bars, point = stage.bars[self._symbol], stage.instruments[self._symbol].point
        if len(bars) < self.window + 2 * self.sequence:
            raise too_short(len(bars))
        ranges = average_true_range(bars)
        atr = max(float(np.nanmedian(ranges)), point)
        lots = (
            10 * stage.instruments[self._symbol].min_lots
        )  # its own size, so that one model serves any `lots`
        money_unit = 10 * atr * lots * stage.lot_value(self._symbol) / stage.terms.account.deposit
        return {
            "point": point,
            "lots": lots,
            "money_unit": money_unit,
            "max_points": self.max_points or round(100 * atr / point),
            "deposit": stage.terms.account.deposit,
            "usual_move": float(
                bars["close"].diff(self.horizon).abs().mean() / np.nanmean(ranges.clip(point))
            ),
        }

    def _forward(self, windows: Tensor) -> Tensor:
        return self._network.encode(windows)

    def _restore(self, files: Mapping[str, bytes]) -> None:
        super()._restore(files)
        self._constants = {
            "lots": self._card.learned["rule"]["max_lots"]
        } | self._constants  # as format 1 has it

    def _player(self, stage: Stage, runtime: Runtime) -> Player:
        self._take_rule()
        return super()._player(stage, runtime)

    def _step(self, inputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        self._take_rule()
        return super()._step(inputs, account, state)

    def _take_rule(self) -> None:
        self._rule = stored_rule(self._card.learned["rule"] | {"max_lots": self.lots})

    def _untuned_rule(self, stage: Stage, lots: float) -> OrderRule:
        terms = stage.instruments[self._symbol]
        limits = lots, self._constants["max_points"], terms.min_lots, terms.stops_level
        return (
            ConvictionRule(*limits, self._constants["usual_move"])
            if self.rule == "tuned"
            else ArticleRule(*limits)
        )

    def _step_inputs(self, stage: Stage, rows: Array) -> tuple[Array, Array]:
        """Memories carry over, except in models of format 1, which were trained to have them cleared."""
        bars = stage.bars[self._symbol]
        blocks = micros(bars.index)[rows] // (self.sequence * stage.timeframe)
        resets = (np.diff(blocks, prepend=-1) != 0) & (self._card.format == 1)
        return self._atr(stage)[rows, None], resets

    def _atr(self, stage: Stage) -> Array:
        return average_true_range(stage.bars[self._symbol]) / self._constants["point"]

    def _step_state_size(self) -> int:
        return self._network.scan_size + self._network.act_size

    def _count_wishes(self, decisions: Array) -> dict[str, int]:
        return super()._count_wishes(decisions) | self._rule.held_back(decisions)

    def _conviction(self) -> Array:
        assert self._seen
        stage, rows, outputs = self._seen
        if not isinstance(self._rule, ConvictionRule):
            return super()._conviction()
        costs = stage.round_trip_costs(self._symbol)[rows] / self._constants["point"]
        return np.abs(self._rule.conviction(self.forecast(outputs).lean, self._atr(stage)[rows], costs))

    def _meanings(self) -> dict[str, Any]:
        meanings = super()._meanings()
        meanings["inputs"] = "The outputs of model.onnx, and then ATR(14) in points."
        if self._card.format == 1:
            meanings["state"] += (
                " Zeros again when the bar's time over `sequence` bars' length, rounded down, changes."
            )
        meanings["decision"] += " Then P(buy) - P(sell), and volume, target and stop to buy and to sell."
        return meanings

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        starts = [self._sequence_starts(rows, len(lesson.labels)) for rows in lesson.split[:2]]
        labels = torch.tensor(lesson.labels, dtype=torch.float32, device=self._device)
        windows = Windows(lesson.features, self.window, self._device)
        self._rule = self._untuned_rule(lesson.stage, self._constants["lots"])
        history = self._train_encoder(lesson, windows, labels)
        return {"history": history + self._train_policy(lesson, windows, labels, *starts)}

    def _train_encoder(self, lesson: Lesson, windows: Windows, labels: Tensor) -> History:
        actions = teacher_actions(labels, self._constants["max_points"])
        taught = actions[lesson.split.train]
        proposals = ((actions - taught.mean(0)) / taught.std(0).clamp(min=1e-6)).clamp(-3, 3)

        leans = torch.tensor(smoothed(lesson.features, lesson.labels[:, 0], lesson.split.train)).to(labels)

        def loss(rows: Array) -> Tensor:
            latents = self._network.encode(windows[rows])
            if (
                self._network.proposes and self._network.training
            ):  # a penalty, so that the curve is the direction's
                self._network.penalty = _PROPOSAL_WEIGHT * nn.functional.mse_loss(
                    latents[:, 2:], proposals[rows]
                )
            return direction_loss(latents, leans[rows])

        schedule = replace(self._schedule(lesson), name="Direction")
        return train_on_rows(self._network, loss, lesson.split.train, lesson.split.validation, schedule)

    def _sequence_starts(self, rows: Array, bars: int) -> Array:
        allowed = np.zeros(bars, bool)
        allowed[rows] = True
        if not len(ends := np.flatnonzero(whole_runs(allowed, self.sequence))):
            raise too_short(bars)
        return ends - self.sequence + 1

    def _train_policy(
        self, lesson: Lesson, windows: Windows, labels: Tensor, starts: Array, held_out: Array
    ) -> History:
        def read(among: Array, size: int) -> tuple[Array, Tensor]:
            count = max(1, min(size, len(among)) // self.sequence)
            rows = evenly_spaced(among, count)[:, None] + np.arange(self.sequence)
            return rows, infer(self._forward, windows, rows.ravel(), Progress()).unflatten(0, rows.shape)

        def draw_epoch(_: int, random: np.random.Generator) -> list[_Episodes]:
            order = random.permutation(len(rows))
            return self._roll_out(lesson.stage, rows[order], latents[order], random)

        def loss(episodes: _Episodes) -> Tensor:
            account, taught = Statement.of(episodes.statements.to(self._device)), labels[episodes.rows]
            state = taught.new_zeros(len(taught), self._step_state_size())
            logits, _ = self._policy(episodes.latents.to(self._device), account, state)
            volumes = (
                account_volumes(account, self._constants["deposit"])
                if self.rule == "tuned"
                else article_volumes(taught, account)
            )
            return imitation_loss(logits, teacher_actions(taught, self._constants["max_points"]), volumes)

        rows, latents = read(starts, self.sequence_epoch_size)
        if isinstance(self._rule, ConvictionRule):  # so that it sees itself both flat and holding
            lean = probabilities(latents)[..., 0].abs().numpy() * self._atr(lesson.stage)[rows]
            costs = lesson.stage.round_trip_costs(self._symbol)[rows] / self._constants["point"]
            self._rule = replace(
                self._rule, threshold=float(np.quantile(self._rule.conviction(lean, 1, costs), 0.8))
            )
        # From the policy as it starts, so that a resumed run is judged alike.
        validation = self._roll_out(
            lesson.stage, *read(held_out, self.validation_size), np.random.default_rng(0)
        )
        schedule = replace(
            self._schedule(lesson), name="Risk", epochs=self.sequence_epochs, learning_rate=_POLICY_RATE
        )
        return train(self._network.policy(), loss, draw_epoch, validation, schedule)

    def _roll_out(
        self, stage: Stage, rows: Array, latents: Tensor, random: np.random.Generator
    ) -> list[_Episodes]:
        """Let the present policy trade a new account through each sequence, which starts ahead or behind.

        The teacher's account would give the label away: its position was chosen from later bars.
        """
        inputs = np.dstack([latents, self._atr(stage)[rows]])
        self._network.cpu()
        stepper, statements = Stepper(self.act, inputs.shape[2], self._step_state_size()), []
        for own, bars in zip(inputs, stage.fill_bars(self._symbol, rows), strict=True):
            player = Player(stepper, stage.symbols.index(self._symbol), own, bars, np.zeros(len(bars), bool))
            trade_in_steps(stage, [player], bars[0] - 1, bars[-1])
            statements.append(player.steps.statements)
        self._network.to(self._device)
        stacked = np.stack(statements)
        gains = (random.uniform(*_STANDINGS, len(rows)) - 1) * self._constants["deposit"]
        stacked[..., : Line.LONG_LOTS] += gains[:, None, None]
        return [
            _Episodes(rows[some], latents[some], torch.from_numpy(stacked[some]))
            for some in in_batches(np.arange(len(rows)), _SEQUENCES_A_BATCH)
        ]

    def _validate(self, stage: Stage, runtime: Runtime) -> dict[str, Any]:
        def attempt(rule: OrderRule) -> Metrics:
            self._card.learned["rule"] = asdict(rule)
            return measure(self._trade({self._symbol: self}, stage, runtime), stage)

        self._outputs(stage, runtime)
        self._rule = rule = self._untuned_rule(stage, self.lots)
        rule, metrics, tried = (
            tune_rule(rule, self._conviction(), attempt, runtime.progress)
            if isinstance(rule, ConvictionRule)
            else (rule, attempt(rule), 1)
        )
        return {"rule": asdict(rule), "validation": self._validation_figures(stage, metrics, tried)}
