"""The near-perfect trader that an actor imitates. It sees the future, so it only ever makes labels."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from backtest.jit import Array, frozen, inner_kernel, kernel
from backtest.learning.closed_loop import Statement
from backtest.learning.labels import Labels, horizon_ends


def teacher_labels(bars: pd.DataFrame, horizon: int, point: float, max_points: float) -> Labels:
    """For each bar: the side of the next swing (+1, -1, or 0 for none), and its best and worst excursion.

    The teacher starts flat at every bar. One that held its position would freeze the label for a sequence.
    """
    bodies, highs, lows = (
        frozen(np.rint((bars[name] - bars["open"]) / point), np.float64) for name in ("close", "high", "low")
    )
    return Labels(_swings(bodies, highs, lows, horizon, float(max_points)), horizon_ends(bars, horizon))


@kernel
def _swings(bodies: Array, highs: Array, lows: Array, horizon: int, limit: float) -> Array:
    labels, path = np.full((len(bodies), 3), np.nan), np.empty(horizon)
    for row in range(len(bodies) - horizon):
        level = 0.0
        for j in range(horizon):
            level += bodies[row + 1 + j]
            path[j] = level
        side, length = _first_swing(path, limit)
        best = worst = 0.0
        for j in range(length):
            start = path[j - 1] if j else 0.0
            high, low = start + highs[row + 1 + j], start + lows[row + 1 + j]
            favourable, adverse = (high, -low) if side > 0 else (-low, high)
            best = max(best, favourable)
            if adverse >= limit:
                break
            worst = max(worst, adverse)
        labels[row, 0], labels[row, 1], labels[row, 2] = side if best > 0 else 0, best, worst
    return labels


@inner_kernel
def _first_swing(path: Array, limit: float) -> tuple[int, int]:
    """Shorten the path until one extreme clearly leads. Returns its side and the bars before it."""
    top, bottom = path.argmax(), path.argmin()
    while top > 0 and bottom > 0:
        rise, fall = path[top], abs(path[bottom])
        if (top < bottom and rise > 2 * fall and fall < limit) or (
            top > bottom and fall > 2 * rise and rise < limit
        ):
            break
        path = path[: min(top, bottom)]
        top, bottom = path.argmax(), path.argmin()
    return (1, int(top)) if bottom == 0 or 0 < top < bottom else (-1, int(bottom))


def imitation_loss(logits: Tensor, labels: Tensor, account: Statement, max_points: float) -> Tensor:
    """`logits` [..., 8]: the direction model's (buy, sell), then (volume, target, stop) to buy and to sell.

    The teacher opens only for a swing that beats the spread, but keeps a position that is already on its side.
    """
    side, best, worst = labels.unbind(-1)
    long, tradable = side > 0, best > account.spread
    held = torch.where(long, account.long_lots, account.short_lots) > 0
    target, stop = (best / max_points).clamp(max=1), (worst / max_points).clamp(0.01, 1)
    chosen = torch.stack([(tradable | held).float(), target, stop], -1)
    other = torch.stack([torch.zeros_like(stop), stop, target], -1)
    action = torch.where(long[..., None], torch.cat([chosen, other], -1), torch.cat([other, chosen], -1))
    # Cross-entropy has the optimum of the articles' squared error, and keeps its gradient near 0 and 1.
    acting = F.binary_cross_entropy_with_logits(
        logits[..., 2:], action * side.abs()[..., None], reduction="none"
    )
    leaning = F.binary_cross_entropy_with_logits(
        logits[..., 0] - logits[..., 1], long.float(), reduction="none"
    )
    return (acting.sum(-1) + leaning * tradable).mean()
