"""The recurrent family, trained by maximum likelihood to forecast a distribution."""

from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from backtest.engine.strategy import has_own
from backtest.jit import Array
from backtest.learning.model import Model, ModelSpec
from backtest.learning.neural.strategy import NetworkModel, NeuralStrategy
from backtest.metrics.forecasts import Forecast
from backtest.nets.neural_gpu import NeuralGPU
from backtest.nets.ntm import NeuralTuringMachine
from backtest.nets.recurrent import AdaptiveComputation, Distribution, GridLSTM, Plain, Pointer, ResidualStack
from backtest.nets.size import Size
from backtest.strategies.presets import presets_of

Cell = Literal[
    "lstm", "gru", "residual", "grid", "act", "neural_gpu", "extended_neural_gpu", "ntm", "pointer"
]
_SIZES = {
    **dict.fromkeys(("lstm", "gru", "residual", "grid", "pointer"), ("hidden", "layers")),
    **dict.fromkeys(("neural_gpu", "extended_neural_gpu"), ("channels", "image_width", "layers")),
    "act": ("hidden", "max_steps", "ponder_cost"),
    "ntm": ("hidden", "memory_slots", "memory_width"),
}


class Recurrent(NeuralStrategy):
    preset: Annotated[str, presets_of("recurrent")] = "full"
    cell: Cell = "lstm"
    window: int = 32
    hidden: Size = 64
    layers: Size = 2
    max_steps: Size = 6  # of `act`
    ponder_cost: float = 1e-3
    channels: Size = 24  # of the Neural GPUs
    image_width: Size = 4
    memory_slots: Size = 32  # of `ntm`
    memory_width: Size = 16

    def network(self, features: int) -> nn.Module:
        if self.cell in ("neural_gpu", "extended_neural_gpu"):
            extended = self.cell == "extended_neural_gpu"
            return Distribution(
                NeuralGPU(features, self.channels, self.image_width, self.layers, extended), self.channels
            )
        readers = {
            "lstm": lambda: Plain(nn.LSTM, features, self.hidden, self.layers),
            "gru": lambda: Plain(nn.GRU, features, self.hidden, self.layers),
            "residual": lambda: ResidualStack(features, self.hidden, self.layers),
            "grid": lambda: GridLSTM(features, self.hidden, self.layers),
            "act": lambda: AdaptiveComputation(features, self.hidden, self.max_steps, self.ponder_cost),
            "ntm": lambda: NeuralTuringMachine(features, self.hidden, self.memory_slots, self.memory_width),
            "pointer": lambda: Pointer(features, self.hidden, self.layers),
        }
        return Distribution(readers[self.cell](), self.hidden)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.gaussian_nll_loss(outputs[:, 0], labels[:, 0], outputs[:, 1].square())

    def idle_params(self) -> dict[str, str]:
        return super().idle_params() | {
            name: f"`cell: {self.cell}` takes {', '.join(_SIZES[self.cell])}"
            for names in _SIZES.values()
            for name in names
            if name not in _SIZES[self.cell] and not has_own(self, "network")
        }

    def make_model(self, spec: ModelSpec) -> Model:
        return DistributionModel(self, spec)


class DistributionModel(NetworkModel):
    outputs_are = "The mean and the standard deviation of the return over `horizon` bars."

    def forecast(self, outputs: Array) -> Forecast:
        mean, deviation = torch.tensor(outputs).T
        size = (
            deviation * (2 / torch.pi) ** 0.5 * (-((mean / deviation) ** 2) / 2).exp()
            + mean * (mean / deviation / 2**0.5).erf()
        )
        return Forecast(mean.numpy(), torch.special.ndtr(mean / deviation).numpy(), size.numpy())
