"""Whether the winner of a sweep won by more than luck."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from backtest.jit import Array

BLOCKS = 12
_NEAREST = 8
_EDGE = 0.03  # of an axis's range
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
    # Fewer splits at a time for more trials, so that a million fit in memory.
    parts = min(max(len(halves) // _SPLITS_AT_ONCE, len(moments) // 100), len(halves))
    flat, shape = moments.reshape(-1, BLOCKS), (len(moments), 3, -1)
    for some in np.array_split(halves, parts):
        inside, outside = (_sharpes((flat @ half.T).reshape(shape)) for half in (some, 1 - some))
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
    """The trials one step from the winner, or in a search, the nearest few. A sharp peak is seldom real.

    `scores` is NaN for a trial that could not win, and `profits` for one that failed or had other terms.
    """
    steps = np.column_stack([np.abs(codes - codes[best]) for codes in (_places(axes[name]) for name in axes)])
    measured = ~np.isnan(profits)
    moves = steps[measured].max(0) > 0
    others = np.flatnonzero(steps.any(1) & measured)
    near = others[steps[others].max(1) <= 1]
    # At the end of a grid's only axis, one neighbour is all that there is.
    if len(near) < min(2, moves.sum()):
        near = others[np.argsort((steps[others] / steps.max(0).clip(1)).max(1), kind="stable")[:_NEAREST]]
    if not len(near):
        return None
    rivals = near[~np.isnan(scores[near])]
    scored = scores[rivals][np.isfinite(scores[rivals])]
    free = [name for name in axes.columns[moves] if name != "seed"]
    return {
        "trials": len(rivals),
        "excluded": len(near) - len(rivals),
        "profitable": float(np.mean(profits[rivals] > 0)) if len(rivals) else None,
        "median": float(np.median(scored)) if len(scored) else None,
        "worst": float(scored.min()) if len(scored) else None,
        "edges": {name: end for name in free if (end := _edge(axes[name], best))},
    }


def _edge(axis: pd.Series, best: int) -> str | None:
    """The end of the numbers tried at which the winner lies, be they spaced by steps or by factors."""
    if not pd.api.types.is_any_real_numeric_dtype(axis) or axis.nunique() < 3:
        return None
    points = np.array([axis.min(), axis.iloc[best], axis.max()], float)
    scales = [points, np.log(points)] if points[0] > 0 else [points]
    places = np.array([(own - low) / (high - low) for low, own, high in scales])
    return "low" if (places <= _EDGE).all() else "high" if (places >= 1 - _EDGE).all() else None
