"""Carry out an instruction as a bar opens: market orders, pending orders, and changes to either."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.dealing import close_at_market, deal_value
from backtest.broker.filling import (
    fill,
    log_entry,
    reject,
    round_to_ticks,
    rules_allow,
    stop_levels,
    stops_are_valid,
    volume_is_valid,
)
from backtest.broker.managing import add_take, log_change, log_order
from backtest.broker.market import bar_at
from backtest.broker.records import ALL, KEEP, Fills, Kind, Reason, Record, Status
from backtest.broker.valuation import (
    add_pending,
    closing_price,
    equity,
    is_exposed,
    opening_price,
    pending_level,
    sum_exposure,
)
from backtest.jit import lean_kernel, wide


@lean_kernel
def execute(book: Book, instruction: Record) -> None:
    kind, symbol = instruction.kind, instruction.symbol
    steps = instruction.lots / book.contracts[symbol].lot_step
    if book.contracts[symbol].tick > 1:
        round_to_ticks(instruction, book.contracts[symbol].tick)
    if kind == Kind.TAKE:
        add_take(book, instruction)
        return
    book.latest, weighted = -1, kind == Kind.TRIM or kind == Kind.TOP_UP
    if instruction.bar < 0:
        reject(book, instruction, Status.BEFORE_FIRST_BAR)
    elif not _is_quoted(book.exposures[symbol], instruction):
        reject(book, instruction, Status.MARKET_CLOSED)
    elif instruction.group > 0 and _group_has_filled(book, instruction):
        reject(book, instruction, Status.CANCELLED)
    elif kind == Kind.TARGET or kind == Kind.FOLLOW or weighted:
        _reconcile(book, instruction, _steps_to_hold(book, instruction) if weighted else steps)
    elif kind == Kind.ENTRY:
        if not is_exposed(book.exposures[symbol]):
            _open(book, instruction, np.rint(steps) or steps)
    elif kind == Kind.OPEN and (instruction.limit or instruction.stop):
        place(book, instruction)
    elif kind == Kind.OPEN:
        _open(book, instruction, steps)
    elif kind == Kind.AMEND:
        amend(book, instruction)
    elif kind == Kind.CANCEL:
        cancel(book, instruction)
    elif instruction.ticket == ALL:
        _reduce(book, instruction, abs(steps))
    else:
        slot = _find(book, instruction)
        if slot < 0:
            reject(book, instruction, Status.NO_POSITION)
        elif kind == Kind.CLOSE:
            close(book, slot, abs(steps) or float(book.positions[slot].volume))
        else:
            _change_stops(book, book.positions[slot], instruction)


@lean_kernel
def _is_quoted(exposure: Record, instruction: Record) -> bool:
    """A leg has waited for all its symbols to open since it was sent, so even a standing price came after that."""
    return exposure.live or (instruction.legs > 0 and (exposure.awake or exposure.underway))


@lean_kernel
def _steps_to_hold(book: Book, instruction: Record) -> float:
    """For a share of equity, at this price. All the symbols of one rebalancing share out the same equity."""
    if book.sized_at != book.bar:
        book.sized_at, book.sized_on = book.bar, max(equity(book), 0.0)
    symbol, side = wide(instruction.symbol), (1 if instruction.lots > 0 else -1)
    exposure, least = book.exposures[symbol], book.contracts[symbol].min_volume
    held = float(exposure.long_volume if side > 0 else exposure.short_volume)
    whole = book.sized_on / deal_value(book, symbol, wide(1), opening_price(exposure, side))
    exact = abs(instruction.lots) * whole
    wanted = np.floor(exact + 1e-9)
    if held and wanted and (abs(wanted - held) < least or abs(exact - held) <= instruction.risk * whole):
        wanted = held
    if instruction.kind == Kind.TRIM:
        return side * min(wanted, held)
    return side * (max(wanted, held) or min(exact, 0.49))


@lean_kernel
def _group_has_filled(book: Book, instruction: Record) -> bool:
    """By an order that was sent with this one."""
    for row in range(book.order_count - 1, -1, -1):
        order = book.orders[row]
        if order.bar < book.bar:
            break
        if order.status == Status.DONE and _in_group(book, instruction, order.group, order.symbol):
            return True
    return False


@lean_kernel
def _in_group(book: Book, instruction: Record, group: int, symbol: int) -> bool:
    return (
        instruction.group == group
        and book.contracts[instruction.symbol].owner == book.contracts[symbol].owner
    )


@lean_kernel
def _cancel_group(book: Book, filled: Record) -> None:
    for slot in range(book.pending_count - 1 if filled.group > 0 else -1, -1, -1):
        if _in_group(book, book.pending[slot], filled.group, filled.symbol):
            withdraw(book, slot, Status.CANCELLED)


@lean_kernel
def _reconcile(book: Book, instruction: Record, steps: float) -> None:
    """Reach the wanted position: close the other side, then close the oldest first or open the difference."""
    symbol, exposure = wide(instruction.symbol), book.exposures[instruction.symbol]
    side, wanted = (1 if steps > 0 else -1), int(np.rint(min(abs(steps), 1e15)))
    same, other = (
        (exposure.long_volume, exposure.short_volume)
        if side > 0
        else (exposure.short_volume, exposure.long_volume)
    )
    _close_oldest(book, symbol, -side, other)
    _close_oldest(book, symbol, side, same - wanted)
    if instruction.kind == Kind.FOLLOW:
        _follow(book, instruction, side)
    if wanted > same:
        _open(book, instruction, float(side * (wanted - same)))
    elif wanted == 0 and abs(steps) > 1e-6:  # too small to trade, which the user should hear of
        _open(book, instruction, steps)


@lean_kernel
def _reduce(book: Book, instruction: Record, steps: float) -> None:
    exposure = book.exposures[instruction.symbol]
    held = exposure.long_volume + exposure.short_volume
    if held == 0:
        reject(book, instruction, Status.NO_POSITION)
    elif steps and not volume_is_valid(steps, 1, held):
        reject(book, instruction, Status.INVALID_VOLUME)
    else:
        first = book.order_count
        _close_oldest(book, wide(instruction.symbol), wide(0), round(steps) or held)
        for row in range(first, book.order_count if instruction.tag else first):
            book.orders[row].tag = instruction.tag


@lean_kernel
def _close_oldest(book: Book, symbol: int, side: int, volume: int) -> None:
    """Close `volume` on one side, or on either if `side` is 0."""
    slot = 0
    while volume > 0 and slot < book.position_count:
        position, count = book.positions[slot], book.position_count
        if position.symbol == symbol and position.side != -side:
            part = min(volume, position.volume)
            volume -= part
            close(book, slot, float(part))
        slot += book.position_count == count


@lean_kernel
def _open(book: Book, instruction: Record, steps: float) -> None:
    symbol = wide(instruction.symbol)
    quote = opening_price(book.exposures[symbol], 1 if steps > 0 else -1)
    order, slippage = log_entry(book, instruction), book.contracts[symbol].slippage
    order.status = fill(book, instruction, book.latest, steps, quote, slippage, wide(0)).value
    if order.status == Status.DONE:
        _cancel_group(book, order)


@lean_kernel
def close(book: Book, slot: int, steps: float) -> None:
    position = book.positions[slot]
    contract = book.contracts[position.symbol]
    lots = -position.side * steps * contract.lot_step
    order = log_change(book, position, Kind.CLOSE.value, lots)
    if volume_is_valid(steps, min(contract.min_volume, position.volume), position.volume):
        close_at_market(book, slot, round(steps), Reason.SIGNAL)
    else:
        order.status = Status.INVALID_VOLUME.value


@lean_kernel
def _follow(book: Book, instruction: Record, side: int) -> None:
    symbol = wide(instruction.symbol)
    sl, tp = stop_levels(instruction, side, opening_price(book.exposures[symbol], side))
    for position in book.positions[: book.position_count]:
        if position.symbol == symbol and position.side == side:
            looser = sl == 0 or (position.sl != 0 and side * (sl - position.sl) <= 0)
            if not looser or tp != position.tp:
                _modify(book, position, position.sl if looser else sl, tp)
    sum_exposure(book, symbol)


@lean_kernel
def _change_stops(book: Book, position: Record, instruction: Record) -> None:
    sl = position.sl if instruction.sl == KEEP else wide(instruction.sl)
    tp = position.tp if instruction.tp == KEEP else wide(instruction.tp)
    if instruction.trail_points > 0 and sl == 0:
        watched = closing_price(book.exposures[position.symbol], position.side)
        sl = max(watched - position.side * instruction.trail_points, 1)
    if _modify(book, position, sl, tp) and (instruction.trail_points != KEEP or sl == 0):
        position.trail_points = instruction.trail_points if sl else 0
        book.orders[book.order_count - 1].trail_points = position.trail_points
    sum_exposure(book, position.symbol)


@lean_kernel
def _modify(book: Book, position: Record, sl: int, tp: int) -> bool:
    order = log_change(book, position, Kind.MODIFY.value, 0.0)
    order.sl, order.tp, order.trail_points = sl, tp, position.trail_points
    # A level that stays where it is need not keep its distance.
    moved_sl, moved_tp = (0 if sl == position.sl else sl), (0 if tp == position.tp else tp)
    watched = closing_price(book.exposures[position.symbol], position.side)
    if stops_are_valid(book.contracts[position.symbol], position.side, watched, moved_sl, moved_tp):
        position.sl, position.tp = sl, tp
    else:
        order.status = Status.INVALID_STOPS.value
    return order.status == Status.DONE


@lean_kernel
def _find(book: Book, instruction: Record) -> int:
    for slot in range(book.position_count):
        if book.positions[slot].label == instruction.ticket:
            return slot
    return -1


@lean_kernel
def place(book: Book, instruction: Record) -> None:
    symbol = wide(instruction.symbol)
    contract = book.contracts[symbol]
    book.pending[book.pending_count] = instruction
    waiting = book.pending[book.pending_count]
    waiting.ticket = book.order_count
    order = log_entry(book, instruction)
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
    valid &= not 0 < waiting.break_even < contract.stops_level
    return Status.DONE if valid else Status.INVALID_STOPS


@lean_kernel
def amend(book: Book, instruction: Record) -> None:
    slot = _find_pending(book, instruction.ticket)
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
    order = log_order(book, symbol, Kind.AMEND.value, draft.lots)
    order.ticket, order.label, order.tag, order.risk = draft.ticket, instruction.ticket, draft.tag, draft.risk
    order.status = _check(book, draft, order, instruction.limit != KEEP or instruction.stop != KEEP).value
    if order.status == Status.DONE:
        book.pending[slot] = draft
        sum_exposure(book, symbol)


@lean_kernel
def cancel(book: Book, instruction: Record) -> None:
    slot = _find_pending(book, instruction.ticket)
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
    row = wide(waiting.ticket)
    withdraw(book, slot, fill(book, waiting, row, steps, quote, slippage, travel))
    if book.orders[row].status == Status.DONE:
        _cancel_group(book, book.orders[row])


@lean_kernel
def _find_pending(book: Book, ticket: int) -> int:
    for slot in range(book.pending_count):
        if book.orders[book.pending[slot].ticket].label == ticket:
            return slot
    return -1
