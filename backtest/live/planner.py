"""Ask the broker what it would do with our holdings now. Every rule of trading is thus written once, there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backtest.broker.advance import advance
from backtest.broker.book import Book, open_book, reserve, send
from backtest.broker.filling import stop_levels
from backtest.broker.limits import set_floor, start_day
from backtest.broker.managing import log_order, start_managing
from backtest.broker.margin import margin_of_a_step
from backtest.broker.market import CLOSE, SPREAD, Market
from backtest.broker.names import number_of
from backtest.broker.orders import cancel_all
from backtest.broker.records import INSTRUCTION, NEVER, POSITION, Instruction, Kind, Status
from backtest.broker.statement import position_profits
from backtest.broker.terms import Terms
from backtest.broker.valuation import is_active, rate_at, sum_exposure
from backtest.jit import Array, kernel, wide
from backtest.live.holdings import Entry, Held, Takes

# Stops trail only at a bar's close. Inside a bar, this is added to their distance.
NO_TRAILING = 1 << 29
ENTERED = 11  # among a plan's `limits`: whether a position was opened today
_OWED = 13  # and from here: whether a rule waits for each symbol's market, to close it
_LOADED = 1 << 30  # the `ticket` of the first position that was there before


class Question(NamedTuple):
    market: Market
    first: int  # the bars to trade
    last: int
    balance: int
    issued: int
    limits: Sequence[float] = ()  # as the last `Plan` left them
    new_day: bool = False
    positions: Sequence[Held] = ()
    pending: Sequence[Entry] = ()
    instructions: Sequence[Entry] = ()
    due: Mapping[int, bool] = {}  # by label: whether the time of a position or pending order is up
    floating: int = 0  # the part of `balance` that is the profit of positions which are not ours
    stops_out: bool = False  # at a terminal, that is left to the server


class Plan(NamedTuple):
    """The `tag` of an order is its place among the question's `pending`, and then its `instructions`."""

    positions: Array
    pending: Array
    orders: Array
    deals: Array
    reached: Array
    issued: int
    limits: Array
    given: list[Instruction]  # the pending orders and instructions, with their prices on the symbol's ticks

    def takes(self, row: int) -> Takes:
        rows = self.orders[row:]
        count = np.argmax(np.append(rows["kind"] != Kind.TAKE, True))
        return rows[["tp", "lots"]][:count].tolist()


def position_records(positions: Sequence[Held], wanted: bool = False) -> Array:
    records = np.zeros(len(positions), POSITION)
    for slot, (record, held) in enumerate(zip(records, positions, strict=True)):
        for name in ("label", "side", "price", "sl", "tp", "swap", "filled_at", "untaken", "taken"):
            record[name] = getattr(held, name)
        record["symbol"], record["ticket"] = held.number, _LOADED + slot
        record["volume"] = held.keep if wanted and held.keep else held.volume
    return records


def plan(question: Question, terms: Terms, trailing: bool = False) -> Plan:
    market, first = question.market, question.first
    positions, logged = position_records(question.positions, wanted=True), []
    for record, held in zip(positions, question.positions, strict=True):
        # One that is to be closed counts towards equity until its market lets it.
        record["expires"] = first if question.due.get(held.label) or not held.keep else NEVER
        record["trail_points"] = held.trail_points and held.trail_points + NO_TRAILING * (not trailing)
        inside = held.was_pending and held.filled_in == market.time[first]
        record["born"], record["rising"] = first if inside else -1, held.side > 0
        logged += _rows(first, held.number, Instruction(Kind.MODIFY, break_even=held.break_even), held.takes)
    given, rows = [*question.pending, *question.instructions], list[tuple[float, ...]]()
    for place, entry in enumerate(given):
        is_new = place >= len(question.pending)
        group = number_of(entry.group) if entry.group else entry.order.group
        expires = first if not is_new and question.due.get(entry.label) else 0
        order = entry.order._replace(tag=place, group=group, expires=expires)
        order = order if is_new else order._replace(ticket=entry.label)
        (rows if is_new else logged).extend(_rows(first, entry.number, order, entry.takes))
    if not question.stops_out:
        market, terms = _without_stop_outs(market, terms)
    book = open_book(market, terms, first, question.last, True)
    loaded, queue = np.array(logged, INSTRUCTION), np.array(rows, INSTRUCTION)
    limits = np.array(question.limits, float)
    money = question.balance, question.floating
    rates = np.array([held.rate for held in question.positions], float)
    _load(book, money, question.issued, limits, question.new_day, positions, rates, loaded)
    send(book, queue)
    advance(book, question.last)
    _cancel_owed(book)
    orders = np.concatenate([loaded[loaded["kind"] == Kind.OPEN], queue[queue["kind"] != Kind.TAKE]])
    return Plan(*_unload(book), [Instruction(*row[2:]) for row in orders.tolist()])


