"""Turn an instruction into orders, and accept or reject each with its reason."""

import numpy as np

from backtest.broker.book import Book, doubled
from backtest.broker.dealing import close_at_market, open_position, required_margin
from backtest.broker.records import Kind, Reason, Record, Status
from backtest.broker.valuation import (
    closing_price,
    equity,
    is_exposed,
    margin,
    opening_price,
    point_value,
    sum_positions,
)
from backtest.jit import inner_kernel


@inner_kernel
def execute(book: Book, instruction: Record) -> None:
    kind, symbol = instruction.kind, instruction.symbol
    steps = instruction.lots / book.contracts[symbol].lot_step
    if not book.exposures[symbol].live:
        _log(book, symbol, kind, instruction.lots, instruction.ticket).status = Status.MARKET_CLOSED.value
    elif kind == Kind.OPEN:
        _open(book, instruction, steps)
    elif kind == Kind.ENTRY:
        if not is_exposed(book.exposures[symbol]):
            _open(book, instruction, np.rint(steps) or steps)
    elif kind == Kind.TARGET or kind == Kind.TRAIL:
        _reconcile(book, instruction, steps)
    else:
        slot = _find(book, instruction.ticket)
        if slot < 0:
            _log(book, symbol, kind, instruction.lots, instruction.ticket).status = Status.NO_POSITION.value
        elif kind == Kind.CLOSE:
            close(book, slot, abs(steps) or float(book.positions[slot].volume))
        else:
            position = book.positions[slot]
            sl, tp = _levels(instruction, position.side, position.price)
            _modify(book, position, sl, tp)


@inner_kernel
def _reconcile(book: Book, instruction: Record, steps: float) -> None:
    """Reach the wanted position: close the other side, then close the oldest first or open the difference."""
    symbol, exposure = instruction.symbol, book.exposures[instruction.symbol]
    side, wanted = (1 if steps > 0 else -1), int(np.rint(min(abs(steps), 1e15)))
    surplus = (exposure.long_volume if side > 0 else exposure.short_volume) - wanted
    slot = 0
    while slot < book.position_count:
        position, count = book.positions[slot], book.position_count
        if position.symbol == symbol and position.side != side:
            close(book, slot, float(position.volume))
        elif position.symbol == symbol and surplus > 0:
            volume = min(surplus, position.volume)
            surplus -= volume
            close(book, slot, float(volume))
        if book.position_count == count:
            if position.symbol == symbol and instruction.kind == Kind.TRAIL:
                _trail(book, position, instruction)
            slot += 1
    if surplus < 0:
        _open(book, instruction, float(-side * surplus))
    elif wanted == 0 and abs(steps) > 1e-6:  # too small to trade, which the user should hear of
        _open(book, instruction, steps)


@inner_kernel
def _open(book: Book, instruction: Record, steps: float) -> None:
    symbol, side = np.int64(instruction.symbol), (1 if steps > 0 else -1)
    contract, exposure = book.contracts[symbol], book.exposures[symbol]
    price = opening_price(exposure, side) + side * contract.slippage
    sl, tp = _levels(instruction, side, price)
    if instruction.risk > 0:
        loss = max(side * (price - sl), 1) * point_value(contract, exposure.rate, max(sl, 1))
        steps = side * np.floor(instruction.risk * max(equity(book), 0.0) / loss + 1e-9)
    order = _log(book, symbol, Kind.OPEN.value, steps * contract.lot_step, -1)
    order.sl, order.tp = sl, tp
    if not _stops_are_valid(book, symbol, side, sl, tp) or (instruction.risk > 0 and sl == 0):
        order.status = Status.INVALID_STOPS.value
    elif not _volume_is_valid(abs(steps), contract.min_volume, contract.max_volume):
        order.status = Status.INVALID_VOLUME.value
    elif not _can_afford(book, symbol, side, round(abs(steps)), price):
        order.status = Status.NO_MONEY.value
    else:
        expires = np.int64(instruction.expires)
        order.ticket = open_position(book, symbol, side, round(abs(steps)), price, sl, tp, expires)


