"""The figures of a run. What is undefined is None."""

import numpy as np

from backtest.broker.book import BALANCE, EQUITY, EQUITY_LOW
from backtest.broker.ledger import Ledger
from backtest.data.clock import DAYS_A_YEAR, Calendar, day_ends
from backtest.engine.stage import Stage
from backtest.jit import Array, frozen, kernel

Metrics = dict[str, float | None]


def measure(ledger: Ledger, stage: Stage) -> Metrics:
    profits, deposit = ledger.profits, stage.terms.account.deposit
    gains, losses = profits[profits > 0].sum(), -profits[profits < 0].sum()
    calendar = stage.calendar
    daily = sharpe_proxy(_daily_returns(ledger, deposit, calendar))
    equity, lows = (frozen(ledger.marks[row], np.float64) for row in (EQUITY, EQUITY_LOW))
    return {
        "net_profit": round(float(ledger.marks[BALANCE, -1] - deposit), 2),
        "trades": len(profits),
        "profit_factor": float(gains / losses) if losses else None,
        "win_rate": float((profits > 0).mean()) if len(profits) else None,
        "sharpe_proxy": sharpe_proxy(ledger.returns),
        "sharpe": None if daily is None else daily * DAYS_A_YEAR[calendar] ** 0.5,
        "max_drawdown": _max_drawdown(equity, lows, float(deposit)),
        "ambiguous_trades": ledger.ambiguous_trades,
        "rejected_orders": ledger.rejected_orders,
    }


def sharpe_proxy(returns: Array) -> float | None:
    """Mean over sample standard deviation, not annualised."""
    if len(returns) < 2 or (deviation := returns.std(ddof=1)) <= 1e-12 * np.abs(returns).max():
        return None
    return float(returns.mean() / deviation)


def _daily_returns(ledger: Ledger, deposit: float, calendar: Calendar) -> Array:
    """From the equity at the end of each trading day that has bars, for as long as there is any."""
    last_rows = np.unique(np.searchsorted(ledger.time, day_ends(calendar, ledger.time)[0])) - 1
    equity = np.concatenate([[deposit], ledger.marks[EQUITY, last_rows[last_rows >= 0]]])
    solvent = np.logical_and.accumulate(equity[:-1] > 0)
    return equity[1:][solvent] / equity[:-1][solvent] - 1


@kernel
def _max_drawdown(equity: Array, lows: Array, deposit: float) -> float:
    """From a peak of closing equity to the worst inside a later bar."""
    peak, least = deposit, 1.0
    for row in range(len(equity)):
        if lows[row] < least * peak:
            least = lows[row] / peak
        peak = max(peak, equity[row])
    return min(1 - least, 1.0)
