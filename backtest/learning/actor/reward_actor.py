"""An actor that has learned from rewards: it chooses the side, and corrects the order that imitation would give."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from backtest.learning.actor.actor import Actor
from backtest.learning.actor.order_rule import ConvictionRule, probabilities
from backtest.learning.neural.stepping import Statement
from backtest.nets.actor_critic import ActorCritic

# How far a correction of size moves each of imitation's logits.
_VOLUMES = (0.0, 0.0, 2.0, 0.0, 0.0, 2.0, 0.0, 0.0)


def actor_critic_for(latent_size: int) -> ActorCritic:
    return ActorCritic(plain=3, learned=latent_size - 2, account=3, order=8)


class Situation(NamedTuple):
    """All that a decision depends on. Leading axes are free."""

    inputs: Tensor  # the latent, and the ATR in points
    lines: Tensor  # of the statement
    imitated: Tensor  # the logits of the network's own `act`


@dataclass(frozen=True)
class RewardActor(Actor):
    rule: ConvictionRule
    usual_atr: float  # in points

    def market(self, inputs: Tensor, spread: Tensor) -> Tensor:
        volatility, cost = self._in_usual_atrs(inputs, spread)
        plain = torch.stack(
            [inputs[..., 0] - inputs[..., 1], volatility.log(), (cost / volatility).log()], -1
        )
        return torch.cat([plain, inputs[..., 2:-1]], -1)

    def choose(self, now: Situation) -> tuple[Tensor, Tensor, Tensor]:
        """The scaled market, the logits of (short, flat, long), and the corrections."""
        account, learner = Statement.of(now.lines), self.network.actor_critic
        scaled = learner.scaled(self.market(now.inputs, account.spread))
        unit = self.money_unit * self.rule.max_lots * account.balance.clamp(min=0.01)
        profit = ((account.long_profit + account.short_profit) / unit).tanh()
        held = torch.stack([(account.short_lots > 0).float(), (account.long_lots > 0).float(), profit], -1)
        return scaled, *learner.act(scaled, held)

    def order(self, now: Situation, side: Tensor, corrections: Tensor) -> Tensor:
        """Signed lots, the stop and the target. Each distance may be corrected by a factor of e, either way."""
        action = probabilities(now.imitated + corrections[..., :1] * corrections.new_tensor(_VOLUMES))
        order = self.rule.order(side, action, now.inputs[..., -1], Statement.of(now.lines))
        distances = (order[..., 1:] * corrections[..., 1:].exp()).clamp(min=2 * self.rule.stops_level + 2)
        return torch.cat([order[..., :1], distances], -1)

    def describe(self, now: Situation, order: Tensor) -> Tensor:
        """An order as the critic sees it: what it holds, what it opens and closes, and how far off its stops are."""
        account, most = Statement.of(now.lines), self.rule.max_lots
        volatility, cost = self._in_usual_atrs(now.inputs, account.spread)
        wanted, held = order[..., 0] / most, (account.long_lots - account.short_lots) / most
        size = wanted.abs()
        kept = torch.minimum(size, (wanted.sign() * held).relu())
        opened, closed = size - kept, held.abs() - kept
        far = (order[..., 1:] / (self.rule.floor * self.usual_atr * volatility)[..., None]).log().tanh()
        parts = [torch.ones_like(size), wanted * volatility, size, opened * cost, opened, closed * cost]
        return torch.cat([torch.stack(parts, -1), size[..., None] * far], -1)

    def act(self, inputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest side, with no noise, so that a test repeats."""
        as_sequence = Statement(*(line[None, None] for line in account))
        logits, state = self.logits(inputs[None, None, :-1], as_sequence, state[None])
        _, sides, corrections = self.choose(now := Situation(inputs, torch.stack(account), logits[0, 0]))
        order = self.order(now, likeliest(sides), corrections)
        return torch.cat([order, probabilities(now.imitated)]), state[0]

    def _in_usual_atrs(self, inputs: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """The ATR, and the cost of a round trip."""
        atr, cost = inputs[..., -1].clamp(min=1), (spread + self.rule.fees).clamp(min=0.1)
        return atr / self.usual_atr, cost / self.usual_atr


def likeliest(sides: Tensor) -> Tensor:
    """-1, 0 or 1. It is spelled with comparisons so that it can be recorded on a tape."""
    short, flat, long = sides.unbind(-1)
    return (long > torch.maximum(short, flat)).float() - (short > torch.maximum(long, flat)).float()
