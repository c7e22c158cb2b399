"""The one loop behind every way of running."""

from typing import NamedTuple

import numpy as np

from backtest.broker.book import BALANCE, EQUITY, EQUITY_LOW, Book, make_room, reserve, send
from backtest.broker.dealing import charge_swaps
from backtest.broker.filling import reject
from backtest.broker.legs import begin_legs, end_legs
from backtest.broker.limits import enforce_limits, flatten, is_cashing_in, note_target, start_day
from backtest.broker.managing import drop_takes
from backtest.broker.market import AT_OPEN, EVENTS, WAIT, after_waiting, bar_at, widened_spread
from backtest.broker.orders import cancel_all, execute
from backtest.broker.quiet_bars import mark_quiet_bars, skip_quiet_bars
from backtest.broker.records import NEVER, Kind, Reason, Status
from backtest.broker.triggers import expire_orders, expire_positions, trigger_at_open, walk_bar
from backtest.broker.valuation import equity, is_active, is_exposed, note_quote, rate_at
from backtest.jit import Array, inner_kernel, kernel, lean_kernel, wide


@kernel
def advance(book: Book, until: int) -> None:
    """Trade every bar before `until`, carrying out the queued instructions as they fall due."""
    trade_until(book, until)


@lean_kernel
def trade_until(book: Book, until: int) -> None:
    """`advance`, for other kernels."""
    until = min(until, book.last, book.first + book.marks.shape[1])
    instructions, done = book.queue[book.queue_head :], 0
    while book.bar < min(until, book.last):
        due, row = _next_due(book, instructions, done)
        quiet = mark_quiet_bars(book, min(due, until), False) if due > book.bar else book.bar
        if quiet > book.bar:
            skip_quiet_bars(book, quiet)
            continue
        _open_bar(book)
        legs = 0
        while due <= book.bar:
            make_room(book)
            if instructions[row].legs and legs <= 1:
                begin_legs(book)
            legs = wide(instructions[row].legs)
            if 0 <= instructions[row].bar < due and _is_replaced(book, instructions[row:]):
                reject(book, instructions[row], Status.CANCELLED)
            else:
                execute(book, instructions[row])
            if legs == 1:
                end_legs(book)
            for waiting in range(row, done, -1):  # those that it overtook close the gap
                instructions[waiting] = instructions[waiting - 1]
            done += 1
            due, row = _next_due(book, instructions, done)
        _finish_bar(book, min(due, until))
    book.queue_head += done


@lean_kernel
def _next_due(book: Book, instructions: Array, row: int) -> tuple[int, int]:
    """The bar and the row of the first to be carried out, from `row` on. It overtakes those that must wait."""
    soonest, found = NEVER, row
    while row < len(instructions) and max(instructions[row].bar, book.bar) < soonest:
        due = _due(book, instructions, row)
        if due < soonest:
            soonest, found = due, row
        row += max(instructions[row].legs, 1)
    return soonest, found


@lean_kernel
def _due(book: Book, instructions: Array, row: int) -> int:
    """The bar at which an instruction is carried out."""
    bar, symbol = wide(instructions[row].bar), wide(instructions[row].symbol)
    if not book.contracts[symbol].waits:
        return bar
    bar = max(bar, book.bar)
    if not instructions[row].legs:
        return after_waiting(book.market, symbol, bar)
    for leg in instructions[row : row + instructions[row].legs]:  # they wait together
        events = book.market.bars[leg.symbol, EVENTS]
        while bar < len(events) and events[bar] & WAIT:
            bar = after_waiting(book.market, wide(leg.symbol), bar)
    return bar


@lean_kernel
def _is_replaced(book: Book, instructions: Array) -> bool:
    """Whether a later decision has sent the like of the first instruction, which it could not see waiting."""
    waiting = instructions[0]
    for later in instructions[1:]:
        if later.bar > book.bar:
            break
        alike = later.symbol == waiting.symbol and later.kind == waiting.kind != Kind.TAKE
        if alike and later.bar > waiting.bar and (later.kind == Kind.OPEN or later.ticket == waiting.ticket):
            return True
    return False


