"""Bailey and López de Prado's probabilistic and deflated Sharpe ratios. Nothing here is annualised."""

import math
from statistics import NormalDist

import numpy as np

from backtest.engine.metrics import sharpe_proxy
from backtest.jit import Array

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
    """
    count = len(sharpes)
    if count < 2 or days < 2:
        return 0.0
    deviation = min(float(sharpes.std(ddof=1)), (days - 1) ** -0.5)
    near, far = _NORMAL.inv_cdf(1 - 1 / count), _NORMAL.inv_cdf(1 - 1 / (count * math.e))
    return deviation * ((1 - np.euler_gamma) * near + np.euler_gamma * far)
