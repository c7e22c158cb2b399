"""What the broker closes on its own: the stop-out, and the account's rules."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.dealing import close_at_market, commission, first_position
from backtest.broker.margin import is_paid_for, stop_out_equity
from backtest.broker.orders import cancel_all
from backtest.broker.records import Limit, Reason, Status
from backtest.broker.valuation import (
    cents,
    closing_price,
    equity,
    is_active,
    is_exposed,
    position_profit,
    profit_at,
)
from backtest.jit import lean_kernel, wide

DAILY, TOTAL, TRAILING, TARGET = map(int, Limit)


@lean_kernel
def start_day(book: Book) -> None:
    opening = float(book.balance - book.others_floating) if book.daily_from_balance else -np.inf
    if book.daily_from_equity:
        opening = max(opening, equity(book))
    book.days_left, book.entered = book.days_left - book.entered, False
    if not book.halted_for_good:
        book.levels[DAILY] = opening - book.amounts[DAILY]
        book.halted *= is_cashing_in(book)
        set_floor(book)
    for start in book.market.day_starts:
        if start > book.bar:
            book.next_day = start
            return


@lean_kernel
def set_floor(book: Book) -> None:
    book.floor = max(book.levels[DAILY], book.levels[TOTAL], book.levels[TRAILING]) + 1e-6


@lean_kernel
def _reach(book: Book, limit: int, worth: float) -> None:
    reached = book.reached[book.reached_count]
    book.reached_count += 1
    reached.bar, reached.limit, reached.equity = book.bar, limit, worth
    reached.amount, reached.level = book.amounts[limit], book.levels[limit]
    book.halted = Status.TARGET_REACHED.value if limit == TARGET else Status.LOSS_LIMIT.value
    book.levels[limit] = -np.inf
    if limit != DAILY:
        book.halted_for_good, book.levels[TARGET], book.amounts[TRAILING] = True, np.inf, np.inf
    if book.ends_at_limit:
        book.last = book.bar + 1


@lean_kernel
def _note_breaches(book: Book, worth: float) -> None:
    for limit in range(TRAILING, -1, -1):
        if worth <= book.levels[limit] + 1e-6:
            _reach(book, limit, worth)
    set_floor(book)


@lean_kernel
def target_level(book: Book) -> float:
    """The equity at which the profit target is reached, once enough days have been traded."""
    return book.levels[TARGET] - 1e-6 if book.days_left <= book.entered and not book.halted else np.inf


@lean_kernel
def is_cashing_in(book: Book) -> bool:
    """Whether equity has shown the profit target, and positions are waiting for a price at which to close."""
    return book.halted == Status.TARGET_REACHED and not book.halted_for_good


@lean_kernel
def note_target(book: Book) -> bool:
    """Whether closing everything now would leave the profit target in the balance.

    If a position has no price now, all are closed as they can be, and the balance then decides.
    """
    if is_cashing_in(book) and not book.position_count:
        book.halted = 0
    if target_level(book) == np.inf:
        return False
    worth, can_close = book.balance, True
    for position in book.positions[: book.position_count]:
        contract, exposure = book.contracts[position.symbol], book.exposures[position.symbol]
        price = closing_price(exposure, position.side) - position.side * contract.slippage
        worth += cents(profit_at(contract, position, price, exposure.rate) - position.swap) + position.swap
        worth -= commission(book, position.symbol, position.volume, price)
        can_close &= exposure.awake
    if worth >= target_level(book):
        book.halted = Status.TARGET_REACHED.value
        if can_close:
            _reach(book, wide(TARGET), float(worth))
    return book.halted != 0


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
    if worth - book.amounts[TRAILING] > book.levels[TRAILING]:
        book.levels[TRAILING] = worth - book.amounts[TRAILING]
        set_floor(book)
    if worth <= book.floor:
        _note_breaches(book, worth)
    if book.halted:
        for symbol, exposure in enumerate(book.exposures):
            if exposure.awake and is_active(exposure):
                flatten(book, symbol, Reason.RULE)
            exposure.owed = is_active(exposure)
        worth = equity(book)
        _note_breaches(book, worth)
    while book.position_count and worth <= stop_out_equity(book, book.bar):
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
        if is_paid_for(book.contracts[position.symbol], position.side):
            continue
        if book.exposures[position.symbol].awake and position_profit(book, position) < least:
            worst, least = slot, position_profit(book, position)
    return worst
