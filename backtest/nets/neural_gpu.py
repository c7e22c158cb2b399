"""The Neural GPU of Kaiser and Sutskever, and its extension with an output tape.

The state is an image [batch, channels, width, time]. Its convolutions look both ways along time, so only the
newest position of a window that is wholly past is ever read.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ConvolutionalGRU(nn.Module):
    def __init__(self, channels: int, reads_tape: bool = False) -> None:
        super().__init__()
        self.gates = nn.Conv2d(channels, 2 * channels, 3, padding=1)
        with torch.no_grad():  # it keeps 95% at each step, or a weak signal would not last the window
            self.gates.get_parameter("bias")[:channels] += 2
        self.candidate = nn.Conv2d(channels, channels, 3, padding=1)
        self.from_tape = nn.Conv2d(channels, 3 * channels, 3, padding=1, bias=False) if reads_tape else None

    def forward(self, state: Tensor, tape: Tensor | None = None) -> Tensor:
        channels = state.shape[1]
        to_gates, to_candidate = self.from_tape(tape).split(2 * channels, 1) if self.from_tape else (0, 0)
        keep, reset = (self.gates(state) + to_gates + 1).sigmoid().chunk(2, 1)
        return keep * state + (1 - keep) * (self.candidate(reset * state) + to_candidate).tanh()


class NeuralGPU(nn.Module):
    """It takes as many steps as the window has bars."""

    def __init__(self, features: int, channels: int, width: int, layers: int, extended: bool) -> None:
        super().__init__()
        self.width, self.embed = width, nn.Linear(features, channels)
        self.encoder = nn.Sequential(*(ConvolutionalGRU(channels) for _ in range(layers)))
        self.decoder = nn.ModuleList(
            ConvolutionalGRU(channels, reads_tape=True) for _ in range(layers * extended)
        )

    def forward(self, x: Tensor) -> Tensor:  # [batch, time, features] -> [batch, channels]
        image = F.pad(self.embed(x).mT[:, :, None], (0, 0, 0, self.width - 1)).contiguous(
            memory_format=torch.channels_last
        )
        for _ in range(x.shape[1]):
            image = self.encoder(image)
        return (self._decode(image) if self.decoder else image)[:, :, 0, -1]

    def _decode(self, image: Tensor) -> Tensor:
        """Each step writes one position's output on the tape, so the tape holds only earlier outputs."""
        tape, length = torch.zeros_like(image), image.shape[-1]
        places = torch.eye(self.width * length, device=image.device, dtype=torch.bool)[:length].view(
            length, self.width, length
        )
        for place in places:
            for layer in self.decoder:
                image = layer(image, tape)
            tape = torch.where(place, image, tape)
        return tape
