"""Where money moves: opening, closing and swap."""

from backtest.broker.book import Book
from backtest.broker.market import after_waiting, bar_at
from backtest.broker.records import JOIN, NEVER, Reason, Record
from backtest.broker.valuation import (
    cents,
    closing_price,
    equity,
    hand_out_extremes,
    point_value,
    sum_exposure,
)
from backtest.jit import lean_kernel, wide


@lean_kernel
def deal_value(book: Book, symbol: int, volume: int, price: int) -> float:
    return volume * price * point_value(book.contracts[symbol], book.exposures[symbol].rate, price)


@lean_kernel
def commission(book: Book, symbol: int, volume: int, price: int) -> int:
    contract = book.contracts[symbol]
    return cents(
        volume * contract.commission + contract.commission_share * deal_value(book, symbol, volume, price)
    )


@lean_kernel
def _new_deal(book: Book, position: Record, volume: int, price: int, slippage: int) -> Record:
    """Log what entries and exits have in common, and charge the commission."""
    deal, exposure = book.deals[book.deal_count], book.exposures[position.symbol]
    book.deal_count += 1
    per_point = volume * point_value(book.contracts[position.symbol], exposure.rate, price)
    deal.bar, deal.symbol, deal.side, deal.ticket = book.bar, position.symbol, position.side, position.ticket
    deal.label, deal.tag = position.label, position.tag
    deal.volume, deal.price, deal.sl, deal.tp = volume, price, position.sl, position.tp
    deal.spread, deal.slippage = exposure.spread * per_point / 2, slippage * per_point
    deal.commission = commission(book, position.symbol, volume, price)
    book.balance -= deal.commission
    return deal


@lean_kernel
def first_position(book: Book, symbol: int) -> int:
    for slot in range(book.position_count):
        if book.positions[slot].symbol == symbol:
            return slot
    return -1


@lean_kernel
def open_position(
    book: Book, order: Record, side: int, volume: int, price: int, slippage: int, max_bars: int
) -> Record:
    """A new position; or, when netting, more of the one that is open, which takes the order's stops.

    The caller brings the symbol's exposure up to date.
    """
    symbol = wide(order.symbol)
    hand_out_extremes(book, symbol)
    slot = first_position(book, symbol) if book.netting or order.group == JOIN else -1
    joins = slot >= 0 and book.positions[slot].side == side
    position = book.positions[slot] if joins else _new_position(book, order, side)
    book.entered = True
    position.price += (price - position.price) * volume / (position.volume + volume)
    position.volume += volume
    position.sl, position.tp, position.trail_points = order.sl, order.tp, order.trail_points
    position.expires, position.born = _time_exit(book, symbol, max_bars), -1
    deal, value = _new_deal(book, position, volume, price, slippage), deal_value(book, symbol, volume, price)
    deal.entry_value = value
    position.commission += deal.commission
    position.spread += deal.spread
    position.slippage += deal.slippage
    position.value += value
    position.margin += value / book.contracts[symbol].leverage
    return position


@lean_kernel
def _new_position(book: Book, order: Record, side: int) -> Record:
    position, symbol = book.positions[book.position_count], wide(order.symbol)
    book.position_count += 1
    position.label, position.tag = order.label, order.tag
    position.ticket, position.symbol, position.side, position.ambiguous = book.deal_count, symbol, side, False
    position.volume = position.swap = position.commission = 0
    position.price = position.margin = position.spread = position.slippage = position.value = 0.0
    position.lowest = position.highest = closing_price(book.exposures[symbol], side)
    return position


@lean_kernel
def _time_exit(book: Book, symbol: int, max_bars: int) -> int:
    """The bar that opens the decision bar `max_bars` after the present one."""
    if max_bars <= 0:
        return NEVER
    contract, openings = book.contracts[symbol], book.market.openings
    present, later = contract.first_opening - 1, contract.last_opening
    while later - present > 1:
        middle = (present + later) // 2
        present, later = (middle, later) if openings[middle] <= book.bar else (present, middle)
    bar = wide(openings[min(present + max_bars, contract.last_opening)])
    return after_waiting(book.market, symbol, bar) if contract.waits else bar


