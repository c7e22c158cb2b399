"""Risk that closed trades and daily returns do not show.

Grids, martingales and tiny take-profits win small amounts steadily, and give them back in a loss that a short
test seldom holds. The risk still shows in how equity moves from bar to bar, and in the open losses.
"""

from statistics import NormalDist
from typing import Any

import numpy as np

from backtest.broker.book import BALANCE, EQUITY, EQUITY_LOW
from backtest.broker.ledger import Ledger
from backtest.jit import Array
from backtest.research.grouping import by_symbol
from backtest.research.verdict import CONFIDENCE

_LARGER = 1.05  # less is only rounding, or rebalancing
_AFTER_LOSSES, _DEVIATIONS = 0.8, 2.5  # of all increases in size; and how far that must be from chance


def hidden_risk(ledger: Ledger, hurdle: float) -> dict[str, Any]:
    """`hurdle` is how many standard errors the luckiest variant would reach.

    With no edge, a profit is about normal with the summed squares of equity's steps as its variance, however
    the positions were sized. So `bar_confidence` is deflated Sharpe, with the risk measured bar by bar.
    """
    marks, deposit = ledger.logs.marks[:, : ledger.logs.last - ledger.logs.first], ledger.curve.daily[0]
    steps = np.diff(marks[EQUITY], prepend=deposit)
    deviation = float(steps @ steps) ** 0.5
    # A loss that was closed within the bar has already left the balance at the bar's end.
    balance = np.minimum(marks[BALANCE], np.append(deposit, marks[BALANCE, :-1]))
    worst = max((balance - marks[EQUITY_LOW]).max(), -ledger.position_profits.min(initial=0))
    return {
        "bar_confidence": NormalDist().cdf(float(steps.sum()) / deviation - hurdle) if deviation else None,
        "least_profit": round((hurdle + NormalDist().inv_cdf(CONFIDENCE)) * deviation, 2),  # that would pass
        "worst_loss": round(float(worst), 2),
        "size_grows_with_losses": size_grows_with_losses(ledger.logs.deals),
    }


def size_grows_with_losses(deals: Array) -> bool:
    """Whether nearly all increases in the size held follow a loss, open or closed, and more often than by chance."""
    if not len(deals):
        return False
    steps = [_entry_steps(own) for own in by_symbol(deals, int(deals["symbol"].max()) + 1) if len(own)]
    lost, *increases = np.hstack(steps)
    return any(_follow_losses(grew, lost) for grew in increases if grew.any())


def _follow_losses(grew: Array, lost: Array) -> bool:
    chance = min(lost.mean(), 0.7)  # a grid's every entry may follow a loss
    error = (chance * (1 - chance) / grew.sum()) ** 0.5
    return bool(lost[grew].mean() >= max(_AFTER_LOSSES, chance + _DEVIATIONS * error))


def _entry_steps(deals: Array) -> Array:
    """From each bar with an entry to the next: whether one symbol lost, and whether its gross and net size grew."""
    volume, price = np.where(deals["exit"], -1.0, 1.0) * deals["volume"], deals["price"].astype(np.float64)
    bought = volume * deals["side"]
    profit = np.cumsum(bought) * price - np.cumsum(bought * price)
    entries = np.flatnonzero(~deals["exit"])
    entries = entries[np.diff(deals["bar"][entries], append=-1) != 0]
    held = np.abs(np.cumsum([volume, bought], axis=1))[:, entries]
    value = held * price[entries]  # a fixed sum of money buys more after a fall, and is no larger a bet
    grew = (held[:, 1:] > _LARGER * held[:, :-1]) & (value[:, 1:] > _LARGER * value[:, :-1])
    return np.vstack([np.diff(profit[entries]) < 0, grew])
