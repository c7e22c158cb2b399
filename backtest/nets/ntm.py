"""A Neural Turing Machine (Graves, Wayne and Danihelka), with an LSTM controller, one read and one write head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Head(nn.Module):
    """Where to look: by content, mixed with where it looked last, shifted by -1, 0 or +1, and sharpened."""

    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.sizes = [width, 1, 1, 3, 1]
        self.controls = nn.Linear(hidden, sum(self.sizes))

    def forward(self, state: Tensor, memory: Tensor, last: Tensor) -> Tensor:  # -> [batch, slots]
        key, strength, gate, shifts, sharpness = self.controls(state).float().split(self.sizes, -1)
        cosines = (memory * F.normalize(key, dim=-1)[:, None]).sum(-1) * (
            memory.square().sum(-1) + 1e-6
        ).rsqrt()
        mixed = torch.lerp(last, (F.softplus(strength) * cosines).softmax(-1), gate.sigmoid())
        shifted = (
            torch.stack([mixed.roll(-1, 1), mixed, mixed.roll(1, 1)], -1) * shifts.softmax(-1)[:, None]
        ).sum(-1)
        return ((1 + F.softplus(sharpness)) * (shifted + 1e-12).log()).softmax(-1)


class NeuralTuringMachine(nn.Module):
    def __init__(self, features: int, hidden: int, slots: int = 32, width: int = 16) -> None:
        super().__init__()
        self.slots, self.width = slots, width
        self.controller = nn.LSTMCell(features + width, hidden)
        self.reader, self.writer = Head(hidden, width), Head(hidden, width)
        self.edit, self.merge = nn.Linear(hidden, 2 * width), nn.Linear(hidden + width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.outputs(x)[:, -1]

    def outputs(self, x: Tensor) -> Tensor:  # [batch, time, features] -> [batch, time, hidden]
        memory, read = x.new_zeros(len(x), self.slots, self.width), x.new_zeros(len(x), self.width)
        reading = writing = F.pad(x.new_ones(len(x), 1), (0, self.slots - 1))
        state, outputs = None, []
        for bar in x.unbind(1):
            state = self.controller(torch.cat([bar, read], -1), state)
            writing = self.writer(state[0], memory, writing)
            erase, add = self.edit(state[0])[:, None].chunk(2, -1)
            memory = memory + writing[..., None] * (add.tanh() - erase.sigmoid() * memory)
            reading = self.reader(state[0], memory, reading)
            read = (reading[..., None] * memory).sum(1)
            outputs.append(torch.cat([state[0], read], -1))
        return self.merge(torch.stack(outputs, 1))
