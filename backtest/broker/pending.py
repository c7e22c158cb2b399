"""Limit, stop and stop-limit orders: placing, changing, cancelling and setting off."""

from backtest.broker.acceptance import (
    log_order,
    reject,
    rules_allow,
    stop_levels,
    stops_are_valid,
    volume_is_valid,
)
from backtest.broker.book import Book
from backtest.broker.filling import fill
from backtest.broker.market import bar_at
from backtest.broker.records import ALL, KEEP, Fills, Kind, Record, Status
from backtest.broker.valuation import add_pending, opening_price, pending_level, sum_exposure
from backtest.jit import lean_kernel, wide


@lean_kernel
def place(book: Book, instruction: Record) -> None:
    symbol = wide(instruction.symbol)
    contract = book.contracts[symbol]
    book.pending[book.pending_count] = instruction
    waiting = book.pending[book.pending_count]
    waiting.ticket = book.order_count
    order = log_order(book, symbol, Kind.OPEN.value, instruction.lots, -1)
    status = _check(book, waiting, order, True)
    steps = abs(instruction.lots) / contract.lot_step
    if instruction.risk == 0 and not volume_is_valid(steps, contract.min_volume, contract.max_volume):
        status = Status.INVALID_VOLUME
    elif status == Status.DONE:
        status = Status.EXPIRED if 0 < instruction.expires <= book.bar else rules_allow(book, symbol)
    order.status = Status.PENDING.value if status == Status.DONE else status.value
    if status == Status.DONE:
        book.pending_count += 1
        add_pending(book.exposures[symbol], waiting)


@lean_kernel
def _check(book: Book, waiting: Record, order: Record, moved: bool) -> Status:
    """Its price must be one that the market has yet to reach, and its stops must be clear of that price."""
    symbol, side = wide(waiting.symbol), (1 if waiting.lots > 0 else -1)
    contract, price = book.contracts[symbol], wide(waiting.limit or waiting.stop)
    sl, tp = stop_levels(waiting, side, price)
    order.limit, order.stop, order.sl, order.tp = waiting.limit, waiting.stop, sl, tp
    level, rising = pending_level(waiting)
    ahead = (level - opening_price(book.exposures[symbol], side)) * (1 if rising else -1)
    if (
        book.bar > 0 and book.fills != Fills.MT5
    ):  # it was decided at the last close, and a gap since is no fault
        last = bar_at(book.market.bars, symbol, book.bar - 1)
        ahead = max(ahead, (level - last.close - (last.spread if side > 0 else 0)) * (1 if rising else -1))
    if price == 0 or (moved and ahead < contract.stops_level):
        return Status.INVALID_PRICE
    valid = stops_are_valid(contract, side, price, sl, tp) and (sl > 0 or waiting.risk == 0)
    return Status.DONE if valid else Status.INVALID_STOPS


@lean_kernel
def amend(book: Book, instruction: Record) -> None:
    slot = _find(book, instruction.ticket)
    if slot < 0:
        reject(book, instruction, Status.NO_ORDER)
        return
    book.pending[book.pending_count] = book.pending[slot]  # a draft, in the spare row
    draft, symbol = book.pending[book.pending_count], wide(instruction.symbol)
    draft.limit = draft.limit if instruction.limit == KEEP else instruction.limit
    draft.stop = draft.stop if instruction.stop == KEEP else instruction.stop
    if instruction.sl != KEEP:
        draft.sl, draft.sl_points = instruction.sl, 0
    if instruction.tp != KEEP:
        draft.tp, draft.tp_points = instruction.tp, 0
    order = log_order(book, symbol, Kind.AMEND.value, draft.lots, wide(instruction.ticket))
    order.status = _check(book, draft, order, instruction.limit != KEEP or instruction.stop != KEEP).value
    if order.status == Status.DONE:
        book.pending[slot] = draft
        sum_exposure(book, symbol)


@lean_kernel
def cancel(book: Book, instruction: Record) -> None:
    slot = _find(book, instruction.ticket)
    if instruction.ticket == ALL:
        cancel_all(book, wide(instruction.symbol))
    elif slot >= 0:
        withdraw(book, slot, Status.CANCELLED)
    else:
        reject(book, instruction, Status.NO_ORDER)


@lean_kernel
def cancel_all(book: Book, symbol: int) -> None:
    for slot in range(book.pending_count - 1, -1, -1):
        if book.pending[slot].symbol == symbol:
            withdraw(book, slot, Status.CANCELLED)


@lean_kernel
def withdraw(book: Book, slot: int, status: Status) -> None:
    symbol, order = wide(book.pending[slot].symbol), book.orders[book.pending[slot].ticket]
    order.status, order.settled = status.value, book.bar
    book.pending_count -= 1
    for later in range(slot, book.pending_count):
        book.pending[later] = book.pending[later + 1]
    sum_exposure(book, symbol)


@lean_kernel
def set_off(book: Book, slot: int, quote: int, past: int, travel: int) -> None:
    """The market has reached a pending order at `quote`, and overshot it by `past`. A limit never slips."""
    waiting = book.pending[slot]
    symbol, side = wide(waiting.symbol), (1 if waiting.lots > 0 else -1)
    contract = book.contracts[symbol]
    if waiting.stop and waiting.limit and side * (quote - waiting.limit) + past > 0:
        waiting.stop = 0  # a limit order from here on
        waiting.bar = book.bar + (past > 0)  # the prices on its side of a jump came before the jump
        sum_exposure(book, symbol)
        return
    steps, slippage = waiting.lots / contract.lot_step, past + (0 if waiting.limit else contract.slippage)
    withdraw(book, slot, fill(book, waiting, book.orders[waiting.ticket], steps, quote, slippage, travel))


@lean_kernel
def _find(book: Book, ticket: int) -> int:
    for slot in range(book.pending_count):
        if book.pending[slot].ticket == ticket:
            return slot
    return -1
