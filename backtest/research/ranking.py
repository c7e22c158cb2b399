"""Whether the best of several strategies really beats the others."""

from collections.abc import Sequence

import numpy as np

from backtest.jit import Array
from backtest.metrics.trading import sharpe_proxy
from backtest.research.bootstrap import resampled_sharpes


def leads_of_first(returns: Array, groups: Sequence[Array]) -> Array:
    """The p-value of the first group's lead in mean Sharpe ratio over each of the others.

    `returns` is [days, runs], and a group is some of its columns. The first was picked for being the best, so
    each lead is held against the widest gap that chance opens between any two, in standard errors.
    """
    own, resampled = (
        np.array([sharpe_proxy(column) or 0.0 for column in returns.T]),
        resampled_sharpes(returns),
    )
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
