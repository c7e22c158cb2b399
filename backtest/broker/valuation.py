"""What positions are worth, in cents of the account's currency."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.records import NEVER, Conversion, Record
from backtest.jit import lean_kernel, narrow, wide

Holding = tuple[float, float, float, float, float, bool]


@lean_kernel
def cents(amount: float) -> int:
    """Round half away from zero, forgiving the error of binary fractions."""
    return int(amount + np.copysign(0.500001, amount))


@lean_kernel
def rate_at(book: Book, contract: Record, bar: int) -> float:
    return book.market.rates[contract.conversion, bar] if contract.conversion >= 0 else 1.0


@lean_kernel
def point_value(contract: Record, rate: float, price: int) -> float:
    """Of one lot step, for a deal at `price`."""
    if contract.conversion == Conversion.OWN_PRICE:
        return contract.point_value / (price * contract.point)
    return contract.point_value * rate


@lean_kernel
def closing_price(exposure: Record, side: int) -> int:
    return exposure.bid if side > 0 else exposure.bid + exposure.spread


@lean_kernel
def opening_price(exposure: Record, side: int) -> int:
    return closing_price(exposure, -side)


@lean_kernel
def position_profit(book: Book, position: Record) -> float:
    exposure = book.exposures[position.symbol]
    return profit_at(
        book.contracts[position.symbol], position, closing_price(exposure, position.side), exposure.rate
    )


@lean_kernel
def profit_at(contract: Record, position: Record, price: int, rate: float) -> float:
    return (
        position.side * (price - position.price) * position.volume * point_value(contract, rate, price)
        + position.swap
    )


@lean_kernel
def holding(contract: Record, exposure: Record) -> Holding:
    """What `floating` needs, as plain numbers: a loop would read a record's fields anew for every bar."""
    own_price = contract.conversion == Conversion.OWN_PRICE
    value = contract.point_value / contract.point if own_price else contract.point_value
    net, short = float(exposure.long_volume - exposure.short_volume), float(exposure.short_volume)
    return net, short, exposure.cost, float(exposure.swap), value, own_price


@lean_kernel
def floating(held: Holding, bid: int, spread: int, rate: float) -> float:
    """The profit of all of a symbol's positions at a quote."""
    net, short, cost, swap, value, own_price = held
    return (net * bid - short * spread - cost) * (value / bid if own_price else value * rate) + swap


@lean_kernel
def is_exposed(exposure: Record) -> bool:
    return exposure.long_volume + exposure.short_volume > 0


@lean_kernel
def is_active(exposure: Record) -> bool:
    return exposure.long_volume + exposure.short_volume + exposure.pending_count > 0


@lean_kernel
def equity(book: Book) -> float:
    total = float(book.balance)
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            total += floating(
                holding(book.contracts[symbol], exposure), exposure.bid, exposure.spread, exposure.rate
            )
    return total


@lean_kernel
def note_extremes(exposure: Record, bid_low: int, bid_high: int, ask_low: int, ask_high: int) -> None:
    exposure.bid_low, exposure.bid_high = min(exposure.bid_low, bid_low), max(exposure.bid_high, bid_high)
    exposure.ask_low, exposure.ask_high = min(exposure.ask_low, ask_low), max(exposure.ask_high, ask_high)


@lean_kernel
def note_quote(exposure: Record) -> None:
    bid, ask = exposure.bid, exposure.bid + exposure.spread
    note_extremes(exposure, bid, bid, ask, ask)


@lean_kernel
def hand_out_extremes(book: Book, symbol: int) -> None:
    """Bring every position's best and worst price up to date, before the set of positions changes."""
    exposure = book.exposures[symbol]
    for position in book.positions[: book.position_count]:
        if position.symbol == symbol:
            long = position.side > 0
            position.lowest = min(position.lowest, exposure.bid_low if long else exposure.ask_low)
            position.highest = max(position.highest, exposure.bid_high if long else exposure.ask_high)
    exposure.bid_low = exposure.ask_low = NEVER
    exposure.bid_high = exposure.ask_high = 0


@lean_kernel
def nearer(side: int, level: int, other: int) -> int:
    """Of two prices, the one that a position of this side reaches first as it gains. 0 is none."""
    return other if level == 0 or (other != 0 and side * (other - level) < 0) else level


@lean_kernel
def next_target(position: Record) -> int:
    return nearer(position.side, position.tp, position.next_level)


@lean_kernel
def pending_level(order: Record) -> tuple[int, bool]:
    """The price that a pending order waits for, and whether the market must rise to it."""
    return order.stop or order.limit, (order.lots > 0) == (order.stop > 0)


@lean_kernel
def sum_exposure(book: Book, symbol: int) -> None:
    """Rebuild a symbol's exposure after one of its positions or pending orders changed."""
    total = book.exposures[symbol]
    total.long_volume = total.short_volume = total.swap = total.pending_count = total.pending_lean = 0
    total.long_margin = total.short_margin = total.cost = 0.0
    total.bid_floor = total.ask_floor = 0
    total.bid_ceiling = total.ask_ceiling = total.expires = NEVER
    total.trailing = False
    for position in book.positions[: book.position_count]:
        if position.symbol == symbol:
            add_position(total, position)
    for order in book.pending[: book.pending_count]:
        if order.symbol == symbol:
            add_pending(total, order)


@lean_kernel
def add_position(total: Record, position: Record) -> None:
    long = position.side > 0
    total.cost += position.side * position.volume * position.price
    total.swap += position.swap
    total.expires = min(total.expires, position.expires)
    if long:
        total.long_volume += position.volume
        total.long_margin += position.margin
    else:
        total.short_volume += position.volume
        total.short_margin += position.margin
    _watch(total, not long, position.sl, not long)
    _watch(total, not long, next_target(position), long)
    if position.trail_points:  # beyond this price, its stop moves
        total.trailing = True
        _watch(total, not long, position.sl + position.side * (position.trail_points + 1), long)


@lean_kernel
def add_pending(total: Record, order: Record) -> None:
    level, rising = pending_level(order)
    total.pending_count += 1
    total.pending_lean += 1 if order.lots > 0 else -1
    total.expires = min(total.expires, order.expires or NEVER)
    _watch(total, order.lots > 0, wide(level), rising)


@lean_kernel
def _watch(total: Record, ask: bool, level: int, rising: bool) -> None:
    if level <= 0:
        return
    if ask and rising:
        total.ask_ceiling = min(total.ask_ceiling, level)
    elif ask:
        total.ask_floor = max(total.ask_floor, level)
    elif rising:
        total.bid_ceiling = min(total.bid_ceiling, level)
    else:
        total.bid_floor = max(total.bid_floor, level)


@lean_kernel
def can_trigger(exposure: Record, low: int, high: int, spread: int) -> bool:
    """Whether a bid between `low` and `high` reaches any level that the symbol watches."""
    return (  # twice as many narrow numbers fit in a vector
        (narrow(low) <= narrow(exposure.bid_floor))
        | (narrow(high) >= narrow(exposure.bid_ceiling))
        | (narrow(low + spread) <= narrow(exposure.ask_floor))
        | (narrow(high + spread) >= narrow(exposure.ask_ceiling))
    )
