"""One period of trading: the bars that a strategy decides on, and the market that fills it."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.broker.advance import Curve, finish
from backtest.broker.book import Book, logs, open_book
from backtest.broker.ledger import Ledger, Logs
from backtest.broker.market import SPREAD, Listing, Market, build_market, openings_of, rates_at, round_trip
from backtest.broker.terms import Terms
from backtest.data.check import holds_ticks
from backtest.data.clock import (
    DAY,
    DAYS_A_YEAR,
    MINUTE,
    MONTH,
    WEEK,
    Calendar,
    bar_length,
    closings_of,
    day_ends,
    micros,
    stamp,
    timeframe_length,
    timeframe_name,
)
from backtest.data.instruments import Instrument
from backtest.data.resample import closing_times, resample
from backtest.errors import InputError, suggest
from backtest.jit import Array, frozen, kernel, lean_kernel


class EmptyPeriod(InputError):
    pass


class Stage:
    """It holds no bar after the period, so nothing that it is handed to can see one."""

    members: Mapping[str, "Stage"] = {}  # of a portfolio, each on this market
    account: "Stage | None" = None  # of a fold, the longer stage on whose account it trades
    end: int | None = None  # of a fold, when the next takes over
    warm_up: int | None = None  # of a fold, how many earlier bars its strategy sees, if not all
    is_steady = False  # of a fold, whether every fold has the same strategy
    given_lengths: Mapping[str, int] = {}  # of the finest bars, stated where too few have come to tell
    on_one_grid: bool | None = None  # whether all bars open together, stated where too few have to tell

    def __init__(
        self,
        finest: Mapping[str, pd.DataFrame],
        symbols: list[str],
        start: int,
        timeframe: int,
        terms: Terms,
        resampled: dict[tuple[str, int], pd.DataFrame] | None = None,
        named: list[str] | None = None,
        converters: Mapping[str, pd.DataFrame] = {},
    ) -> None:
        """`finest` is the bars as given, with warm-up and context. `symbols` trade from the time `start`.

        `resampled` has bars that are already made, by symbol and length, and gains those that are made here.
        `named` are all the run's symbols, of which some may have no bars in this period. `converters` are longer
        bars of pairs, for the broker alone, since a rate is needed from the very start.
        """
        self.finest, self.start, self.timeframe = finest, start, timeframe
        self.terms, self.instruments, self.named = terms, terms.instruments, named or symbols
        self._resampled = {} if resampled is None else resampled
        bars = {symbol: self.bars_of(symbol, timeframe) for symbol in symbols}
        rows = {symbol: int(micros(own.index).searchsorted(start)) for symbol, own in bars.items()}
        self._first_rows = {symbol: row for symbol, row in rows.items() if row < len(bars[symbol])}
        if not self._first_rows:
            raise EmptyPeriod(
                f"No {timeframe_name(timeframe)} bar of {symbols[0]} opens in the period, so it is empty."
            )
        self.symbols = list(self._first_rows)
        self.bars = {symbol: bars[symbol] for symbol in self.symbols}  # what a strategy sees
        self.extent = start, timeframe, tuple(symbols), tuple(map(len, finest.values()))  # within one dataset
        self.calendar = main_calendar(terms.instruments[symbol] for symbol in self.symbols)
        self._trade_on(
            build_market({**finest, **converters}, listings := self._listings(0), terms), listings, 0
        )

    def _listings(self, owner: int) -> list[Listing]:
        """In order of name, as symbols are served, so that the order in which they were given does not matter."""
        return [
            Listing(owner, symbol, self.start, micros(self.bars[symbol].index)[row:])
            for symbol, row in sorted(self._first_rows.items())
        ]

    def _trade_on(self, market: Market, listings: list[Listing], owner: int) -> None:
        self.market, self.listed = market, [one.symbol for one in listings]
        self.numbers = {one.symbol: number for number, one in enumerate(listings) if one.owner == owner}
        self.day_ends = np.unique(market.time.searchsorted(day_ends(self.calendar, market.time).ends))

    @cached_property
    def days_a_year(self) -> int:
        """How many of the run's daily returns make a year. On weekly bars, each is a week's."""
        if (
            self.timeframe > DAY
            and (length := min(own_timeframe(self.finest[one]) for one in self.symbols)) > DAY
        ):
            span = int(self.market.time[-1] - self.market.time[0]) + length
            return max(round(np.count_nonzero(self.day_ends) * 365.25 * DAY / span), 1)
        return DAYS_A_YEAR[self.calendar]

    @property
    def years(self) -> float:
        """From the opening of its first bar to the close of its last."""
        time, length = self.market.time, bar_length(self.market.time)
        years = (int(time[-1] - time[0]) + length) / (365.25 * DAY)
        return round(12 * years) / 12 if length == MONTH else years

    def part(self, symbols: list[str], start: pd.Timestamp) -> "Stage":
        """The same bars, with those of `symbols` that have any from `start` trading from then."""
        trading = [symbol for symbol in symbols if self.finest[symbol].index[-1] >= start]
        return Stage(
            self.finest, trading, start.value // 1000, self.timeframe, self.terms, self._resampled, self.named
        )

    def without(self, symbols: Collection[str]) -> "Stage":
        """The same market, for a strategy that leaves `symbols` alone."""
        if not symbols:
            return self
        rest = copy(self)
        rest.symbols = [symbol for symbol in self.symbols if symbol not in symbols]
        return rest

    def on(self, market: Market) -> "Stage":
        """The same bars, on a `market` that has fewer ticks."""
        other = copy(self)
        other._trade_on(market, self._listings(0), 0)
        return other

    @property
    def parts(self) -> list["Stage"]:
        """Its members, or else itself."""
        return list(self.members.values()) or [self]

    @property
    def owners(self) -> list[str]:
        """In a portfolio, the member that each of `listed` belongs to."""
        return [name for name, member in self.members.items() for _ in member.numbers]

    def first_and_last(self) -> dict[str, str]:
        first, last = (stamp(time).isoformat() for time in self.market.time[[0, -1]])
        return {"first_bar": first, "last_bar": last}

    def own_bars(self) -> range:
        """The market's bars that it trades. A fold has only some of them."""
        first, last = self.market.time.searchsorted([self.start, self.end or self.market.time[-1] + 1])
        return range(first, last)

    def first_row(self, symbol: str) -> int:
        """The first of the symbol's `bars` that is not warm-up."""
        return self._first_rows[symbol]

    def openings(self, symbol: str) -> Array:
        """The market bar at which each of the symbol's bars opens, from its `first_row`; then the market's length."""
        return openings_of(self.market, self.numbers[symbol])

    def fill_bars(self, symbol: str, rows: Array) -> Array:
        """The market bar that opens next after each of `rows` closes, or the market's length if none does."""
        return self.openings(symbol).take(rows + (1 - self.first_row(symbol)))

    def bars_from(self, symbol: str, times: Array) -> Array:
        """The first market bar in which the symbol trades at or after each of `times`, or the market's length."""
        own = micros(self.finest[symbol].index)
        rows = own.searchsorted(np.maximum(times, self.start))
        return np.where(
            rows < len(own), self.market.time.searchsorted(own.take(rows, mode="clip")), len(self.market.time)
        )

    def closed_bars(
        self, own: str, times: Array, symbol: str, timeframe: str | None
    ) -> tuple[pd.DataFrame, Array]:
        """Another symbol's or timeframe's bars, and how many have closed when the bars of `own` at `times` do."""
        length, openings = self._length_of(symbol, timeframe), micros((self.account or self).bars[own].index)
        closed = _closed_by(frozen(times, np.int64), openings, self.timeframe, self.closings(symbol, length))
        return self.bars_of(symbol, length), closed

    def stale(self, own: str, times: Array, symbol: str, timeframe: str | None) -> Array | None:
        """For the bars of `own` at `times`, whether the other symbol's next is a week overdue. None if it never is."""
        if symbol == own:
            return None
        length = self._length_of(symbol, timeframe)
        closings, patience = self.closings(symbol, length), WEEK + length
        if not len(closings) or (np.diff(closings, append=times[-1] + self.timeframe) <= patience).all():
            return None
        closed = self.closed_bars(own, times, symbol, timeframe)[1]
        return (closed > 0) & (times - closings[closed - 1] > patience)

    def bars_of(self, symbol: str, length: int) -> pd.DataFrame:
        if (symbol, length) in self._resampled:
            return self._resampled[symbol, length]
        bars = self.finest[symbol]
        given = 1 if holds_ticks(bars) else self.given_lengths.get(symbol) or bar_length(micros(bars.index))
        if length % given:  # a quiet market has minutes without a bar
            given = int(np.diff(micros(bars.index)).min(initial=given))
        if length == given or len(bars) < 2 or (given > length and are_few(bars, self._most_bars)):
            return bars
        if length % given:
            wanted, had = timeframe_name(length), timeframe_name(given)
            raise InputError(
                f"{wanted} bars cannot be made from the {had} bars of {symbol}. Choose another timeframe."
            )
        self._resampled[symbol, length] = resample(bars, length, self.instruments[symbol].calendar)
        return self._resampled[symbol, length]

    def closings(self, symbol: str, length: int) -> Array:
        """The moment at which each of the symbol's bars of that length is known."""
        if (symbol, length) not in self._known_closings:
            self._known_closings[symbol, length] = frozen(self._closings(symbol, length), np.int64)
        return self._known_closings[symbol, length]

    def _length_of(self, symbol: str, timeframe: str | None) -> int:
        if symbol not in self.finest:
            raise InputError(
                f"There are no bars for {symbol}: add it to `data.context`. {suggest(symbol, self.finest)}"
            )
        if timeframe:
            return timeframe_length(timeframe)
        return max(self.timeframe, self.given_lengths.get(symbol) or own_timeframe(self.finest[symbol]))

    def _closings(self, symbol: str, length: int) -> Array:
        bars, finest = self.bars_of(symbol, length), self.finest[symbol]
        openings, finer = micros(bars.index), micros(finest.index)
        if bars is finest:
            return closings_of(openings, length)
        # Its last finer bar may reach beyond the time at which it is due to close.
        lasts = np.append(finer.searchsorted(openings[1:]), len(finer)) - 1
        reach = finer[lasts] + (1 if holds_ticks(finest) else bar_length(finer))
        return np.maximum.accumulate(
            np.maximum(closing_times(openings, length, self.instruments[symbol].calendar), reach)
        )

    def round_trip_costs(self, symbol: str) -> Array:
        """For each of `bars`, the move in price that would pay for a trade, as known at its close."""
        costs = np.full(len(self.bars[symbol]), np.inf)
        costs[self.first_row(symbol) :] = round_trip(
            self.market, self.numbers[symbol], self.openings(symbol)[1:] - 1
        )
        return costs

    def spreads_at(self, symbol: str, rows: Array) -> Array:
        """In points, as the account reads it at the close of each of `rows`."""
        return self.market.bars[self.numbers[symbol], SPREAD, self.fill_bars(symbol, rows) - 1]

    def lot_value(self, symbol: str) -> float:
        """In account currency, what one lot earns when the price rises by 1, as the period starts."""
        rate = rates_at(self.market, self.numbers[symbol], np.array([0]))[0]
        return float(rate * self.instruments[symbol].contract)

    def open_book(self, first: int = 0, last: int | None = None, whole_curve: bool = True) -> Book:
        """Without the `whole_curve`, its ledger has all but the equity table, and comes sooner."""
        return open_book(
            self.market, self.terms, first, len(self.market.time) if last is None else last, whole_curve
        )

    def finish(self, book: Book, instructions: Array, report_late: bool = False) -> Ledger:
        """Trade to the book's last bar and close what is open. A decision on that bar has no open to fill at."""
        curve = finish(book, instructions, self.day_ends, float(self.terms.account.deposit), report_late)
        return Ledger(self.market, Logs(*logs(book)), Curve(*curve), self.listed, self.owners)

    @cached_property
    def _known_closings(self) -> dict[tuple[str, int], Array]:
        return {}

    @cached_property
    def _most_bars(self) -> int:
        return max(map(len, self.finest.values()))


