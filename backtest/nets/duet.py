"""DUET as a trading policy, after Dmitriy Gizlyk's article "Dual Clustering of Time Series"."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from backtest.nets.blocks import Centre, RunningNorm, Shortcut, action_layer, at_zero, window_norm
from backtest.nets.duet_block import DuetBlock, channel_mask
from backtest.nets.risk_manager import RiskManager
from backtest.nets.size import Size

PHASES = (5, 15)  # bars folded into one row by each block
_GROUP = 3  # bars merged by the layer after the blocks
_SLICE, _KEPT = 64, 256  # windows


@dataclass(eq=False, repr=False)
class DuetSizes:
    experts: Size = 16
    top_experts: Size = 4
    heads: Size = 4
    key_width: Size = 256
    hidden: Size = 512
    memory_depth: Size = 15
    account_views: Size = 10
    risk_key_width: Size = 64


def _hidden_layers(inputs: int, hidden: int) -> list[nn.Module]:
    return [nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh()]


class DuetNet(nn.Module):
    """A latent is the logits of (buy, sell) and then the proposed action. So is the result of `act`."""

    proposes = True
    bypass: Tensor

    def __init__(
        self, window: int, features: int, account_size: int, sizes: DuetSizes, norm_actions: bool = True
    ) -> None:
        super().__init__()
        self.normalise = window_norm(window, features)
        self.blocks = nn.Sequential(
            *(
                DuetBlock(window // phase, sizes.experts, sizes.top_experts, sizes.heads, sizes.key_width)
                for phase in PHASES
            )
        )
        # The second block's norm leaves next to nothing of two or three rows, so short windows mostly go round it.
        self.register_buffer("bypass", torch.tensor(0.9 if window < 4 * PHASES[-1] else 0.0))
        self.merge = nn.Sequential(nn.Linear(_GROUP * features, features), nn.Softplus())
        summary = window // _GROUP * features
        self.centre = Centre(summary)
        self.direction = nn.Sequential(
            *_hidden_layers(summary, sizes.hidden), at_zero(nn.Linear(sizes.hidden, 2))
        )
        self.propose = nn.Sequential(
            *_hidden_layers(summary, sizes.hidden), nn.Linear(sizes.hidden, 6), nn.Softplus(), RunningNorm(6)
        )
        self.risk = RiskManager(
            account_size,
            sizes.memory_depth,
            sizes.account_views,
            sizes.heads,
            sizes.risk_key_width,
            norm_actions,
        )
        self.output, self.shortcut = action_layer(), Shortcut(account_size)
        self.scan_size = self.risk.action_memory.state_size
        self.act_size = self.risk.account_memory.state_size

    def encode(self, windows: Tensor) -> Tensor:  # [batch, window, features], oldest bar first -> [batch, 8]
        x = self.normalise(windows.flip(1))
        x = self._blocks_in_slices(x) if x.is_cpu and x.requires_grad else self._blocks(x)
        summary = self.centre(self.merge(x.reshape(len(x), -1, _GROUP * x.shape[2])).flatten(1))
        # Sizes of moves are easy to foresee, so their gradient would drown the direction's in the blocks.
        return torch.cat([self.direction(summary), self.propose(summary.detach())], -1)

    def policy(self) -> nn.Module:
        """The layers of `scan` and `act`."""
        return nn.ModuleList([self.risk, self.output, self.shortcut])

    def _blocks(self, x: Tensor) -> Tensor:
        first = self.blocks[0](x)
        return self.blocks[1](first).lerp(first, self.bypass)

    def _blocks_in_slices(self, x: Tensor) -> Tensor:
        """A slice fits a processor's cache. Gradients need 0.8 MB a window, so a large batch computes it again."""
        blocks = partial(checkpoint, self._blocks, use_reentrant=False) if len(x) > _KEPT else self._blocks
        return torch.cat([blocks(part) for part in x.split(_SLICE)])

    def workings(self, windows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each block, over these windows: each expert's share of the work, and the mean channel mask."""
        x = self.normalise(windows.flip(1))
        for block in cast(Iterable[DuetBlock], self.blocks):
            channels = block.channels(x)
            yield block.experts.shares(channels).mean((0, 1)), channel_mask(block.spectra(channels)).mean(0)
            x = block(x)

    def scan(self, latents: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # [batch, time, 8]
        direction, proposal = latents.split([2, 6], -1)
        remembered, state = self.risk.action_memory(proposal.unflatten(-1, (2, 3)), state)
        return torch.cat([direction, remembered.flatten(2)], -1), state

    def act(self, latents: Tensor, account: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        direction, proposal = latents.split([2, 6], -1)
        action, state = self.risk(proposal.unflatten(-1, (2, 3)), account, state)
        return torch.cat([direction, self.output(action).flatten(2) + self.shortcut(account)], -1), state
