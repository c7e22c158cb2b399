"""Accept or reject an order to buy or sell, and fill it, whether it came just now or was pending."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.dealing import close_position, commission, first_position, open_position
from backtest.broker.managing import log_order, offset_by, start_managing
from backtest.broker.margin import margin, margin_to_open, margins
from backtest.broker.records import Kind, Reason, Record, Status
from backtest.broker.valuation import add_position, closing_price, equity, point_value, sum_exposure
from backtest.jit import lean_kernel, wide


@lean_kernel
def log_entry(book: Book, instruction: Record) -> Record:
    """An order to buy or sell."""
    book.latest = book.order_count
    order = log_order(book, wide(instruction.symbol), Kind.OPEN.value, instruction.lots)
    book.issued[0] += instruction.ticket <= 0
    order.label = instruction.ticket if instruction.ticket > 0 else book.issued[0]
    order.risk = 0.0 if instruction.kind == Kind.TOP_UP else instruction.risk
    order.tag, order.group, order.break_even = instruction.tag, instruction.group, instruction.break_even
    return order


@lean_kernel
def reject(book: Book, instruction: Record, status: Status) -> None:
    book.latest = -1
    if instruction.kind != Kind.TAKE:
        order = log_order(book, wide(instruction.symbol), wide(instruction.kind), instruction.lots)
        order.status, order.label, order.tag = status.value, instruction.ticket, instruction.tag
        order.risk = instruction.risk


@lean_kernel
def round_to_ticks(instruction: Record, tick: int) -> None:
    instruction.limit, instruction.stop = _on_tick(instruction.limit, tick), _on_tick(instruction.stop, tick)
    instruction.sl, instruction.tp = _on_tick(instruction.sl, tick), _on_tick(instruction.tp, tick)
    instruction.sl_points = _on_tick(instruction.sl_points, tick)
    instruction.tp_points = _on_tick(instruction.tp_points, tick)
    instruction.trail_points = _on_tick(instruction.trail_points, tick)


@lean_kernel
def _on_tick(points: int, tick: int) -> int:
    return max((points + tick // 2) // tick, 1) * tick if points > 0 else wide(points)


@lean_kernel
def stop_levels(instruction: Record, side: int, price: int) -> tuple[int, int]:
    """The stop and target as prices, for a fill at `price`. A trailing stop starts at its own distance."""
    sl_points = instruction.sl_points or (0 if instruction.sl else instruction.trail_points)
    sl = offset_by(price, -side * sl_points) if sl_points else wide(instruction.sl)
    tp = offset_by(price, side * instruction.tp_points) if instruction.tp_points else wide(instruction.tp)
    return sl, tp


@lean_kernel
def stops_are_valid(contract: Record, side: int, watched: int, sl: int, tp: int) -> bool:
    least = max(contract.stops_level, 1)
    return (sl == 0 or side * (watched - sl) >= least) and (tp == 0 or side * (tp - watched) >= least)


@lean_kernel
def volume_is_valid(steps: float, least: int, most: int) -> bool:
    """A size that has been through float32, as a network's has, is off by up to 6e-8 of itself."""
    return abs(steps - np.rint(steps)) < 1e-6 + 2e-7 * steps and least <= np.rint(steps) <= most


@lean_kernel
def rules_allow(book: Book, symbol: int) -> Status:
    """Whether the symbol may take on anything new."""
    if book.halted:
        return Status.LOSS_LIMIT if book.halted == Status.LOSS_LIMIT else Status.TARGET_REACHED
    return Status.FLAT_WINDOW if book.exposures[symbol].barred else Status.DONE


@lean_kernel
def may_open(book: Book, symbol: int, side: int, volume: int, price: int) -> Status:
    """Free margin must stay at or above zero once the deal's own costs are paid."""
    contract, exposure = book.contracts[symbol], book.exposures[symbol]
    status = rules_allow(book, symbol)
    if status != Status.DONE:
        return status
    if exposure.spread > contract.max_spread:
        return Status.SPREAD_TOO_WIDE
    long, short = margins(contract, exposure)
    this_side = (long if side > 0 else short) + margin_to_open(contract, exposure, side, volume, price)
    after = this_side if book.netting else max(this_side, long, short)
    crossing = side * (price - closing_price(exposure, side)) * point_value(contract, exposure.rate, price)
    left = equity(book) - volume * crossing - commission(book, symbol, volume, price)
    return Status.DONE if left + 1e-6 >= margin(book) - max(long, short) + after else Status.NO_MONEY


@lean_kernel
def _affordable(book: Book, symbol: int, side: int, too_much: int, price: int) -> int:
    enough = 0
    while too_much - enough > 1:
        middle = (enough + too_much) // 2
        fits = may_open(book, symbol, side, middle, price) == Status.DONE
        enough, too_much = (middle, too_much) if fits else (enough, middle)
    return enough


@lean_kernel
def fill(
    book: Book, instruction: Record, row: int, steps: float, quote: int, slippage: int, travel: int
) -> Status:
    """Trade `steps`, signed, at `quote`, for the order in `row`.

    `travel` is the way that the price is moving, or 0 at a bar's open.
    """
    symbol, side = wide(instruction.symbol), (1 if steps > 0 else -1)
    contract, exposure, order = book.contracts[symbol], book.exposures[symbol], book.orders[row]
    price = quote + side * slippage
    sl, tp = stop_levels(instruction, side, price)
    if order.risk > 0:
        loss = max(side * (price - sl), 1) * point_value(contract, exposure.rate, max(sl, 1))
        steps = side * np.floor(order.risk * max(equity(book), 0.0) / loss + 1e-9)
    order.lots, order.sl, order.tp, order.settled = steps * contract.lot_step, sl, tp, book.bar
    order.trail_points = instruction.trail_points
    # A pending order's stops were checked against its own price; a gap may since have passed them.
    was_pending = order.status == Status.PENDING and order.risk == 0
    valid_stops = was_pending or stops_are_valid(contract, side, closing_price(exposure, side), sl, tp)
    valid_stops &= not 0 < order.break_even < contract.stops_level
    if order.risk > 0 and (sl == 0 or not valid_stops):
        return Status.INVALID_STOPS
    if not volume_is_valid(abs(steps), contract.min_volume, contract.max_volume):
        return Status.INVALID_VOLUME
    opposite = (exposure.short_volume if side > 0 else exposure.long_volume) if book.netting else 0
    closed = min(round(abs(steps)), opposite)
    opened = round(abs(steps)) - closed
    if opened and not valid_stops:
        return Status.INVALID_STOPS
    status = may_open(book, symbol, side, opened, price) if opened else Status.DONE
    if status == Status.NO_MONEY and instruction.kind == Kind.TOP_UP:  # costs can tip a full portfolio over
        opened = _affordable(book, symbol, side, opened, price)
        if opened >= contract.min_volume:
            status, order.lots = Status.DONE, side * opened * contract.lot_step
    if status != Status.DONE:
        return status
    if closed:
        slot = first_position(book, symbol)
        order.ticket = book.positions[slot].ticket
        close_position(book, slot, closed, quote, slippage, Reason.SIGNAL)
    if opened:
        position = open_position(book, order, side, opened, price, slippage, wide(instruction.max_bars))
        position.born, position.rising, order.ticket = book.bar if travel else -1, travel > 0, position.ticket
        position.ambiguous |= exposure.contested and travel != 0 and order.group > 0
        start_managing(book, position, row, price)
        if position.volume > opened:
            sum_exposure(book, symbol)
        else:
            add_position(exposure, position)
    return Status.DONE
