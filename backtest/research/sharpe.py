"""Bailey and López de Prado's probabilistic and deflated Sharpe ratios. Nothing here is annualised."""

import math
from statistics import NormalDist

import numpy as np

from backtest.jit import Array
from backtest.metrics.trading import sharpe_proxy

_NORMAL = NormalDist()


def probabilistic_sharpe(returns: Array, hurdle: float = 0) -> float | None:
    """The confidence that the true ratio is above `hurdle`, allowing for skew and fat tails."""
    if len(returns) < 3 or (sharpe := sharpe_proxy(returns)) is None:
        return None
    scores = (returns - returns.mean()) / returns.std()
    variance = 1 - np.mean(scores**3) * sharpe + (np.mean(scores**4) - 1) / 4 * sharpe**2
    return _NORMAL.cdf(float((sharpe - hurdle) * np.sqrt((len(returns) - 1) / max(variance, 1e-12))))


def luckiest_sharpe(sharpes: Array, days: int) -> float:
    """What the best of these variants would be expected to score if none had an edge.

    Their spread counts only up to what chance gives: beyond that they really differ, as in the costs they pay.
    Near copies of one variant would shrink that spread, so the result is at least half of their range.
    """
    count = len(sharpes)
    if count < 2 or days < 2:
        return 0.0
    near, far = _NORMAL.inv_cdf(1 - 1 / count), _NORMAL.inv_cdf(1 - 1 / (count * math.e))
    deviations = (1 - np.euler_gamma) * near + np.euler_gamma * far
    seen = max(deviations * float(sharpes.std(ddof=1)), float(np.ptp(sharpes)) / 2)
    return min(seen, deviations * (days - 1) ** -0.5)


def detectable_sharpe(days: int, hurdle: float) -> float | None:
    """The true ratio that passes half of the time: the profit factor's 95% interval and deflated Sharpe both bind."""
    if days < 2:
        return None
    error = (days - 1) ** -0.5
    return max(_NORMAL.inv_cdf(0.975) * error, hurdle + _NORMAL.inv_cdf(0.95) * error)
