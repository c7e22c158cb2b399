"""Recurrent readers of a window. Each maps [batch, time, features] to [batch, hidden], as of the newest bar."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Distribution(nn.Module):
    """The mean and the standard deviation of a normal distribution, from a reader's summary."""

    def __init__(self, reader: nn.Module, hidden: int) -> None:
        super().__init__()
        self.reader, self.head = reader, nn.Linear(hidden, 2)

    def forward(self, windows: Tensor) -> Tensor:
        mean, spread = self.head(self.reader(windows)).unbind(-1)
        return torch.stack([mean, F.softplus(spread) + 1e-3], -1)


class Plain(nn.Module):
    def __init__(self, kind: type[nn.LSTM | nn.GRU], features: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.cells = kind(features, hidden, layers, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.cells(x)[0][:, -1]


class ResidualStack(nn.Module):
    def __init__(self, features: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Linear(features, hidden)
        self.layers = nn.ModuleList(nn.LSTM(hidden, hidden, batch_first=True) for _ in range(layers))

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        for layer in self.layers:
            x = x + layer(x)[0]
        return x[:, -1]


class GridLSTM(nn.Module):
    """Each block has a cell along time and one along depth. Both read both hidden states, with their own memory."""

    def __init__(self, features: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embed, self.merge = nn.Linear(features, 2 * hidden), nn.Linear(2 * hidden, hidden)
        self.along_time = nn.ModuleList(nn.LSTM(hidden, hidden, batch_first=True) for _ in range(layers))
        self.along_depth = nn.ModuleList(nn.Linear(2 * hidden, 4 * hidden) for _ in range(layers))

    def forward(self, x: Tensor) -> Tensor:
        below, memory = self.embed(x).chunk(2, -1)
        for time_cell, depth_cell in zip(self.along_time, self.along_depth, strict=True):
            across = time_cell(below)[0]
            earlier = F.pad(across, (0, 0, 1, -1))
            admit, forget, candidate, emit = depth_cell(torch.cat([earlier, below], -1)).chunk(4, -1)
            memory = forget.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
            below = emit.sigmoid() * memory.tanh()
        return self.merge(torch.cat([across[:, -1], below[:, -1]], -1))


class AdaptiveComputation(nn.Module):
    """Graves's Adaptive Computation Time: a GRU repeats each bar until its halting values add up to one."""

    def __init__(self, features: int, hidden: int, max_steps: int, ponder_cost: float) -> None:
        super().__init__()
        self.max_steps, self.ponder_cost = max_steps, ponder_cost
        self.cell, self.halt = nn.GRUCell(features + 1, hidden), nn.Linear(hidden, 1)

    def forward(self, x: Tensor) -> Tensor:
        state, steps, remainders = self.ponder(x)
        if self.training:
            self.penalty = self.ponder_cost * (steps + remainders).sum(1).mean()
        return state

    def ponder(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The last state, and each bar's number of steps and remainder. Only the remainder has a gradient."""
        state, costs = x.new_zeros(len(x), self.cell.hidden_size), []
        for bar in x.unbind(1):
            inner, state, left = state, torch.zeros_like(state), x.new_ones(len(x), 1)
            steps, remainder, running = torch.zeros_like(left), torch.zeros_like(left), left > 0
            for step in range(self.max_steps):
                inner = self.cell(F.pad(bar, (0, 1), value=float(step == 0)), inner).to(x.dtype)
                halting = self.halt(inner).sigmoid()
                ends = running & ((left - halting <= 0.01) | (step == self.max_steps - 1))
                state = state + running * torch.where(ends, left, halting) * inner
                steps, remainder = steps + running, remainder + ends * left
                left, running = left - halting, running & ~ends
                # Further steps would change nothing, and a GPU takes them sooner than it answers.
                if x.is_cpu and not torch.compiler.is_exporting() and not running.any():
                    break
            costs.append(torch.cat([steps, remainder], -1))
        steps, remainders = torch.stack(costs, 1).unbind(-1)
        return state, steps, remainders


class Pointer(nn.Module):
    """The newest bar's state points at the states of the bars up to it, and reads what it points at."""

    def __init__(self, features: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.cells = nn.LSTM(features, hidden, layers, batch_first=True)
        self.earlier, self.newest = nn.Linear(hidden, hidden, bias=False), nn.Linear(hidden, hidden)
        self.score, self.merge = nn.Linear(hidden, 1, bias=False), nn.Linear(2 * hidden, hidden)

    def forward(self, x: Tensor) -> Tensor:
        states = self.cells(x)[0]
        pointer = self.score((self.earlier(states) + self.newest(states[:, -1:])).tanh()).softmax(1)
        return self.merge(torch.cat([(pointer * states).sum(1), states[:, -1]], -1)).tanh()
