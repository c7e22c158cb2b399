"""The margin that a finished book had in use."""

import numpy as np

from backtest.broker.ledger import Logs
from backtest.jit import Array


def margin_by_bar(logs: Logs, leverage: float) -> Array:
    """The most in use at any moment of each bar, in account currency."""
    deals = logs.deals
    values, changes = np.where(deals["exit"], -1, 1) * deals["entry_value"], np.zeros(len(deals))
    for symbol in np.unique(deals["symbol"]):
        own = deals["symbol"] == symbol
        long, short = (np.cumsum(values[own] * (deals["side"][own] == side)) for side in (1, -1))
        changes[own] = np.diff(np.maximum(long, short), prepend=0)  # a hedge is charged for its larger side
    after = np.append(0, np.rint(changes.cumsum())) / (100 * leverage)
    margin = after[deals["bar"].searchsorted(np.arange(logs.first, logs.last))]
    np.maximum.at(margin, deals["bar"] - logs.first, after[1:])
    return margin
