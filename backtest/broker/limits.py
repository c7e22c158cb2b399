"""What the broker closes on its own: the stop-out, and the account's rules."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.dealing import close_at_market, first_position
from backtest.broker.orders import cancel_all
from backtest.broker.records import Reason
from backtest.broker.valuation import equity, is_active, is_exposed, position_profit, stop_out_equity
from backtest.jit import lean_kernel


@lean_kernel
def start_day(book: Book) -> None:
    opening = float(book.balance) if book.daily_from_balance else equity(book)
    book.floor, book.halted = max(opening - book.daily_loss, book.total_floor) + 1e-6, book.failed
    for start in book.market.day_starts:
        if start > book.bar:
            book.next_day = start
            return


@lean_kernel
def flatten(book: Book, symbol: int, reason: Reason) -> None:
    cancel_all(book, symbol)
    while is_exposed(book.exposures[symbol]):
        slot = first_position(book, symbol)
        close_at_market(book, slot, book.positions[slot].volume, reason)


@lean_kernel
def enforce_limits(book: Book) -> None:
    """A market that is closed keeps its positions until it opens."""
    worth = equity(book)
    book.halted |= worth <= book.floor
    if book.halted:
        for symbol, exposure in enumerate(book.exposures):
            if exposure.awake and is_active(exposure):
                flatten(book, symbol, Reason.RULE)
            exposure.owed = is_active(exposure)
        worth = equity(book)
        book.failed |= worth <= book.total_floor + 1e-6
    while book.position_count and worth <= stop_out_equity(book):
        slot = _worst_position(book)
        if slot < 0:
            break
        close_at_market(book, slot, book.positions[slot].volume, Reason.STOP_OUT)
        worth = equity(book)
    book.low = min(book.low, worth)


@lean_kernel
def _worst_position(book: Book) -> int:
    worst, least = -1, np.inf
    for slot in range(book.position_count):
        position = book.positions[slot]
        if book.exposures[position.symbol].awake and position_profit(book, position) < least:
            worst, least = slot, position_profit(book, position)
    return worst
