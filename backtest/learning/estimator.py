"""A strategy around a scikit-learn-style estimator. It never imports torch."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from backtest.engine.runtime import Progress, Runtime
from backtest.errors import InputError, blamed_on
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster, Lesson
from backtest.learning.samples import in_batches
from backtest.learning.scores import Forecast

_FILE = "estimator.json"
_BATCH = 16_384


class EstimatorStrategy(Forecaster):
    """Define `estimator`. It gets each window flattened into one row.

    A regressor's outputs are its predictions, and a classifier's the probability of each class in order.
    With the default labels, a classifier learns whether the return is above zero.
    """

    window: int = 1

    _HAS_WEIGHTS = False

    def estimator(self) -> Any:
        """An object with `fit` and `predict`. It is stored if it has `save_model` and `load_model`, as XGBoost's do."""
        raise InputError(f"{type(self).__name__} needs a method `estimator(self)`.")

    def forecast(self, outputs: Array) -> Forecast:
        if not self._classifies:
            return Forecast(outputs[:, 0])
        lean = outputs[:, -1] - outputs[:, 0]
        return Forecast(lean * self._card.learned["usual_move"], (1 + lean) / 2)

    def _build(self, shape: tuple[int, ...], runtime: Runtime) -> list[object]:
        self._estimator = model = self.estimator()
        if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
            raise InputError(
                f"{type(self).__name__}.estimator should return an instance with `fit` and `predict`."
            )
        self._classifies = hasattr(model, "predict_proba")
        params = model.get_params() if hasattr(model, "get_params") else {}
        if unseeded := [
            name for name, value in params.items() if name.endswith("random_state") and value is None
        ]:
            model.set_params(**dict.fromkeys(unseeded, runtime.seed % 2**32))
        return [model.get_params() if params else model, model]  # a repr may leave parameters out

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        rows = lesson.split.train
        labels = lesson.labels[rows]
        if self._classifies and type(self).labels is Forecaster.labels:
            labels = (labels > 0).astype(float)
        # Trees take very small returns for no signal at all.
        scale = 1.0 if self._classifies else float(np.sqrt(np.mean(labels**2))) or 1.0
        targets = np.unique(labels[:, 0], return_inverse=True)[1] if self._classifies else labels / scale
        with blamed_on(f"The estimator of {type(self).__name__} fails"):
            self._estimator.fit(
                self._flat(lesson.features, rows), targets[:, 0] if targets.shape[1:] == (1,) else targets
            )
        moves = (
            pd.Series(lesson.stage.bars[self._symbol]["close"])
            .iloc[: lesson.split.boundary]
            .pct_change(self.horizon)
        )
        return {"label_scale": scale, "usual_move": float(moves.abs().mean())}

    def _predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        predict = self._estimator.predict_proba if self._classifies else self._estimator.predict
        outputs = np.concatenate([predict(self._flat(features, some)) for some in in_batches(rows, _BATCH)])
        return outputs.reshape(len(rows), -1) * self._card.learned["label_scale"]

    def _flat(self, features: Array, rows: Array) -> Array:
        return sliding_window_view(features, self.window, 0)[rows - self.window + 1].mT.reshape(len(rows), -1)

    def _files(self) -> dict[str, bytes]:
        if not (hasattr(self._estimator, "save_model") and hasattr(self._estimator, "load_model")):
            return {}
        with tempfile.TemporaryDirectory() as folder:
            self._estimator.save_model(str(file := Path(folder, _FILE)))
            return {_FILE: file.read_bytes()}

    def _restore(self, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, _FILE)).write_bytes(files[_FILE])
            self._estimator.load_model(str(file))
