"""One account's state and logs."""

from typing import Any

import numpy as np
from numba.core import cgutils, imputils, types
from numba.core.runtime.context import NRTContext
from numba.experimental import structref
from numba.extending import lower_getattr_generic, lower_setattr_generic, models, register_model

from backtest.broker.market import Market
from backtest.broker.records import DEAL, EXPOSURE, INSTRUCTION, NEVER, ORDER, POSITION
from backtest.broker.rules import loss_in_cents
from backtest.broker.terms import Terms
from backtest.jit import Array, inner_kernel, kernel, lean_kernel


@structref.register
class _Counted(types.StructRef):
    def preprocess_fields(self, fields: Any) -> Any:
        return tuple((name, types.unliteral(kind)) for name, kind in fields)


class Structure(_Counted):
    pass


register_model(Structure)(models.StructRefModel)


def _payload(context: Any, builder: Any, kind: Any, structure: Any) -> Any:
    meminfo = cgutils.create_struct_proxy(kind)(context, builder, value=structure).meminfo
    payload = kind.get_data_type()
    address = NRTContext(context, True).meminfo_data(builder, meminfo)
    pointer = builder.bitcast(address, context.get_value_type(payload).as_pointer())
    return cgutils.create_struct_proxy(payload)(context, builder, ref=pointer)


@lower_getattr_generic(Structure)
def _read(context: Any, builder: Any, kind: Any, structure: Any, name: str) -> Any:
    value = getattr(_payload(context, builder, kind, structure), name)
    return imputils.impl_ret_borrowed(context, builder, kind.field_dict[name], value)


@lower_setattr_generic(Structure)
def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, fields = (
        signature.args[0].field_dict[name],
        _payload(context, builder, signature.args[0], values[0]),
    )
    new, old = context.cast(builder, values[1], signature.args[1], kind), getattr(fields, name)
    if context.enable_nrt:
        context.nrt.incref(builder, kind, new)
        context.nrt.decref(builder, kind, old)
    setattr(fields, name, new)


BALANCE, EQUITY, EQUITY_LOW = range(3)  # the rows of `Book.marks`
_CACHED_MARKS = 8000  # as many as stay in the processor's cache


class Book(structref.StructRefProxy):
    """Compiled code sees these fields. Python holds a book as a handle, and reads it through a `Ledger`."""

    market: Market
    marks: Array  # [3, bars from `first`], in account currency
    first: int
    last: int  # the bar before which it stops
    bar: int  # the next to open
    balance: int
    stop_out: float
    netting: bool
    fills: int
    daily_loss: float
    daily_from_balance: bool
    total_floor: float  # the equity at which the total loss limit is reached
    floor: float  # the same for whichever limit is nearer today
    next_day: int
    halted: bool  # by a loss limit
    failed: bool  # for good
    low: float  # the worst equity so far in the bar
    contracts: Array
    exposures: Array
    positions: Array  # oldest first
    position_count: int
    pending: Array
    pending_count: int
    orders: Array
    order_count: int
    deals: Array
    deal_count: int
    queue: Array  # instructions in order of their bars; those from `queue_head` on are not yet carried out
    queue_head: int


structref.define_proxy(Book, Structure, list(Book.__annotations__))


def open_book(market: Market, terms: Terms, first: int, last: int, whole_curve: bool) -> Book:
    """An account that trades the bars from `first` up to, but not including, `last`."""
    marks = np.empty((3, last - first if whole_curve else min(last - first, _CACHED_MARKS)))
    account, rules = terms.account, terms.rules
    deposit = round(100 * account.deposit)
    margining = (account.stop_out / 100, account.mode == "netting", int(terms.fills))
    daily, total = (loss_in_cents(loss, account.deposit) for loss in (rules.daily_loss, rules.total_loss))
    return _open_book(
        market,
        marks,
        int(first),
        int(last),
        deposit,
        margining,
        (daily, rules.daily_from == "balance", deposit - total),
    )


@kernel
def _open_book(
    market: Market, marks: Array, first: int, last: int, deposit: int, margining: Any, limits: Any
) -> Book:
    exposures = np.zeros(len(market.contracts), EXPOSURE)
    for exposure in exposures:
        exposure.bid_ceiling = exposure.ask_ceiling = exposure.expires = NEVER
    day = (-np.inf, first, False, False, np.inf)
    held = (market.contracts, exposures, np.zeros(8, POSITION), 0, np.zeros(8, INSTRUCTION), 0)
    logged = (np.zeros(64, ORDER), 0, np.zeros(64, DEAL), 0, np.zeros(0, INSTRUCTION), 0)
    return Book(*((market, marks, first, last, first, deposit) + margining + limits + day + held + logged))  # noqa: RUF005


@lean_kernel
def make_room(book: Book) -> None:
    """Room for all that one instruction or one bar can add. Nothing else allocates, so no record ever moves."""
    spare = book.position_count + 3 * book.pending_count + 3
    if (
        book.position_count + book.pending_count >= min(len(book.positions), len(book.pending))
        or book.order_count + spare > len(book.orders)
        or book.deal_count + spare > len(book.deals)
    ):
        reserve(book, spare)


@inner_kernel
def reserve(book: Book, spare: int) -> None:
    held = book.position_count + book.pending_count + 1
    book.positions, book.pending = _at_least(book.positions, held), _at_least(book.pending, held)
    book.orders = _at_least(book.orders, book.order_count + spare)
    book.deals = _at_least(book.deals, book.deal_count + spare)


@inner_kernel
def _at_least(records: Array, size: int) -> Array:
    if len(records) >= size:
        return records
    larger = np.zeros(max(size, 3 * len(records)), records.dtype)
    for row in range(len(records)):
        larger[row] = records[row]
    return larger


@kernel
def send(book: Book, instructions: Array) -> None:
    """Queue instructions that are in order of their bars. The book may keep the array, and write in it."""
    count, waiting = len(instructions), len(book.queue) - book.queue_head
    if not waiting:
        book.queue, book.queue_head = instructions, 0
        return
    if book.queue_head < count:  # new ones are due soon, so the room is at the front
        larger = np.zeros(2 * count + waiting, INSTRUCTION)
        for row in range(waiting):
            larger[2 * count + row] = book.queue[book.queue_head + row]
        book.queue, book.queue_head = larger, 2 * count
    queue, earlier = book.queue, book.queue_head
    book.queue_head -= count
    for placed, instruction in enumerate(instructions):
        while earlier < len(queue) and queue[earlier].bar <= instruction.bar:
            queue[earlier - count + placed] = queue[earlier]
            earlier += 1
        queue[earlier - count + placed] = instruction


@kernel
def logs(book: Book) -> tuple[Array, Array, Array, int, int]:
    """The orders and deals so far; the marks; the first bar, and the next to open."""
    return book.orders[: book.order_count], book.deals[: book.deal_count], book.marks, book.first, book.bar


@kernel
def holdings(book: Book, symbol: int) -> tuple[Array, Array, Array]:
    """Copies of a symbol's open positions and pending orders; and every symbol's exposure."""
    positions, pending = book.positions[: book.position_count], book.pending[: book.pending_count]
    return _of_symbol(positions, symbol), _of_symbol(pending, symbol), book.exposures


@inner_kernel
def _of_symbol(records: Array, symbol: int) -> Array:
    own, count = np.empty(len(records), records.dtype), 0
    for record in records:
        own[count] = record
        count += record.symbol == symbol
    return own[:count]
