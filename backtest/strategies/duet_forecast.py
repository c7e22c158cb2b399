"""The paper's DUET, forecasting the path of the price."""

from dataclasses import fields
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.labels import Labels, forward_returns, horizon_ends
from backtest.learning.neural import NeuralStrategy
from backtest.learning.scores import Forecast
from backtest.nets.duet_paper import PaperDuet, PaperSizes

_SIZES = [size.name for size in fields(PaperSizes)]


class DuetForecast(NeuralStrategy):
    preset: str = "full"
    window: int = 512
    batch_size: int = 32
    learning_rate: float = 5e-4
    patience: int = 5
    width: int = PaperSizes.width
    feed_forward: int = PaperSizes.feed_forward
    layers: int = PaperSizes.layers
    heads: int = PaperSizes.heads
    experts: int = PaperSizes.experts
    top_experts: int = PaperSizes.top_experts
    router_width: int = PaperSizes.router_width
    dropout: float = PaperSizes.dropout
    head_dropout: float = PaperSizes.head_dropout

    _PRESETS = "duet-forecast"
    _POSITIVE = (*NeuralStrategy._POSITIVE, *(name for name in _SIZES if "dropout" not in name))
    _OUTPUTS = "The return to each of the next `horizon` bars."
    _SCALE_FREE = True

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.top_experts > self.experts or self.width % self.heads:
            raise InputError(
                "params: `top_experts` cannot be more than `experts`, and `heads` should divide `width`."
            )
        if not 0 <= min(self.dropout, self.head_dropout) <= max(self.dropout, self.head_dropout) < 1:
            raise InputError("params: `dropout` and `head_dropout` should be from 0 to under 1.")

    def labels(self, bars: pd.DataFrame) -> Labels:
        path = {step: forward_returns(bars, step).values for step in range(1, self.horizon + 1)}
        return Labels(pd.DataFrame(path), horizon_ends(bars, self.horizon))

    def network(self, features: int) -> nn.Module:
        return PaperDuet(
            self.window, self.horizon, features, PaperSizes(**{name: getattr(self, name) for name in _SIZES})
        )

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.l1_loss(outputs, labels)

    def forecast(self, outputs: Array) -> Forecast:
        return Forecast(outputs[:, -1])

    def _forward(self, windows: Tensor) -> Tensor:
        """The first channel is the price, from its last close. RevIN would add the window's drift to returns."""
        path = windows[..., :1].cumsum(1)
        return self._network(torch.cat([path - path[:, -1:], windows[..., 1:]], -1))[..., 0]
