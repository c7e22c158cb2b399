"""An account that ran out of money stops losing, which flatters its Sharpe ratio."""

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.broker.records import Kind, Limit, Status
from backtest.broker.rules import loss_in_cents
from backtest.engine.stage import Stage

RUINOUS_DRAWDOWN = 0.9


def is_ruined(ledger: Ledger, stage: Stage) -> bool:
    """It fell by nine tenths, broke a final limit, or ended at a loss with no margin for its last order."""
    (equity, drawdown), orders = ledger.curve, ledger.logs.orders
    loss = round(100 * (equity[0] - equity[-1]))
    if drawdown >= RUINOUS_DRAWDOWN or loss >= loss_in_cents(stage.terms.rules.total_loss, equity[0]):
        return True
    if (ledger.logs.reached["limit"] == Limit.TRAILING_LOSS).any():
        return True
    if loss <= 0 or not (refused := orders["status"] == Status.NO_MONEY).any():
        return False
    filled = (orders["kind"] == Kind.OPEN) & (orders["status"] == Status.DONE)
    settled = orders["settled"]
    return bool(np.max(settled[refused]) > np.max(settled[filled], initial=-1))