def _without_stop_outs(market: Market, terms: Terms) -> tuple[Market, Terms]:
    contracts, account = market.contracts.copy(), terms.account.model_copy(update={"stop_out": 0})
    contracts["long_stop_out"] = 0
    return market._replace(contracts=contracts), replace(terms, account=account)


def warm_up(market: Market, terms: Terms) -> None:
    """Loading the compiled broker takes a while, and compiling it a minute."""
    plan(Question(market, len(market.time) - 1, len(market.time), 1, 0), terms)
    position_profits(open_book(market, terms, 0, 1, True), position_records([]), 0, True)
    levels(Instruction(Kind.OPEN), 1, 1)


def _rows(bar: int, number: int, order: Instruction, takes: Takes) -> list[tuple[float, ...]]:
    following = [Instruction(Kind.TAKE, share, tp_points=points) for points, share in takes]
    # Each of an order's take-profits counts as a leg.
    legs = [order.legs and order.legs - done for done in range(1 + len(takes))]
    return [(bar, number, *one[:-1], left) for one, left in zip([order, *following], legs, strict=True)]


def levels(order: Instruction, side: int, price: int) -> tuple[int, int]:
    """The stop-loss and take-profit of an order that fills at `price`."""
    return _levels(np.array([(0, 0, *order)], INSTRUCTION), side, price)


@kernel
def _levels(orders: Array, side: int, price: int) -> tuple[int, int]:
    return stop_levels(orders[0], side, price)


@kernel
def _load(
    book: Book,
    money: tuple[int, int],
    issued: int,
    limits: Array,
    new_day: bool,
    positions: Array,
    entry_rates: Array,
    logged: Array,
) -> None:
    """`logged` has a row for each position and then each pending order, followed by its take-profits."""
    book.balance, book.issued[0] = money[0], issued
    book.next_day = NEVER
    if len(limits):
        for limit in range(4):
            book.levels[limit], book.amounts[limit] = limits[limit], limits[4 + limit]
        book.days_left, book.halted = int(limits[9]), int(limits[10])
        book.entered, book.halted_for_good = limits[ENTERED] > 0, limits[12] > 0
    set_floor(book)  # a backtest does so as its first day starts, and only a daily limit has days
    book.rows_each += len(logged)
    for row in logged:
        reserve(book, 1)
        order = log_order(book, wide(row.symbol), wide(row.kind), row.lots)
        order.label, order.tag, order.group, order.risk = row.ticket, row.tag, row.group, row.risk
        order.tp, order.break_even, order.bar = row.tp_points, row.break_even, book.bar - 1
        if row.kind == Kind.OPEN:
            order.status, book.pending[book.pending_count] = Status.PENDING.value, row
            book.pending[book.pending_count].ticket = book.order_count - 1
            book.pending_count += 1
    for place, row in enumerate(logged):
        if row.kind == Kind.MODIFY:
            reserve(book, 1)
            given, position = positions[book.position_count], book.positions[book.position_count]
            book.positions[book.position_count] = given
            start_managing(book, position, wide(place), given.filled_at)
            position.untaken, position.taken = given.untaken, given.taken
            book.position_count += 1
    for symbol, exposure in enumerate(book.exposures):
        last = book.market.bars[symbol, :, book.bar - 1]
        exposure.bid, exposure.spread = last[CLOSE], last[SPREAD]
        exposure.rate = rate_at(book, book.contracts[symbol], wide(book.bar - 1))
        for slot, position in enumerate(book.positions[: book.position_count]):
            if position.symbol == symbol:
                rate = entry_rates[slot] if entry_rates[slot] else exposure.rate
                each = margin_of_a_step(book.contracts[symbol], wide(round(position.price)), rate)
                position.margin = position.volume * each
        sum_exposure(book, wide(symbol))
        was_owed = len(limits) > _OWED and limits[_OWED + symbol] > 0
        exposure.owed = is_active(exposure) and (was_owed or book.halted != 0)
    if new_day:
        book.others_floating = money[1]
        start_day(book)


@kernel
def _cancel_owed(book: Book) -> None:
    """A server would fill them as their market opens, before they could be withdrawn."""
    for symbol, exposure in enumerate(book.exposures):
        if exposure.owed:
            cancel_all(book, symbol)


@kernel
def _unload(book: Book) -> tuple[Array, Array, Array, Array, Array, int, Array]:
    limits = np.empty(_OWED + len(book.exposures))
    for limit in range(4):
        limits[limit], limits[4 + limit] = book.levels[limit], book.amounts[limit]
    limits[8], limits[9], limits[10] = book.floor, book.days_left, book.halted
    limits[ENTERED], limits[12] = book.entered, book.halted_for_good
    for symbol, exposure in enumerate(book.exposures):
        limits[_OWED + symbol] = exposure.owed
    return (
        book.positions[: book.position_count],
        book.pending[: book.pending_count],
        book.orders[: book.order_count],
        book.deals[: book.deal_count],
        book.reached[: book.reached_count],
        book.issued[0],
        limits,
    )
