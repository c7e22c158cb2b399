"""Trades, which are exits, gathered into the positions that they ended."""

import numpy as np
import pandas as pd

from backtest.jit import Array

_MONEY = ("commission", "swap", "profit", "spread", "slippage", "mfe", "mae")


def last_exits(tickets: Array) -> Array:
    """The rows that end a position."""
    last = np.full(tickets.max(initial=0) + 1, -1)
    np.maximum.at(last, tickets, rows := np.arange(len(tickets)))
    return rows[last[tickets] == rows]


def positions_of(trades: pd.DataFrame) -> pd.DataFrame:
    """In the order in which they closed. Prices are averages, and money is summed."""
    tickets = trades["ticket"].to_numpy(np.int64)
    last = last_exits(tickets)

    def total(values: pd.Series) -> Array:
        return np.bincount(tickets, values.to_numpy(np.float64))[tickets[last]].astype(np.float64)

    lots, columns = total(trades["lots"]), {name: total(trades[name]).round(2) for name in _MONEY}
    for name in ("entry_price", "exit_price"):
        columns[name] = (total(trades[name] * trades["lots"]) / lots).round(10)
    columns |= {"ambiguous": total(trades["ambiguous"]) > 0, "exits": np.bincount(tickets)[tickets[last]]}
    return trades.iloc[last].assign(lots=lots.round(8), **columns).reset_index(drop=True)
