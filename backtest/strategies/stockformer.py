"""Multitask-Stockformer: on one symbol with its features as the nodes, or on a panel of symbols."""

from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from backtest.accelerate.slices import in_slices
from backtest.accelerate.stockformer import fast_stockformer
from backtest.data.clock import micros
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.baseline import smoothed
from backtest.learning.features import price_volume_features
from backtest.learning.forecaster import Lesson
from backtest.learning.graphs import SLOTS, correlation_graph, slot_graph, struc2vec, time_slots
from backtest.learning.labels import Labels, forward_returns, horizon_ends
from backtest.learning.neural import NeuralStrategy
from backtest.learning.panel import PRESENT, PanelStrategy
from backtest.learning.scores import Forecast
from backtest.learning.trainer import Schedule
from backtest.nets.stockformer import STEPS, Graphs, StockformerNet, multitask_loss
from backtest.nets.wavelets import legendre_bands, sym2_bands

_SLOT_SCALE = 0.1  # at full size it soon memorises which hours of the week happened to rise


class Stockformer(NeuralStrategy):
    """It forecasts the next two periods of `horizon` bars, and trades on the first."""

    preset: str = "full"
    window: int = 20
    epochs: int = 100
    batch_size: int = 12
    patience: int = 40
    width: int = 128
    layers: int = 2
    dropout: float = 0.2
    wavelet: Literal["sym2", "legendre"] = "sym2"
    filters: int = 10  # of the Legendre bank
    legendre_constant: bool = False
    fast_block: Literal["dilated", "s3"] = "dilated"

    _PRESETS = "stockformer"
    _POSITIVE = (*NeuralStrategy._POSITIVE, "width", "layers", "filters")
    _OUTPUTS = (
        "For each symbol, each of two periods, and the fused and then the slow band: the return in units of "
        "`rule.unit`, and the logits of (fall, rise). The first number is traded."
    )
    _UNSCALED = ("slot", PRESENT)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if not 0 <= self.dropout < 1:
            raise InputError(f"params.dropout: should be from 0 to under 1, not {self.dropout}.")
        self._low_band = sym2_bands(STEPS)[0, 0]

    def features(self, bars: pd.DataFrame) -> Any:
        """The return comes first and the time slot last."""
        assert self._stage
        return price_volume_features(bars).assign(
            slot=time_slots(micros(bars.index), self._stage.timeframe) / SLOTS
        )

    def labels(self, bars: pd.DataFrame) -> Labels:
        first = forward_returns(bars, self.horizon).values
        periods = {step: first.shift(-step * self.horizon) for step in range(STEPS)}
        return Labels(pd.DataFrame(periods), horizon_ends(bars, STEPS * self.horizon))

    def network(self, features: int) -> nn.Module:
        network = self._assemble(nodes=features - 1, factors=features - 1)
        network.forecast_nodes = 1
        return network

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """`labels` are the returns, and then their signs."""
        returns, signs = labels.reshape(-1, 2, STEPS).unbind(1)
        unit, low_band = self._constants["unit"], self._low_band.to(labels.device)
        return multitask_loss(outputs.reshape(-1, STEPS, 2, 3), returns / unit, signs, low_band)

    def forecast(self, outputs: Array) -> Forecast:
        first = outputs.reshape(len(outputs), -1, STEPS * 2 * 3)
        first = first if self._JOINT else first[:, 0]
        return Forecast(
            first[..., 0] * self._constants["unit"], (1 + np.tanh((first[..., 2] - first[..., 1]) / 2)) / 2
        )

    def _assemble(self, nodes: int, factors: int) -> StockformerNet:
        """The graphs are empty until `_learn` builds them, and are stored with the weights."""
        legendre = self.wavelet == "legendre"
        bands = (
            legendre_bands(self.window, self.filters, self.legendre_constant)
            if legendre
            else sym2_bands(self.window)
        )
        graphs = Graphs(
            bands, torch.zeros(nodes, self.width), torch.zeros(SLOTS, self.width), torch.arange(SLOTS)
        )
        return StockformerNet(factors, self.width, self.layers, self.dropout, self.fast_block == "s3", graphs)

    def _measure(self, stage: Stage) -> dict[str, Any]:
        moves = pd.concat(
            [stage.bars[symbol]["close"].pct_change(self.horizon) for symbol in self._traded(stage)]
        )
        return {"unit": float(np.nan_to_num(moves.abs().mean())) or 1.0}

    def _predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        own = copy(self)
        own._network = fast_stockformer(self._network.to(self._device))
        return super(Stockformer, own)._predict(features, rows, progress)

    def _forward(self, windows: Tensor) -> Tensor:
        values_each = self.window * len(self._network.nodes) * self.width
        return in_slices(self._apply, windows, values_each).flatten(1)

    def _apply(self, windows: Tensor) -> Tensor:
        features = windows[..., :-1]
        factors = features[:, None].expand(-1, features.shape[2], -1, -1)  # each node has all of them
        series = torch.cat([features.mT[..., None], factors], -1)
        everywhere = torch.ones(series.shape[:2], dtype=torch.bool, device=windows.device)
        return self._network(series, _slots(windows[..., -1]), everywhere)[:, 0]  # the return's own node

    def _node_series(self, features: Array) -> tuple[Array, Array]:
        """What the graph of nodes is made from, and the slot of each row."""
        return features[:, :-1], features[:, -1]

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        series, slots = self._node_series(lesson.features[lesson.split.train[0] : lesson.split.boundary])
        places, following = slot_graph(_slots(torch.tensor(slots)).numpy(), self.horizon, self.width)
        graphs = {
            "nodes": struc2vec(correlation_graph(series), self.width),
            "slots": places * _SLOT_SCALE,
            "following": following,
        }
        for name, table in graphs.items():
            getattr(self._network, name).copy_(torch.tensor(table))
        columns = np.moveaxis(np.concatenate([lesson.labels, np.sign(lesson.labels)], -1), -1, 0)
        labels = np.stack([smoothed(lesson.features, column, lesson.split.train) for column in columns], -1)
        return super()._learn(replace(lesson, labels=labels))

    def _schedule(self, lesson: Lesson) -> Schedule:
        return replace(super()._schedule(lesson), clip=0.5)


class StockformerPanel(Stockformer, PanelStrategy):
    horizon: int = 1

    _PRESETS = "stockformer-panel"
    _POSITIVE = (*Stockformer._POSITIVE, *PanelStrategy._POSITIVE)

    def network(self, features: int) -> nn.Module:
        return self._assemble(nodes=len(self._symbols), factors=features - 3)

    def _apply(self, windows: Tensor) -> Tensor:
        return self._network(
            windows[..., :-2].transpose(1, 2), _slots(windows[..., -2].amax(2)), windows[:, -1, :, -1] > 0
        )

    def _node_series(self, features: Array) -> tuple[Array, Array]:
        return np.where(features[..., -1] > 0, features[..., 0], np.nan), features[..., -2].max(1)


def _slots(coded: Tensor) -> Tensor:
    return (coded * SLOTS).round().long()
