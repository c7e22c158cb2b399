"""The usual rule: `decide` turns all of a symbol's outputs into `Signals` at once."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from backtest.engine.columns import bar_by_bar
from backtest.engine.drive import Decisions, drive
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
    forecast_of,
)
from backtest.learning.hooks import changed_params, default_hook, refuse_unread, watched
from backtest.learning.thresholds import most_profitable, on_standard_account, thresholds_among
from backtest.metrics.forecasts import Forecast
from backtest.metrics.trading import Metrics, measure

TRADED_WITH = ("horizon", "lots", "full_confidence", "hold", "sl_points", "tp_points")  # and the threshold
OF_DEFAULT_RULE = ("threshold", *TRADED_WITH[1:])
_STANDARD_SIZE, _STANDARD_COVER = 1000, 100  # in least lots; and the deposit, in positions of that size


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

    def idle_params(self) -> dict[str, str]:
        return dict.fromkeys(("shared", "ensemble") * comes_trained(self), "its model comes trained")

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
        self._strategy, learned = strategy, trained.metadata.learned
        self._threshold = learned.get("threshold") if strategy.threshold is None else strategy.threshold
        # None was chosen for a `decide` that has no use for one.
        self.needs_tuning = strategy.threshold is None and learned.get("threshold", 1) is not None
        self._read: set[str] | None = None

    def settings(self) -> dict[str, Any]:
        return {"threshold": self._threshold}

    def columns(self, predictions: Predictions, check: bool) -> Outputs:
        """The fields of the `Signals`, for every bar of the stage."""
        strategy = self._strategy
        if self._threshold != strategy.threshold:
            strategy = with_state(strategy, self.settings())
        # Our own code is known to read no later bar, and to read all the rule's parameters.
        is_theirs = has_own(strategy, "decide") or has_own(strategy, "forecast")
        columns = _columns(strategy, predictions, check and is_theirs)
        # Code that wants no trade may not have come to where it reads them.
        wants = is_theirs and (np.abs(columns["entries" if "entries" in columns else "lots"]) > 0).any()
        if wants and set(changed_params(self._strategy, OF_DEFAULT_RULE)) - (self._read or set()):
            self._read = None
            refuse_unread(self._strategy, OF_DEFAULT_RULE, self._names_read(predictions), "decide")
        return columns

    def reads(self, predictions: Predictions, name: str) -> bool:
        return not has_own(self._strategy, "decide") or name in self._names_read(predictions)

    def _names_read(self, predictions: Predictions) -> set[str]:
        if self._read is None:
            own, read = watched(self._strategy)
            own.threshold = 1.0 if self._threshold is None else self._threshold
            _columns(own, predictions, check=False)
            self._read = read
        return self._read

    def decisions(self, predictions: Predictions, runtime: Runtime) -> Decisions:
        columns = self.columns(predictions, runtime.check)
        return signal_decisions(columns, predictions.stage, scope_of(self._strategy).symbol)

    def tune(self, held_out: Predictions, attempt: Attempt, progress: Progress) -> Tuned:
        if self._strategy.threshold is not None:
            return super().tune(held_out, attempt, progress)
        best, tried = None, {}
        forecast = (
            forecast_of(self._strategy, held_out.outputs) if self.reads(held_out, "threshold") else None
        )
        if getattr(forecast, "expected", None) is not None:
            conviction = self.conviction(held_out)
            tried = self._try([1.0] if np.isnan(conviction).all() else thresholds_among(conviction), held_out)
            best = most_profitable(tried)
        return Tuned({"threshold": best}, attempt({"threshold": best}), len(tried) or 1)

    def _try(self, thresholds: list[float], held_out: Predictions) -> dict[float, Metrics]:
        """Through `decide`, at one standard size."""
        symbol, tried = scope_of(self._strategy).symbol, {}
        lots = _STANDARD_SIZE * held_out.stage.instruments[symbol].min_lots
        stage = on_standard_account(held_out.stage, symbol, lots, _STANDARD_COVER)
        each = {
            one: _columns(with_state(self._strategy, {"threshold": one, "lots": lots}), held_out, False)
            for one in thresholds
        }
        # `decide` may take its size from elsewhere than `lots`.
        largest = max(np.nan_to_num(np.abs(one.get("lots", 0))).max() for one in each.values())
        for threshold, columns in each.items():
            if largest and "lots" in columns:
                columns["lots"] = columns["lots"] / largest * lots
            tried[threshold] = measure(drive([signal_decisions(columns, stage, symbol)], stage, False), stage)
        return tried

    def conviction(self, predictions: Predictions) -> Array:
        return in_round_trips(self._strategy, predictions)

    def wishes(self, predictions: Predictions, decisions: Decisions) -> dict[str, int]:
        wanted = int(np.count_nonzero(decisions.instructions["lots"]))
        if not self.is_default(predictions, decisions, ["bar"]):  # only the default's reasons are known
            return {"wanted": wanted}
        threshold = 1 if self._threshold is None else self._threshold
        passed = max(int(np.count_nonzero(self.conviction(predictions) > threshold)), wanted)
        return {"wanted": wanted, "threshold": len(predictions.rows) - passed, "too_small": passed - wanted}

    def is_default(
        self, predictions: Predictions, decisions: Decisions, fields: list[str] | None = None
    ) -> bool:
        """Whether its instructions are those of the default `decide`: in these `fields`, or else in all."""
        if not has_own(self._strategy, "decide"):
            return True
        if not self.reads(predictions, "threshold"):
            return False
        strategy, symbol = with_state(self._strategy, self.settings()), scope_of(self._strategy).symbol
        vars(strategy)["decide"] = default_hook(strategy, "decide")
        try:
            usual = signal_decisions(_columns(strategy, predictions, False), predictions.stage, symbol)
        except InputError:  # there is no expected move for it to go by
            return False
        ours, theirs = usual.instructions, decisions.instructions
        return all(np.array_equal(ours[name], theirs[name]) for name in fields or ours.dtype.names or ())


def _columns(strategy: SignalForecaster, predictions: Predictions, check: bool) -> Outputs:
    scope = scope_of(strategy)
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

    return checked_call(strategy, decide, bars, "decide", scope.stage.first_row(scope.symbol), check)


def in_round_trips(strategy: Forecaster, predictions: Predictions) -> Array:
    """The size of each expected move. NaN if the model forecasts none."""
    stage, symbol, rows = predictions.stage, scope_of(strategy).symbol, predictions.rows
    expected = getattr(forecast_of(strategy, predictions.outputs), "expected", None)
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
        self._adopted = dict(found)

    def adopt_threshold(self, threshold: float | None) -> None:
        """A symbol's own, which is known only once the strategy has a symbol."""
        self.threshold, self._adopted = threshold, vars(self).get("_adopted", {}) | {"threshold": threshold}


def comes_trained(strategy: Strategy) -> bool:
    return isinstance(strategy, GivenForecaster) or (
        isinstance(strategy, Forecaster) and vars(strategy).get("epochs") == 0
    )
