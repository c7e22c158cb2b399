"""PVA on the forecasting pipeline."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Self

import pandas as pd
from torch import Tensor, nn

from backtest.engine.runtime import Runtime
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.features import variation_features
from backtest.learning.forecaster import Lesson
from backtest.learning.neural import NeuralStrategy
from backtest.learning.scores import Forecast
from backtest.learning.windows import Windows
from backtest.settings import parse
from backtest.strategies.pva_model import PVAConfig, PVAModel, PVASizes

_FULL = PVASizes()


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
    _OUTPUTS = "The chance of a rise over `horizon` bars, and the expected size of the return."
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
        self._network, self._device = self._model.encoder, self._model.device
        self._embed: Callable[[Tensor], Tensor] = self._model.encoder
        return list(self._network.modules())

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        rows, held_out, returns = lesson.split.train, lesson.split.validation, lesson.labels[:, 0]
        if len(returns) < self.min_train_size:
            raise InputError(
                f"train: its {len(returns):,} bars are fewer than `min_train_size`, {self.min_train_size:,}."
            )
        windows = Windows(lesson.features, self.window, self._device)
        self._model.learn_encoder(windows, returns, rows, held_out, self._schedule(lesson))
        self._model.learn_trees(windows, returns, rows, held_out, lesson.progress)
        return self._model.learned

    def _forward(self, windows: Tensor) -> Tensor:
        return self._model.heads(self._embed(windows))

    def _modules(self) -> list[nn.Module]:
        return [self._model.encoder, self._model.forests]

    def _portable(self) -> Self:
        own = copy(self)
        own._build((len(self._card.features),), Runtime(device="cpu"))
        own._model.restore(self._files(), self._card.learned)
        own._seen = None
        return own

    def _files(self) -> dict[str, bytes]:
        return self._model.files()

    def _restore(self, files: Mapping[str, bytes]) -> None:
        self._model.restore(files, self._card.learned)
        self._embed = self._model.embedder()  # only now, so that what is stored does not depend on it

    def _scores(self) -> dict[str, Any]:
        scores = super()._scores()
        scores["forecasts"]["encoder_loss"] = self._card.learned["encoder_loss"]
        return scores
