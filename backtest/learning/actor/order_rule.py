"""From an actor's action to the position that it wants. A rule returns signed lots, the stop and the target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backtest.engine.runtime import Progress
from backtest.jit import Array
from backtest.learning.neural.stepping import Statement
from backtest.learning.thresholds import most_profitable, thresholds_among
from backtest.metrics.trading import Metrics

_FULL_VOLUME = 0.95  # a sigmoid never reaches 1
_BAND = 0.3  # the share of the largest position by which a held one must be off before it is resized


@dataclass(frozen=True)
class ConvictionRule:
    """The direction model alone gives the side. The risk manager gives that side's size, target and stop."""

    max_lots: float
    max_points: float  # the distance that an output of 1 stands for
    min_lots: float
    stops_level: int
    usual_move: float  # over the horizon, in ATRs
    fees: float  # the usual cost of a round trip besides the spread, in points
    threshold: float = 0.0  # the conviction needed to open
    exit: float = 0.0  # the share of that threshold by which the other side must lead before it closes
    floor: float = 8.0  # the least distance of stop and target, in units of the larger of ATR and spread

    def conviction(self, lean: Any, atr: Any, spread: Any) -> Any:
        """The expected move in round trips, signed."""
        return lean * atr * self.usual_move / (spread + self.fees).clip(min=1)

    def __call__(self, action: Tensor, atr: Tensor, account: Statement) -> Tensor:
        """`action` is `probabilities(logits)`."""
        conviction, held = (
            self.conviction(action[0], atr, account.spread),
            account.long_lots - account.short_lots,
        )
        kept = (held != 0) & (held.sign() * conviction > -self.exit * self.threshold)
        opened = conviction.sign() * (conviction.abs() > self.threshold)
        return self.order(torch.where(kept, held.sign(), opened), action, atr, account)

    def order(self, side: Tensor, action: Tensor, atr: Tensor, account: Statement) -> Tensor:
        """For a `side` of -1, 0 or 1. Leading axes are free."""
        held = account.long_lots - account.short_lots
        volume, target, stop = torch.where(side[..., None] > 0, action[..., 1:4], action[..., 4:7]).unbind(-1)
        lots = (self.max_lots * volume / _FULL_VOLUME).clamp(min=self.min_lots).clamp(max=self.max_lots)
        kept = (side * held > 0) & ((lots - held.abs()).abs() < _BAND * self.max_lots)
        nearest = (self.floor * torch.maximum(atr, account.spread)).clamp(min=2 * self.stops_level + 2)
        distances = (torch.maximum(share * self.max_points, nearest) for share in (stop, target))
        return torch.stack([side * torch.where(kept, held.abs(), lots), *distances], -1)

    def held_back(self, decisions: Array) -> dict[str, int]:
        """Why bars wanted no position."""
        return {"threshold": int(np.count_nonzero(decisions[:, 0] == 0))}


@dataclass(frozen=True)
class ArticleRule:
    """The side is that of the larger volume, unless the direction model vetoes it.

    With the defaults this is the articles' rule, which loses money even on the teacher's own actions: their stops
    sit exactly at the worst excursion, and every change of volume pays the spread. Models of format 1 have others.
    """

    max_lots: float
    max_points: float
    min_lots: float
    stops_level: int
    floor: float = 0.0
    entry: float = 0.0  # the direction model's lead needed to open or add; any lead is enough to hold
    full_volume: float = 1.0  # the net volume that stands for `max_lots`
    band: float = 0.0

    def __call__(self, action: Tensor, atr: Tensor, account: Statement) -> Tensor:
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

    def held_back(self, decisions: Array) -> dict[str, int]:
        lots, _, _, lean, buy, _, _, sell, *_ = decisions.T
        vetoed = int(np.count_nonzero(lean * (buy - sell) <= 0))
        return {"veto": vetoed, "too_small": int(np.count_nonzero(lots == 0)) - vetoed}


OrderRule = ConvictionRule | ArticleRule


def stored_rule(fields: Mapping[str, Any]) -> OrderRule:
    return (ConvictionRule if "threshold" in fields else ArticleRule)(**fields)


def probabilities(logits: Tensor) -> Tensor:
    """[..., 8] -> [..., 7]: the lean, P(buy) - P(sell); then (volume, target, stop) to buy and to sell."""
    return torch.cat([((logits[..., :1] - logits[..., 1:2]) / 2).tanh(), logits[..., 2:].sigmoid()], -1)


def tune_rule(
    rule: ConvictionRule,
    conviction: Array,
    attempt: Callable[[OrderRule], Metrics],
    progress: Progress,
) -> tuple[ConvictionRule, int]:
    """Vary one setting at a time for the best profit. Returns the best rule, and how many were tried."""
    thresholds = thresholds_among(conviction)[1:]  # the first is the untuned rule's
    choices: dict[str, Any] = {"threshold": thresholds, "exit": (0.5, 1.0), "floor": (4.0, 16.0)}
    tried = {rule: attempt(rule)}
    with progress.task("Choosing the order rule", sum(map(len, choices.values()))) as advance:
        for name, values in choices.items():
            for value in values:
                candidate = replace(rule, **{name: value})
                tried[candidate] = attempt(candidate)
                advance(1)
            rule = most_profitable(tried)
    return rule, len(tried)
