"""Whether the broker accepts an order, and the log that records its answer."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.dealing import commission, deal_value
from backtest.broker.records import FARTHEST, Record, Status
from backtest.broker.valuation import closing_price, equity, margin, point_value
from backtest.jit import inlined_kernel, lean_kernel, wide


@inlined_kernel
def log_order(book: Book, symbol: int, kind: int, lots: float, ticket: int) -> Record:
    order = book.orders[book.order_count]
    book.order_count += 1
    order.bar, order.settled, order.symbol, order.kind = book.bar, book.bar, symbol, kind
    order.lots, order.ticket = lots, ticket
    return order


@lean_kernel
def reject(book: Book, instruction: Record, status: Status) -> None:
    symbol, kind, ticket = (
        wide(instruction.symbol),
        wide(instruction.kind),
        wide(instruction.ticket),
    )
    log_order(book, symbol, kind, instruction.lots, ticket).status = status.value


@lean_kernel
def stop_levels(instruction: Record, side: int, price: int) -> tuple[int, int]:
    """The stop and target as prices, for a fill at `price`. A trailing stop starts at its own distance."""
    sl_points = instruction.sl_points or (0 if instruction.sl else instruction.trail_points)
    sl = _offset(price, -side * sl_points) if sl_points else wide(instruction.sl)
    tp = _offset(price, side * instruction.tp_points) if instruction.tp_points else wide(instruction.tp)
    return sl, tp


@lean_kernel
def _offset(price: int, points: int) -> int:
    return min(max(price + points, 1), FARTHEST)


@lean_kernel
def stops_are_valid(contract: Record, side: int, watched: int, sl: int, tp: int) -> bool:
    least = max(contract.stops_level, 1)
    return (sl == 0 or side * (watched - sl) >= least) and (tp == 0 or side * (tp - watched) >= least)


@lean_kernel
def volume_is_valid(steps: float, least: int, most: int) -> bool:
    return abs(steps - np.rint(steps)) < 1e-6 and least <= np.rint(steps) <= most


@lean_kernel
def rules_allow(book: Book, symbol: int) -> Status:
    """Whether the symbol may take on anything new."""
    if book.halted:
        return Status.LOSS_LIMIT
    return Status.FLAT_WINDOW if book.exposures[symbol].barred else Status.DONE


@inlined_kernel
def may_open(book: Book, symbol: int, side: int, volume: int, price: int) -> Status:
    """Free margin must stay at or above zero once the deal's own costs are paid."""
    contract, exposure = book.contracts[symbol], book.exposures[symbol]
    status = rules_allow(book, symbol)
    if status != Status.DONE:
        return status
    if exposure.spread > contract.max_spread:
        return Status.SPREAD_TOO_WIDE
    long, short = exposure.long_margin, exposure.short_margin
    this_side = (long if side > 0 else short) + deal_value(book, symbol, volume, price) / book.leverage
    after = this_side if book.netting else max(this_side, long, short)
    crossing = side * (price - closing_price(exposure, side)) * point_value(contract, exposure.rate, price)
    left = equity(book) - volume * crossing - commission(book, symbol, volume, price)
    return Status.DONE if left + 1e-6 >= margin(book) - max(long, short) + after else Status.NO_MONEY
