"""Stockformer as a model: its graphs, its loss and its forecasts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from backtest.accelerate.slices import in_slices
from backtest.accelerate.stockformer import fast_stockformer
from backtest.jit import Array
from backtest.learning.baseline import smoothed
from backtest.learning.model import Fit, ModelSpec, TrainingSet
from backtest.learning.neural.model import TorchModel, schedule_of
from backtest.metrics.forecasts import Forecast
from backtest.nets.stockformer import STEPS, Graphs, StockformerNet, multitask_loss
from backtest.nets.wavelets import legendre_bands, sym2_bands
from backtest.strategies.stockformer.graphs import SLOTS, correlation_graph, slot_graph, struc2vec

_SLOT_SCALE = 0.1  # at full size it soon memorises which hours of the week happened to rise


class SymbolModel(TorchModel):
    """On one symbol, with its features as the nodes."""

    outputs_are = (
        "For each symbol, each of two periods, and the fused and then the slow band: the return in units of "
        "`rule.unit`, and the logits of (fall, rise). The first number is traded."
    )
    unit = 1.0  # the usual size of a return

    def __init__(self, strategy: Any, spec: ModelSpec) -> None:
        self._strategy = strategy
        super().__init__(partial(self.make_network, *spec.shape), strategy.window, spec)

    def make_network(self, *shape: int) -> StockformerNet:
        network = self.assemble(nodes=shape[0] - 1, factors=shape[0] - 1)
        network.forecast_nodes = 1
        return network

    def assemble(self, nodes: int, factors: int) -> StockformerNet:
        """The graphs are empty until `fit` builds them, and are stored with the weights."""
        own, legendre = self._strategy, self._strategy.wavelet == "legendre"
        bands = (
            legendre_bands(own.window, own.filters, own.legendre_constant)
            if legendre
            else sym2_bands(own.window)
        )
        graphs = Graphs(
            bands, torch.zeros(nodes, own.width), torch.zeros(SLOTS, own.width), torch.arange(SLOTS)
        )
        return StockformerNet(factors, own.width, own.layers, own.dropout, own.fast_block == "s3", graphs)

    def apply(self, network: StockformerNet, windows: Tensor) -> Tensor:
        features = windows[..., :-1]
        factors = features[:, None].expand(-1, features.shape[2], -1, -1)  # each node has all of them
        series = torch.cat([features.mT[..., None], factors], -1)
        everywhere = torch.ones(series.shape[:2], dtype=torch.bool, device=windows.device)
        return network(series, _slots(windows[..., -1]), everywhere)[:, 0]  # the return's own node

    def node_series(self, features: Array) -> tuple[Array, Array]:
        """What the graph of nodes is made from, and the slot of each row."""
        return features[:, :-1], features[:, -1]

    def forward(self, windows: Tensor, network: StockformerNet | None = None) -> Tensor:
        values_each = self.window * len(self.network.nodes) * self._strategy.width
        return in_slices(partial(self.apply, network or self.network), windows, values_each).flatten(1)

    def accelerated(self) -> Callable[[Tensor], Tensor]:
        return partial(self.forward, network=fast_stockformer(self.network))

    def forecast(self, outputs: Array) -> Forecast:
        first = outputs.reshape(len(outputs), -1, STEPS * 2 * 3)
        first = first if first.shape[1] > 1 else first[:, 0]
        return Forecast(first[..., 0] * self.unit, (1 + np.tanh((first[..., 2] - first[..., 1]) / 2)) / 2)

    def fit(self, data: TrainingSet) -> Fit:
        horizon, low_band = self._strategy.horizon, sym2_bands(STEPS)[0, 0].to(self.device)
        moves = pd.concat([data.stage.bars[symbol]["close"].pct_change(horizon) for symbol in data.symbols])
        sizes = moves.abs() if data.usual_labels else pd.Series(np.abs(data.labels[data.split.train]).ravel())
        self.unit = float(np.nan_to_num(sizes.mean())) or 1.0
        self._build_graphs(data.features[data.split.train[0] : data.split.boundary])
        columns = np.moveaxis(np.concatenate([data.labels, np.sign(data.labels)], -1), -1, 0)
        labels = np.stack([smoothed(data.features, column, data.split.train) for column in columns], -1)

        def loss(outputs: Tensor, labels: Tensor) -> Tensor:
            returns, signs = labels.reshape(-1, 2, STEPS).unbind(1)
            return multitask_loss(outputs.reshape(-1, STEPS, 2, 3), returns / self.unit, signs, low_band)

        history = self.train_on(data, labels, loss, replace(schedule_of(self._strategy, data), clip=0.5))
        return Fit({"history": history}, {"unit": self.unit})

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        super().restore(files, fit)
        self.unit = fit.constants["unit"]

    def _build_graphs(self, features: Array) -> None:
        (series, slots), width = self.node_series(features), self._strategy.width
        places, following = slot_graph(_slots(torch.tensor(slots)).numpy(), self._strategy.horizon, width)
        nodes = struc2vec(correlation_graph(series), width)
        for name, table in {"nodes": nodes, "slots": places * _SLOT_SCALE, "following": following}.items():
            getattr(self.network, name).copy_(torch.tensor(table))


class PanelModel(SymbolModel):
    """With the symbols as the nodes."""

    def make_network(self, *shape: int) -> StockformerNet:
        return self.assemble(nodes=shape[0], factors=shape[1] - 3)

    def apply(self, network: StockformerNet, windows: Tensor) -> Tensor:
        return network(
            windows[..., :-2].transpose(1, 2), _slots(windows[..., -2].amax(2)), windows[:, -1, :, -1] > 0
        )

    def node_series(self, features: Array) -> tuple[Array, Array]:
        return np.where(features[..., -1] > 0, features[..., 0], np.nan), features[..., -2].max(1)


def _slots(coded: Tensor) -> Tensor:
    return (coded * SLOTS).round().long()