@lean_kernel
def close_position(book: Book, slot: int, volume: int, quote: int, slippage: int, reason: Reason) -> None:
    position = book.positions[slot]
    symbol, side = position.symbol, position.side
    hand_out_extremes(book, symbol)
    price = quote - side * slippage
    deal = _new_deal(book, position, volume, price, slippage)
    per_point = side * volume * point_value(book.contracts[symbol], book.exposures[symbol].rate, price)
    at_lowest, at_highest = (
        min(position.lowest, quote) - position.price,
        max(position.highest, quote) - position.price,
    )
    deal.exit, deal.reason, deal.ambiguous, deal.entry_price = (
        True,
        reason.value,
        position.ambiguous,
        position.price,
    )
    deal.profit = cents((price - position.price) * per_point)
    deal.mfe = max(0.0, at_lowest * per_point, at_highest * per_point)
    deal.mae = min(0.0, at_lowest * per_point, at_highest * per_point)
    _carry_off(position, deal)
    book.balance += deal.profit + deal.swap
    if position.volume == 0:
        book.position_count -= 1
        for later in range(slot, book.position_count):
            book.positions[later] = book.positions[later + 1]
    sum_exposure(book, symbol)


@lean_kernel
def _carry_off(position: Record, deal: Record) -> None:
    """Move the exit's share of all that the position has gathered into its deal."""
    share = deal.volume / position.volume
    deal.swap, deal.entry_commission = cents(share * position.swap), cents(share * position.commission)
    deal.entry_spread, deal.entry_slippage = share * position.spread, share * position.slippage
    deal.entry_value = share * position.value
    position.swap -= deal.swap
    position.commission -= deal.entry_commission
    position.spread -= deal.entry_spread
    position.slippage -= deal.entry_slippage
    position.value -= deal.entry_value
    position.margin *= 1 - share
    position.volume -= deal.volume


@lean_kernel
def close_at_market(book: Book, slot: int, volume: int, reason: Reason) -> None:
    position = book.positions[slot]
    quote = closing_price(book.exposures[position.symbol], position.side)
    close_position(book, slot, volume, quote, book.contracts[position.symbol].slippage, reason)


@lean_kernel
def charge_swaps(book: Book) -> None:
    """As a bar opens, at the last prices. Swap counts in equity from now, and reaches the balance at the exit."""
    borrowed = _borrowed_share(book)
    for position in book.positions[: book.position_count]:
        contract, exposure = book.contracts[position.symbol], book.exposures[position.symbol]
        nights = bar_at(book.market.bars, position.symbol, book.bar).nights
        if position.side > 0:
            points = contract.swap_long
            share = contract.swap_long_share - contract.interest_share * borrowed * (not contract.paid_for)
        else:
            points, share = contract.swap_short, contract.swap_short_share
        value = nights * point_value(contract, exposure.rate, exposure.bid)
        swap = cents((points + share * exposure.bid) * position.volume * value)
        position.swap += swap
        exposure.swap += swap


@lean_kernel
def _borrowed_share(book: Book) -> float:
    """Of the long positions that bear interest, the share that equity does not pay for."""
    value = spent = 0.0
    for symbol, exposure in enumerate(book.exposures):
        if exposure.long_volume and book.contracts[symbol].paid_for:
            spent += deal_value(book, symbol, exposure.long_volume, exposure.bid)
        elif exposure.long_volume and book.contracts[symbol].interest_share:
            value += deal_value(book, symbol, exposure.long_volume, exposure.bid)
    return min(max(1 - (equity(book) - spent) / value, 0.0), 1.0) if value else 0.0
