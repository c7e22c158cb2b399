"""A strategy whose network sees its own account, and learns from a hindsight teacher, and then from rewards."""

from copy import copy
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, cast

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor, nn

from backtest.data.clock import micros
from backtest.engine.drive import drive
from backtest.engine.parameters import Positive
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import scope_of
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.actor.actor import Actor
from backtest.learning.actor.imitation import Imitation, sequences_among
from backtest.learning.actor.order_rule import (
    ArticleRule,
    ConvictionRule,
    OrderRule,
    probabilities,
    stored_rule,
    tune_rule,
)
from backtest.learning.actor.reinforcement import Reinforcement, Runs
from backtest.learning.actor.reward_actor import RewardActor, actor_critic_for
from backtest.learning.actor.teacher import teacher_labels
from backtest.learning.features import average_true_range, indicator_features
from backtest.learning.forecaster import Attempt, OfRule, Predictions, Rule, TrainedModel, Tuned
from backtest.learning.labels import Labels, too_short
from backtest.learning.model import Fit, Model, ModelSpec, TrainingSet, Units
from backtest.learning.neural.device import seeded
from backtest.learning.neural.model import TorchForecaster, TorchModel, schedule_of
from backtest.learning.neural.stepping import StepRule
from backtest.learning.neural.trainer import History
from backtest.learning.neural.windows import Windows, infer
from backtest.learning.thresholds import on_standard_account
from backtest.metrics.forecasts import Forecast
from backtest.metrics.trading import Metrics, measure

Training = Literal["imitation", "reward"]
_EPOCHS_OF_BARS = 4  # the encoder reads this many epochs' worth of bars, and each epoch trades some of them


class ActorStrategy(TorchForecaster):
    """`network` returns a module with `encode`, `scan`, `act` and `policy`, as `DuetNet` has.

    `encode` learns the direction from single bars. It is then frozen, while the policy's layers learn size,
    take-profit and stop-loss on sequences. With `training: reward` an actor and a critic then learn from profit.
    """

    window: int = 120
    horizon: int = 24  # bars that the teacher looks ahead
    lots: OfRule[Positive[float]] = 0.1  # the largest position
    epochs: Positive[int] = 4
    epoch_size: int = 40_000
    validation_size: int = 6_000
    batch_size: int = 128
    learning_rate: float = 3e-4
    # Bars in each that the policy learns from, and over which `predict` fills its memories.
    sequence: Positive[int] = 60
    sequence_epochs: Positive[int] = 3
    sequence_epoch_size: Positive[int] = 12_000
    max_points: Positive[float | None] = (
        None  # the farthest stop or target; 100 times the usual ATR unless given
    )
    rule: Literal["tuned", "literal"] = "tuned"
    training: Training = "imitation"
    episode: Annotated[int, Field(ge=2)] = 120  # bars that an account trades, when it learns from rewards
    reward_epochs: Positive[int] = 16
    reward_epoch_size: Positive[int] = 30_000  # bars, over all the accounts

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.training == "reward" and self.rule == "literal":
            raise InputError(
                "params.rule: `literal` is for `training: imitation`. A rewarded actor picks its own side."
            )

    def network(self, features: int) -> nn.Module:
        raise NotImplementedError

    def features(self, bars: pd.DataFrame) -> Any:
        return indicator_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        if len(bars) < self.window + 2 * self.sequence:
            raise too_short(len(bars))
        return teacher_labels(bars, self.horizon, self.point, _max_points(self, bars))

    def idle_params(self) -> dict[str, str]:
        of_rewards = () if self.training == "reward" else ("episode", "reward_epochs", "reward_epoch_size")
        return dict.fromkeys(of_rewards, "it is for `training: reward`")

    def make_model(self, spec: ModelSpec) -> Model:
        return ActorModel(self, spec)

    def make_rule(self, trained: TrainedModel) -> Rule:
        return (RewardRule if self.training == "reward" else ActorRule)(self, trained)


def _max_points(strategy: ActorStrategy, bars: pd.DataFrame) -> float:
    usual_range = float(np.nanmedian(average_true_range(bars).clip(strategy.point)))
    return strategy.max_points or round(100 * usual_range / strategy.point)


def _atr_in_points(stage: Stage, symbol: str, constants: dict[str, Any]) -> Array:
    return average_true_range(stage.bars[symbol]) / constants["point"]


def actor_extras(
    stage: Stage, symbol: str, rows: Array, constants: dict[str, Any], cleared_every: int | None
) -> tuple[Array, Array]:
    blocks = micros(stage.bars[symbol].index)[rows] // ((cleared_every or 1) * stage.timeframe)
    resets = (np.diff(blocks, prepend=-1) != 0) & bool(cleared_every)
    return _atr_in_points(stage, symbol, constants)[rows, None], resets


