"""Block-bootstrap intervals and tests. Neighbouring trades and days are alike, so they are drawn in runs."""

from collections.abc import Sequence

import numpy as np

from backtest.jit import Array
from backtest.metrics.trading import sharpe_proxy

RESAMPLES = 2000
_FEWEST_BLOCKS = 5
Interval = list[float | None]  # low and high; None is no limit


def resampled_means(columns: Array, block: int = 1) -> Array:
    """[rows, columns] -> [RESAMPLES, columns]: the means over circular blocks of at least `block` rows."""
    rows = len(columns)
    block = max(1, min(max(block, round(rows ** (1 / 3))), rows // _FEWEST_BLOCKS))
    totals = np.cumsum(np.concatenate([np.zeros_like(columns[:1]), columns, columns[:block]]), axis=0)
    means, random = np.zeros((RESAMPLES, columns.shape[1])), np.random.default_rng(0)
    whole = totals[block : block + rows] - totals[:rows]
    for done in range(0, rows, block):
        starts = random.integers(rows, size=RESAMPLES)
        means += (
            whole.take(starts, axis=0)
            if done + block <= rows
            else totals[starts + rows - done] - totals[starts]
        )
    return means / rows


def resampled_sharpes(returns: Array) -> Array:
    """[days, runs] -> [RESAMPLES, runs], not annualised. All runs get the same days; a flat one scores 0."""
    mean, square = np.split(resampled_means(np.hstack([returns, returns**2])), 2, axis=1)
    variance = (square - mean**2) * len(returns) / (len(returns) - 1)
    return mean / np.sqrt(np.where(variance > 1e-12 * square, variance, np.inf))


def trade_intervals(profits: Array, overlap: float) -> dict[str, Interval]:
    """`overlap` is how many trades are usually open together. Those share their luck, so blocks span them."""
    columns = np.column_stack([np.maximum(profits, 0), -np.minimum(profits, 0), profits > 0])
    gains, losses, wins = resampled_means(columns, round(2 * overlap)).T
    factors = np.divide(gains, losses, out=np.where(gains > 0, np.inf, 1.0), where=losses > 0)
    return {"profit_factor": _interval(factors), "win_rate": _win_rate_interval(wins, profits > 0)}


def _win_rate_interval(draws: Array, won: Array) -> Interval:
    """Resampling cannot draw a loss that never happened, so it is at least as wide as Wilson's interval."""
    rate, spread = float(won.mean()), 1.96**2 / len(won)
    middle, half = rate + spread / 2, (spread * rate * (1 - rate) + spread**2 / 4) ** 0.5
    ends = [
        *np.quantile(draws, [0.025, 0.975], method="nearest"),
        *(middle + np.array([-half, half])) / (1 + spread),
    ]
    return [max(float(min(ends)), 0.0), min(float(max(ends)), 1.0)]


def sharpe_interval(returns: Array, days_a_year: int) -> Interval:
    return _interval(resampled_sharpes(returns[:, None])[:, 0] * days_a_year**0.5)


def _interval(draws: Array) -> Interval:
    ends = np.quantile(draws, [0.025, 0.975], method="nearest")
    return [float(end) if np.isfinite(end) else None for end in ends]


def leads_of_first(returns: Array, groups: Sequence[Array]) -> Array:
    """The p-value of the first group's lead in mean Sharpe ratio over each of the others.

    `returns` is [days, runs], and a group is some of its columns. The first was picked for being the best, so
    each lead is held against the widest gap that chance opens between any two, in standard errors.
    """
    own = np.array([sharpe_proxy(column) or 0.0 for column in returns.T])
    resampled = resampled_sharpes(returns)
    sharpes = np.array([own[group].mean() for group in groups])
    draws = np.column_stack([resampled[:, group].mean(axis=1) for group in groups])
    draws -= draws.mean(axis=0)
    widest, errors = np.zeros(len(draws)), []
    for column in draws.T:
        gaps = column[:, None] - draws
        errors.append(np.where(gaps.std(axis=0) > 1e-9, gaps.std(axis=0), np.inf))
        widest = np.maximum(widest, (gaps / errors[-1]).max(axis=1))
    leads = (sharpes[0] - sharpes[1:]) / errors[0][1:]
    return (1 + (widest[:, None] >= leads).sum(axis=0)) / (1 + len(widest))
