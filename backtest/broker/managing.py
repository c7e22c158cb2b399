"""What the broker does to a position as it gains: partial take-profits, and the stop-loss moved to the entry.

An order's partial take-profits are the rows of kind TAKE that follow its own in the log of orders.
"""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.dealing import close_position
from backtest.broker.records import FARTHEST, Kind, Reason, Record, Status
from backtest.broker.valuation import nearer, sum_exposure
from backtest.jit import lean_kernel, wide


@lean_kernel
def log_order(book: Book, symbol: int, kind: int, lots: float) -> Record:
    order = book.orders[book.order_count]
    book.order_count += 1
    order.bar, order.settled, order.symbol, order.kind = book.bar, book.bar, symbol, kind
    order.lots, order.ticket = lots, -1
    return order


@lean_kernel
def log_change(book: Book, position: Record, kind: int, lots: float) -> Record:
    order = log_order(book, position.symbol, kind, lots)
    order.ticket, order.label, order.tag = position.ticket, position.label, position.tag
    return order


@lean_kernel
def offset_by(price: int, points: int) -> int:
    return min(max(price + points, 1), FARTHEST)


@lean_kernel
def start_managing(book: Book, position: Record, row: int, price: int) -> None:
    """The order in `row` has just been filled at `price`."""
    side, points = position.side, book.orders[row].break_even
    position.filled_at, position.untaken, position.taken = price, position.volume, 0
    position.even_at = offset_by(nearer(-side, price, _entry(position)), side * points) if points else 0
    position.managed = position.evened = -1
    aim(book, position, row + 1)


@lean_kernel
def aim(book: Book, position: Record, row: int) -> None:
    """Watch for the take-profit in `row`, if that is one, and for the break-even."""
    more = row < book.order_count and book.orders[row].kind == Kind.TAKE
    position.take_row = row
    position.take_at = offset_by(position.filled_at, position.side * book.orders[row].tp) if more else 0
    position.next_level = nearer(position.side, position.take_at, position.even_at)


@lean_kernel
def add_take(book: Book, instruction: Record) -> None:
    """To the order that the last instruction made, if it made one."""
    if book.latest < 0 or book.orders[book.latest].status > Status.PENDING:
        return
    log_order(book, wide(instruction.symbol), Kind.TAKE.value, instruction.lots).tp = instruction.tp_points
    book.rows_each = max(book.rows_each, book.order_count - book.latest + 3)
    for position in book.positions[: book.position_count]:
        if position.take_row == book.latest + 1:
            aim(book, position, position.take_row)
            sum_exposure(book, position.symbol)


@lean_kernel
def drop_takes(book: Book, symbol: int) -> None:
    """A position that a rule has waited to close goes whole, and not in parts."""
    for position in book.positions[: book.position_count]:
        if position.symbol == symbol:
            position.take_at = position.even_at = position.next_level = 0
    sum_exposure(book, symbol)


@lean_kernel
def manage(book: Book, slot: int, quote: int, inside: bool) -> None:
    """The price has reached the position's `next_level`, `inside` the bar or as it opened."""
    position = book.positions[slot]
    level, row, volume = position.next_level, position.take_row, 0
    if inside:
        position.managed = book.bar
    if level == position.even_at:
        position.even_at = 0
        if position.sl == 0 or position.side * (_entry(position) - position.sl) > 0:
            position.evened, position.former_sl = position.managed, position.sl
            move_stop(book, position, _entry(position))
    if level == position.take_at:
        volume, row = _volume_to_take(book, position), row + 1
    aim(book, position, row)
    if volume:
        position.taken += volume
        close_position(book, slot, volume, quote, wide(0), Reason.TP)
    else:
        sum_exposure(book, position.symbol)


@lean_kernel
def _volume_to_take(book: Book, position: Record) -> int:
    """What rounding leaves over, or is too little to close, goes with the next."""
    contract, due = book.contracts[position.symbol], book.orders[position.take_row].lots * position.untaken
    volume = min(int(due + 1e-6) - position.taken, position.volume)
    if volume >= min(contract.min_volume, position.volume):
        return volume
    lots = -position.side * (due - position.taken) * contract.lot_step
    log_change(book, position, Kind.CLOSE.value, lots).status = Status.INVALID_VOLUME.value
    return 0


@lean_kernel
def _entry(position: Record) -> int:
    """An average price is rounded to the side of profit."""
    return position.side * int(np.ceil(position.side * position.price - 1e-6))


@lean_kernel
def move_stop(book: Book, position: Record, sl: int) -> None:
    order = log_change(book, position, Kind.MOVE.value, 0.0)
    position.sl, order.sl, order.tp = sl, sl, position.tp
