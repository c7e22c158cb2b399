"""The raw numbers that a strategy reads about its own account."""

from enum import IntEnum

import numpy as np

from backtest.broker.book import Book
from backtest.broker.market import bar_at, opening_row
from backtest.broker.valuation import cents, equity, position_profit, profit_at, rate_at
from backtest.data.clock import DAY, SECOND
from backtest.jit import Array, kernel, wide


class Line(IntEnum):
    """The columns of a statement. Money is in account currency; lots and profits are the symbol's own."""

    BALANCE = 0
    EQUITY = 1
    PREVIOUS_BALANCE = 2  # at the previous statement
    PREVIOUS_EQUITY = 3
    LONG_LOTS = 4
    SHORT_LOTS = 5
    LONG_PROFIT = 6
    SHORT_PROFIT = 7
    AGED_PROFIT = 8  # the sum over positions of abs(profit) * seconds held
    SPREAD = 9  # points
    DAY = 10  # since 1970, of the last closed bar's opening; split from the second so that float32 is exact
    SECOND = 11


@kernel
def write_statement(book: Book, symbol: int, statements: Array, row: int) -> None:
    """Fill `statements[row]`, which holds zeros, as of the close of the book's last bar."""
    line, contract, bar = statements[row], book.contracts[symbol], book.bar - 1
    market = book.market
    now = market.time[opening_row(market.bars, symbol, bar)]
    line[Line.BALANCE.value], line[Line.EQUITY.value] = book.balance / 100, equity(book) / 100
    line[Line.PREVIOUS_BALANCE.value] = statements[max(row - 1, 0), Line.BALANCE.value]
    line[Line.PREVIOUS_EQUITY.value] = statements[max(row - 1, 0), Line.EQUITY.value]
    line[Line.LONG_LOTS.value] = book.exposures[symbol].long_volume * contract.lot_step
    line[Line.SHORT_LOTS.value] = book.exposures[symbol].short_volume * contract.lot_step
    for position in book.positions[: book.position_count]:
        if position.symbol == symbol:
            profit = position_profit(book, position) / 100
            opened = opening_row(market.bars, symbol, wide(book.deals[position.ticket].bar))
            age = (now - market.time[opened]) / SECOND
            line[Line.LONG_PROFIT.value if position.side > 0 else Line.SHORT_PROFIT.value] += profit
            line[Line.AGED_PROFIT.value] += abs(profit) * age
    line[Line.SPREAD.value] = bar_at(market.bars, symbol, bar).spread
    line[Line.DAY.value], line[Line.SECOND.value] = now // DAY, now % DAY // SECOND


@kernel
def position_profits(book: Book, positions: Array, bar: int, rounded: bool) -> Array:
    """At the close of `bar`, which may be a quiet one ahead."""
    profits = np.empty(len(positions))
    for slot, position in enumerate(positions):
        contract, quote = book.contracts[position.symbol], bar_at(book.market.bars, position.symbol, bar)
        price = wide(quote.close + (0 if position.side > 0 else quote.spread))
        profit = profit_at(contract, position, price, rate_at(book, contract, bar))
        profits[slot] = (cents(profit) if rounded else profit) / 100
    return profits
