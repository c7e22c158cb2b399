"""From an actor's action to the position that it wants."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backtest.engine.runtime import Progress
from backtest.jit import Array
from backtest.learning.closed_loop import Statement
from backtest.learning.forecaster import best_tried

_FLOORS = (4.0, 8.0, 16.0, 32.0)
_ENTRY_QUANTILES = (0.3, 0.6, 0.8, 0.95, 0.99)


@dataclass(frozen=True)
class OrderRule:
    """With the defaults this is the articles' rule, which loses money even on the teacher's own actions.

    Their stops sit exactly at the worst excursion, and every change of volume pays the spread.
    """

    max_lots: float
    max_points: float  # the distance that an output of 1 stands for
    min_lots: float
    stops_level: int
    floor: float = 0.0  # the least distance of stop and target, in units of the larger of ATR and spread
    entry: float = 0.0  # the direction model's lead needed to open or add; any lead is enough to hold
    full_volume: float = 1.0  # the net volume that stands for `max_lots`
    band: float = 0.0  # the share of `max_lots` by which the size must be off before it is changed

    def steadied(self) -> "OrderRule":
        """Stops clear of the noise, and a size that rarely changes."""
        return replace(self, floor=8.0, full_volume=0.01, band=0.5)

    def __call__(self, action: Tensor, atr: Tensor, account: Statement) -> Tensor:
        """`action` is `probabilities(logits)`. Returns signed lots, and the stop's and target's distances."""
        lean, buy, sell = action[0], action[1:4], action[4:7]
        long = buy[0] > sell[0]
        side = torch.where(long, 1.0, -1.0)
        foreseen = torch.where(long, buy[1:], sell[1:]) * self.max_points
        target, stop = torch.maximum(foreseen, self.floor * torch.maximum(atr, account.spread))
        lots = self.max_lots * ((buy[0] - sell[0]).abs() / self.full_volume).clamp(max=1)
        nearest = account.spread + max(self.stops_level, 1)
        allowed = (lots >= self.min_lots) & (target > 2 * nearest) & (stop > nearest) & (side * lean > 0)
        held = torch.where(long, account.long_lots, account.short_lots)
        lots = torch.where((held > 0) & ((lots - held).abs() < self.band * self.max_lots), held, lots)
        worth_adding = (side * lean > self.entry) & (foreseen[0] > account.spread)
        lots = torch.where(worth_adding, lots, torch.minimum(lots, held))
        return torch.stack([torch.where(allowed, side * lots, 0.0), stop, target])


def probabilities(logits: Tensor) -> Tensor:
    """[..., 8] -> [..., 7]: the lean, P(buy) - P(sell); then (volume, target, stop) to buy and to sell."""
    return torch.cat([((logits[..., :1] - logits[..., 1:2]) / 2).tanh(), logits[..., 2:].sigmoid()], -1)


def tune_rule(
    rule: OrderRule, attempt: Callable[[OrderRule], tuple[dict[str, Any], Array]], progress: Progress
) -> tuple[OrderRule, dict[str, Any], int]:
    """Vary one setting at a time for the best profit. `attempt` gives a rule's metrics and its actions.

    Returns the best rule, its metrics, and how many were tried.
    """
    metrics, actions = attempt(rule)
    tried = {rule: metrics}
    choices = {
        "entry": np.quantile(np.abs(actions[:, 0]), _ENTRY_QUANTILES).tolist(),
        "floor": _FLOORS,
        "full_volume": [
            max(rule.full_volume, float(np.quantile(np.abs(actions[:, 1] - actions[:, 4]), 0.75)))
        ],
    }
    with progress.task("Choosing the order rule", sum(map(len, choices.values()))) as advance:
        for name, values in choices.items():
            for value in values:
                if (candidate := replace(rule, **{name: value})) not in tried:
                    tried[candidate] = attempt(candidate)[0]
                advance(1)
            rule = best_tried(tried)
    return rule, tried[rule], len(tried)