@lean_kernel
def _open_bar(book: Book) -> None:
    make_room(book)
    book.low = np.inf
    if book.bar >= book.next_day:
        start_day(book)
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure) and bar_at(book.market.bars, symbol, book.bar).nights:
            charge_swaps(book)
            break
    for symbol, exposure in enumerate(book.exposures):
        bar = bar_at(book.market.bars, symbol, book.bar)
        exposure.live, exposure.barred, exposure.bid, exposure.spread = (
            bar.live,
            bar.barred,
            bar.open,
            bar.spread,
        )
        exposure.awake, exposure.least_ask = bar.awake, 0
        exposure.underway, exposure.moves, exposure.turn = bar.underway, bar.moves, bar.turn
        if bar.widened:
            exposure.spread = widened_spread(book.market, symbol, book.bar, wide(AT_OPEN))
        exposure.rate = rate_at(book, book.contracts[symbol], book.bar)
    for symbol, exposure in enumerate(book.exposures):
        if exposure.expires <= book.bar and not exposure.underway:
            expire_orders(book, symbol)
        if exposure.live and is_active(exposure):
            note_quote(exposure)
            if exposure.barred or exposure.owed:
                cancel_all(book, symbol)
            if exposure.owed:
                drop_takes(book, symbol)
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
    quiet = mark_quiet_bars(book, until, True)
    if quiet > book.bar:
        row = book.bar - book.first
        book.marks[EQUITY_LOW, row] = min(book.marks[EQUITY_LOW, row], np.rint(book.low) / 100)
        skip_quiet_bars(book, quiet)
    else:
        walk_bar(book)
        for symbol, contract in enumerate(book.contracts):
            if contract.last_bar == book.bar:
                flatten(book, symbol, Reason.END)
        if note_target(book):
            make_room(book)
            enforce_limits(book)
        _mark(book)


@lean_kernel
def _mark(book: Book) -> None:
    row, closing = book.bar - book.first, equity(book)
    book.marks[BALANCE, row] = book.balance / 100
    book.marks[EQUITY, row] = np.rint(closing) / 100
    book.marks[EQUITY_LOW, row] = np.rint(min(book.low, closing)) / 100
    book.bar += 1


@kernel
def advance_and_peek(book: Book, instructions: Array, until: int) -> tuple[int, int]:
    """`send` and `advance`, and mark the quiet bars that follow, so that Python need not call before their end.

    Returns that end, and the number of deals so far.
    """
    send(book, instructions)
    trade_until(book, until)
    due, _ = _next_due(book, book.queue, book.queue_head)
    return mark_quiet_bars(book, min(due, book.bar + 128), False), book.deal_count


@lean_kernel
def close_out(book: Book, too_late: Array) -> None:
    """Close what is still open at the last price, and record the instructions that had no bar to run on."""
    book.bar -= 1
    book.low = 100 * book.marks[EQUITY_LOW, book.bar - book.first]
    make_room(book)
    for symbol in range(len(book.exposures)):
        flatten(book, symbol, Reason.END)
    if is_cashing_in(book):
        note_target(book)
    for instruction in too_late:
        make_room(book)
        reject(book, instruction, Status.AFTER_LAST_BAR)
    _mark(book)


_BLOCK = 256


class Curve(NamedTuple):
    daily: Array  # the deposit, and then the equity at the end of each trading day that has bars
    max_drawdown: float  # from a peak of closing equity to the worst inside a later bar


@kernel
def finish(
    book: Book, instructions: Array, day_ends: Array, deposit: float, report_late: bool
) -> tuple[Array, float]:
    """Trade to the end, keeping what the metrics need of the equity curve: the fields of a `Curve`.

    `day_ends` are the bars that follow each day's last. Marks shorter than the book's life are used over.
    """
    send(book, instructions)
    daily, days = np.full(len(day_ends) + 2, deposit), 1
    peak, least = deposit, 1.0
    if not book.ends_at_limit:
        entries = int(np.count_nonzero(instructions["kind"] == Kind.ENTRY.value))  # most find a position open
        reserve(
            book, len(instructions) - entries + min(entries, 100_000) + 64
        )  # an order and a deal for each
    while True:
        trade_until(book, book.last)
        if book.bar == book.last:
            close_out(book, book.queue[book.queue_head :] if report_late else instructions[:0])
        closes, lows = book.marks[EQUITY][: book.bar - book.first], book.marks[EQUITY_LOW]
        peak, least = _fall(closes, lows, peak, least)
        for end in day_ends:
            if book.first < end <= book.bar and end < book.last:
                daily[days], days = closes[end - 1 - book.first], days + 1
        if book.bar == book.last:
            daily[days] = closes[-1]
            return daily[: days + 1], min(1 - least, 1.0)
        book.first = book.bar


@inner_kernel
def _fall(equity: Array, lows: Array, peak: float, least: float) -> tuple[float, float]:
    """The peak, and the least share of its peak that equity has been, after these bars too."""
    for start in range(0, len(equity), _BLOCK):
        closes, worst = equity[start : start + _BLOCK], lows[start : start + _BLOCK]
        # Positive floats are ordered as their bits are, and only extremes of integers are vectorised.
        close_bits, worst_bits = closes.view(np.int64), worst.view(np.int64)
        top = bottom = np.float64(peak).view(np.int64)
        for row in range(len(closes)):
            top, bottom = max(top, close_bits[row]), min(bottom, worst_bits[row])
        highest, lowest = np.int64(top).view(np.float64), np.int64(bottom).view(np.float64)
        if highest == peak:
            least = min(least, lowest / peak)
        elif lowest < least * highest:  # only here does the order within the block matter
            for row in range(len(closes)):
                least = min(least, worst[row] / peak)
                peak = max(peak, closes[row])
        peak = highest
    return peak, least
