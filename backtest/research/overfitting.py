"""Whether the winner of a sweep won by more than luck."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from backtest.jit import Array

BLOCKS = 12
_NEAREST = 8
_SPLITS_AT_ONCE = 64


def block_moments(daily: Array) -> list[list[float]]:
    """The count, sum and sum of squares of each block of days: all that the probability needs of a trial."""
    blocks = np.arange(len(daily)) * BLOCKS // max(len(daily), 1)
    return [np.bincount(blocks, daily**power, BLOCKS).tolist() for power in range(3)]


def overfitting_probability(moments: Array) -> float | None:
    """Combinatorially symmetric cross-validation (Bailey, Borwein, López de Prado and Zhu).

    Over every way of halving the blocks: how often the best Sharpe ratio in one half is below the median in
    the other. `moments` is [trials, 3, blocks].
    """
    if len(moments) < 2 or moments[:, 0].min() < 1:
        return None
    choices = combinations(range(BLOCKS), BLOCKS // 2)
    halves = np.array([np.isin(range(BLOCKS), half) for half in choices], float)
    below = 0.0
    for some in np.array_split(halves, len(halves) // _SPLITS_AT_ONCE):
        inside, outside = _sharpes(moments @ some.T), _sharpes(moments @ (1 - some).T)
        chosen = outside[inside.argmax(0), np.arange(len(some))]
        lead = np.sign(chosen - outside).sum(0)
        below += (lead < 0).sum() + (lead == 0).sum() / 2
    return below / len(halves)


def _sharpes(sums: Array) -> Array:
    count, total, squares = sums.swapaxes(0, 1)
    return total / np.sqrt(np.maximum(count * squares - total**2, 1e-300))


def _places(axis: pd.Series) -> Array:
    """Each trial's place along an axis: numbers in order, and other values as they came."""
    numeric = pd.api.types.is_numeric_dtype(axis) and not axis.hasnans
    return pd.factorize(axis if numeric else axis.map(str), sort=numeric)[0]


def neighbourhood(axes: pd.DataFrame, scores: Array, profits: Array, best: int) -> dict[str, Any] | None:
    """The trials one step from the winner, or in a search, the nearest few. A sharp peak is seldom real."""
    steps = np.column_stack([np.abs(codes - codes[best]) for codes in (_places(axes[name]) for name in axes)])
    others = np.flatnonzero(steps.any(1) & ~np.isnan(profits))
    near = others[steps[others].max(1) <= 1]
    if len(near) < 2:
        near = others[np.argsort((steps[others] / steps.max(0).clip(1)).max(1), kind="stable")[:_NEAREST]]
    if not len(near):
        return None
    scored = scores[near][np.isfinite(scores[near])]
    return {
        "trials": len(near),
        "profitable": float(np.mean(profits[near] > 0)),
        "median": float(np.median(scored)) if len(scored) else None,
        "worst": float(scored.min()) if len(scored) else None,
    }
