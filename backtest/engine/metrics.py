"""The figures of a run. What is undefined is None."""

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.data.clock import DAYS_A_YEAR
from backtest.engine.stage import Stage
from backtest.jit import Array

Metrics = dict[str, float | None]


def measure(ledger: Ledger, stage: Stage) -> Metrics:
    profits, (equity, max_drawdown) = ledger.profits, ledger.curve
    gains, losses = np.maximum(profits, 0).sum(), -np.minimum(profits, 0).sum()
    daily = sharpe_proxy(daily_returns(equity))
    return {
        "net_profit": round(float(equity[-1] - equity[0]), 2),
        "trades": len(profits),
        "profit_factor": float(gains / losses) if losses else None,
        "win_rate": int(np.count_nonzero(profits > 0)) / len(profits) if len(profits) else None,
        "sharpe_proxy": sharpe_proxy(ledger.returns),
        "sharpe": None if daily is None else daily * DAYS_A_YEAR[stage.calendar] ** 0.5,
        "max_drawdown": max_drawdown,
        "ambiguous_trades": ledger.ambiguous_trades,
        "rejected_orders": ledger.rejected_orders,
    }


def sharpe_proxy(returns: Array) -> float | None:
    """Mean over sample standard deviation, not annualised."""
    if len(returns) < 2 or (deviation := returns.std(ddof=1)) <= 1e-12 * np.abs(returns).max():
        return None
    return float(returns.mean() / deviation)


def daily_returns(equity: Array) -> Array:
    """For as long as there is any equity."""
    solvent = np.logical_and.accumulate(equity[:-1] > 0)
    return equity[1:][solvent] / equity[:-1][solvent] - 1
