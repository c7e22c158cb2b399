"""The actor and the critic that learn from rewards. The market that both read starts with the direction's lean."""

import torch
from torch import Tensor, nn

from backtest.nets.blocks import at_zero

_LIMIT = 5.0  # standard deviations
_ENTRY = 1.3  # of the lean, in standard deviations; a fifth of the bars are beyond it
_CERTAINTY = 4.0  # logits for each standard deviation


def _layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    widths = (inputs, hidden, hidden)
    hiddens = (part for width in widths for part in (nn.Linear(width, hidden), nn.LeakyReLU()))
    return nn.Sequential(*hiddens, at_zero(nn.Linear(hidden, outputs)))


class ActorCritic(nn.Module):
    mean: Tensor
    gain: Tensor

    def __init__(self, plain: int, learned: int, account: int, order: int, hidden: int = 64) -> None:
        """The market is `plain` numbers that each mean something, and then `learned` ones from the encoder.

        Profits and costs are in proportion to lots, so the critic gives a price for each number of an `order`.
        """
        super().__init__()
        self.plain, market = plain, plain + learned
        self.register_buffer("mean", torch.zeros(market))
        self.register_buffer("gain", torch.ones(market))
        self.actor, self.critic = _layers(market + account, hidden, 6), _layers(market, hidden, order)

    def measure(self, markets: Tensor) -> None:
        """Set the scaling. All the encoder's numbers together count as half of one, or they would be memorised."""
        deviation = markets.std(0)
        self.mean.copy_(markets.mean(0))
        self.gain.copy_(torch.where(deviation > 1e-6, 1 / deviation, 0))
        self.gain[self.plain :] *= 0.5 / (len(self.gain) - self.plain) ** 0.5

    def scaled(self, market: Tensor) -> Tensor:
        return ((market - self.mean) * self.gain).clamp(-_LIMIT, _LIMIT)

    def act(self, scaled: Tensor, account: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of (short, flat, long), and corrections to the size, the stop and the target.

        `account` starts with whether it is short and long. Untrained, it opens on a strong lean and holds on any.
        """
        lean = scaled[..., :1]
        short, long = (torch.cat([-lean, lean], -1) - _ENTRY * (1 - account[..., :2])).chunk(2, -1)
        sides, corrections = self.actor(torch.cat([scaled, account], -1)).chunk(2, -1)
        return _CERTAINTY * (sides + torch.cat([short, 0 * lean, long], -1)), corrections.tanh()
