"""From bars to a model's rows, and from its outputs to scores. Nothing here knows which kind of model it serves."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.engine.columns import as_columns
from backtest.engine.lookahead.check import Outputs, checked_call
from backtest.engine.lookahead.snapshot import mark_random_numbers
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.strategy import enter, has_own
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster, Predictions, TrainedModel
from backtest.learning.labels import Split, label_ends, purged_split
from backtest.learning.samples import Features, whole_runs
from backtest.metrics.forecasts import Forecast, forward_moves, score_forecasts

_WINDOWS_TRIED = 64


@dataclass(frozen=True)
class Pipeline:
    """The rows of one model: a symbol's bars. `strategy` is its own copy."""

    strategy: Forecaster
    name: str
    symbols: list[str]

    def traded(self, stage: Stage) -> list[str]:
        return [symbol for symbol in stage.symbols if symbol in self.symbols]

    def shape(self, features: int) -> tuple[int, ...]:
        return (features,)

    def identity(self) -> dict[str, Any]:
        return {"symbol": self.name}

    def prepare(self, training: Stage) -> None:
        """What the user's `fit` learns is not stored."""
        enter(self.strategy, training, self.name).fit(training.bars[self.name].copy(deep=False))

    def features(self, stage: Stage, check: bool) -> Features:
        return features_of(self.strategy, stage, self.name, check)

    def labels(self, stage: Stage, features: Features) -> tuple[Array, Array]:
        return labels_of(self.strategy, stage, self.name)

    def moves(self, stage: Stage) -> Array:
        return forward_moves(stage.bars[self.name], self.strategy.horizon)

    def score_of(self, forecast: Forecast) -> Array:
        return forecast.lean

    def scores(
        self, predictions: Predictions, forecast: Forecast, baseline: Array, sized: bool
    ) -> dict[str, Any]:
        bars = predictions.stage.bars[self.name]
        return score_forecasts(forecast, baseline, bars, predictions.rows, self.strategy.horizon, sized)


def features_of(strategy: Forecaster, stage: Stage, symbol: str, check: bool) -> Features:
    def compute(own: Forecaster, bars: pd.DataFrame) -> Outputs:
        return as_columns(own.features(bars.copy(deep=False)), bars, f"{type(own).__name__}.features")

    bars = stage.bars[symbol]
    first = stage.first_row(symbol) or len(bars) // 4  # training bars have no warm-up, and none is traded
    columns = checked_call(enter(strategy, stage, symbol), compute, bars, "features", first, check)
    values = np.column_stack(list(columns.values()))
    return Features(
        bars.index, list(columns), values, whole_runs(np.isfinite(values).all(1), strategy.window)
    )


def labels_of(strategy: Forecaster, stage: Stage, symbol: str) -> tuple[Array, Array]:
    """The labels, and when each is known: never, where one of its values is missing."""
    bars, what = stage.bars[symbol], f"{type(strategy).__name__}.labels"
    labelled = enter(strategy, stage, symbol).labels(bars.copy(deep=False))
    if not isinstance(labelled, tuple) or len(labelled) != 2:
        raise InputError(f"{what} should return Labels(values, end).")
    values = np.column_stack(list(as_columns(labelled[0], bars, what).values()))
    return values, label_ends(labelled[1], bars.index, np.isfinite(values).all(1))


class Samples(NamedTuple):
    features: Features
    labels: Array
    split: Split


def make_samples(pipeline: Pipeline, stage: Stage, check: bool) -> Samples:
    pipeline.prepare(stage)
    features = pipeline.features(stage, check)
    known = np.isfinite(features.values).reshape(-1, len(features.names)).any(0)
    if not known.all() and len(features.index) > pipeline.strategy.window:
        raise InputError(
            f"The feature '{features.names[known.argmin()]}' is NaN or infinite on every training bar."
        )
    labels, ends = pipeline.labels(stage, features)
    return Samples(
        features, labels, purged_split(features.index, ends, features.usable, pipeline.strategy.validation)
    )


def predict_rows(
    trained: TrainedModel, window: int, stage: Stage, features: Features, rows: Array, progress: Progress
) -> Predictions:
    if features.names != trained.metadata.features:
        raise InputError(
            f"The model was trained on the features {trained.metadata.features}, not {features.names}."
        )
    skipped = max(rows[0] - window + 1, 0)
    inputs = trained.metadata.scaler(features.values[skipped:]), rows - skipped
    return Predictions(stage, features, rows, trained.model.predict(*inputs, progress), inputs)


def refuse_mixed_windows(strategy: Forecaster, trained: TrainedModel, predictions: Predictions) -> None:
    """A model gets many bars' windows at once, so one that mixes them sees later bars."""
    hooks = [name for name in ("network", "estimator") if callable(getattr(type(strategy), name, None))]
    if not hooks or not has_own(strategy, hooks[0]):
        return
    features, rows = predictions.inputs[0], predictions.inputs[1][:_WINDOWS_TRIED]
    half, rewind = (len(rows) + 1) // 2, mark_random_numbers()

    def earlier_outputs(shock: float) -> Array:
        shocked = features[: rows[-1] + 1].copy()
        shocked[rows[half - 1] + 1 :] += shock
        outputs = trained.model.predict(shocked, rows, Progress())[:half]
        rewind()
        return outputs

    real, again, *shocked = map(earlier_outputs, (0, 0, 3, -3))  # in standard deviations
    allowed = 1e-3 * real.std(0) + 1e-5 * np.abs(real).mean(0) + 10 * np.abs(again - real).max(0)
    if (np.abs(shocked - real) > allowed).any():
        raise InputError(
            f"Look-ahead in {type(strategy).__name__}.{hooks[0]}: its output for one window changes with the "
            "later windows of the batch. Look for a missing `batch_first=True`, or a mean, norm or softmax "
            "over the first axis."
        )
