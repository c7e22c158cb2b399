"""What every kind of model is: it learns from rows of features, and predicts. It knows nothing of orders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.labels import Split
from backtest.metrics.forecasts import Forecast

_T = TypeVar("_T")


def unshared(earlier: _T, made: _T, parts: Callable[[_T], list[Any]]) -> _T:
    """`made`, with copies of the `parts` that the user's code also handed out `earlier`.

    Training those would carry one symbol's, seed's or period's bars into the next model.
    """
    lent, own = {id(part): part for part in parts(earlier)}, parts(made)
    new = {id(part): part for part in own if id(part) not in lent}
    return made if lent.keys().isdisjoint(map(id, own)) else deepcopy(made, new)


class UnreadClasses(InputError):
    """Of a classifier from elsewhere, whose classes nobody has explained."""


class ModelSpec(NamedTuple):
    """What a model is made for, besides the strategy's parameters."""

    shape: tuple[int, ...]  # of one bar's features: (features,), or (symbols, features) for a panel
    seed: int = 0
    device: str = "auto"
    member: int = 0  # its place in an ensemble


@dataclass(frozen=True)
class TrainingSet:
    """The training period, ready to learn from."""

    stage: Stage
    symbols: list[str]
    features: Array  # scaled
    labels: Array  # [rows, values]
    weights: Array | None  # None if all rows count alike
    moves: Array  # the return over the horizon; NaN where it reaches into the held-out rows or beyond them
    split: Split
    seed: int
    progress: Progress
    folder: Path | None  # where the model will be stored
    usual_labels: bool = True  # they have the values that the default `labels` gives


class Fit(NamedTuple):
    """What training found besides the weights. It is stored as JSON."""

    learned: dict[str, Any]
    constants: dict[str, Any]  # measured on the training period


class Fingerprint(NamedTuple):
    """Of an untrained model. A stored one is reused only while this is the same."""

    parts: list[object]  # a description of it, and then all that it is built from
    weights: Mapping[str, Any] | None = None  # if it has any before training


class Units(Enum):
    """Those of a model's forecast."""

    FIXED = auto()  # it never reads the labels
    LABELS = auto()
    RETURNS = auto()  # whatever the labels are, as with a classifier
    LOSS = auto()  # only the user's `loss` knows


class Model(ABC):
    device: Any = "cpu"
    takes_nan = False  # among its features
    units = Units.FIXED
    label_forecast = 0  # the column of the labels that `forecast` is of
    is_linear = False  # labels twice as large make every output twice as large
    is_given = False  # it was trained elsewhere, so it gets its features unscaled, and needs no training bars
    seen_until: str | None = None  # for a pretrained model, the day of its release, or "unknown"

    @property
    def members(self) -> Sequence["Model"]:
        """The models whose outputs it averages."""
        return [self]

    @abstractmethod
    def fit(self, data: TrainingSet) -> Fit: ...

    @abstractmethod
    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        """[rows, outputs], from the windows of scaled features that end at `rows`."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """The trained model, or nothing if it cannot be stored without pickling."""

    @abstractmethod
    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        """Raises ValueError if the files do not fit the model."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint: ...

    def forecast(self, outputs: Array) -> Forecast:
        """What its outputs say, unless the strategy knows better."""
        if self.is_given and outputs.shape[1] > 1:
            known = outputs[~np.isnan(outputs).any(1)]
            if len(known) and (known >= 0).all() and np.allclose(known.sum(1), 1, atol=1e-3):
                raise UnreadClasses(
                    f"The model's {outputs.shape[1]} outputs are probabilities of classes, and not an expected "
                    "return. Say what they mean with a method `forecast(self, outputs)`."
                )
        return Forecast(outputs[:, 0])

    def to_cpu(self) -> None:  # noqa: B027
        """Before it is stepped bar by bar, which is no work for a GPU."""

    def diagnose(self, features: Array, rows: Array, diagnostics: dict[str, Any]) -> dict[str, Any]:
        """`diagnostics`, with whatever the report shows of this model's workings on these rows."""
        return diagnostics


class GivenModel(Model):
    """It learns nothing here. The store keeps only its rule and its baseline."""

    is_given = True
    source: str  # what it is, to the last detail that could change its outputs

    def fit(self, data: TrainingSet) -> Fit:
        return Fit({}, {})

    def files(self) -> dict[str, bytes]:
        return {"source.txt": self.source.encode()}

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        if files != self.files():
            raise ValueError("its source has changed")

    def fingerprint(self) -> Fingerprint:
        return Fingerprint([self.source])
