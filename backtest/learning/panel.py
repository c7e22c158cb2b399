"""One model over many symbols at once, which holds those that it ranks highest."""

from copy import copy
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import stamps
from backtest.engine.drive import Decisions
from backtest.engine.panel import Universe
from backtest.engine.parameters import Positive
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import has_own, own_copy
from backtest.engine.weights import weight_decisions
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster, OfRule, Predictions, Rule, TrainedModel
from backtest.learning.labels import UNKNOWN
from backtest.learning.pipeline import Pipeline, SharedPipeline, Targets, features_of, labels_of
from backtest.learning.samples import PRESENT, Features
from backtest.learning.signal_rule import SignalForecaster, comes_trained
from backtest.metrics.forecasts import Forecast, forward_moves, score_across


class PanelStrategy(Forecaster):
    """Windows are [batch, window, symbols, features], and `forecast` gives [bars, symbols].

    The last feature is 1 where the symbol has a whole window. Labels are NaN where it has not.
    """

    top_k: OfRule[Positive[int]] = 10  # symbols held
    drop: OfRule[Positive[int]] = 2  # the most that are replaced at one bar
    exposure: OfRule[Positive[float]] = 1.0  # the share of equity that is invested

    def make_rule(self, trained: TrainedModel) -> Rule:
        return TopKRule(self, trained.metadata.settings["symbols"])


def pipelines_of(strategy: Forecaster, symbols: list[str]) -> list[Pipeline]:
    """One for each model, with a copy of the strategy, so that a run leaves nothing behind for the next."""
    if isinstance(strategy, SignalForecaster) and strategy.shared and not comes_trained(strategy):
        return [SharedPipeline(own_copy(strategy), "shared", sorted(symbols))]
    if not isinstance(strategy, PanelStrategy):
        return [Pipeline(own_copy(strategy), symbol, [symbol]) for symbol in symbols]
    if len(symbols) <= strategy.top_k:
        raise InputError(
            f"params.top_k: choosing {strategy.top_k} needs more symbols than the {len(symbols)} given."
        )
    if has_own(strategy, "fit"):
        raise InputError(
            f"{type(strategy).__name__} trains one network on all symbols, so it cannot have a `fit`."
        )
    return [PanelPipeline(own_copy(strategy), "panel", sorted(symbols))]


class PanelPipeline(Pipeline):
    """A row holds every symbol, on their common clock."""

    def shape(self, features: int) -> tuple[int, ...]:
        return len(self.symbols), features

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"symbols": self.symbols}

    def prepare(self, training: Stage) -> None:
        pass

    def features(self, stage: Stage, check: bool) -> Features:
        # The same code makes every symbol's features, so one look-ahead check serves them all.
        longest = max(stage.bars, key=lambda symbol: len(stage.bars[symbol]))
        own = {
            name: features_of(copy(self.strategy), stage, name, check and name == longest)
            for name in stage.bars
        }
        values = _gather(
            stage,
            self.symbols,
            {name: np.column_stack([one.values, one.usable]) for name, one in own.items()},
        )
        return Features(
            _clock(stage), [*own[longest].names, PRESENT], values, (values[..., -1] == 1).sum(1) >= 2
        )

    def labels(self, stage: Stage, features: Features) -> Targets:
        own = {name: labels_of(copy(self.strategy), stage, name) for name in stage.bars}
        if any(one.weights is not None for one in own.values()):
            raise InputError(
                "Labels.weight: a panel learns from all symbols of a bar at once, so it takes none."
            )
        labels = _gather(stage, self.symbols, {name: one.labels for name, one in own.items()})
        ends = _gather(stage, self.symbols, {name: one.ends for name, one in own.items()}, UNKNOWN)
        known = features.present & (ends != UNKNOWN)
        labels[~known] = np.nan
        return Targets(labels, np.where(known.any(1), np.where(known, ends, 0).max(1), UNKNOWN))

    def moves(self, stage: Stage) -> Array:
        own = {name: forward_moves(bars, self.strategy.horizon) for name, bars in stage.bars.items()}
        return _gather(stage, self.symbols, own)

    def score_of(self, forecast: Forecast) -> Array:
        return forecast.expected

    def scores(
        self, predictions: Predictions, forecast: Forecast, baseline: Array, sized: bool
    ) -> dict[str, Any]:
        present, moves = (
            predictions.features.present[predictions.rows],
            self.moves(predictions.stage)[predictions.rows],
        )
        scores, baseline, moves = (
            np.where(present, one, np.nan) for one in (forecast.expected, baseline, moves)
        )
        return score_across(scores, baseline, moves, self.strategy.horizon)


def _clock(stage: Stage) -> pd.DatetimeIndex:
    return reduce(pd.DatetimeIndex.union, (bars.index for bars in stage.bars.values()))


def _gather(stage: Stage, symbols: list[str], parts: dict[str, Array], missing: Any = np.nan) -> Array:
    """Each symbol's rows on the common clock: [rows, symbols, ...]."""
    clock, example = _clock(stage), next(iter(parts.values()))
    gathered = np.full((len(clock), len(symbols), *example.shape[1:]), missing, example.dtype)
    for symbol, values in parts.items():
        gathered[clock.get_indexer(stage.bars[symbol].index), symbols.index(symbol)] = values
    return gathered


@dataclass
class TopKRule(Rule):
    """A position keeps the size that it was bought at, so only a purchase or a sale has a weight."""

    strategy: PanelStrategy
    symbols: list[str]

    def decisions(self, predictions: Predictions, runtime: Runtime) -> Decisions:
        strategy, (stage, features, rows, outputs, _) = self.strategy, predictions
        expected = np.full(features.present.shape, np.nan)
        expected[rows] = np.where(features.present[rows], strategy.forecast(outputs).expected, np.nan)
        quoted = {name: np.ones(len(bars), bool) for name, bars in stage.bars.items()}
        free = _gather(stage, self.symbols, quoted, False)
        # The broker closes a symbol at its last bar, which frees its place.
        free |= ~np.logical_or.accumulate(free[::-1])[::-1]
        held = top_k_with_dropout(expected, free, strategy.top_k, strategy.drop)
        changed = np.diff(held.astype(int), axis=0, prepend=0) != 0
        changed[rows[:1]] = True  # which sells what an earlier fold left
        weights = np.where(changed, held * strategy.exposure / strategy.top_k, np.nan)
        universe, frame = Universe(stage), pd.DataFrame(weights, features.index, self.symbols)
        frame = frame.reindex(stamps(universe.times), columns=universe.symbols)
        return weight_decisions(frame.to_numpy(), universe)


def top_k_with_dropout(scores: Array, quoted: Array, k: int, drop: int) -> Array:
    """Which symbols to hold after each bar. Of those held, at most `drop` that have left the top `k` are replaced.

    A symbol that is not `quoted` cannot be sold, so it keeps its place.
    """
    held, holding = np.zeros(scores.shape, bool), np.zeros(scores.shape[1], bool)
    for row, today in enumerate(scores):
        if scored := int(np.isfinite(today).sum()):
            ranked = np.argsort(-today, kind="stable")  # NaN is last
            top, rest = ranked[: min(k, scored)], ranked[min(k, scored) :]
            holding[rest[(holding & quoted[row])[rest]][::-1][:drop]] = False
            holding[top[~holding[top]][: k - holding.sum()]] = True
        held[row] = holding
    return held
