"""Choose a rule's settings by trading the held-out bars."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from backtest.jit import Array

Rule = TypeVar("Rule")
_QUANTILES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
_FEWEST_BARS = 300  # above a threshold. Fewer may be one episode, which a test need not repeat
# A model with no edge loses least by barely trading, and a test of a few trades shows nothing.
_ENOUGH_TRADES, _ENOUGH_SHARE = 150, 0.25  # the share is of the most trades that any rule made


def thresholds_among(conviction: Array) -> list[float]:
    """Zero, and quantiles of the model's own conviction, so that each lets some bars through."""
    known = conviction[np.isfinite(conviction)]
    shares = [share for share in _QUANTILES if (1 - share) * len(known) >= _FEWEST_BARS]
    return sorted({0.0, *(float(np.quantile(known, share)) for share in shares)})


def most_profitable(tried: Mapping[Rule, Mapping[str, Any]]) -> Rule:
    """The rule whose metrics show the best profit, among those with enough trades."""
    enough = min(_ENOUGH_TRADES, _ENOUGH_SHARE * max(metrics["trades"] for metrics in tried.values()))
    return max(tried, key=lambda rule: (tried[rule]["trades"] >= enough, tried[rule]["net_profit"]))
