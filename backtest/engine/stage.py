"""One period of trading: the bars that a strategy decides on, and the market that fills it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.broker.advance import advance, close_out
from backtest.broker.book import Account, Book, open_book
from backtest.broker.costs import Costs
from backtest.broker.ledger import Ledger
from backtest.broker.market import Market, build_market, rates_at, round_trip
from backtest.broker.records import Fills
from backtest.data.clock import bar_length, micros, timeframe_name
from backtest.data.instruments import Instrument
from backtest.data.resample import resample
from backtest.errors import InputError
from backtest.jit import Array


@dataclass(frozen=True)
class Stage:
    """It holds no bar after the period, so nothing that it is handed to can see one."""

    finest: Mapping[str, pd.DataFrame]  # the bars as given, warm-up included
    start: int  # the time at which trading begins
    timeframe: int | None  # the length of a decision bar, if not that of the bars
    instruments: Mapping[str, Instrument]
    account: Account
    costs: Costs
    fills: Fills

    @cached_property
    def symbols(self) -> list[str]:
        return list(self.finest)

    @cached_property
    def bars(self) -> dict[str, pd.DataFrame]:
        """What the strategy sees, warm-up included."""
        return {symbol: self._decision_bars(symbol) for symbol in self.finest}

    @cached_property
    def market(self) -> Market:
        traded = {
            symbol: bars.iloc[np.searchsorted(micros(bars.index), self.start) :]
            for symbol, bars in self.finest.items()
        }
        return build_market(traded, self.instruments, self.costs, self.account.currency)

    def first_row(self, symbol: str) -> int:
        """The first of the symbol's `bars` that is not warm-up."""
        return int(np.searchsorted(micros(self.bars[symbol].index), self.start))

    def fill_bars(self, symbol: str, rows: Array) -> Array:
        """The market bar that opens next after each of `rows` closes, or the market's length if none does."""
        decisions, finest = micros(self.bars[symbol].index), micros(self.finest[symbol].index)
        following = np.minimum(rows + 1, len(decisions) - 1)
        if len(finest) != len(decisions):
            following = np.searchsorted(finest, decisions[following])
        bars = np.searchsorted(self.market.time, finest[following])
        return np.where(rows + 1 < len(decisions), bars, len(self.market.time))

    def round_trip_costs(self, symbol: str) -> Array:
        """For each of `bars`, the move in price that would pay for a trade, as known at its close."""
        rows, costs = (
            np.arange(self.first_row(symbol), len(self.bars[symbol])),
            np.full(len(self.bars[symbol]), np.inf),
        )
        costs[rows] = round_trip(self.market, self.symbols.index(symbol), self.fill_bars(symbol, rows) - 1)
        return costs

    def lot_value(self, symbol: str) -> float:
        """In account currency, what one lot earns when the price rises by 1, as the period starts."""
        rate = rates_at(self.market, self.symbols.index(symbol), np.array([0]))[0]
        return float(rate * self.instruments[symbol].contract)

    def open_book(self, first: int = 0, last: int | None = None) -> Book:
        last = len(self.market.time) if last is None else last
        return open_book(self.market, self.account, self.fills, first, last)

    def finish(self, book: Book, instructions: Array) -> Ledger:
        """Trade to the book's last bar and close what is open."""
        advance(self.market, book, instructions, len(self.market.time))
        close_out(book)
        return Ledger(self.market, book, self.symbols)

    def _decision_bars(self, symbol: str) -> pd.DataFrame:
        bars = self.finest[symbol]
        if self.timeframe is None or self.timeframe == (length := bar_length(micros(bars.index))):
            return bars
        if self.timeframe % length:
            wanted, given = timeframe_name(self.timeframe), timeframe_name(length)
            raise InputError(
                f"data.timeframe: {wanted} bars cannot be made from the {given} bars of {symbol}."
            )
        return resample(bars, self.timeframe, self.instruments[symbol].calendar)