@kernel
def _closed_by(times: Array, openings: Array, length: int, closings: Array) -> Array:
    """How many `closings` there have been as each bar at `times` closes, which the next of `openings` may cut short."""
    counts, following, closed, last = np.empty(len(times), np.int64), 0, 0, 2**62
    for row, time in enumerate(times):
        if time < last:
            following, closed = _bisect(openings, time), _bisect(closings, time)
        while following < len(openings) and openings[following] <= time:
            following += 1
        now = min(time + length, openings[following]) if following < len(openings) else time + length
        while closed < len(closings) and closings[closed] <= now:
            closed += 1
        counts[row], last = closed, time
    return counts


@lean_kernel
def _bisect(values: Array, value: int) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low


def main_calendar(instruments: Iterable[Instrument]) -> Calendar:
    """The one with the most days."""
    return max((instrument.calendar for instrument in instruments), key=DAYS_A_YEAR.__getitem__)


def are_few(bars: pd.DataFrame, most: int) -> bool:
    """Whether a stock has only just listed, so that the step between its daily bars may be a weekend."""
    return len(bars) < 10 < most and bar_length(micros(bars.index)) > DAY


def own_timeframe(bars: pd.DataFrame) -> int:
    return MINUTE if holds_ticks(bars) else bar_length(micros(bars.index))
