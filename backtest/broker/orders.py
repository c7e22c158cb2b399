"""Carry out an instruction as a bar opens."""

import numpy as np

from backtest.broker.acceptance import log_order, reject, stop_levels, stops_are_valid, volume_is_valid
from backtest.broker.book import Book
from backtest.broker.dealing import close_at_market
from backtest.broker.filling import fill
from backtest.broker.pending import amend, cancel, place
from backtest.broker.records import ALL, BY_ORDER, KEEP, Kind, Reason, Record, Status
from backtest.broker.valuation import closing_price, is_exposed, opening_price, sum_exposure
from backtest.jit import inlined_kernel, lean_kernel, wide


@inlined_kernel
def execute(book: Book, instruction: Record) -> None:
    kind, symbol = instruction.kind, instruction.symbol
    steps = instruction.lots / book.contracts[symbol].lot_step
    if not book.exposures[symbol].live:
        reject(book, instruction, Status.MARKET_CLOSED)
    elif kind == Kind.TARGET or kind == Kind.FOLLOW:
        _reconcile(book, instruction, steps)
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
        slot = _find(book, instruction.ticket)
        if slot < 0:
            reject(book, instruction, Status.NO_POSITION)
        elif kind == Kind.CLOSE:
            close(book, slot, abs(steps) or float(book.positions[slot].volume))
        else:
            _change_stops(book, book.positions[slot], instruction)


@inlined_kernel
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
        _close_oldest(book, wide(instruction.symbol), wide(0), round(steps) or held)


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
    order = log_order(book, symbol, Kind.OPEN.value, 0.0, -1)
    order.status = fill(
        book, instruction, order, steps, quote, book.contracts[symbol].slippage, wide(0)
    ).value


@lean_kernel
def close(book: Book, slot: int, steps: float) -> None:
    position = book.positions[slot]
    contract = book.contracts[position.symbol]
    lots = -position.side * steps * contract.lot_step
    order = log_order(book, position.symbol, Kind.CLOSE.value, lots, position.ticket)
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
    order = log_order(book, position.symbol, Kind.MODIFY.value, 0.0, position.ticket)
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
def _find(book: Book, ticket: int) -> int:
    wanted = book.orders[BY_ORDER - ticket].ticket if 0 <= BY_ORDER - ticket < book.order_count else ticket
    for slot in range(book.position_count):
        if book.positions[slot].ticket == wanted:
            return slot
    return -1
