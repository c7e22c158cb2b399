"""A strategy whose network sees its own account, and learns by imitating the teacher."""

from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from backtest.data.clock import micros
from backtest.engine.metrics import Metrics, measure
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.learning.closed_loop import Statement, spreads_at
from backtest.learning.features import average_true_range, indicator_features
from backtest.learning.forecaster import Lesson
from backtest.learning.imitation import Imitation, sequences_among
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
from backtest.learning.policy import Policy
from backtest.learning.scores import Forecast
from backtest.learning.teacher import teacher_labels
from backtest.learning.windows import Windows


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

    def features(self, bars: pd.DataFrame) -> Any:
        return indicator_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        return teacher_labels(bars, self.horizon, self._constants["point"], self._constants["max_points"])

    def forecast(self, outputs: Array) -> Forecast:
        """The direction model's opinion. It says nothing of the size of the move."""
        return Forecast(probability=(1 + probabilities(torch.tensor(outputs))[:, 0].numpy()) / 2)

    def act(self, outputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        return self._policy(self._rule()).act(outputs, account, state)

    def _policy(self, rule: OrderRule) -> Policy:
        constants = self._constants
        lots = constants.get("lots") or self._card.learned["rule"]["max_lots"]  # format 1 trained at its own
        return Policy(self._network, rule, constants["money_unit"] / lots, constants.get("deposit"))

    def _rule(self) -> OrderRule:
        return stored_rule(self._card.learned["rule"] | {"max_lots": self.lots})

    def _untuned_rule(self, stage: Stage, lots: float) -> OrderRule:
        terms, constants = stage.instruments[self._symbol], self._constants
        limits = lots, constants["max_points"], terms.min_lots, terms.stops_level
        if self.rule == "literal":
            return ArticleRule(*limits)
        return ConvictionRule(*limits, constants["usual_move"], constants["fees"])

    def _measure(self, stage: Stage) -> dict[str, Any]:
        symbol, deposit = self._symbol, stage.terms.account.deposit
        bars, point = stage.bars[symbol], stage.instruments[symbol].point
        if len(bars) < self.window + 2 * self.sequence:
            raise too_short(len(bars))
        ranges = average_true_range(bars).clip(point)
        atr = float(np.nanmedian(ranges))
        lots = 10 * stage.instruments[symbol].min_lots  # it trains at this size, and serves any other
        fees = stage.round_trip_costs(symbol) / point - spreads_at(stage, symbol, np.arange(len(bars)))
        return {
            "point": point,
            "lots": lots,
            "deposit": deposit,
            "money_unit": 10 * atr * lots * stage.lot_value(symbol) / deposit,
            "max_points": self.max_points or round(100 * atr / point),
            "usual_move": float(bars["close"].diff(self.horizon).abs().mean() / np.nanmean(ranges)),
            "fees": round(float(np.median(fees)), 2),
        }

    def _forward(self, windows: Tensor) -> Tensor:
        return self._network.encode(windows)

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
        return super()._count_wishes(decisions) | self._rule().held_back(decisions)

    def _conviction(self) -> Array:
        assert self._seen
        stage, rows, outputs = self._seen
        if not isinstance(rule := self._rule(), ConvictionRule):
            return super()._conviction()
        spreads = spreads_at(stage, self._symbol, rows)
        return np.abs(rule.conviction(self.forecast(outputs).lean, self._atr(stage)[rows], spreads))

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
        split, bars = lesson.split, len(lesson.labels)
        rows = sequences_among(split.train, self.sequence, self.sequence_epoch_size, bars)
        held_out = sequences_among(split.validation, self.sequence, self.validation_size, bars)
        windows = Windows(lesson.features, self.window, self._device)
        labels = torch.tensor(lesson.labels, dtype=torch.float32, device=self._device)
        imitation = Imitation(lesson, self._symbol, self._atr(lesson.stage), windows, labels)
        policy = self._policy(self._untuned_rule(lesson.stage, self._constants["lots"]))
        history = imitation.train_encoder(policy, schedule := self._schedule(lesson))
        schedule = replace(schedule, epochs=self.sequence_epochs)
        return {"history": history + imitation.train_policy(policy, self._forward, rows, held_out, schedule)}

    def _validate(self, stage: Stage, runtime: Runtime) -> dict[str, Any]:
        def attempt(rule: OrderRule) -> Metrics:
            self._card.learned["rule"] = asdict(rule)
            return measure(self._trade({self._symbol: self}, stage, runtime), stage)

        rule = self._untuned_rule(stage, self.lots)
        metrics, tried = attempt(rule), 1
        if isinstance(rule, ConvictionRule):
            rule, metrics, tried = tune_rule(rule, metrics, self._conviction(), attempt, runtime.progress)
        return {"rule": asdict(rule), "validation": self._validation_figures(stage, metrics, tried)}
