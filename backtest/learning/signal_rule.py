"""The usual rule: `decide` turns all of a symbol's outputs into `Signals` at once."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from backtest.engine.columns import bar_by_bar
from backtest.engine.drive import Decisions
from backtest.engine.lookahead.check import Outputs, checked_call
from backtest.engine.parameters import Positive
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.signals import Signals, signal_columns, signal_decisions
from backtest.engine.strategy import Strategy, has_own, scope_of, with_state
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import (
    Attempt,
    Forecaster,
    OfRule,
    Predictions,
    Rule,
    TrainedModel,
    TrainedUntil,
    Tuned,
)
from backtest.learning.thresholds import most_profitable, thresholds_among
from backtest.metrics.forecasts import Forecast

TRADED_WITH = ("horizon", "lots", "full_confidence", "hold", "sl_points", "tp_points")  # and the threshold


class SignalForecaster(Forecaster):
    shared: bool = False  # one model for all symbols
    ensemble: Annotated[int, Field(ge=1, le=100)] = 1  # seeds whose outputs are averaged
    lots: OfRule[Positive[float]] = 0.1
    # If given, `lots` shrinks for forecasts whose probability is below it.
    full_confidence: OfRule[float | None] = None
    # Times the cost that a forecast must beat. It is chosen on the held-out bars unless given.
    threshold: OfRule[float | None] = None
    hold: OfRule[Positive[int | None]] = None  # bars; `horizon` unless given
    sl_points: OfRule[Positive[int | None]] = None
    tp_points: OfRule[Positive[int | None]] = None

    def decide(self, outputs: Array, bars: pd.DataFrame) -> Signals:
        """Enter when the expected move beats `threshold` round trips. `outputs` is NaN before the period."""
        forecast, scope = self.forecast(outputs), scope_of(self)
        if not isinstance(forecast, Forecast) or forecast.expected is None:
            raise InputError(
                f"{type(self).__name__}.forecast should return Forecast(expected), unless it has its own `decide`."
            )
        first = scope.stage.bars[scope.symbol].index.searchsorted(bars.index[0])
        costs = scope.stage.round_trip_costs(scope.symbol)[first : first + len(bars)]
        move = forecast.expected * bars["close"].to_numpy()
        with np.errstate(invalid="ignore"):
            entries = np.sign(move) * (
                np.abs(move) > (1 if self.threshold is None else self.threshold) * costs
            )
        lots = _size(self, forecast, scope.stage.instruments[scope.symbol].min_lots)
        stops = {"sl_points": self.sl_points, "tp_points": self.tp_points}
        return Signals(entries=entries, lots=lots, max_bars=self.hold or self.horizon, **stops)

    def make_rule(self, trained: TrainedModel) -> Rule:
        return SignalRule(self, trained)


def _size(strategy: SignalForecaster, forecast: Forecast, least: float) -> Any:
    if (full := strategy.full_confidence) is None:
        return strategy.lots
    if forecast.probability is None or not 0.5 < full <= 1:
        raise InputError(
            "params.full_confidence: it should be above 0.5, and the model must forecast a probability."
        )
    lots = strategy.lots * np.minimum(np.abs(forecast.lean) / (2 * full - 1), 1)
    return lots * (lots >= least)


class SignalRule(Rule):
    def __init__(self, strategy: SignalForecaster, trained: TrainedModel) -> None:
        self._strategy, self._ours = strategy, not has_own(strategy, "decide")
        self.needs_tuning = self._ours and strategy.threshold is None
        self._threshold = (
            trained.metadata.learned.get("threshold") if self.needs_tuning else strategy.threshold
        )

    def settings(self) -> dict[str, Any]:
        return {"threshold": self._threshold}

    def columns(self, predictions: Predictions, check: bool) -> Outputs:
        """The fields of the `Signals`, for every bar of the stage."""
        strategy, scope = self._strategy, scope_of(self._strategy)
        bars = predictions.stage.bars[scope.symbol]
        outputs = np.full((len(bars), predictions.outputs.shape[1]), np.nan)
        outputs[predictions.rows] = predictions.outputs

        def decide(own: SignalForecaster, some: pd.DataFrame) -> Outputs:
            if not (probe := scope_of(own).probe):
                return signal_columns(own.decide(outputs.copy(), some.copy(deep=False)), some)
            for name, values in bar_by_bar(vars(own), bars).items():
                vars(own)[name] = values[probe.start : probe.stop]
            if has_own(own, "features"):
                own.features(some.copy(deep=False))  # it may keep something for `decide`
            return signal_columns(own.decide(probe.numbers(outputs), some.copy(deep=False)), some)

        check = check and (not self._ours or has_own(strategy, "forecast"))
        strategy = with_state(strategy, self.settings()) if self.needs_tuning else strategy
        return checked_call(strategy, decide, bars, "decide", scope.stage.first_row(scope.symbol), check)

    def decisions(self, predictions: Predictions, runtime: Runtime) -> Decisions:
        columns = self.columns(predictions, runtime.check)
        return signal_decisions(columns, predictions.stage, scope_of(self._strategy).symbol)

    def tune(self, held_out: Predictions, attempt: Attempt, progress: Progress) -> Tuned:
        if not self.needs_tuning:
            return super().tune(held_out, attempt, progress)
        conviction = self.conviction(held_out)
        thresholds = [1.0] if np.isnan(conviction).all() else thresholds_among(conviction)
        tried = {one: attempt({"threshold": one}) for one in thresholds}
        return Tuned({"threshold": (best := most_profitable(tried))}, tried[best], len(tried))

    def conviction(self, predictions: Predictions) -> Array:
        return in_round_trips(self._strategy, predictions)

    def wishes(self, predictions: Predictions, decisions: Decisions) -> dict[str, int]:
        wanted = int(np.count_nonzero(decisions.instructions["lots"]))
        if not self._ours:
            return {"wanted": wanted}
        threshold = 1 if self._threshold is None else self._threshold
        passed = max(int(np.count_nonzero(self.conviction(predictions) > threshold)), wanted)
        return {"wanted": wanted, "threshold": len(predictions.rows) - passed, "too_small": passed - wanted}


def in_round_trips(strategy: Forecaster, predictions: Predictions) -> Array:
    """The size of each expected move. NaN if the model forecasts none."""
    stage, symbol, rows = predictions.stage, scope_of(strategy).symbol, predictions.rows
    expected = getattr(strategy.forecast(predictions.outputs), "expected", None)
    moves = np.abs(np.nan if expected is None else expected) * stage.bars[symbol]["close"].to_numpy()[rows]
    with np.errstate(divide="ignore", invalid="ignore"):
        return moves / stage.round_trip_costs(symbol)[rows]


class GivenForecaster(SignalForecaster):
    """Its model was trained elsewhere."""

    trained_until: TrainedUntil = None

    def adopt(self, found: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Take the parameters that came with the model, unless the run or a subclass states them."""
        theirs = [vars(cls) for cls in type(self).__mro__ if not cls.__module__.startswith("backtest.")]
        unstated = {name: found[name] for name in found if not any(name in one for one in (given, *theirs))}
        SignalForecaster.__init__(self, **given, **unstated)


def comes_trained(strategy: Strategy) -> bool:
    return isinstance(strategy, GivenForecaster) or (
        isinstance(strategy, Forecaster) and vars(strategy).get("epochs") == 0
    )
