"""The recurrent family, trained by maximum likelihood to forecast a distribution."""

from typing import Literal

import torch
from torch import Tensor, nn

from backtest.jit import Array
from backtest.learning.neural import NeuralStrategy
from backtest.learning.scores import Forecast
from backtest.nets.neural_gpu import NeuralGPU
from backtest.nets.ntm import NeuralTuringMachine
from backtest.nets.recurrent import AdaptiveComputation, Distribution, GridLSTM, Plain, Pointer, ResidualStack

Cell = Literal[
    "lstm", "gru", "residual", "grid", "act", "neural_gpu", "extended_neural_gpu", "ntm", "pointer"
]


class Recurrent(NeuralStrategy):
    preset: str = "full"
    cell: Cell = "lstm"
    window: int = 32
    hidden: int = 64
    layers: int = 2
    max_steps: int = 6  # of `act`
    ponder_cost: float = 1e-3
    channels: int = 24  # of the Neural GPUs
    image_width: int = 4
    memory_slots: int = 32  # of `ntm`
    memory_width: int = 16

    _PRESETS = "recurrent"
    _POSITIVE = (
        *NeuralStrategy._POSITIVE,
        "hidden",
        "layers",
        "max_steps",
        "channels",
        "image_width",
        "memory_slots",
        "memory_width",
    )
    _OUTPUTS = "The mean and the standard deviation of the return over `horizon` bars."
    _SCALE_FREE = True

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

    def forecast(self, outputs: Array) -> Forecast:
        mean, deviation = torch.tensor(outputs).T
        size = (
            deviation * (2 / torch.pi) ** 0.5 * (-((mean / deviation) ** 2) / 2).exp()
            + mean * (mean / deviation / 2**0.5).erf()
        )
        return Forecast(mean.numpy(), torch.special.ndtr(mean / deviation).numpy(), size.numpy())
