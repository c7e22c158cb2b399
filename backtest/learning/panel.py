"""One model over many symbols at once, which holds those that it ranks highest."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import micros, stamps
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
from backtest.learning.hooks import changed_params, refuse_foreign_hooks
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
    refuse_foreign_hooks(strategy)
    for name in changed_params(strategy, idle := strategy.idle_params()):
        raise InputError(f"params.{name} would have no effect: {idle[name]}. Leave it out.")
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
    """A row holds every symbol, as a `Universe` has them, and is known once all its bars have closed."""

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
        parts = {name: np.column_stack([one.values, one.usable]) for name, one in own.items()}
        values = _gather(universe := _universe(stage), self.symbols, parts)
        names, usable = [*own[longest].names, PRESENT], (values[..., -1] == 1).sum(1) >= 2
        return Features(stamps(universe.times), names, values, usable)

    def labels(self, stage: Stage, features: Features) -> Targets:
        own = {name: labels_of(copy(self.strategy), stage, name) for name in stage.bars}
        if any(one.weights is not None for one in own.values()):
            raise InputError(
                "Labels.weight: a panel learns from all symbols of a bar at once, so it takes none."
            )
        universe = _universe(stage)
        labels = _gather(universe, self.symbols, {name: one.labels for name, one in own.items()})
        each = {name: _ends_in_rows(universe, name, one.ends) for name, one in own.items()}
        ends = _gather(universe, self.symbols, each, UNKNOWN)
        known = features.present & (ends != UNKNOWN)
        labels[~known] = np.nan
        latest = np.where(known.any(1), np.where(known, ends, 0).max(1), UNKNOWN)
        return Targets(labels, latest, usual=all(one.usual for one in own.values()))

    def closings(self, stage: Stage) -> Array:
        return _universe(stage).known

    def moves(self, stage: Stage) -> Array:
        own = {name: forward_moves(bars, self.strategy.horizon) for name, bars in stage.bars.items()}
        return _gather(_universe(stage), self.symbols, own)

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


def _universe(stage: Stage) -> Universe:
    """Of its own bars, even if it is a fold of a longer account."""
    alone = copy(stage)
    alone.account, alone.end, alone.named = None, None, stage.symbols
    return Universe(alone)


def _gather(universe: Universe, symbols: list[str], parts: dict[str, Array], missing: Any = np.nan) -> Array:
    """[rows, symbols, ...]."""
    example = next(iter(parts.values()))
    gathered = np.full((len(universe.times), len(symbols), *example.shape[1:]), missing, example.dtype)
    for symbol, rows in zip(universe.symbols, universe.rows, strict=True):
        gathered[rows, symbols.index(symbol)] = parts[symbol]
    return gathered


def _ends_in_rows(universe: Universe, symbol: str, ends: Array) -> Array:
    """For the last bar that each label looks at, the time of the last row that opens before that bar closes."""
    stage, times = universe.stage, universe.times
    openings = micros(stage.bars[symbol].index)
    bars = np.maximum(openings.searchsorted(ends, "right") - 1, 0)
    rows = np.maximum(times.searchsorted(stage.closings(symbol, stage.timeframe)[bars]) - 1, 0)
    return np.where(ends > openings[-1], UNKNOWN, times[rows])


@dataclass
class TopKRule(Rule):
    """A position keeps the size that it was bought at, so only a purchase or a sale has a weight."""

    strategy: PanelStrategy
    symbols: list[str]

    def decisions(self, predictions: Predictions, runtime: Runtime) -> Decisions:
        strategy, (stage, features, rows, outputs, _) = self.strategy, predictions
        expected = np.full(features.present.shape, np.nan)
        expected[rows] = np.where(features.present[rows], self._expected(outputs, runtime.check), np.nan)
        quoted = {name: np.ones(len(bars), bool) for name, bars in stage.bars.items()}
        free = _gather(own := _universe(stage), self.symbols, quoted, False)
        # The broker closes a symbol at its last bar, which frees its place.
        free |= ~np.logical_or.accumulate(free[::-1])[::-1]
        # The account's rows may be others, so each takes the newest that is known by then.
        universe = Universe(stage)
        newest = own.known.searchsorted(universe.known[: len(universe.times)], "right") - 1

        def from_row(first: int) -> Decisions:
            held = np.zeros(expected.shape, bool)
            held[first:] = top_k_with_dropout(expected[first:], free[first:], strategy.top_k, strategy.drop)
            held = held[newest] & (newest >= 0)[:, None]
            changed = np.diff(held.astype(int), axis=0, prepend=0) != 0
            changed[np.flatnonzero(newest >= first)[:1]] = True  # which sells what an earlier fold left
            weights = np.where(changed, held * strategy.exposure / strategy.top_k, np.nan)
            frame = pd.DataFrame(weights, columns=self.symbols).reindex(columns=universe.symbols)
            return weight_decisions(frame.to_numpy(), universe)

        def anew(start: int, end: int) -> Array:
            """What it holds depends on what it held, and so on when it began."""
            again = from_row(int(own.times.searchsorted(start))).anew
            assert again
            return again(start, end)

        return from_row(rows[0])._replace(anew=anew)

    def _expected(self, outputs: Array, check: bool) -> Array:
        expected, half = self.strategy.forecast(outputs).expected, len(outputs) // 2
        if check and half:
            earlier = self.strategy.forecast(outputs[:half]).expected
            if not np.allclose(earlier, expected[:half], atol=1e-4 * np.nanstd(expected), equal_nan=True):
                raise InputError(
                    f"Look-ahead in {type(self.strategy).__name__}.forecast: what it gives for one bar changes "
                    "with the outputs of later bars."
                )
        return expected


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
