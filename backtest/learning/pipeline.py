"""From bars to a model's rows, and from its outputs to scores. Nothing here knows which kind of model it serves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.engine.columns import as_columns
from backtest.engine.lookahead.check import Outputs, checked_call
from backtest.engine.lookahead.snapshot import mark_random_numbers
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.strategy import enter, has_own, own_copy
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster, Predictions, TrainedModel
from backtest.learning.hooks import default_hook
from backtest.learning.labels import Labels, label_ends
from backtest.learning.model import Model
from backtest.learning.samples import PRESENT, Features, whole_runs
from backtest.metrics.forecasts import Forecast, forward_moves, score_forecasts

_WINDOWS_TRIED, _WINDOWS_KEPT = 64, 29  # a prime, so that it is seldom where a batch is sliced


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

    def labels(self, stage: Stage, features: Features) -> "Targets":
        return labels_of(self.strategy, stage, self.name)

    def parts(self) -> list["Pipeline"]:
        """Those whose rows it learns from, and which then trade with the model."""
        return [self]

    def closings(self, stage: Stage) -> Array:
        """When each row is known."""
        return stage.closings(self.name, stage.timeframe)

    def moves(self, stage: Stage) -> Array:
        return forward_moves(stage.bars[self.name], self.strategy.horizon)

    def score_of(self, forecast: Forecast) -> Array:
        return forecast.lean

    def scores(
        self, predictions: Predictions, forecast: Forecast, baseline: Array, sized: bool
    ) -> dict[str, Any]:
        bars = predictions.stage.bars[self.name]
        return score_forecasts(forecast, baseline, bars, predictions.rows, self.strategy.horizon, sized)


class SharedPipeline(Pipeline):
    """One model learns from the rows of all its symbols."""

    @cached_property
    def _parts(self) -> list[Pipeline]:
        return [Pipeline(own_copy(self.strategy), symbol, [symbol]) for symbol in self.symbols]

    def parts(self) -> list[Pipeline]:
        return self._parts


def features_of(strategy: Forecaster, stage: Stage, symbol: str, check: bool) -> Features:
    def compute(own: Forecaster, bars: pd.DataFrame) -> Outputs:
        return as_columns(own.features(bars.copy(deep=False)), bars, f"{type(own).__name__}.features")

    bars = stage.bars[symbol]
    first = stage.first_row(symbol) or len(bars) // 4  # training bars have no warm-up, and none is traded
    columns = checked_call(enter(strategy, stage, symbol), compute, bars, "features", first, check)
    for name in (*strategy.model_only_features, *strategy.last_features):  # its model finds them by place
        if name not in columns:
            raise InputError(
                f"{type(strategy).__name__}.features lacks '{name}', which its model reads. "
                "Add your columns to those of `super().features(bars)`."
            )
        columns[name] = columns.pop(name)
    values = np.column_stack(list(columns.values()))
    return Features(
        bars.index, list(columns), values, whole_runs(np.isfinite(values).all(1), strategy.window)
    )


class Targets(NamedTuple):
    labels: Array
    ends: Array  # when each is known: never, where one of its values is missing or it has no weight
    weights: Array | None = None
    usual: bool = True  # where they are known, they have the values that the default `labels` gives


def labels_of(strategy: Forecaster, stage: Stage, symbol: str) -> Targets:
    bars, what = stage.bars[symbol], f"{type(strategy).__name__}.labels"
    labelled = enter(strategy, stage, symbol).labels(bars.copy(deep=False))
    if not isinstance(labelled, tuple) or len(labelled) not in (2, 3):
        raise InputError(f"{what} should return Labels(values, end).")
    labelled = labelled if isinstance(labelled, Labels) else Labels(*labelled)
    values = np.column_stack(list(as_columns(labelled.values, bars, what).values()))
    known, weights = np.isfinite(values).all(1), None
    if labelled.weight is not None:
        given = labelled.weight if np.ndim(labelled.weight) else np.full(len(bars), labelled.weight)
        weights, *others = as_columns(given, bars, "Labels.weight").values()
        if others or ((weights < 0) | np.isinf(weights))[known].any():
            raise InputError("Labels.weight should be one finite number for each bar, and none below zero.")
        known &= weights > 0
    usual = not has_own(strategy, "labels") or _are_usual(values, strategy, bars)
    return Targets(values, label_ends(labelled.end, bars.index, known), weights, usual)


def _are_usual(values: Array, strategy: Forecaster, bars: pd.DataFrame) -> bool:
    """Further columns may follow, for further outputs."""
    labelled = default_hook(strategy, "labels")(bars.copy(deep=False))
    usual = np.column_stack(list(as_columns(labelled.values, bars, "labels").values()))
    if values.shape[1] < usual.shape[1]:
        return False
    own = values[:, : usual.shape[1]]
    known = np.isfinite(own) & np.isfinite(usual)
    return bool(np.allclose(own[known], usual[known], rtol=1e-6, atol=1e-12))


def predict_rows(
    trained: TrainedModel, window: int, stage: Stage, features: Features, rows: Array, progress: Progress
) -> Predictions:
    if features.names != trained.metadata.features:
        raise InputError(
            f"The model was trained on the features {trained.metadata.features}, not {features.names}."
        )
    skipped = max(rows[0] - window + 1, 0)
    values = features.values[skipped:]
    inputs = values if trained.model.is_given else trained.metadata.scaler(values), rows - skipped
    outputs, scale = trained.model.predict(*inputs, progress), trained.metadata.constants.get("output_scale")
    return Predictions(stage, features, rows, outputs * scale if scale else outputs, inputs)


def refuse_mixed_windows(strategy: Forecaster, trained: TrainedModel, predictions: Predictions) -> None:
    """A model gets many bars' windows at once, so one that mixes them sees later bars."""
    (features, rows), model = predictions.inputs, trained.model
    codes = np.isin(predictions.features.names, [*strategy.unscaled_features, PRESENT])
    # A batch of other windows may round otherwise, which can tip a tree's split, but not twice running.
    batches = rows[:_WINDOWS_TRIED], rows[-_WINDOWS_TRIED:]
    if all(_mixes(model, features, some, codes, strategy.window) for some in batches):
        hook = next((name for name in ("network", "estimator") if hasattr(strategy, name)), "model")
        raise InputError(
            f"Look-ahead in {type(strategy).__name__}.{hook}: its output for one window changes with the "
            "later windows of the batch. Look for a missing `batch_first=True`, or a mean, norm or softmax "
            "over the first axis."
        )


def _mixes(model: Model, features: Array, rows: Array, codes: Array, window: int) -> bool:
    first = rows[0] - window + 1
    features, rows = features[first : rows[-1] + 1], rows - first
    kept, rewind = min((len(rows) + 1) // 2, _WINDOWS_KEPT), mark_random_numbers()
    deviation = ~codes * (np.nanstd(features, 0) if model.is_given else 1)

    def earlier_outputs(shock: float) -> Array:
        shocked = features.copy()
        shocked[rows[kept - 1] + 1 :] += shock * deviation
        outputs = model.predict(shocked, rows, Progress())[:kept]
        rewind()
        return outputs

    real, again, *shocked = map(earlier_outputs, (0, 0, 3, -3))  # in standard deviations
    allowed = 1e-3 * real.std(0) + 1e-5 * np.abs(real).mean(0) + 10 * np.abs(again - real).max(0)
    return bool((np.abs(shocked - real) > allowed).any())
