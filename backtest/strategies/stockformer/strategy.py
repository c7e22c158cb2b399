"""Stockformer's two strategies."""

from typing import Annotated, Any, Literal

import pandas as pd

from backtest.data.clock import micros
from backtest.engine.parameters import Positive
from backtest.engine.strategy import scope_of
from backtest.learning.features import price_volume_features
from backtest.learning.labels import Labels, forward_returns, horizon_ends
from backtest.learning.model import Model, ModelSpec
from backtest.learning.neural.model import TorchForecaster
from backtest.learning.panel import PanelStrategy
from backtest.learning.samples import PRESENT
from backtest.learning.signal_rule import SignalForecaster
from backtest.nets.blocks import Dropout
from backtest.nets.size import Size
from backtest.nets.stockformer import STEPS
from backtest.strategies.presets import presets_of
from backtest.strategies.stockformer.graphs import SLOTS, time_slots
from backtest.strategies.stockformer.model import PanelModel, SymbolModel


class _Multitask(TorchForecaster):
    """It forecasts the next two periods of `horizon` bars, and trades on the first."""

    window: int = 20
    epochs: Positive[int] = 100
    batch_size: int = 12
    patience: int = 40
    width: Size = 128
    layers: Size = 2
    dropout: Dropout = 0.2
    wavelet: Literal["sym2", "legendre"] = "sym2"
    filters: Size = 10  # of the Legendre bank
    legendre_constant: bool = False
    fast_block: Literal["dilated", "s3"] = "dilated"

    unscaled_features = ("slot", PRESENT)
    last_features = ("slot",)

    def features(self, bars: pd.DataFrame) -> Any:
        """The return comes first and the time slot last."""
        slots = time_slots(micros(bars.index), scope_of(self).stage.timeframe)
        return price_volume_features(bars).assign(slot=slots / SLOTS)

    def labels(self, bars: pd.DataFrame) -> Labels:
        first = forward_returns(bars, self.horizon).values
        periods = {step: first.shift(-step * self.horizon) for step in range(STEPS)}
        return Labels(pd.DataFrame(periods), horizon_ends(bars, STEPS * self.horizon))


class Stockformer(_Multitask, SignalForecaster):
    preset: Annotated[str, presets_of("stockformer")] = "full"

    def make_model(self, spec: ModelSpec) -> Model:
        return SymbolModel(self, spec)


class StockformerPanel(_Multitask, PanelStrategy):
    preset: Annotated[str, presets_of("stockformer-panel")] = "full"
    horizon: int = 1

    def make_model(self, spec: ModelSpec) -> Model:
        return PanelModel(self, spec)
