"""One account's state and logs."""

from typing import Any
from zlib import crc32

import numpy as np
from numba.core import cgutils, imputils, types
from numba.core.runtime.context import NRTContext
from numba.experimental import structref
from numba.extending import lower_getattr_generic, lower_setattr_generic, models, register_model

from backtest.broker.market import Market
from backtest.broker.records import DEAL, EXPOSURE, INSTRUCTION, NEVER, ORDER, POSITION, REACHED, Record
from backtest.broker.rules import loss_in_cents
from backtest.broker.terms import Terms
from backtest.jit import Array, inner_kernel, kernel, lean_kernel


@structref.register
class _Counted(types.StructRef):
    def preprocess_fields(self, fields: Any) -> Any:
        return tuple((name, types.unliteral(kind)) for name, kind in fields)


class Structure(_Counted):
    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """Its whole name, which lists every field, would be kilobytes of each function's symbol."""
        return f"Structure{crc32(self.name.encode()):x}", ()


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
    amounts: Array  # of each `Limit`
    levels: Array  # the equity at which each is reached; infinite once it has been
    daily_from_balance: bool  # with the next, from the higher of the two
    daily_from_equity: bool
    days_left: int  # on which a position must be opened before the profit target counts
    ends_at_limit: bool  # the book stops with the bar in which one is reached
    remembers_from: int  # the first bar from which the overshoot of stops is judged
    floor: float  # the nearest level of a loss limit
    next_day: int
    entered: bool  # today
    halted: int  # the `Status` of new orders: DONE, unless a limit has been reached
    halted_for_good: bool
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
    reached: Array
    reached_count: int
    issued: Array  # the last label. It is an array so that Python can issue them too.
    latest: int  # the row of the order to buy or sell that the last instruction made, or -1
    rows_each: int  # the most that one position can add to a log in one bar
    sized_at: int  # the bar of the last rebalancing
    sized_on: float  # the equity as that began
    saved: tuple[int, int, int, int, bool]  # as the legs began
    saved_positions: Array
    others_floating: int  # on a live account, the part of `balance` that is the profit of others' positions


structref.define_proxy(Book, Structure, list(Book.__annotations__))


def open_book(
    market: Market, terms: Terms, first: int, last: int, whole_curve: bool, ends_at_limit: bool = False
) -> Book:
    """An account that trades the bars from `first` up to, but not including, `last`."""
    marks = np.empty((3, last - first if whole_curve else min(last - first, _CACHED_MARKS)))
    account, rules = terms.account, terms.rules
    deposit = round(100 * account.deposit)
    margining = (account.stop_out / 100, account.mode == "netting", int(terms.fills))
    given = rules.daily_loss, rules.total_loss, rules.trailing_loss, rules.profit_target
    daily, total, trailing, target = amounts = [loss_in_cents(one, account.deposit) for one in given]
    levels = np.array([deposit - daily, deposit - total, deposit - trailing, deposit + target])
    daily_from = rules.daily_from != "equity", rules.daily_from != "balance"
    remembers_from = int(first) * ends_at_limit  # a challenge's attempt is a run that starts there
    limits = (np.array(amounts), levels, *daily_from, rules.min_days, ends_at_limit, remembers_from)
    reached = np.zeros(len(market.day_starts) + len(amounts), REACHED)
    return _open_book(market, marks, int(first), int(last), deposit, margining, limits, reached)


@kernel
def _open_book(
    market: Market,
    marks: Array,
    first: int,
    last: int,
    deposit: int,
    margining: Any,
    limits: Any,
    reached: Array,
) -> Book:
    exposures = np.zeros(len(market.contracts), EXPOSURE)
    for exposure in exposures:
        exposure.bid_ceiling = exposure.ask_ceiling = exposure.expires = NEVER
    day = (-np.inf, first, False, 0, False, np.inf)
    held = (market.contracts, exposures, np.zeros(8, POSITION), 0, np.zeros(8, INSTRUCTION), 0)
    logged = (np.zeros(64, ORDER), 0, np.zeros(64, DEAL), 0, np.zeros(0, INSTRUCTION), 0, reached, 0)
    working = (
        np.zeros(1, np.int64),
        -1,
        4,
        -1,
        0.0,
        (first, first, first, first, limits[2]),
        np.zeros(0, POSITION),
        0,
    )
    account = (market, marks, first, last, first, deposit)
    return Book(*(account + margining + limits + day + held + logged + working))


