"""What positions are worth, in cents of the account's currency."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.market import Market
from backtest.broker.records import NEVER, Conversion, Record
from backtest.jit import inner_kernel


@inner_kernel
def cents(amount: float) -> int:
    """Round half away from zero, forgiving the error of binary fractions."""
    return int(amount + np.copysign(0.500001, amount))


@inner_kernel
def rate_at(market: Market, contract: Record, bar: int) -> float:
    return market.rates[contract.conversion, bar] if contract.conversion >= 0 else 1.0


@inner_kernel
def point_value(contract: Record, rate: float, price: int) -> float:
    """Of one lot step, for a deal at `price`."""
    if contract.conversion == Conversion.OWN_PRICE:
        return contract.point_value / (price * contract.point)
    return contract.point_value * rate


@inner_kernel
def closing_price(exposure: Record, side: int) -> int:
    return exposure.bid if side > 0 else exposure.bid + exposure.spread


@inner_kernel
def opening_price(exposure: Record, side: int) -> int:
    return closing_price(exposure, -side)


@inner_kernel
def position_profit(book: Book, position: Record) -> float:
    exposure = book.exposures[position.symbol]
    price = closing_price(exposure, position.side)
    value = point_value(book.contracts[position.symbol], exposure.rate, price)
    return position.side * (price - position.price) * position.volume * value + position.swap


@inner_kernel
def floating(contract: Record, exposure: Record, bid: int, spread: int, rate: float) -> float:
    """The profit of all of a symbol's positions at a quote."""
    points = exposure.long_volume * bid - exposure.short_volume * (bid + spread) - exposure.cost
    return points * point_value(contract, rate, bid) + exposure.swap


@inner_kernel
def is_exposed(exposure: Record) -> bool:
    return exposure.long_volume + exposure.short_volume > 0


@inner_kernel
def equity(book: Book) -> float:
    total = float(book.balance)
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            total += floating(book.contracts[symbol], exposure, exposure.bid, exposure.spread, exposure.rate)
    return total


@inner_kernel
def margin(book: Book) -> float:
    """Hedged positions are charged for the larger side alone."""
    total = 0.0
    for exposure in book.exposures:
        total += max(exposure.long_margin, exposure.short_margin)
    return total


@inner_kernel
def stop_out_equity(book: Book) -> float:
    """Equity at or below this is stopped out. The allowance keeps an exact touch exact in floating point."""
    return book.stop_out * margin(book) + 1e-6


@inner_kernel
def note_extremes(exposure: Record, low: int, high: int, spread: int) -> None:
    exposure.bid_low, exposure.bid_high = min(exposure.bid_low, low), max(exposure.bid_high, high)
    exposure.ask_low = min(exposure.ask_low, low + spread)
    exposure.ask_high = max(exposure.ask_high, high + spread)


@inner_kernel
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


@inner_kernel
def sum_positions(book: Book, symbol: int) -> None:
    """Rebuild a symbol's exposure after one of its positions changed."""
    total = book.exposures[symbol]
    total.long_volume = total.short_volume = total.cost = total.swap = total.bid_floor = total.ask_floor = 0
    total.long_margin = total.short_margin = 0.0
    total.bid_ceiling = total.ask_ceiling = total.expires = NEVER
    for position in book.positions[: book.position_count]:
        if position.symbol != symbol:
            continue
        total.cost += position.side * position.volume * position.price
        total.swap += position.swap
        total.expires = min(total.expires, position.expires)
        if position.side > 0:
            total.long_volume += position.volume
            total.long_margin += position.margin
            total.bid_floor = max(total.bid_floor, position.sl)
            total.bid_ceiling = min(total.bid_ceiling, position.tp or NEVER)
        else:
            total.short_volume += position.volume
            total.short_margin += position.margin
            total.ask_floor = max(total.ask_floor, position.tp)
            total.ask_ceiling = min(total.ask_ceiling, position.sl or NEVER)
