"""Train an actor in two phases: its encoder on single bars, and then its policy on sequences that it trades."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from backtest.broker.statement import Line
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.steps import Stepper, step_apart
from backtest.jit import Array
from backtest.learning.actor.actor import Actor
from backtest.learning.actor.order_rule import ConvictionRule, probabilities
from backtest.learning.actor.teacher import (
    account_volumes,
    article_volumes,
    direction_loss,
    imitation_loss,
    teacher_actions,
)
from backtest.learning.baseline import smoothed
from backtest.learning.labels import too_short
from backtest.learning.model import TrainingSet
from backtest.learning.neural.device import upload
from backtest.learning.neural.stepping import Statement, as_policy
from backtest.learning.neural.trainer import History, Schedule, train, train_on_rows
from backtest.learning.neural.windows import Windows, infer
from backtest.learning.samples import evenly_spaced, in_batches, whole_runs

_SEQUENCES_A_BATCH = 4
_POLICY_RATE = 0.01
_PROPOSAL_WEIGHT = 0.01  # Adam undoes it, but it keeps the proposal's gradient from setting off the clipping
_STARTING_EQUITY = (0.75, 1.2)  # of sequences, as a share of the deposit


class Episodes(NamedTuple):
    rows: Array  # [sequences, bars]
    latents: Tensor
    statements: Tensor  # what the policy's own account read at each


@dataclass(frozen=True)
class Imitation:
    data: TrainingSet
    symbol: str
    atr: Array  # in points, for each bar
    windows: Windows
    labels: Tensor  # the teacher's

    def train_encoder(self, actor: Actor, schedule: Schedule) -> History:
        data, network = self.data, actor.network
        leans = torch.tensor(smoothed(data.features, data.labels[:, 0], data.split.train)).to(self.labels)
        actions = teacher_actions(self.labels, actor.rule.max_points)
        taught = actions[data.split.train]
        proposals = ((actions - taught.mean(0)) / taught.std(0).clamp(min=1e-6)).clamp(-3, 3)

        def loss(rows: Array) -> Tensor:
            latents, there = network.encode(self.windows[rows]), upload(rows, leans.device)
            # As a penalty, so that the learning curve is the direction's alone.
            if network.proposes and network.training:
                network.penalty = _PROPOSAL_WEIGHT * nn.functional.mse_loss(latents[:, 2:], proposals[there])
            return direction_loss(latents, leans[there])

        schedule = replace(schedule, name="Direction")
        return train_on_rows(network, loss, data.split.train, data.split.validation, schedule, data.weights)

    def train_policy(
        self,
        actor: Actor,
        encode: Callable[[Tensor], Tensor],
        rows: Array,
        held_out: Array,
        schedule: Schedule,
    ) -> History:
        """`rows` and `held_out` are [sequences, bars]."""

        def draw_epoch(_: int, random: np.random.Generator) -> list[Episodes]:
            order = random.permutation(len(rows))
            return roll_out(actor, stage, self.symbol, self.atr, rows[order], latents[order], random)

        def loss(episodes: Episodes) -> Tensor:
            labels = self.labels[episodes.rows]
            account = Statement.of(episodes.statements.to(labels.device))
            state = labels.new_zeros(len(labels), actor.state_size)
            logits, _ = actor.logits(episodes.latents.to(labels.device), account, state)
            volumes = account_volumes(account, deposit) if tuned else article_volumes(labels, account)
            return imitation_loss(logits, teacher_actions(labels, actor.rule.max_points), volumes)

        stage, tuned = self.data.stage, isinstance(actor.rule, ConvictionRule)
        deposit = stage.terms.account.deposit
        latents, unseen = (
            infer(encode, self.windows, some.ravel(), Progress()).unflatten(0, some.shape)
            for some in (rows, held_out)
        )
        if isinstance(rule := actor.rule, ConvictionRule):  # so that it sees itself both flat and holding
            leans, spreads = probabilities(latents)[..., 0].numpy(), stage.spreads_at(self.symbol, rows)
            threshold = np.quantile(np.abs(rule.conviction(leans, self.atr[rows], spreads)), 0.8)
            actor = replace(actor, rule=replace(rule, threshold=float(threshold)))
        # From the policy as it starts, so that a resumed run is judged alike.
        validation = roll_out(actor, stage, self.symbol, self.atr, held_out, unseen, np.random.default_rng(0))
        schedule = replace(schedule, name="Risk", learning_rate=_POLICY_RATE, optimiser=None)
        return train(actor.network.policy(), loss, draw_epoch, validation, schedule)


def sequences_among(rows: Array, length: int, most_bars: int, bars: int) -> Array:
    """Evenly spaced runs of `rows`, [sequences, length], out of all the `bars`."""
    ends = np.flatnonzero(whole_runs(np.isin(np.arange(bars), rows), length))
    if not len(ends):
        raise too_short(bars)
    count = max(1, min(most_bars, len(ends)) // length)
    return evenly_spaced(ends, count)[:, None] + np.arange(1 - length, 1)


def starting_gains(deposit: float, count: int, random: np.random.Generator) -> Array:
    return (random.uniform(*_STARTING_EQUITY, count) - 1) * deposit


def roll_out(
    actor: Actor,
    stage: Stage,
    symbol: str,
    atr: Array,
    rows: Array,
    latents: Tensor,
    random: np.random.Generator,
) -> list[Episodes]:
    """Let the policy trade a new account through each sequence, which starts ahead or behind.

    The teacher's account would give the label away: its position was chosen from later bars.
    """
    inputs, device = np.dstack([latents, atr[rows]]), next(actor.network.parameters()).device
    actor.network.cpu()
    policy = as_policy(actor.act, inputs.shape[2], actor.state_size, Progress())
    step_apart(steppers := [Stepper(policy, stage, symbol, *one) for one in zip(rows, inputs, strict=True)])
    actor.network.to(device)
    stacked = np.stack([stepper.statements for stepper in steppers])
    gains = starting_gains(stage.terms.account.deposit, len(rows), random)
    stacked[..., : Line.LONG_LOTS] += gains[:, None, None]
    return [
        Episodes(rows[some], latents[some], torch.from_numpy(stacked[some]))
        for some in in_batches(np.arange(len(rows)), _SEQUENCES_A_BATCH)
    ]