@inner_kernel
def close(book: Book, slot: int, steps: float) -> None:
    position = book.positions[slot]
    contract = book.contracts[position.symbol]
    lots = -position.side * steps * contract.lot_step
    order = _log(book, position.symbol, Kind.CLOSE.value, lots, position.ticket)
    if _volume_is_valid(steps, min(contract.min_volume, position.volume), position.volume):
        close_at_market(book, slot, round(steps), Reason.SIGNAL)
    else:
        order.status = Status.INVALID_VOLUME.value


@inner_kernel
def _trail(book: Book, position: Record, instruction: Record) -> None:
    side = position.side
    sl, tp = _levels(instruction, side, opening_price(book.exposures[position.symbol], side))
    if sl == 0 or (position.sl != 0 and side * (sl - position.sl) < 0):
        sl = position.sl
    if sl != position.sl or tp != position.tp:
        _modify(book, position, sl, tp)


@inner_kernel
def _modify(book: Book, position: Record, sl: int, tp: int) -> None:
    order = _log(book, position.symbol, Kind.MODIFY.value, 0.0, position.ticket)
    order.sl, order.tp = sl, tp
    # A level that stays where it is need not keep its distance.
    moved_sl, moved_tp = (0 if sl == position.sl else sl), (0 if tp == position.tp else tp)
    if _stops_are_valid(book, position.symbol, position.side, moved_sl, moved_tp):
        position.sl, position.tp = sl, tp
        sum_positions(book, position.symbol)
    else:
        order.status = Status.INVALID_STOPS.value


@inner_kernel
def _levels(instruction: Record, side: int, price: int) -> tuple[int, int]:
    """The stop and target as prices. A distance that reaches below zero becomes one point."""
    sl = max(price - side * instruction.sl_points, 1) if instruction.sl_points else np.int64(instruction.sl)
    tp = max(price + side * instruction.tp_points, 1) if instruction.tp_points else np.int64(instruction.tp)
    return sl, tp


@inner_kernel
def _stops_are_valid(book: Book, symbol: int, side: int, sl: int, tp: int) -> bool:
    watched = closing_price(book.exposures[symbol], side)
    least = max(book.contracts[symbol].stops_level, 1)
    return (sl == 0 or side * (watched - sl) >= least) and (tp == 0 or side * (tp - watched) >= least)


@inner_kernel
def _volume_is_valid(steps: float, least: int, most: int) -> bool:
    return abs(steps - np.rint(steps)) < 1e-6 and least <= np.rint(steps) <= most


@inner_kernel
def _can_afford(book: Book, symbol: int, side: int, volume: int, price: int) -> bool:
    """Whether free margin stays at or above zero once the deal's own costs are paid."""
    contract, exposure = book.contracts[symbol], book.exposures[symbol]
    long, short = exposure.long_margin, exposure.short_margin
    this_side = (long if side > 0 else short) + required_margin(book, symbol, volume, price)
    added = max(this_side - max(long, short), 0.0)
    crossing = abs(price - closing_price(exposure, side)) * point_value(contract, exposure.rate, price)
    return equity(book) - volume * (crossing + contract.commission) + 1e-6 >= margin(book) + added


@inner_kernel
def _find(book: Book, ticket: int) -> int:
    for slot in range(book.position_count):
        if book.positions[slot].ticket == ticket:
            return slot
    return -1


@inner_kernel
def _log(book: Book, symbol: int, kind: int, lots: float, ticket: int) -> Record:
    if book.order_count == len(book.orders):
        book.orders = doubled(book.orders)
    order = book.orders[book.order_count]
    book.order_count += 1
    order.bar, order.symbol, order.kind, order.lots, order.ticket = book.bar, symbol, kind, lots, ticket
    return order
