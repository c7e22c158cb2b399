"""The part of an actor that follows its encoder: from a latent and the account to a decision."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from backtest.learning.actor.account_features import account_features
from backtest.learning.actor.order_rule import OrderRule, probabilities
from backtest.learning.neural.stepping import Statement


@dataclass(frozen=True)
class Actor:
    network: Any
    rule: OrderRule
    money_unit: float  # a notable change at one lot, as a share of the balance
    deposit: float | None  # models of format 1 do not know theirs

    @property
    def state_size(self) -> int:
        return self.network.scan_size + self.network.act_size

    def logits(self, latents: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """Of sequences, [batch, time, ...]."""
        scanned, acted = state.split([self.network.scan_size, self.network.act_size], -1)
        latents, scanned = self.network.scan(latents, scanned)
        lots = self.rule.max_lots
        seen = account_features(account, lots, self.money_unit * lots, self.deposit)
        logits, acted = self.network.act(latents, seen, acted)
        return logits, torch.cat([scanned, acted], -1)

    def act(self, inputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        """`inputs` are one bar's latent and its ATR in points. The decision is followed by the action behind it."""
        as_sequence = Statement(*(line[None, None] for line in account))
        logits, state = self.logits(inputs[None, None, :-1], as_sequence, state[None])
        action = probabilities(logits[0, 0])
        return torch.cat([self.rule(action, inputs[-1], account), action]), state[0]
