"""Find which entries each exit of a MetaTrader report closed, which the report does not say."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.jit import Array

_DUST = 1e-9  # lots


@dataclass(eq=False)
class _Position:
    opened: pd.Timestamp
    lots: float
    price: float
    commission: float  # per lot
    profit: float = 0  # of its exits so far


def match_deals(deals: pd.DataFrame) -> tuple[Array, Array, Array]:
    """Each position's profit net of all commission, and when it opened and closed."""
    held: dict[tuple[str, bool], list[_Position]] = defaultdict(list)
    worth: dict[str, float] = {}  # of one lot for a move of 1, as last seen
    profits, opened, ended = [], [], []
    for deal in deals[deals["direction"] != ""].itertuples():
        buys, left = deal.action == "buy", deal.lots
        rate = deal.commission / max(deal.lots, _DUST)
        if "out" in deal.direction:
            positions, paid = held[deal.symbol, not buys], 0.0
            closed = _closed_by(deal, positions, worth)
            for position in closed:
                lots = min(left, position.lots)
                position.lots, left = position.lots - lots, left - lots
                paid += lots * position.commission
            left = left if "in" in deal.direction else 0
            profit = deal.profit + deal.swap - paid - (deal.commission - left * rate)
            if closed and closed[-1].lots >= _DUST:
                closed[-1].profit += profit + sum(
                    position.profit for position in closed[:-1] if position.lots < _DUST
                )
            else:
                profits.append(profit + sum(position.profit for position in closed))
            if closed and closed[-1].lots < _DUST:
                opened.append(closed[0].opened.to_datetime64())
                ended.append(deal.time.to_datetime64())
            positions[:] = [position for position in positions if position.lots > _DUST]
        if left > _DUST:
            held[deal.symbol, buys].append(_Position(deal.time, left, deal.price, rate))
    profits += [position.profit for positions in held.values() for position in positions if position.profit]
    return np.round(profits, 2), np.array(opened), np.array(ended)


def _closed_by(deal: Any, positions: list[_Position], worth: dict[str, float]) -> list[_Position]:
    """The position of that size whose price best explains the profit. Failing one, they were netted into one."""
    fitting = [position for position in positions if abs(position.lots - deal.lots) < _DUST]
    fitting = fitting or [position for position in positions if position.lots > deal.lots]
    if not fitting or "in" in deal.direction:
        return list(positions)
    side = 1 if deal.action == "sell" else -1
    moves = np.array([side * (deal.price - position.price) * deal.lots for position in fitting])
    if len(fitting) == 1 and moves[0] * deal.profit > 0 and abs(deal.profit) >= 1:
        worth[deal.symbol] = deal.profit / moves[0]
    if deal.symbol in worth:
        return [fitting[np.abs(moves * worth[deal.symbol] - deal.profit).argmin()]]
    return [fitting[(np.sign(moves) == np.sign(deal.profit)).argmax()]]
