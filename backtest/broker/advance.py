"""The one loop behind every way of running."""

import numpy as np

from backtest.broker.acceptance import reject
from backtest.broker.book import BALANCE, EQUITY, EQUITY_LOW, Book, make_room
from backtest.broker.coasting import coast, mark_quiet_bars
from backtest.broker.dealing import charge_swap
from backtest.broker.limits import enforce_limits, flatten, start_day
from backtest.broker.market import AT_OPEN, after_waiting, bar_at, expect_bar, widened_spread
from backtest.broker.orders import execute
from backtest.broker.pending import cancel_all
from backtest.broker.records import NEVER, Reason, Status
from backtest.broker.triggers import expire_orders, expire_positions, trigger_at_open, walk_bar
from backtest.broker.valuation import equity, is_active, is_exposed, note_quote, rate_at
from backtest.jit import Array, flag, inlined_kernel, kernel, lean_kernel, wide


@kernel
def advance(book: Book, instructions: Array, until: int) -> int:
    """Trade every bar before `until`. `instructions` are in order of their bars; returns how many were reached."""
    return _advance(book, instructions, min(until, book.last, book.first + book.marks.shape[1]))


@lean_kernel
def _advance(book: Book, instructions: Array, until: int) -> int:
    done = 0
    while book.bar < until:
        due = _due(book, instructions, done)
        quiet = mark_quiet_bars(book, min(due, until), flag(False)) if due > book.bar else book.bar
        if quiet > book.bar:
            coast(book, quiet)
            continue
        _open_bar(book)
        while due <= book.bar:
            make_room(book)
            if instructions[done].bar < due and _is_replaced(book, instructions[done:]):
                reject(book, instructions[done], Status.CANCELLED)
            else:
                execute(book, instructions[done])
            done += 1
            due = _due(book, instructions, done)
        if due < until:
            expect_bar(book.market.bars, instructions[done].symbol, due)
        _finish_bar(book, min(due, until))
    return done


@inlined_kernel
def _due(book: Book, instructions: Array, row: int) -> int:
    """The bar at which an instruction is carried out. They keep their order, so all wait behind one that does."""
    if row >= len(instructions):
        return NEVER
    bar, symbol = wide(instructions[row].bar), wide(instructions[row].symbol)
    return after_waiting(book.market, symbol, max(bar, book.bar)) if book.contracts[symbol].waits else bar


@lean_kernel
def _is_replaced(book: Book, instructions: Array) -> bool:
    """Whether a later decision has sent the like of the first instruction, which it could not see waiting."""
    waiting = instructions[0]
    for later in instructions[1:]:
        if later.bar > book.bar:
            break
        alike = (
            later.symbol == waiting.symbol and later.kind == waiting.kind and later.ticket == waiting.ticket
        )
        if alike and later.bar > waiting.bar:
            return True
    return False


@inlined_kernel
def _open_bar(book: Book) -> None:
    make_room(book)
    book.low = np.inf
    if book.bar >= book.next_day:
        start_day(book)
    for symbol, exposure in enumerate(book.exposures):
        bar = bar_at(book.market.bars, symbol, book.bar)
        if bar.nights and is_exposed(exposure):
            charge_swap(book, symbol, bar.nights)
        exposure.live, exposure.barred, exposure.bid, exposure.spread = (
            bar.live,
            bar.barred,
            bar.open,
            bar.spread,
        )
        exposure.awake, exposure.least_ask = bar.awake, 0
        if bar.widened:
            exposure.spread = widened_spread(book.market, symbol, book.bar, wide(AT_OPEN))
        exposure.rate = rate_at(book, book.contracts[symbol], book.bar)
    for symbol, exposure in enumerate(book.exposures):
        if exposure.expires <= book.bar:
            expire_orders(book, symbol)
        if exposure.live and is_active(exposure):
            note_quote(exposure)
            if exposure.barred or exposure.owed:
                cancel_all(book, symbol)
            trigger_at_open(book, symbol)
            if exposure.expires <= book.bar:
                expire_positions(book, symbol)
            if exposure.barred or exposure.owed:
                flatten(book, symbol, Reason.RULE)
        exposure.owed &= not exposure.live
    enforce_limits(book)


@lean_kernel
def _finish_bar(book: Book, until: int) -> None:
    """From the open to the close, and on towards `until` if nothing can trigger."""
    make_room(book)
    for symbol, exposure in enumerate(book.exposures):
        if exposure.live and exposure.pending_count:  # one placed just now may have been gapped past
            trigger_at_open(book, symbol)
    enforce_limits(book)
    quiet = mark_quiet_bars(book, until, flag(True))
    if quiet > book.bar:
        row = book.bar - book.first
        book.marks[EQUITY_LOW, row] = min(book.marks[EQUITY_LOW, row], np.rint(book.low) / 100)
        coast(book, quiet)
    else:
        walk_bar(book)
        _mark(book)


@lean_kernel
def _mark(book: Book) -> None:
    row, closing = book.bar - book.first, equity(book)
    book.marks[BALANCE, row] = book.balance / 100
    book.marks[EQUITY, row] = np.rint(closing) / 100
    book.marks[EQUITY_LOW, row] = np.rint(min(book.low, closing)) / 100
    book.bar += 1


@kernel
def advance_and_peek(book: Book, instructions: Array, until: int) -> tuple[int, int, int]:
    """`advance`, and then mark the quiet bars that follow, so that Python need not call again before their end.

    Returns the instructions reached, that end, and the number of deals so far.
    """
    done = advance(book, instructions, until)
    due = _due(book, instructions, done)
    return done, mark_quiet_bars(book, min(due, book.bar + 128), flag(False)), book.deal_count


@lean_kernel
def close_out(book: Book, too_late: Array) -> None:
    """Close what is still open at the last price, and record the instructions that had no bar to run on."""
    book.bar -= 1
    book.low = 100 * book.marks[EQUITY_LOW, book.bar - book.first]
    make_room(book)
    for symbol in range(len(book.exposures)):
        flatten(book, symbol, Reason.END)
    for instruction in too_late:
        make_room(book)
        reject(book, instruction, Status.AFTER_LAST_BAR)
    _mark(book)
