"""How far past a stop the tick that crosses it lies. A bar does not say, so this is a model of its mean."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.market import CLOSE, EVENTS, HIGH, LOW, OPEN, UNDERWAY, holds_range
from backtest.broker.records import Fills
from backtest.jit import lean_kernel

_RECENT = 32  # bars


@lean_kernel
def overshoot(book: Book, symbol: int, level: int, goal: int, travel: int) -> int:
    """In points, when the bid goes on from the stop's `level` to `goal`: one tick, and the jump's share of the rest."""
    contract, bars, beyond = book.contracts[symbol], book.market.bars[symbol], travel * (goal - level)
    if beyond <= 0 or not contract.overshoots or book.fills == Fills.MT5:
        return 0
    length = max(float(bars[HIGH, book.bar] - bars[LOW, book.bar]), 1.0)
    usual, gap = _recent_range_and_gap(book, symbol)
    usual = length if usual < 0 else max(usual, 1e-9)
    tick_share = min(max(gap / usual, contract.least_tick), contract.greatest_tick)
    jump = 1 / (1 + (contract.half_jump * usual / length) ** 5)
    jump = max(jump, min(1.5 * tick_share, 1.0) ** 3)  # in a thin market, a whole bar is one tick
    tick = min(tick_share * usual, beyond)
    # On average a sure jump lands at the close. The longer the bar, the more of its wick is ordinary wandering.
    wick = min(max(travel * (goal - bars[CLOSE, book.bar]), 0), beyond - tick)
    rest = beyond - tick - (1 - contract.wick_share) * jump**3 * wick
    # Rounded down, since a touch sets a stop off.
    return int((tick + jump * rest) / contract.tick + 1e-9) * contract.tick


@lean_kernel
def _recent_range_and_gap(book: Book, symbol: int) -> tuple[float, float]:
    """Of the symbol's own earlier bars; -1 if it has none. A close and the next open are one tick apart."""
    count, roots, gaps, following = 0, np.float32(0), 0, -1
    bars, first = book.market.bars[symbol], book.remembers_from
    while first < book.bar and bars[EVENTS, first] & UNDERWAY:
        first += 1
    for row in range(book.bar - 1, first - 1, -1):
        if holds_range(bars[EVENTS, row]):
            roots += np.sqrt(np.float32(bars[HIGH, row] - bars[LOW, row]))  # so that one jump hides no other
            gaps += abs(following - bars[CLOSE, row]) if count else 0
            count, following = count + 1, bars[OPEN, row]
            if count == _RECENT:
                break
    return (float(roots) / count) ** 2 if count else -1.0, gaps / max(count - 1, 1)
