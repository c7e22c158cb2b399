"""The risk manager: it weighs a proposed action against memories of past actions and of the account.

Modules take sequences [batch, time, ...] and a flat state [batch, state_size] that starts at zero, and
return the state that follows. One bar at a time gives the same result as the whole sequence at once.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from backtest.nets.blocks import Residual, gelu, norm, uniform
from backtest.nets.relative_attention import RelativeCrossAttention

Normaliser = Callable[[Tensor], Tensor]


class LSTM(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input, self.from_hidden = (
            nn.Linear(width, 4 * width),
            nn.Linear(width, 4 * width, bias=False),
        )

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # state: [batch, n, 2 * width]
        hidden, cell = state.chunk(2, -1)
        outputs = []
        for drive in self.from_input(x).unbind(1):
            gates, candidate = (drive + self.from_hidden(hidden)).split(3 * x.shape[-1], -1)
            forget, admit, emit = gates.sigmoid().chunk(3, -1)
            cell = forget * cell + admit * candidate.tanh()
            hidden = emit * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs, 1), torch.cat([hidden, cell], -1)


class Mamba(nn.Module):
    """The articles' small state-space cell, twice as wide inside as its tokens."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        inner = 2 * width
        self.widen, self.gate = nn.Linear(width, inner + 2), nn.Linear(width, inner)
        self.kernel, self.kernel_bias = uniform(tokens, 1, 3, fan_in=3), uniform(tokens, 1, fan_in=3)
        self.from_state, self.from_input = nn.Linear(inner, inner), nn.Linear(inner, inner)
        self.mix, self.output = nn.Linear(2 * inner, inner), nn.Linear(2 * inner, width)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # state: [batch, n, 2 * width]
        convolved = (self.widen(x).unfold(-1, 3, 1) * self.kernel).sum(-1) + self.kernel_bias
        inputs = self.from_input(convolved.sigmoid()).sigmoid()
        recalled = []
        for drive in inputs.unbind(1):
            recalled.append(self.from_state(state).sigmoid())
            state = norm(recalled[-1] + drive)
        mixed = self.mix(torch.cat([torch.stack(recalled, 1), inputs], -1))
        return self.output(torch.cat([mixed, self.gate(x).sigmoid()], -1)), state


class Memory(nn.Module):
    """Tokens read two recurrent summaries of themselves, and then a queue of the last `depth` bars'."""

    def __init__(
        self, tokens: int, width: int, depth: int, heads: int, key_width: int, normalise: Normaliser = norm
    ) -> None:
        super().__init__()
        self.depth, self.normalise = depth, normalise
        self.state_sizes = [2 * tokens * width, 2 * tokens * width, (depth - 1) * 2 * width]
        self.state_size = sum(self.state_sizes)
        self.lstm, self.mamba = LSTM(width), Mamba(tokens, width)
        self.spread = nn.Linear(tokens, key_width)
        self.summaries = nn.ModuleList(nn.Linear(key_width * width, width) for _ in range(2))
        self.read_cells, self.read_queue = (
            RelativeCrossAttention(tokens, width, heads, key_width) for _ in range(2)
        )

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # x: [batch, time, n, width]
        batch, _, tokens, width = x.shape
        lstm_state, mamba_state, queue = state.split(self.state_sizes, -1)
        from_lstm, lstm_state = self.lstm(x, lstm_state.reshape(batch, tokens, -1))
        from_mamba, mamba_state = self.mamba(x, mamba_state.reshape(batch, tokens, -1))
        halves = gelu(self.spread(torch.cat([from_lstm, from_mamba], -1).mT)).flatten(2).chunk(2, -1)
        pushed = torch.stack([layer(half) for layer, half in zip(self.summaries, halves, strict=True)], 2)
        queue = torch.cat([queue.reshape(batch, -1, 2, width), self.normalise(pushed)], 1)
        recent = queue.unfold(1, self.depth, 1).movedim(-1, 2).reshape(-1, 2 * self.depth, width)
        cells = torch.cat([from_lstm, from_mamba], 2).flatten(0, 1)
        y = self.normalise(self.read_cells(x.flatten(0, 1), cells))
        y = self.normalise(self.read_queue(y, recent))
        states = [lstm_state, mamba_state, queue[:, x.shape[1] :]]
        return y.view(x.shape), torch.cat([part.flatten(1) for part in states], -1)


class RiskManager(nn.Module):
    """An action is two tokens, buy and sell, each of (volume, target, stop).

    `norm_actions=False` drops the Norm over those three values, which leaves each side one degree of freedom.
    """

    def __init__(
        self, account_size: int, depth: int, views: int, heads: int, key_width: int, norm_actions: bool
    ) -> None:
        super().__init__()
        self.normalise: Normaliser = norm if norm_actions else nn.Identity()
        self.action_memory = Memory(2, 3, depth, heads, key_width, self.normalise)
        self.account_memory = Memory(1, account_size, depth, heads, key_width)
        self.account_views = nn.Linear(account_size, views * 3)
        self.read_account = RelativeCrossAttention(2, 3, heads, key_width)
        self.residual = Residual(2, 3)

    def forward(self, action: Tensor, account: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`action` [batch, time, 2, 3] has been through `action_memory`, which needs no account."""
        remembered, state = self.account_memory(account[:, :, None], state)
        views = self.account_views(remembered).flatten(0, 2).unflatten(-1, (-1, 3))
        weighed = self.normalise(self.read_account(action.flatten(0, 1), views))
        return self.normalise(self.residual(weighed)).view(action.shape), state
