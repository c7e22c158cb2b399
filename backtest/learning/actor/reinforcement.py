"""Actor-critic training on the broker's own rewards. Each epoch trades many accounts at once, and learns from them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from backtest.broker.statement import Line
from backtest.engine.stage import Stage
from backtest.engine.steps import Books, Ending
from backtest.jit import Array
from backtest.learning.actor.imitation import starting_gains
from backtest.learning.actor.reward_actor import RewardActor, Situation, likeliest
from backtest.learning.neural.stepping import Statement
from backtest.learning.neural.trainer import History, Schedule, train
from backtest.learning.samples import in_batches

# Rewards are in units of what a usual ATR earns on the largest position.
_DISCOUNT, _TRACE = 0.98, 0.9
_TEMPERATURE = 0.03  # sides whose values differ by this are about as good
_EXPLORATION = 0.1  # the share of sides drawn at random
_NOISE = 0.3  # the deviation of an episode's corrections
_ANCHOR = 0.1  # what a correction of 1 must earn to be worth leaving imitation for
_BATCH, _PASSES, _RATE = 1024, 2, 3e-3


class Runs(NamedTuple):
    """Stretches of bars for episodes to trade."""

    rows: Array  # [runs, bars]
    inputs: Tensor  # [runs, bars, ...]: the latent, and the ATR in points


class Rollout(NamedTuple):
    """Each is [bars, accounts, ...]. The last bar is only observed."""

    situations: Situation
    sides: Tensor  # 0, 1 or 2
    corrections: Tensor  # with the episode's noise
    orders: Tensor
    rewards: Tensor
    running: Tensor  # false once the account is ruined


class Transitions(NamedTuple):
    situations: Situation
    orders: Tensor
    rewards: Tensor
    returns: Tensor  # what the critic should have said


@dataclass(frozen=True)
class Reinforcement:
    actor: RewardActor
    stage: Stage
    symbol: str

    def train(self, runs: Runs, held_out: Runs, accounts: int, schedule: Schedule) -> History:
        """The loss that it reports is minus the mean reward. The epoch that earns most on `held_out` is kept."""
        learner = self.actor.network.actor_critic
        spreads = torch.tensor(self.stage.spreads_at(self.symbol, runs.rows), dtype=torch.float32)
        learner.measure(self.actor.market(runs.inputs, spreads).flatten(0, 1))

        def draw_epoch(_: int, random: np.random.Generator) -> list[Transitions | Runs]:
            some = random.permutation(len(runs.rows))[:accounts]
            rollout = self.roll_out(Runs(runs.rows[some], runs.inputs[some]), random)
            situations, *rest = self._transitions(rollout)
            order = np.concatenate([random.permutation(len(rest[0])) for _ in range(_PASSES)])
            return [
                Transitions(Situation(*(part[rows] for part in situations)), *(part[rows] for part in rest))
                for rows in in_batches(order, _BATCH)
            ]

        def loss(batch: Transitions | Runs) -> Tensor:
            if isinstance(batch, Runs):
                return -self.roll_out(batch, None).rewards[:-1].mean()
            learner.penalty = self._losses(batch)
            return -batch.rewards.mean()

        epochs = schedule.epochs
        # An early epoch that trades too much can be lucky on the held-out bars.
        patient = replace(schedule, patience=epochs, least_epochs=(epochs + 1) // 2)
        own = replace(patient, name="Reward", learning_rate=_RATE, optimiser=None)
        judged: list[Transitions | Runs] = [held_out]
        return train(learner, loss, draw_epoch, judged, own)

    @torch.no_grad()
    def roll_out(self, runs: Runs, random: np.random.Generator | None) -> Rollout:
        """A new account trades each run. With `random` it explores, and starts ahead or behind."""
        actor, (count, length), deposit = self.actor, runs.rows.shape, self.stage.terms.account.deposit
        books = Books(self.stage, self.symbol, runs.rows.ravel(), count, actor.rule.min_lots)
        for number in range(count):
            books.open(number, number * length, (number + 1) * length - 1, close_out=False)
        gains = starting_gains(deposit, count, random) if random else np.zeros(count)
        noise = _NOISE * torch.randn(count, 3) if random else 0
        unit = 100 * actor.money_unit * actor.rule.max_lots * deposit / 10
        state, steps = torch.zeros(count, actor.state_size), []
        for inputs in runs.inputs.unbind(1):
            lines, running = torch.tensor(books.statements), torch.tensor(books.endings != Ending.RUIN)
            lines[:, : Line.LONG_LOTS] += torch.tensor(gains[:, None]).float()
            imitated, state = actor.logits(inputs[:, None, :-1], Statement.of(lines[:, None]), state)
            _, logits, corrections = actor.choose(now := Situation(inputs, lines, imitated[:, 0]))
            chances = (1 - _EXPLORATION) * logits.softmax(-1) + _EXPLORATION / 3
            sides = chances.multinomial(1)[:, 0] if random else likeliest(logits).long() + 1
            corrections += noise
            books.decisions[:] = orders = actor.order(now, sides - 1.0, corrections)
            books.step()
            rewards = torch.tensor(np.diff(books.cents)[:, 0] / unit).float() * running
            steps.append((*now, sides, corrections, orders, rewards, running))
        stacked = [torch.stack(part) for part in zip(*steps, strict=True)]
        return Rollout(Situation(*stacked[:3]), *stacked[3:])

    @torch.no_grad()
    def _transitions(self, rollout: Rollout) -> Transitions:
        """Returns by tree backup: they follow an account's later rewards as far as the actor would have acted alike.

        Later bars are valued with the episode's own noise. Without it, the critic's error about the noise would come
        back in every later bar, with the opposite sign, and grow from epoch to epoch.
        """
        situations, sides, corrections, orders, rewards, running = rollout
        scaled, logits, _ = self.actor.choose(situations)
        prices, chances = self.actor.network.actor_critic.critic(scaled), logits.softmax(-1)
        values = self._values(situations, prices, corrections)
        expected, agreed = (chances * values).sum(-1), chances.gather(-1, sides[..., None])[..., 0]
        taken = (prices * self.actor.describe(situations, orders)).sum(-1)
        returns = taken.clone()
        for bar in reversed(range(1, len(returns))):
            later = expected[bar] + _TRACE * agreed[bar] * (returns[bar] - taken[bar])
            returns[bar - 1] = rewards[bar - 1] + _DISCOUNT * later * running[bar]
        used = running.clone()
        used[-1] = False
        return Transitions(
            Situation(*(part[used] for part in situations)), orders[used], rewards[used], returns[used]
        )

    def _values(self, now: Situation, prices: Tensor, corrections: Tensor) -> Tensor:
        """[..., 3]: the critic's opinion of each side."""
        each = Situation(*(part[..., None, :] for part in now))
        orders = self.actor.order(each, torch.tensor([-1.0, 0.0, 1.0]), corrections[..., None, :])
        return (prices[..., None, :] * self.actor.describe(each, orders)).sum(-1)

    def _losses(self, batch: Transitions) -> Tensor:
        """The critic learns the returns. The actor learns the sides that it prefers, and follows its gradient."""
        scaled, logits, corrections = self.actor.choose(now := batch.situations)
        prices = self.actor.network.actor_critic.critic(scaled)
        taken = (prices * self.actor.describe(now, batch.orders)).sum(-1)
        values = self._values(now, prices.detach(), corrections)
        preferred = (values.detach() / _TEMPERATURE).softmax(-1)
        gained = (preferred * values).sum(-1) - _ANCHOR * corrections.square().sum(-1)
        return F.mse_loss(taken, batch.returns) + F.cross_entropy(logits, preferred) - gained.mean()
