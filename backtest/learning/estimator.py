"""A scikit-learn-style estimator as a model. It never imports torch."""

import inspect
import tempfile
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backtest.engine.runtime import Progress
from backtest.errors import InputError, blamed_on
from backtest.jit import Array
from backtest.learning.model import Fingerprint, Fit, Model, ModelSpec, TrainingSet, Units, unshared
from backtest.learning.samples import by_weight, in_batches
from backtest.learning.signal_rule import SignalForecaster
from backtest.metrics.forecasts import Forecast

_OWN_FILE, _SKOPS_FILE = "estimator.json", "estimator.skops"
_TRUSTED = ("sklearn.", "lightgbm.", "xgboost.", "scipy.", "numpy.", "collections.")
_BATCH, _MOST_CLASSES = 16_384, 100


class EstimatorStrategy(SignalForecaster):
    """Define `estimator`. It gets each window flattened into one row.

    A regressor's outputs are its predictions, and a classifier's the probability of each class in order.
    With the default labels, a classifier learns whether the return is above zero.
    """

    window: int = 1

    def estimator(self) -> Any:
        """An object with `fit` and `predict`."""
        raise InputError(f"{type(self).__name__} needs a method `estimator(self)`.")

    def fit_estimator(self, estimator: Any, train: "Rows", held_out: "Rows") -> None:
        """Replace it for early stopping or other options of `fit`. Each of the rows unpacks as (X, y)."""
        if train.weight is None:
            estimator.fit(*train)
        elif "sample_weight" in inspect.signature(estimator.fit).parameters:
            estimator.fit(*train, sample_weight=train.weight)
        else:
            drawn = by_weight(np.arange(len(train.y)), train.weight, len(train.y))
            estimator.fit(train.X[drawn], train.y[drawn])

    def make_model(self, spec: ModelSpec) -> Model:
        return EstimatorModel(self, spec)


class _Pair(NamedTuple):
    X: Array
    y: Array


class Rows(_Pair):
    """A plain pair, so that it can stand in an `eval_set`."""

    weight: Array | None = None


