"""PVA on the forecasting pipeline."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.engine.runtime import Progress, Runtime
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.features import variation_features
from backtest.learning.forecaster import Lesson
from backtest.learning.labels import too_short
from backtest.learning.neural import NeuralStrategy
from backtest.learning.samples import in_batches
from backtest.learning.scores import Forecast
from backtest.learning.windows import Windows, infer
from backtest.settings import parse
from backtest.strategies.pva_model import PVAConfig, PVAModel, PVASizes

_FULL = PVASizes()
_ENCODERS_SHARE = (
    0.6  # of the training rows. The trees get the rest, whose labels the encoder has not memorised
)
_EMBEDDED_AT_ONCE = 16_384


class Pva(NeuralStrategy):
    preset: str = "full"
    window: int = 100
    epochs: int = 50
    batch_size: int = 64
    learning_rate: float = 1e-4
    patience: int = 10
    min_train_size: int = 1000  # bars
    return_periods: tuple[int, ...] = (1, 5, 10, 20)
    volatility_window: int = 20
    stats_window: int = 50
    d_model: int = _FULL.d_model
    n_heads: int = _FULL.n_heads
    n_layers: int = _FULL.n_layers
    d_ff: int = _FULL.d_ff
    dropout: float = _FULL.dropout
    objective: str = _FULL.objective
    n_estimators: int = _FULL.n_estimators
    max_depth: int = _FULL.max_depth
    tree_learning_rate: float = _FULL.tree_learning_rate
    subsample: float = _FULL.subsample
    colsample_bytree: float = _FULL.colsample_bytree
    reg_alpha: float = _FULL.reg_alpha
    reg_lambda: float = _FULL.reg_lambda
    precision: str = _FULL.precision

    _PRESETS = "pva"
    _POSITIVE = (*NeuralStrategy._POSITIVE, "volatility_window", "stats_window")
    _AFTER_TRAINING = ("precision", "min_train_size")

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._sizes = parse(PVASizes, {name: getattr(self, name) for name in PVASizes.model_fields}, "params")

    def features(self, bars: pd.DataFrame) -> Any:
        return variation_features(bars, self.return_periods, self.volatility_window, self.stats_window)

    def forecast(self, outputs: Array) -> Forecast:
        rises, sizes = outputs.T
        return Forecast((2 * rises - 1) * sizes, rises, sizes)

    def _build(self, shape: tuple[int, ...], runtime: Runtime) -> list[object]:
        config = PVAConfig(
            **dict(self._sizes), input_features=shape[0], sequence_length=self.window, seed=runtime.seed
        )
        self._model = PVAModel(config, runtime.device)
        self._network, self._device, self._precision = self._model.encoder, self._model.device, "float32"
        return list(self._network.modules())

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        rows, held_out, returns = lesson.split.train, lesson.split.validation, lesson.labels[:, 0]
        cut = int(len(rows) * _ENCODERS_SHARE)
        if len(returns) < self.min_train_size:
            raise InputError(
                f"train: its {len(returns):,} bars are fewer than `min_train_size`, {self.min_train_size:,}."
            )
        if cut <= self.horizon:
            raise too_short(len(returns))
        windows = Windows(lesson.features, self.window, self._device)
        self._model.learn_encoder(
            windows, returns, rows[: cut - self.horizon], held_out, self._schedule(lesson)
        )
        self._model.learn_trees(windows, returns, rows[cut:], held_out, lesson.progress)
        return self._model.learned

    def _predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        windows, embed = Windows(features, self.window, self._device), self._model.embedder(self._precision)
        batches = in_batches(rows, _EMBEDDED_AT_ONCE)
        return np.concatenate(
            [self._model.heads(infer(embed, windows, some, progress).numpy()) for some in batches]
        )

    def _files(self) -> dict[str, bytes]:
        return self._model.files()

    def _restore(self, files: Mapping[str, bytes]) -> None:
        self._model.restore(files, self._card.learned)
        self._precision = self.precision  # only now, so that what is stored does not depend on it

    def _scores(self) -> dict[str, Any]:
        scores = super()._scores()
        scores["forecasts"]["encoder_loss"] = self._card.learned["encoder_loss"]
        return scores
