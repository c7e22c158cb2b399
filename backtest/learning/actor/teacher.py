"""The near-perfect trader that an actor imitates. It sees the future, so it only ever makes labels."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from backtest.jit import Array, frozen, inner_kernel, kernel
from backtest.learning.labels import Labels, horizon_ends, mean_sign
from backtest.learning.neural.stepping import Statement


def teacher_labels(bars: pd.DataFrame, horizon: int, point: float, max_points: float) -> Labels:
    """For each bar: the lean; the side of the next swing (+1, -1, or 0 for none); its best and worst excursion.

    The teacher starts flat at every bar. One that held its position would freeze the label for a sequence.
    """
    bodies, highs, lows = (
        frozen(np.rint((bars[name] - bars["open"]) / point), np.float64) for name in ("close", "high", "low")
    )
    swings = _swings(bodies, highs, lows, horizon, float(max_points))
    return Labels(np.column_stack([mean_sign(bars["close"], horizon), swings]), horizon_ends(bars, horizon))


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


def direction_loss(latents: Tensor, leans: Tensor) -> Tensor:
    """`latents` start with the direction model's logits of (buy, sell)."""
    return F.binary_cross_entropy_with_logits(latents[..., 0] - latents[..., 1], (1 + leans) / 2)


def teacher_actions(labels: Tensor, max_points: float) -> Tensor:
    """[..., 6]: (volume, target, stop) to buy and to sell. The swing's side has a volume of 1."""
    _, side, best, worst = labels.unbind(-1)
    target, stop = (best / max_points).clamp(max=1), (worst / max_points).clamp(0.01, 1)
    chosen = torch.stack([torch.ones_like(stop), target, stop], -1)
    other = torch.stack([torch.zeros_like(stop), stop, target], -1)
    actions = torch.where(side[..., None] > 0, torch.cat([chosen, other], -1), torch.cat([other, chosen], -1))
    return actions * side.abs()[..., None]


def article_volumes(labels: Tensor, account: Statement) -> Tensor:
    """[..., 2]. The teacher opens only for a swing that beats the spread, but keeps a position on its side."""
    _, side, best, _ = labels.unbind(-1)
    held = torch.stack([account.long_lots, account.short_lots], -1) > 0
    return (torch.stack([side > 0, side < 0], -1) & (held | (best > account.spread)[..., None])).float()


def account_volumes(account: Statement, deposit: float) -> Tensor:
    """[..., 2]. On either side the whole size at the deposit or above, and a fifth of it once 16% is lost."""
    return (1 + 5 * (account.equity / deposit - 1)).clamp(0.2, 1)[..., None].expand(*account.equity.shape, 2)


def imitation_loss(logits: Tensor, actions: Tensor, volumes: Tensor) -> Tensor:
    """`logits` are a result of `act`. `volumes` replace those of the teacher's `actions`."""
    wanted = torch.cat([volumes[..., None], actions.unflatten(-1, (2, 3))[..., 1:]], -1).flatten(-2)
    # Cross-entropy has the optimum of the articles' squared error, and keeps its gradient near 0 and 1.
    return F.binary_cross_entropy_with_logits(logits[..., 2:], wanted, reduction="none").sum(-1).mean()