class EstimatorModel(Model):
    def __init__(self, strategy: EstimatorStrategy, spec: ModelSpec) -> None:
        self._strategy, self._learned = strategy, dict[str, Any]()
        self.estimator = estimator = unshared(strategy.estimator(), strategy.estimator(), _parts)
        # A stack has no `predict` until it is fitted, though its class has.
        predicts = hasattr(estimator, "predict") or hasattr(type(estimator), "predict")
        if isinstance(estimator, type) or not (hasattr(estimator, "fit") and predicts):
            raise InputError(
                f"{type(strategy).__name__}.estimator should return an instance with `fit` and `predict`."
            )
        self._classifies = (
            hasattr(estimator, "predict_proba") or _tag(estimator, "estimator_type") == "classifier"
        )
        self.is_linear, self.units = (False, Units.RETURNS) if self._classifies else (True, Units.LABELS)
        self.takes_nan, params = _takes_nan(estimator), self._params()
        for name in [name for name in params if name.endswith("random_state")]:
            if params[name] is None or spec.member:  # one fixed seed would make an ensemble of twins
                estimator.set_params(**{name: spec.seed % 2**32})

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(
            [self._params() or self.estimator, self.estimator]
        )  # a repr may leave parameters out

    def fit(self, data: TrainingSet) -> Fit:
        strategy, split = self._strategy, data.split
        # Trees take very small returns for no signal at all.
        scale = 1.0 if self._classifies else float(np.sqrt(np.mean(data.labels[split.train] ** 2))) or 1.0
        targets = self._classes(data) if self._classifies else data.labels / scale
        train, held_out = (self._rows(data, targets, rows) for rows in (split.train, split.validation))
        with blamed_on(f"The estimator of {type(strategy).__name__} fails"):
            fitted = cast(Any, strategy).fit_estimator(self.estimator, train, held_out)
        self.estimator = fitted if hasattr(fitted, "predict") else self.estimator
        usual_move = float(np.nanmean(np.abs(data.moves[: split.boundary])))
        self._learned = {"label_scale": scale, "usual_move": usual_move}
        return Fit(self._learned, {})

    def _classes(self, data: TrainingSet) -> Array:
        """Numbered from 0. NaN for a class that training lacks, and for a return of zero, which is no fall."""
        name, labels = type(self._strategy).__name__, data.labels
        if labels.shape[1] > 1:
            raise InputError(f"{name}.labels gives {labels.shape[1]} columns, and a classifier learns one.")
        if data.usual_labels:
            labels = np.where(labels == 0, np.nan, np.sign(labels))
        classes = np.unique(labels[data.split.train])
        if len(classes := classes[~np.isnan(classes)]) < 2:
            what = (
                "the price never moved both ways" if data.usual_labels else f"every label is {classes[0]:g}"
            )
            raise InputError(f"train: {what}, so the classifier of {name} has nothing to tell apart.")
        if len(classes) > _MOST_CLASSES:
            raise InputError(
                f"{name}.labels has {len(classes):,} different values, and a classifier takes each for a class. "
                "Give it their signs, or use a regressor."
            )
        return np.where(np.isin(labels, classes), classes.searchsorted(labels), np.nan)

    def _rows(self, data: TrainingSet, targets: Array, rows: Array) -> Rows:
        rows = rows[~np.isnan(targets[rows, 0])]
        y = targets[rows].astype(int) if self._classifies else targets[rows]
        made = Rows(self._flat(data.features, rows), y[:, 0] if y.shape[1] == 1 else y)
        made.weight = None if data.weights is None else data.weights[rows]
        return made

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        predict = self._probabilities if self._classifies else self.estimator.predict
        outputs = np.concatenate([predict(self._flat(features, some)) for some in in_batches(rows, _BATCH)])
        return outputs.reshape(len(rows), -1) * self._learned["label_scale"]

    def _probabilities(self, inputs: Array) -> Array:
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(inputs)
        if not hasattr(self.estimator, "decision_function"):
            return np.eye(len(self.estimator.classes_))[self.estimator.predict(inputs)]
        margins = self.estimator.decision_function(inputs)
        margins = np.column_stack([np.zeros(len(margins)), margins]) if margins.ndim == 1 else margins
        return np.exp(margins - np.logaddexp.reduce(margins, 1, keepdims=True))

    def forecast(self, outputs: Array) -> Forecast:
        if not self._classifies:
            return super().forecast(outputs)
        lean = outputs[:, -1] - outputs[:, 0]
        return Forecast(lean * self._learned["usual_move"], (1 + lean) / 2)

    def files(self) -> dict[str, bytes]:
        if not (hasattr(self.estimator, "save_model") and hasattr(self.estimator, "load_model")):
            return _as_skops(self.estimator)
        with tempfile.TemporaryDirectory() as folder:
            self.estimator.save_model(str(file := Path(folder, _OWN_FILE)))
            return {_OWN_FILE: file.read_bytes()}

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        self._learned = fit.learned
        if _SKOPS_FILE in files:
            self.estimator = _from_skops(files[_SKOPS_FILE])
            return
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, _OWN_FILE)).write_bytes(files[_OWN_FILE])
            self.estimator.load_model(str(file))

    def _params(self) -> dict[str, Any]:
        return self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}

    def _flat(self, features: Array, rows: Array) -> Array:
        window = self._strategy.window
        return sliding_window_view(features, window, 0)[rows - window + 1].mT.reshape(
            len(rows), window * features.shape[1]
        )


def _parts(estimator: Any) -> list[Any]:
    return [step for _, step in getattr(estimator, "steps", [("", estimator)]) if hasattr(step, "fit")]


def _tag(estimator: Any, name: str) -> Any:
    """None for an estimator without scikit-learn's tags."""
    try:
        return attrgetter(name)(estimator.__sklearn_tags__())
    except AttributeError:
        return None


def _takes_nan(estimator: Any) -> bool:
    """As scikit-learn's tags say. A pipeline's do not, so its steps are asked until one fills the gaps."""
    for _, step in getattr(estimator, "steps", [("", estimator)]):
        if type(step).__name__.endswith("Imputer"):
            return True
        if not _tag(step, "input_tags.allow_nan"):
            return False
    return True


def _as_skops(estimator: Any) -> dict[str, bytes]:
    """Nothing, if it holds the user's own classes or functions: opening it would have to run whatever it names."""
    if not type(estimator).__module__.startswith(_TRUSTED):
        return {}
    import skops.io  # it imports all of scikit-learn

    try:
        _from_skops(content := skops.io.dumps(estimator))
    except Exception:
        return {}
    return {_SKOPS_FILE: content}


def _from_skops(content: bytes) -> Any:
    import skops.io

    named = skops.io.get_untrusted_types(data=content)
    if foreign := [name for name in named if not name.startswith(_TRUSTED)]:
        raise ValueError(f"it names {foreign[0]}, which is no part of an estimator's library")
    return skops.io.loads(content, trusted=named)