def _untuned_rule(strategy: ActorStrategy, constants: dict[str, Any], lots: float) -> OrderRule:
    scope = scope_of(strategy)
    terms = scope.stage.instruments[scope.symbol]
    limits = lots, constants["max_points"], terms.min_lots, terms.stops_level
    if strategy.rule == "literal":
        return ArticleRule(*limits)
    return ConvictionRule(*limits, constants["usual_move"], constants["fees"])


def _episodes_among(strategy: ActorStrategy, data: TrainingSet) -> list[Array]:
    """Of the training rows, and of the held-out ones."""
    size, split = strategy.reward_epoch_size, data.split
    return [
        sequences_among(rows, strategy.episode, most, len(data.labels))
        for rows, most in ((split.train, _EPOCHS_OF_BARS * size), (split.validation, size))
    ]


def _rewarded(actor: Actor, constants: dict[str, Any]) -> RewardActor:
    return RewardActor(**vars(actor), usual_atr=constants["usual_atr"])


class ActorModel(TorchModel):
    outputs_are = "The logits of (buy, sell), and then what step.onnx needs."
    units = Units.RETURNS

    def __init__(self, strategy: ActorStrategy, spec: ModelSpec) -> None:
        self.strategy = strategy
        super().__init__(lambda: strategy.network(spec.shape[-1]), strategy.window, spec)
        if strategy.training == "reward":
            with seeded(spec.seed), torch.no_grad():
                latents = self.forward(torch.zeros(2, self.window, *spec.shape, device=self.device))
                self.network.actor_critic = actor_critic_for(latents.shape[1]).to(self.device).eval()

    def forward(self, windows: Tensor) -> Tensor:
        return self.network.encode(windows)

    def forecast(self, outputs: Array) -> Forecast:
        """The direction model's opinion. It says nothing of the size of the move."""
        return Forecast(probability=(1 + probabilities(torch.tensor(outputs))[:, 0].numpy()) / 2)

    def fit(self, data: TrainingSet) -> Fit:
        strategy, (symbol,), bars = self.strategy, data.symbols, len(data.labels)
        constants = self._measure(data.stage, symbol)
        rows = sequences_among(data.split.train, strategy.sequence, strategy.sequence_epoch_size, bars)
        held_out = sequences_among(data.split.validation, strategy.sequence, strategy.validation_size, bars)
        episodes = _episodes_among(strategy, data) if strategy.training == "reward" else None
        windows = Windows(data.features, self.window, self.device)
        labels = torch.tensor(data.labels, dtype=torch.float32, device=self.device)
        imitation = Imitation(data, symbol, _atr_in_points(data.stage, symbol, constants), windows, labels)
        rule, schedule = _untuned_rule(strategy, constants, constants["lots"]), schedule_of(strategy, data)
        actor = Actor(self.network, rule, constants["money_unit"] / constants["lots"], constants["deposit"])
        history = imitation.train_encoder(actor, schedule)
        schedule = replace(schedule, epochs=strategy.sequence_epochs)
        history += imitation.train_policy(actor, self.forward, rows, held_out, schedule)
        if episodes:
            constants["usual_atr"] = max(float(np.median(imitation.atr[data.split.train])), 1.0)
            history += self._reinforce(_rewarded(actor, constants), imitation, episodes)
        return Fit({"history": history}, constants)

    def _reinforce(self, actor: RewardActor, imitation: Imitation, episodes: list[Array]) -> History:
        """On the CPU, where the broker is."""
        strategy, data, encode = self.strategy, imitation.data, self.accelerated()

        def read(rows: Array) -> Runs:
            latents = infer(encode, imitation.windows, rows.ravel(), data.progress).unflatten(0, rows.shape)
            return Runs(rows, torch.cat([latents, torch.tensor(imitation.atr[rows, None]).float()], -1))

        runs, held_out = map(read, episodes)
        schedule = replace(schedule_of(strategy, data), epochs=strategy.reward_epochs)
        accounts = max(strategy.reward_epoch_size // strategy.episode, 1)
        self.network.cpu()
        history = Reinforcement(actor, data.stage, imitation.symbol).train(runs, held_out, accounts, schedule)
        self.network.to(self.device)
        return history

    def _measure(self, stage: Stage, symbol: str) -> dict[str, Any]:
        bars, terms, deposit = stage.bars[symbol], stage.instruments[symbol], stage.terms.account.deposit
        ranges = average_true_range(bars).clip(terms.point)
        lots = 10 * terms.min_lots  # it trains at this size, and serves any other
        fees = stage.round_trip_costs(symbol) / terms.point - stage.spreads_at(symbol, np.arange(len(bars)))
        return {
            "point": terms.point,
            "lots": lots,
            "deposit": deposit,
            "money_unit": 10 * float(np.nanmedian(ranges)) * lots * stage.lot_value(symbol) / deposit,
            "max_points": _max_points(self.strategy, bars),
            "usual_move": float(bars["close"].diff(self.strategy.horizon).abs().mean() / np.nanmean(ranges)),
            "fees": round(float(np.median(fees)), 2),
        }


class ActorRule(StepRule):
    strategy: ActorStrategy
    needs_tuning = True

    def __init__(self, strategy: ActorStrategy, trained: TrainedModel) -> None:
        metadata, network = trained.metadata, cast(TorchModel, trained.model).network
        self._constants, stored = metadata.constants, metadata.learned.get("rule")
        self._clears = metadata.format == 1  # such models were trained to have their memories cleared
        rule = stored_rule(stored) if stored else _untuned_rule(strategy, self._constants, strategy.lots)
        unit = self._constants["money_unit"] / self._constants.get(
            "lots", rule.max_lots
        )  # format 1 trained at its own
        self.actor = Actor(
            network, replace(rule, max_lots=strategy.lots), unit, self._constants.get("deposit")
        )
        super().__init__(strategy, trained, self.actor.state_size, self.actor.act)

    def settings(self) -> dict[str, Any]:
        return {"rule": asdict(self.actor.rule)}

    def extras(self, stage: Stage, rows: Array) -> tuple[Array, Array]:
        cleared_every = self.strategy.sequence if self._clears else None
        return actor_extras(stage, scope_of(self.strategy).symbol, rows, self._constants, cleared_every)

    def tune(self, held_out: Predictions, attempt: Attempt, progress: Progress) -> Tuned:
        rule = _untuned_rule(self.strategy, self._constants, self.strategy.lots)
        tried = 1
        if isinstance(rule, ConvictionRule):
            rule, tried = self._best(rule, held_out, progress)
        return Tuned(chosen := {"rule": asdict(rule)}, attempt(chosen), tried)

    def _best(self, rule: ConvictionRule, held_out: Predictions, progress: Progress) -> tuple[OrderRule, int]:
        """At the size that it was trained at, whatever `lots` and the deposit are."""
        lots, symbol = self._constants["lots"], scope_of(self.strategy).symbol
        stage = on_standard_account(held_out.stage, symbol, lots, cover=1)
        deposit, standard = stage.terms.account.deposit, copy(self)
        unit = self.actor.money_unit * (self._constants["deposit"] / deposit)

        def attempt(one: OrderRule) -> Metrics:
            standard.act = Actor(self.actor.network, one, unit, deposit).act
            decisions = standard.decisions(held_out._replace(stage=stage), Runtime(progress=progress))
            return measure(drive([decisions], stage, False), stage)

        best, tried = tune_rule(replace(rule, max_lots=lots), self.conviction(held_out), attempt, progress)
        return replace(best, max_lots=rule.max_lots), tried

    def conviction(self, predictions: Predictions) -> Array:
        if not isinstance(rule := self.actor.rule, ConvictionRule):
            return super().conviction(predictions)
        stage, rows, lean = (
            predictions.stage,
            predictions.rows,
            self.strategy.forecast(predictions.outputs).lean,
        )
        spreads = stage.spreads_at(scope_of(self.strategy).symbol, rows)
        return np.abs(rule.conviction(lean, self.extras(stage, rows)[0][:, 0], spreads))

    def held_back(self, decisions: Array) -> dict[str, int]:
        return self.actor.rule.held_back(decisions)

    def meanings(self) -> dict[str, Any]:
        meanings = super().meanings() | {"inputs": "The outputs of model.onnx, and then ATR(14) in points."}
        if self._clears:
            meanings["state"] += (
                " Zeros again when the bar's time over `sequence` bars' length, rounded down, changes."
            )
        meanings["decision"] += " Then P(buy) - P(sell), and volume, target and stop to buy and to sell."
        return meanings


class RewardRule(ActorRule):
    """The actor has learned when to trade, so there is no threshold to choose."""

    needs_tuning = False

    def __init__(self, strategy: ActorStrategy, trained: TrainedModel) -> None:
        super().__init__(strategy, trained)
        self.actor = _rewarded(self.actor, self._constants)
        self.act = self.actor.act

    def settings(self) -> dict[str, Any]:
        return {"threshold": None}

    def tune(self, held_out: Predictions, attempt: Attempt, progress: Progress) -> Tuned:
        return Tuned({}, attempt({}), 1)

    def held_back(self, decisions: Array) -> dict[str, int]:
        return {}
