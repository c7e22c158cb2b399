"""A trained model and its rule, ready to trade."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.engine.drive import Decisions, drive
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import enter, has_own, with_state
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.baseline import baseline_scores
from backtest.learning.forecaster import Predictions, Rule, TrainedModel, forecast_of
from backtest.learning.model import UnreadClasses
from backtest.learning.pipeline import Pipeline, predict_rows, refuse_mixed_windows
from backtest.learning.samples import Features, Scaler
from backtest.metrics.forecasts import Forecast, headlines, same_forecast
from backtest.metrics.trading import Metrics, measure


class _NoWindow(InputError):
    pass


@dataclass
class ModelTrader:
    pipeline: Pipeline
    trained: TrainedModel
    latest: Predictions | None = None  # kept, so that other costs and rules cost no more inference

    def __post_init__(self) -> None:
        vars(self.pipeline.strategy)["_trained"] = self.trained

    @cached_property
    def rule(self) -> Rule:
        return self.pipeline.strategy.make_rule(self.trained)

    @property
    def validated(self) -> bool:
        """A symbol of a shared model may have ended before the held-out bars."""
        return self.trained.metadata.constants.get("held_out") != 0

    def with_rule_params(self, params: dict[str, Any]) -> Self:
        strategy = with_state(self.pipeline.strategy, params)
        return replace(self, pipeline=replace(self.pipeline, strategy=strategy))

    def describe(self) -> dict[str, Any]:
        trained = self.trained
        place: dict[str, Any] = {"folder": trained.folder and str(trained.folder), "reused": trained.reused}
        place |= {"seen_until": trained.model.seen_until} if trained.model.seen_until else {}
        place |= {"given": True} if trained.model.is_given else {}
        return place | {
            "device": str(trained.model.device),
            **trained.metadata.learned,
            **self.rule.settings(),
        }

    def features(self, stage: Stage, check: bool) -> Features:
        features = self.pipeline.features(stage, check)
        return (
            features.with_gaps(self.pipeline.strategy.window)
            if self.trained.metadata.scaler.keeps_nan
            else features
        )

    def predictions(self, stage: Stage, runtime: Runtime) -> Predictions:
        """At every row of the period that has a whole window."""
        pipeline, strategy = self.pipeline, self.pipeline.strategy
        if self.latest is None or self.latest.stage.extent != stage.extent:
            features = self.features(stage, runtime.check)
            rows = np.flatnonzero(features.usable & (micros(features.index) >= stage.start))
            if not len(rows):
                raise _NoWindow(
                    f"test: no bar of {pipeline.name} has the {strategy.window} bars of features that it needs."
                )
            predictions = predict_rows(self.trained, strategy.window, stage, features, rows, runtime.progress)
            if runtime.check:
                refuse_mixed_windows(strategy, self.trained, predictions)
            self.latest = predictions
        if pipeline.name in stage.symbols:
            enter(strategy, stage, pipeline.name)
        return self.latest._replace(stage=stage)

    def has_forecasts(self, stage: Stage, runtime: Runtime) -> bool:
        try:
            return not np.isnan(self.predictions(stage, runtime).outputs).all()
        except _NoWindow:
            return False

    def decisions(self, stage: Stage, runtime: Runtime) -> Decisions:
        if np.isnan((predictions := self.predictions(stage, runtime)).outputs).all():
            first, last = (time[:10] for time in stage.first_and_last().values())
            raise InputError(
                f"The model has no forecast for any bar of {self.pipeline.name} from {first} to {last}."
            )
        return self.rule.decisions(predictions, runtime)

    def wants_threshold(self, stage: Stage, features: Features | None = None) -> bool:
        """Whether one is left to choose, and its rule would use it. The newest bar is enough to tell."""
        strategy, untuned = self.pipeline.strategy, replace(self.trained.metadata, learned={})
        if not (rule := strategy.make_rule(replace(self.trained, metadata=untuned))).needs_tuning:
            return False
        features = features or self.features(stage, check=False)
        if not len(rows := np.flatnonzero(features.usable)[-1:]):
            return True
        return rule.reads(
            predict_rows(self.trained, strategy.window, stage, features, rows, Progress()), "threshold"
        )

    def tune(self, held_out: Stage, runtime: Runtime) -> dict[str, Any]:
        """What trading the held-out bars chooses for the rule, and their metrics."""
        if self.trained.model.is_given and not self.wants_threshold(held_out):  # it may have seen these bars
            unused = {"threshold": None} if getattr(self.pipeline.strategy, "threshold", 1) is None else {}
            return unused | {"validation": held_out.first_and_last() | {"rules_tried": 0}}
        runtime = replace(runtime, check=False)
        predictions = self.predictions(held_out, runtime)

        def attempt(chosen: dict[str, Any]) -> Metrics:
            rule = self.pipeline.strategy.make_rule(self.trained.choosing(chosen))
            return measure(drive([rule.decisions(predictions, runtime)], held_out, False), held_out)

        chosen, metrics, tried = self.rule.tune(predictions, attempt, runtime.progress)
        figures = held_out.first_and_last() | {
            "rules_tried": tried,
            **metrics,
            **headlines(self.scores(predictions)),
        }
        return chosen | {"validation": figures}

    def forecast(self, outputs: Array) -> Forecast | None:
        """None if the outputs could mean anything."""
        known = (self.trained.calibration.of_direction and self._in_returns(outputs)) or self._explains(
            outputs
        )
        if known or (self.latest and self.rule.reads(self.latest, "forecast")):
            return forecast_of(self.pipeline.strategy, outputs)
        return None

    def scores(self, predictions: Predictions) -> dict[str, Any]:
        if (forecast := self.forecast(predictions.outputs)) is None:
            return {"forecasts": {}}
        sized = self._in_returns(predictions.outputs) and forecast.expected is not None
        scores = self.pipeline.scores(predictions, forecast, self._baseline(predictions), sized)
        if (conviction := self._conviction(predictions)) is not None:
            scores["forecasts"]["beat_cost"] = float(np.mean(conviction > 1))
        return scores

    def diagnostics(self, predictions: Predictions, decisions: Decisions) -> dict[str, Any]:
        """What the report shows of the model, once `decisions` have been traded."""
        diagnostics, stage, name = self.scores(predictions), predictions.stage, self.pipeline.name
        if wishes := self.rule.wishes(predictions, decisions):
            bars = len(stage.bars[name]) - stage.first_row(name)
            diagnostics["wishes"] = {"bars": bars, "no_features": bars - len(predictions.rows), **wishes}
        if gaps := predictions.features.gaps(
            np.flatnonzero(micros(predictions.features.index) >= stage.start)
        ):
            diagnostics["gaps"] = gaps
        return self.trained.model.diagnose(*predictions.inputs, diagnostics)

    def table(self, predictions: Predictions) -> pd.DataFrame:
        """A row for each bar and symbol."""
        stage, features, rows, outputs, _ = predictions
        present, forecast = features.present[rows], self.forecast(outputs)
        bars, symbols = np.nonzero(present)
        values = {
            "score": np.full(present.shape, np.nan) if forecast is None else self.pipeline.score_of(forecast),
            "move": self.pipeline.moves(stage)[rows],
            "baseline": self._baseline(predictions),
        }
        columns = {"time": features.index[rows[bars]], "symbol": np.array(self.pipeline.symbols)[symbols]}
        columns |= {name: np.reshape(column, present.shape)[present] for name, column in values.items()}
        if forecast is not None and forecast.expected is not None and self._in_returns(predictions.outputs):
            columns["expected_move"] = np.reshape(forecast.expected, present.shape)[present]
        if forecast is not None and (conviction := self._conviction(predictions)) is not None:
            columns["conviction"] = conviction
        rule = self.rule.settings()
        if (threshold := rule.get("rule", rule).get("threshold")) is not None:
            columns["threshold"] = threshold
        raw = outputs.reshape(*present.shape, -1)[present]
        return pd.DataFrame(columns | {f"output_{number}": column for number, column in enumerate(raw.T)})

    def _conviction(self, predictions: Predictions) -> Array | None:
        conviction = self.rule.conviction(predictions)
        return (
            conviction if self._in_returns(predictions.outputs) and not np.isnan(conviction).all() else None
        )

    def _in_returns(self, outputs: Array) -> bool:
        """Before format 4, a model was stored without the units of the user's labels."""
        is_old = self.trained.metadata.format < 4 and has_own(self.pipeline.strategy, "labels")
        return not is_old or self._explains(outputs)

    def _explains(self, outputs: Array) -> bool:
        """Whether the user's `forecast` says anything that the default does not."""
        strategy = self.pipeline.strategy
        try:
            return not same_forecast(strategy.forecast(outputs), self.trained.forecast(outputs))
        except UnreadClasses:
            return forecast_of(strategy, outputs) is not None

    def _baseline(self, predictions: Predictions) -> Array:
        metadata, values = self.trained.metadata, predictions.features.values[predictions.rows]
        return baseline_scores(metadata.learned.get("baseline"), metadata.scaler(values))


def traders_of(pipeline: Pipeline, trained: TrainedModel) -> list[ModelTrader]:
    """A shared model has one for each symbol that it learned from, with that symbol's scaling and threshold."""
    metadata = trained.metadata
    if not (by_symbol := metadata.constants.get("by_symbol")):
        return [ModelTrader(part, trained) for part in pipeline.parts()]
    if not (parts := [part for part in pipeline.parts() if part.name in by_symbol]):
        raise InputError(
            f"The shared model was trained on {', '.join(by_symbol)}, and not on {pipeline.symbols[0]}."
        )
    learned = {name: value for name, value in metadata.learned.items() if name != "by_symbol"}
    constants = {name: value for name, value in metadata.constants.items() if name != "by_symbol"}
    traders = []
    for part in parts:
        own = dict(by_symbol[part.name])
        view = replace(
            metadata,
            scaler=Scaler(**own.pop("scaler")),
            constants=constants | own,
            learned=learned | metadata.learned.get("by_symbol", {}).get(part.name, {}),
        )
        traders.append(ModelTrader(part, replace(trained, metadata=view)))
    return traders
