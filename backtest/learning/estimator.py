"""A scikit-learn-style estimator as a model. It never imports torch."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backtest.engine.runtime import Progress
from backtest.engine.strategy import has_own
from backtest.errors import InputError, blamed_on
from backtest.jit import Array
from backtest.learning.model import Fingerprint, Fit, Model, ModelSpec, TrainingSet
from backtest.learning.samples import in_batches
from backtest.learning.signal_rule import SignalForecaster
from backtest.metrics.forecasts import Forecast

_FILE = "estimator.json"
_BATCH = 16_384


class EstimatorStrategy(SignalForecaster):
    """Define `estimator`. It gets each window flattened into one row.

    A regressor's outputs are its predictions, and a classifier's the probability of each class in order.
    With the default labels, a classifier learns whether the return is above zero.
    """

    window: int = 1

    def estimator(self) -> Any:
        """An object with `fit` and `predict`. It is stored if it has `save_model` and `load_model`, as XGBoost's do."""
        raise InputError(f"{type(self).__name__} needs a method `estimator(self)`.")

    def make_model(self, spec: ModelSpec) -> Model:
        return EstimatorModel(self, spec.seed)


class EstimatorModel(Model):
    def __init__(self, strategy: EstimatorStrategy, seed: int) -> None:
        self._strategy, self._learned = strategy, dict[str, Any]()
        self.estimator = estimator = strategy.estimator()
        if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise InputError(
                f"{type(strategy).__name__}.estimator should return an instance with `fit` and `predict`."
            )
        self._classifies = hasattr(estimator, "predict_proba")
        params = self._params()
        if unseeded := [name for name in params if name.endswith("random_state") and params[name] is None]:
            estimator.set_params(**dict.fromkeys(unseeded, seed % 2**32))

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(
            [self._params() or self.estimator, self.estimator]
        )  # a repr may leave parameters out

    def fit(self, data: TrainingSet) -> Fit:
        strategy, rows = self._strategy, data.split.train
        labels = data.labels[rows]
        if self._classifies and not has_own(strategy, "labels"):
            labels = (labels > 0).astype(float)
        # Trees take very small returns for no signal at all.
        scale = 1.0 if self._classifies else float(np.sqrt(np.mean(labels**2))) or 1.0
        targets = np.unique(labels[:, 0], return_inverse=True)[1] if self._classifies else labels / scale
        with blamed_on(f"The estimator of {type(strategy).__name__} fails"):
            self.estimator.fit(
                self._flat(data.features, rows), targets[:, 0] if targets.shape[1:] == (1,) else targets
            )
        moves = (
            data.stage.bars[data.symbols[0]]["close"].iloc[: data.split.boundary].pct_change(strategy.horizon)
        )
        self._learned = {"label_scale": scale, "usual_move": float(moves.abs().mean())}
        return Fit(self._learned, {})

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        predict = self.estimator.predict_proba if self._classifies else self.estimator.predict
        outputs = np.concatenate([predict(self._flat(features, some)) for some in in_batches(rows, _BATCH)])
        return outputs.reshape(len(rows), -1) * self._learned["label_scale"]

    def forecast(self, outputs: Array) -> Forecast:
        if not self._classifies:
            return super().forecast(outputs)
        lean = outputs[:, -1] - outputs[:, 0]
        return Forecast(lean * self._learned["usual_move"], (1 + lean) / 2)

    def files(self) -> dict[str, bytes]:
        if not (hasattr(self.estimator, "save_model") and hasattr(self.estimator, "load_model")):
            return {}
        with tempfile.TemporaryDirectory() as folder:
            self.estimator.save_model(str(file := Path(folder, _FILE)))
            return {_FILE: file.read_bytes()}

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        self._learned = fit.learned
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, _FILE)).write_bytes(files[_FILE])
            self.estimator.load_model(str(file))

    def _params(self) -> dict[str, Any]:
        return self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}

    def _flat(self, features: Array, rows: Array) -> Array:
        window = self._strategy.window
        return sliding_window_view(features, window, 0)[rows - window + 1].mT.reshape(len(rows), -1)
