"""Many symbols' bars in rows, and the moment at which each row is known."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.data.check import PRICES
from backtest.data.clock import DAY, HOUR, MONTH, WEEK, day_ends, distinct, micros, nearest_openings, stamps
from backtest.engine.lookahead.probe import Probe
from backtest.engine.stage import Stage
from backtest.errors import InputError, suggest
from backtest.jit import Array

NO_BAR = -1  # in place of a market bar: the symbol is not listed then, or its bar is a later fold's
EARLIER = -2  # its bar was an earlier fold's


class Panel:
    """Each column of the bars is an attribute: a frame of time by symbol, NaN where a symbol has no bar."""

    def __init__(self, index: pd.DatetimeIndex, symbols: list[str], table: Callable[[str], Array]) -> None:
        self.index, self.symbols, self._table = index, symbols, table

    def __getitem__(self, name: str) -> pd.DataFrame:
        return pd.DataFrame(self._table(name), self.index, self.symbols, copy=True)

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, self[name])

    def __len__(self) -> int:
        return len(self.index)


class Universe:
    """A stage's symbols on their common clock. A fold has the rows of its whole account, up to its own end.

    Bars that open at different times, as a pair's day and a coin's do, share the row of the nearest UTC bar.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage, self._whole, self._tables = stage, stage.account or stage, dict[str, Array]()
        self.symbols, length, traded = self._whole.named, stage.timeframe, self._whole.bars
        self._bars = [
            traded[one] if one in traded else self._whole.bars_of(one, length) for one in self.symbols
        ]
        own = [micros(bars.index) for bars in self._bars]
        times = _union(own)
        stated = self._whole.on_one_grid
        self.on_one_grid = len(own) == 1 or not _overlap(times, length) if stated is None else stated
        if not self.on_one_grid:
            times = _union(own := [nearest_openings(openings, length) for openings in own])
        self._all_times = times
        # For each symbol, the row of each of its bars.
        every = np.arange(len(times))
        self.rows = [every if np.array_equal(one, times) else times.searchsorted(one) for one in own]
        self.times = times if stage.end is None else times[: self.known.searchsorted(stage.end, "right")]
        # The account's first row.
        self.opened = min(int(rows[self._whole.first_row(symbol)]) for _, symbol, rows in self._traded())
        self.first = self.opened
        if stage.account:
            self.first = min(max(int(times.searchsorted(stage.start)), self.opened), len(self.times) - 1)

    @cached_property
    def known(self) -> Array:
        """When the last bar of each row closes."""
        length, times = self.stage.timeframe, self._all_times
        # A symbol that has no bar in a row may yet have had one, until the row's own close.
        known = times.copy() if self.on_one_grid else nearest_openings(times + length, length)
        for symbol, rows in zip(self.symbols, self.rows, strict=True):
            # A fold also has the closings of bars that open after its end, while one of its own is unfinished.
            known[rows] = np.maximum(known[rows], self._whole.closings(symbol, length)[: len(rows)])
        return np.maximum.accumulate(known)

    @cached_property
    def openings(self) -> Array:
        """When the first bar of each row opens, of those that the account trades."""
        openings = np.where(np.arange(len(self._all_times)) < self.opened, 0, np.iinfo(np.int64).max)
        for _, symbol, rows in self._traded():
            first = self._whole.first_row(symbol)
            np.minimum.at(openings, rows[first:], micros(self._whole.bars[symbol].index)[first:])
        return np.minimum.accumulate(openings[::-1])[::-1]

    def panel(self, probe: Probe | None = None, since: int = 0) -> Panel:
        """Of the rows from `since`."""

        def table(name: str) -> Array:
            return self._table(name)[since:]

        if not probe:
            return Panel(stamps(self.times[since:]), self.symbols, table)
        return Panel(stamps(self.times[since:][probe.start : probe.stop]), self.symbols, probe.tables(table))

    def average(self) -> pd.DataFrame:
        """Bars of the mean close, by which the look-ahead check places its cuts."""
        return pd.DataFrame(dict.fromkeys(PRICES, np.nanmean(self._table("close"), 1)), stamps(self.times))

    def fill_bars(self, rows: Array) -> Array:
        """[rows, symbols]: the market bar of each symbol's first open once the row is known, NO_BAR or EARLIER."""
        known, traded = self.known[rows], self.stage.own_bars()
        bars = np.full((len(rows), len(self.symbols)), NO_BAR, np.int32)
        for column, symbol, own in self._traded():
            opens = self._whole.bars_from(symbol, known)
            bars[:, column] = np.where(opens < traded.start, EARLIER, opens)
            bars[(rows < own[0]) | (opens >= traded.stop), column] = NO_BAR
        return bars

    @cached_property
    def dates(self) -> Array:
        """The trading day of each row, counted from 1970. In a fold, the row after its last has one too."""
        times, length = self._all_times[: len(self.times) + 1], self.stage.timeframe
        # A server's midnight may come an hour or two before the market's, and Tokyo's comes seven.
        inside = times + (DAY // 2 if length >= DAY else length // 8)
        ends = day_ends(self._whole.calendar, self._all_times, 3).ends
        return (ends[ends.searchsorted(inside, "right")] - DAY // 2) // DAY

    def _traded(self) -> list[tuple[int, str, Array]]:
        """The column, name and rows of each symbol that has bars in the account's period."""
        every = zip(range(len(self.symbols)), self.symbols, self.rows, strict=True)
        return [(column, symbol, rows) for column, symbol, rows in every if symbol in self._whole.bars]

    def _table(self, name: str) -> Array:
        if name not in self._tables:
            frames = self._bars
            if not any(name in bars for bars in frames):
                raise InputError(f"The bars have no column {name!r}. {suggest(name, frames[0].columns)}")
            table = np.full((len(frames), len(self._all_times)), np.nan)
            for values, rows, bars in zip(table, self.rows, frames, strict=True):
                values[rows] = _numbers(bars[name]) if name in bars else np.nan
            for members, closed, last_open in self._closed_markets:
                standing = self._table("close").T if name in PRICES[:-1] else table
                kept = standing[np.ix_(members, last_open)]
                table[np.ix_(members, closed)] = 0 * kept if name == "volume" else kept
            self._tables[name] = table[:, : len(self.times)].T
        return self._tables[name]

    @cached_property
    def _closed_markets(self) -> list[tuple[Array, Array, Array]]:
        """Each market's symbols, the rows that only other markets have, and its own last row before each.

        Its prices stand in those rows, or a weekend would spoil every window and every ranking beside a coin.
        """
        markets, times = defaultdict[tuple[str, str], list[int]](list), self.times
        for number, symbol in enumerate(self.symbols):
            terms = self._whole.instruments[symbol]
            markets[terms.calendar, terms.currency if terms.calendar == "stocks" else ""].append(number)
        found = []
        for members in markets.values() if len(markets) > 1 else ():
            if not len(own := _union([self.rows[number] for number in members])):
                continue
            closed = np.setdiff1d(np.arange(own[0], len(times)), own, assume_unique=True)
            last_open = own[own.searchsorted(closed) - 1]
            recent = times[closed] - times[last_open] <= WEEK + self.stage.timeframe
            found.append((np.array(members), closed[recent], last_open[recent]))
        return found


def _numbers(column: pd.Series) -> Array:
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(
            f"A panel holds numbers, and the column {column.name!r} has others. Give each of its values a number."
        ) from None


def _union(clocks: list[Array]) -> Array:
    longest = max(clocks, key=len)
    others = [times for times in clocks if not np.array_equal(times, longest)]
    return distinct(longest, *others) if others else longest


def _overlap(openings: Array, length: int) -> bool:
    """Whether one bar opens inside another. A change of the clocks takes an hour from a long bar."""
    shortest = length if length <= 2 * HOUR else (28 * DAY if length == MONTH else length) - HOUR
    return bool((np.diff(openings) < shortest).any())
