"""PVA on the forecasting pipeline."""

from typing import Annotated, Any

import pandas as pd

from backtest.engine.parameters import Positive
from backtest.errors import InputError
from backtest.learning.features import variation_features
from backtest.learning.forecaster import OfInference
from backtest.learning.labels import Labels
from backtest.learning.model import Model, ModelSpec
from backtest.learning.neural.model import TorchForecaster
from backtest.learning.signal_rule import SignalForecaster
from backtest.strategies.presets import presets_of
from backtest.strategies.pva.model import EncoderAndTrees, PvaSizes


class PvaFeatures:
    return_periods: tuple[Positive[int], ...] = (1, 5, 10, 20)
    volatility_window: Positive[int] = 20
    stats_window: Positive[int] = 50

    def compute(self, bars: pd.DataFrame) -> pd.DataFrame:
        return variation_features(bars, self.return_periods, self.volatility_window, self.stats_window)


class Pva(TorchForecaster, SignalForecaster, PvaFeatures, PvaSizes):
    preset: Annotated[str, presets_of("pva")] = "full"
    window: int = 100
    epochs: Positive[int] = 50
    batch_size: int = 64
    learning_rate: float = 1e-4
    patience: int = 10
    min_train_size: OfInference[int] = 1000  # bars

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self.check_heads()

    def features(self, bars: pd.DataFrame) -> Any:
        return self.compute(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        if len(bars) < self.min_train_size:
            raise InputError(
                f"train: its {len(bars):,} bars are fewer than `min_train_size`, {self.min_train_size:,}."
            )
        return super().labels(bars)

    def make_model(self, spec: ModelSpec) -> Model:
        return EncoderAndTrees(self, self.window, spec)
