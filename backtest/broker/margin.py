"""What positions tie up, and the equity at which the broker closes them, in cents of the account's currency."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.market import HIGH, SPREAD
from backtest.broker.records import Record
from backtest.broker.valuation import closing_price, is_exposed, point_value
from backtest.jit import lean_kernel, narrow, wide


@lean_kernel
def margins(contract: Record, exposure: Record) -> tuple[float, float]:
    """Of a symbol's long positions, and of its short ones."""
    return _margins_at(contract, exposure, exposure.bid, exposure.spread, exposure.rate)


@lean_kernel
def _margins_at(
    contract: Record, exposure: Record, bid: int, spread: int, rate: float
) -> tuple[float, float]:
    if not (contract.marked and is_exposed(exposure)):
        return exposure.long_margin, exposure.short_margin
    long = exposure.long_volume * margin_of_a_step(contract, bid, rate)
    return long, exposure.short_volume * margin_of_a_step(contract, bid + spread, rate)


@lean_kernel
def margin_of_a_step(contract: Record, price: int, rate: float) -> float:
    return price * point_value(contract, rate, price) / contract.leverage


@lean_kernel
def margin_to_open(contract: Record, exposure: Record, side: int, volume: int, price: int) -> float:
    charged_at = closing_price(exposure, side) if contract.marked else price
    return volume * margin_of_a_step(contract, charged_at, exposure.rate)


@lean_kernel
def margin(book: Book) -> float:
    """Hedged positions are charged for the larger side alone."""
    total = 0.0
    for symbol, exposure in enumerate(book.exposures):
        total += max(margins(book.contracts[symbol], exposure))
    return total


@lean_kernel
def is_paid_for(contract: Record, side: int) -> bool:
    return contract.paid_for and side > 0


@lean_kernel
def stop_out_equity(book: Book, until: int) -> float:
    """Equity at or below this is stopped out: now, or at most in the bars before `until`, if that is later."""
    borrows = False
    for symbol, exposure in enumerate(book.exposures):
        borrows |= exposure.short_volume > 0 or (
            exposure.long_volume > 0 and not book.contracts[symbol].paid_for
        )
    if not borrows:
        return -np.inf
    total = 1e-6  # keeps an exact touch exact in floating point
    for symbol, exposure in enumerate(book.exposures):
        contract = book.contracts[symbol]
        long, short = margins(contract, exposure)
        if until > book.bar and contract.marked and is_exposed(exposure):
            long, short = _most_margins(book, symbol, until)
        total += max(contract.long_stop_out * long, book.stop_out * short)
    return total


@lean_kernel
def _most_margins(book: Book, symbol: int, until: int) -> tuple[float, float]:
    contract, bars = book.contracts[symbol], book.market.bars[symbol]
    highs, spreads = bars[HIGH][book.bar : until], bars[SPREAD][book.bar : until]
    high, spread, rate = narrow(0), narrow(0), 1.0
    for row in range(len(highs)):
        high, spread = max(high, highs[row]), max(spread, spreads[row])
    if contract.conversion >= 0:
        rate = 0.0
        for bar in range(book.bar, until):
            rate = max(rate, book.market.rates[contract.conversion, bar])
    return _margins_at(contract, book.exposures[symbol], wide(high), wide(spread), rate)


@lean_kernel
def least_equity(book: Book, until: int) -> float:
    """Equity at or below this sets off the stop-out or a loss limit. `until` is as for `stop_out_equity`."""
    return max(stop_out_equity(book, until), book.floor) if book.position_count else -np.inf
