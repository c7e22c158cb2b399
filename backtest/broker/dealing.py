"""Where money moves: opening, closing and swap."""

from backtest.broker.book import Book, doubled
from backtest.broker.records import NEVER, Reason, Record
from backtest.broker.valuation import cents, closing_price, hand_out_extremes, point_value, sum_positions
from backtest.jit import inner_kernel


@inner_kernel
def required_margin(book: Book, symbol: int, volume: int, price: int) -> float:
    value = point_value(book.contracts[symbol], book.exposures[symbol].rate, price)
    return volume * price * value / book.leverage


@inner_kernel
def _new_deal(book: Book, position: Record, volume: int, price: int, slippage: int) -> Record:
    """Log what entries and exits have in common, and charge the commission."""
    if book.deal_count == len(book.deals):
        book.deals = doubled(book.deals)
    deal = book.deals[book.deal_count]
    book.deal_count += 1
    contract, exposure = book.contracts[position.symbol], book.exposures[position.symbol]
    per_point = volume * point_value(contract, exposure.rate, price)
    deal.bar, deal.symbol, deal.side, deal.ticket = book.bar, position.symbol, position.side, position.ticket
    deal.volume, deal.price, deal.sl, deal.tp = volume, price, position.sl, position.tp
    deal.value = price * per_point
    deal.spread, deal.slippage = exposure.spread * per_point / 2, slippage * per_point
    deal.commission = cents(volume * contract.commission)
    book.balance -= deal.commission
    return deal


@inner_kernel
def open_position(
    book: Book, symbol: int, side: int, volume: int, price: int, sl: int, tp: int, expires: int
) -> int:
    hand_out_extremes(book, symbol)
    if book.position_count == len(book.positions):
        book.positions = doubled(book.positions)
    position = book.positions[book.position_count]
    book.position_count += 1
    position.ticket, position.symbol, position.side = book.deal_count, symbol, side
    position.volume, position.price, position.sl, position.tp = volume, price, sl, tp
    position.expires, position.swap = expires or NEVER, 0
    position.margin = required_margin(book, symbol, volume, price)
    position.lowest = position.highest = closing_price(book.exposures[symbol], side)
    position.commission = _new_deal(book, position, volume, price, book.contracts[symbol].slippage).commission
    sum_positions(book, symbol)
    return position.ticket


@inner_kernel
def close_position(book: Book, slot: int, volume: int, quote: int, reason: Reason) -> Record:
    """Close `volume` of a position at `quote`. Only a target, being a limit order, does not slip."""
    position = book.positions[slot]
    symbol, side, contract = position.symbol, position.side, book.contracts[position.symbol]
    hand_out_extremes(book, symbol)
    slippage = 0 if reason == Reason.TP else contract.slippage
    price = quote - side * slippage
    deal = _new_deal(book, position, volume, price, slippage)
    per_point = side * volume * point_value(contract, book.exposures[symbol].rate, price)
    at_lowest, at_highest = position.lowest - position.price, position.highest - position.price
    share = volume / position.volume
    deal.reason = reason.value
    deal.profit = cents((price - position.price) * per_point)
    deal.mfe = max(0.0, at_lowest * per_point, at_highest * per_point)
    deal.mae = min(0.0, at_lowest * per_point, at_highest * per_point)
    deal.swap, deal.entry_commission = cents(share * position.swap), cents(share * position.commission)
    book.balance += deal.profit + deal.swap
    position.swap -= deal.swap
    position.commission -= deal.entry_commission
    position.margin *= 1 - share
    position.volume -= volume
    if position.volume == 0:
        book.position_count -= 1
        for later in range(slot, book.position_count):
            book.positions[later] = book.positions[later + 1]
    sum_positions(book, symbol)
    return deal


@inner_kernel
def close_at_market(book: Book, slot: int, volume: int, reason: Reason) -> None:
    position = book.positions[slot]
    close_position(book, slot, volume, closing_price(book.exposures[position.symbol], position.side), reason)


@inner_kernel
def charge_swap(book: Book, symbol: int, nights: int) -> None:
    """Swap counts in equity from now, and reaches the balance when the position closes."""
    contract, exposure = book.contracts[symbol], book.exposures[symbol]
    value = nights * point_value(contract, exposure.rate, exposure.bid)
    for position in book.positions[: book.position_count]:
        if position.symbol == symbol:
            points = contract.swap_long if position.side > 0 else contract.swap_short
            position.swap += cents(points * position.volume * value)
    sum_positions(book, symbol)