@lean_kernel
def make_room(book: Book) -> None:
    """Room for all that one instruction or one bar can add. Nothing else allocates, so no record ever moves."""
    spare = (book.position_count + book.pending_count + 2) * book.rows_each
    if (
        book.position_count + book.pending_count >= min(len(book.positions), len(book.pending))
        or book.order_count + spare > len(book.orders)
        or book.deal_count + spare > len(book.deals)
    ):
        reserve(book, spare)


@inner_kernel
def reserve(book: Book, spare: int) -> None:
    held = book.position_count + book.pending_count + 1
    book.positions, book.pending = at_least(book.positions, held), at_least(book.pending, held)
    book.orders = at_least(book.orders, book.order_count + spare)
    book.deals = at_least(book.deals, book.deal_count + spare)


@inner_kernel
def at_least(records: Array, size: int) -> Array:
    if len(records) >= size:
        return records
    larger = np.zeros(max(size, 3 * len(records)), records.dtype)
    for row in range(len(records)):
        larger[row] = records[row]
    return larger


@kernel
def send(book: Book, instructions: Array) -> None:
    """Queue instructions that are in order of their turns. The book may keep the array, and write in it."""
    count, waiting = len(instructions), len(book.queue) - book.queue_head
    if not waiting:
        # Where some overtake others, the queue is rearranged, and a challenge sends the same array again.
        book.queue, book.queue_head = instructions.copy() if book.contracts[0].waits else instructions, 0
        return
    if book.queue_head < count:  # new ones are due soon, so the room is at the front
        larger = np.zeros(2 * count + waiting, INSTRUCTION)
        for row in range(waiting):
            larger[2 * count + row] = book.queue[book.queue_head + row]
        book.queue, book.queue_head = larger, 2 * count
    queue, earlier = book.queue, book.queue_head
    book.queue_head -= count
    for placed, instruction in enumerate(instructions):
        while earlier < len(queue) and _turn(book, queue[earlier]) <= _turn(book, instruction):
            queue[earlier - count + placed] = queue[earlier]
            earlier += 1
        queue[earlier - count + placed] = instruction


@inner_kernel
def _turn(book: Book, instruction: Record) -> tuple[int, int]:
    """At one open, a portfolio's members are served in their order, whenever each sent its instruction."""
    return instruction.bar, book.contracts[instruction.symbol].owner


@kernel
def logs(book: Book) -> tuple[Array, Array, Array, int, int, Array]:
    """The orders and deals so far; the marks; the first bar, and the next to open; the limits reached."""
    orders, deals = book.orders[: book.order_count], book.deals[: book.deal_count]
    return orders, deals, book.marks, book.first, book.bar, book.reached[: book.reached_count]


@kernel
def holdings(book: Book, symbol: int) -> tuple[Array, Array, Array, Array]:
    """Copies of a symbol's open positions and pending orders; every symbol's exposure; and the last label."""
    positions, pending = book.positions[: book.position_count], book.pending[: book.pending_count]
    pending = _of_symbol(pending, symbol)
    for order in pending:
        order.ticket = book.orders[order.ticket].label
    return _of_symbol(positions, symbol), pending, book.exposures, book.issued


@inner_kernel
def _of_symbol(records: Array, symbol: int) -> Array:
    own, count = np.empty(len(records), records.dtype), 0
    for record in records:
        own[count] = record
        count += record.symbol == symbol
    return own[:count]
