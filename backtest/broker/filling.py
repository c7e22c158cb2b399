"""Fill an order to buy or sell, whether it came just now or was pending."""

import numpy as np

from backtest.broker.acceptance import may_open, stop_levels, stops_are_valid, volume_is_valid
from backtest.broker.book import Book
from backtest.broker.dealing import close_position, first_position, open_position
from backtest.broker.records import Reason, Record, Status
from backtest.broker.valuation import closing_price, equity, point_value
from backtest.jit import lean_kernel, wide


@lean_kernel
def fill(
    book: Book, instruction: Record, order: Record, steps: float, quote: int, slippage: int, travel: int
) -> Status:
    """Trade `steps`, signed, at `quote`. `travel` is the way that the price is moving, or 0 at a bar's open."""
    symbol, side = wide(instruction.symbol), (1 if steps > 0 else -1)
    contract, exposure = book.contracts[symbol], book.exposures[symbol]
    price = quote + side * slippage
    sl, tp = stop_levels(instruction, side, price)
    if instruction.risk > 0:
        loss = max(side * (price - sl), 1) * point_value(contract, exposure.rate, max(sl, 1))
        steps = side * np.floor(instruction.risk * max(equity(book), 0.0) / loss + 1e-9)
    order.lots, order.sl, order.tp, order.settled = steps * contract.lot_step, sl, tp, book.bar
    order.trail_points = instruction.trail_points
    # A pending order's stops were checked against its own price; a gap may since have passed them.
    was_pending = order.status == Status.PENDING and instruction.risk == 0
    valid_stops = was_pending or stops_are_valid(contract, side, closing_price(exposure, side), sl, tp)
    if instruction.risk > 0 and (sl == 0 or not valid_stops):
        return Status.INVALID_STOPS
    if not volume_is_valid(abs(steps), contract.min_volume, contract.max_volume):
        return Status.INVALID_VOLUME
    opposite = (exposure.short_volume if side > 0 else exposure.long_volume) if book.netting else 0
    closed = min(round(abs(steps)), opposite)
    opened = round(abs(steps)) - closed
    if opened and not valid_stops:
        return Status.INVALID_STOPS
    status = may_open(book, symbol, side, opened, price) if opened else Status.DONE
    if status != Status.DONE:
        return status
    if closed:
        slot = first_position(book, symbol)
        order.ticket = book.positions[slot].ticket
        close_position(book, slot, closed, quote, slippage, Reason.SIGNAL)
    if opened:
        position = open_position(book, instruction, side, opened, price, slippage, sl, tp)
        position.born, position.rising, order.ticket = book.bar if travel else -1, travel > 0, position.ticket
    return Status.DONE
