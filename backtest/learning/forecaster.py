"""A strategy that trades on a model's outputs. It says which model to make, and which rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from backtest.engine.drive import Decisions
from backtest.engine.parameters import Positive
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy
from backtest.jit import Array
from backtest.learning.calibration import Calibration
from backtest.learning.features import candle_features
from backtest.learning.labels import Labels, as_utc, forward_returns
from backtest.learning.model import Model, ModelSpec, UnreadClasses
from backtest.learning.samples import Features
from backtest.learning.storage.store import Metadata
from backtest.metrics.forecasts import Forecast
from backtest.metrics.trading import Metrics

_T = TypeVar("_T")
RULE, INFERENCE = "of the rule", "of inference"
OfRule = Annotated[_T, RULE]  # a parameter that can change without training again
OfInference = Annotated[_T, INFERENCE]  # likewise, though it changes the outputs

# The first moment that a model has not seen. It is held as a datetime, however it was given.
TrainedUntil = Annotated[datetime | date | str | None, BeforeValidator(as_utc)]


@dataclass(frozen=True)
class TrainedModel:
    model: Model
    metadata: Metadata
    folder: Path | None = None
    reused: bool = False

    @property
    def calibration(self) -> Calibration:
        return Calibration(**self.metadata.constants.get("calibration", {}))

    def forecast(self, outputs: Array) -> Forecast:
        scale = self.metadata.constants.get("return_scale", 1.0)
        return self.calibration(self.model.forecast(outputs).scaled(scale))

    def choosing(self, chosen: dict[str, Any]) -> Self:
        """With other settings for the rule."""
        return replace(self, metadata=replace(self.metadata, learned=self.metadata.learned | chosen))

    def __deepcopy__(self, _: object) -> Self:
        return self  # the look-ahead check copies strategies, and no hook changes a model


class Predictions(NamedTuple):
    """A model's outputs at some `rows` of its features."""

    stage: Stage
    features: Features
    rows: Array
    outputs: Array
    inputs: tuple[
        Array, Array
    ]  # what the model got: the features from the first window on, and the same rows among them


class Forecaster(Strategy):
    """Replace `features`, `labels` or `forecast` where the defaults do not fit."""

    window: Positive[int] = 64  # bars that the model sees
    horizon: Annotated[int, Field(gt=0, le=10**9)] = 12  # bars that it forecasts
    validation: Annotated[float, Field(gt=0, lt=1)] = (
        0.15  # the share of the training period that is held out
    )

    rule_params: ClassVar[tuple[str, ...]] = ()  # your parameters that only `decide` reads
    unscaled_features: ClassVar[tuple[str, ...]] = ()  # codes from 0 to 1
    model_only_features: ClassVar[
        tuple[str, ...]
    ] = ()  # read as they are by a given model, and not by the baseline
    last_features: ClassVar[tuple[str, ...]] = ()  # the model needs them, and gets them last

    def features(self, bars: pd.DataFrame) -> Any:
        return candle_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        return forward_returns(bars, self.horizon)

    def forecast(self, outputs: Array) -> Forecast:
        """What the outputs, [bars, outputs], say about the return over the next `horizon` bars."""
        return vars(self)["_trained"].forecast(outputs)

    def idle_params(self) -> dict[str, str]:
        """The parameters that its other settings leave without effect, and why."""
        return {}

    def make_model(self, spec: ModelSpec) -> Model:
        raise NotImplementedError

    def make_rule(self, trained: TrainedModel) -> "Rule":
        raise NotImplementedError


def forecast_of(strategy: Forecaster, outputs: Array) -> Forecast | None:
    try:
        return strategy.forecast(outputs)
    except UnreadClasses:
        return None


class Tuned(NamedTuple):
    chosen: dict[str, Any]  # stored with the model
    metrics: Metrics
    tried: int


Attempt = Callable[[dict[str, Any]], Metrics]  # trades the held-out bars with these settings


class Rule(ABC):
    """From a model's outputs to orders."""

    needs_tuning = False  # whether its decisions depend on what `tune` chooses

    @abstractmethod
    def decisions(self, predictions: Predictions, runtime: Runtime) -> Decisions: ...

    def tune(self, held_out: Predictions, attempt: Attempt, progress: Progress) -> Tuned:
        return Tuned(self.settings(), attempt({}), 1)

    def settings(self) -> dict[str, Any]:
        """Those in force, whether they were chosen or given."""
        return {"threshold": None}

    def reads(self, predictions: Predictions, name: str) -> bool:
        """Whether its decisions use the strategy's `forecast`, or its `threshold`."""
        return name == "forecast"

    def conviction(self, predictions: Predictions) -> Array:
        """For each row, the expected move in round trips, if that is known."""
        return np.full(len(predictions.rows), np.nan)

    def wishes(self, predictions: Predictions, decisions: Decisions) -> dict[str, int] | None:
        """Once traded: how many bars wanted a trade, and why the others did not."""
        return None
