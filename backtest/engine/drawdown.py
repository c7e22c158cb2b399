"""Falls from a peak of equity."""

import numpy as np

from backtest.jit import Array


def drawdowns(equity: Array, deposit: float, lows: Array | None = None) -> tuple[Array, Array]:
    """How far each low is under the highest equity before it, in money and as a share of that peak."""
    peaks = np.maximum.accumulate(np.append(deposit, equity[:-1]))
    falls = np.maximum(peaks - (equity if lows is None else lows), 0)
    return falls, falls / peaks


def underwater(equity: Array, deposit: float, lows: Array | None = None) -> Array:
    """The shares alone. A debt counts as the loss of everything."""
    return drawdowns(equity, deposit, lows)[1].clip(max=1)
