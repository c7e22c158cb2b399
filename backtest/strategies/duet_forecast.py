"""The paper's DUET, forecasting the path of the price."""

from typing import Annotated, Any

import pandas as pd
import torch
from torch import Tensor, nn

from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.labels import Labels, forward_returns, horizon_ends
from backtest.learning.model import Model, ModelSpec
from backtest.learning.neural.strategy import NetworkModel, NeuralStrategy
from backtest.metrics.forecasts import Forecast
from backtest.nets.duet_paper import PaperDuet, PaperSizes
from backtest.strategies.presets import presets_of


class DuetForecast(NeuralStrategy, PaperSizes):
    preset: Annotated[str, presets_of("duet-forecast")] = "full"
    window: int = 512
    batch_size: int = 32
    learning_rate: float = 5e-4
    patience: int = 5

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.top_experts > self.experts or self.width % self.heads:
            raise InputError(
                "params: `top_experts` cannot be more than `experts`, and `heads` should divide `width`."
            )

    def labels(self, bars: pd.DataFrame) -> Labels:
        path = {step: forward_returns(bars, step).values for step in range(1, self.horizon + 1)}
        return Labels(pd.DataFrame(path), horizon_ends(bars, self.horizon))

    def network(self, features: int) -> nn.Module:
        return PaperDuet(self.window, self.horizon, features, self)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.l1_loss(outputs, labels)

    def make_model(self, spec: ModelSpec) -> Model:
        return PathModel(self, spec)


class PathModel(NetworkModel):
    outputs_are = "The return to each of the next `horizon` bars."
    label_forecast = -1

    def forward(self, windows: Tensor) -> Tensor:
        """The first channel is the price, from its last close. RevIN would add the window's drift to returns."""
        path = windows[..., :1].cumsum(1)
        return self.network(torch.cat([path - path[:, -1:], windows[..., 1:]], -1))[..., 0]

    def forecast(self, outputs: Array) -> Forecast:
        return Forecast(outputs[:, -1])
