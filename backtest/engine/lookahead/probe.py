"""A stretch of bars with another future."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.internals import create_dataframe_from_blocks

from backtest.data.check import PRICES
from backtest.data.clock import micros
from backtest.engine.lookahead.shocks import (
    ECHO,
    MIRROR,
    change_bars,
    change_numbers,
    fill_holes,
    move_prices,
)
from backtest.jit import Array

WARM_UP = 2000  # bars


@dataclass(frozen=True)
class Probe:
    """The bars from `start` to `stop`, of which those from each of `cuts` to its one of `ends` are changed."""

    times: Array  # of all the bars
    start: int
    stop: int
    cuts: Array
    ends: Array
    shocks: Array
    nudge: int = 0  # if not 0, prices move just enough to break ties, and each number rounds otherwise

    @classmethod
    def unchanged(cls, times: Array, start: int, stop: int) -> Self:
        return cls(times, start, stop, np.array([stop]), np.array([stop]), np.array([MIRROR]))

    def cut_at(self, cuts: Array, shocks: Array) -> Self:
        """The real bars come back soon after each cut but the last, so that the next cut has a real past."""
        ends = np.full(len(cuts), self.stop)
        ends[:-1] = cuts[:-1] + (cuts[1:] - cuts[:-1]) // 4
        return type(self)(self.times, self.start, self.stop, cuts, ends, shocks, self.nudge)

    def carried_to(self, times: Array) -> Self:
        """The same moments, for bars that open at `times`."""
        return self._at_counts(times, times.searchsorted(self.openings(self._counts())), 0)

    def openings(self, rows: Array) -> Array:
        """The times of `rows`. The row after the last never opens."""
        return np.where(rows < len(self.times), self.times.take(rows, mode="clip"), np.iinfo(np.int64).max)

    @staticmethod
    def applied_to(bars: pd.DataFrame) -> Callable[["Probe"], pd.DataFrame]:
        """For many probes of the same bars. Taking a frame apart costs more than changing its prices does."""
        floats = {name: column.to_numpy() for name, column in bars.items() if column.dtype == np.float64}
        names, columns = list(floats), list(floats.values())
        plain = bars.columns if len(names) == len(bars.columns) else pd.Index(names)
        prices = [names.index(name) for name in PRICES]
        others = [names.index(name) for name in {*names} - {*PRICES}]

        def apply(probe: Probe) -> pd.DataFrame:
            rows = slice(probe.start, probe.stop)
            if not (probe.nudge or (probe.ends > probe.cuts).any()) or probe.stop <= probe.start:
                return bars.iloc[rows]
            table, changes = np.array([column[rows] for column in columns]), probe._changes()
            opens, highs, lows, closes = (table[place] for place in prices)
            if probe._is_echo:
                sources = probe._echoed_rows()
                table[:], back = table[:, sources], sources != np.arange(len(sources))
                opens[back], closes[back] = closes[back], opens[back]
            else:
                change_bars(opens, highs, lows, closes, *changes)
                for place in others:
                    change_numbers(table[place], place, False, *changes)
            if probe.nudge:
                table[prices] *= 1 + 1e-10 * np.sin(1e9 * np.log(table[prices]))  # equal prices stay equal
                closes[-1] *= 1 + 1e-9 * probe.nudge
            changed = create_dataframe_from_blocks(
                [(table, np.arange(len(table)))], bars.index[rows], plain.view()
            )
            for name in bars.columns.difference(plain, sort=False) if len(plain) < len(bars.columns) else ():
                changed.insert(bars.columns.get_loc(name), name, probe._exchanged(bars[name].iloc[rows]))
            return changed

        return apply

    def others(
        self, closed_bars: Callable[[Array], tuple[pd.DataFrame, Array]], times: Array
    ) -> tuple[pd.DataFrame, Array]:
        """What `closed_bars(times)` gives, with the bars that close after a cut changed likewise."""
        counts = self._counts()
        others, closed = closed_bars(np.concatenate([self.times[np.maximum(counts - 1, 0)], times]))
        probe = self._at_counts(micros(others.index), closed[: len(counts)], WARM_UP)
        return Probe.applied_to(others)(probe), np.maximum(closed[len(counts) :] - probe.start, 0)

    def numbers(self, values: Array) -> Array:
        """`values` has a row for each bar, as a model's outputs do."""
        table, changes = self._columns(values), self._changes()
        if self._is_echo:
            echoed = table[:, self._echoed_rows()]
            return np.where(np.isnan(echoed), table, echoed).T
        for number, column in enumerate(table):
            change_numbers(column, number, False, *changes)
        return table.T

    def tables(self, real: Callable[[str], Array]) -> Callable[[str], Array]:
        """`real(name)` is a column of the bars, by time and symbol. Each symbol gets a future of its own."""
        changes = self._changes()

        @cache
        def closes() -> Array:
            table = self._columns(real("close"))
            for number, column in enumerate(table):
                fill_holes(column, number, *changes)
            return table

        @cache
        def moved(name: str) -> Array:
            table = closes().copy() if name == "close" else self._columns(real(name))
            for number, (column, own) in enumerate(zip(table, closes(), strict=True)):
                move_prices(column, own, name == "open", number + 1, *changes)
            return table.T

        def table(name: str) -> Array:
            if name not in PRICES or self._is_echo:
                return self.numbers(real(name))
            if name in ("open", "close"):
                return moved(name)
            extreme = np.maximum if name == "high" else np.minimum  # a mirror turns a high into a low
            return np.where(self._changed_rows()[:, None], extreme.reduce([*map(moved, PRICES)]), moved(name))

        return table

    def _columns(self, values: Array) -> Array:
        return np.array(values[self.start : self.stop].T, np.float64, order="C")

    def _exchanged(self, column: pd.Series) -> ExtensionArray:
        """A column of another type may allow only the values that it has, so they change places."""
        if self._is_echo:
            return column.array.take(self._echoed_rows())
        codes = pd.factorize(column, sort=column.dtype.kind in "biuf")[0]
        _, examples, codes = np.unique(codes, return_index=True, return_inverse=True)
        change_numbers(changed := codes.astype(float), 0, True, *self._changes())
        return column.array.take(examples[changed.astype(int)])

    @property
    def _is_echo(self) -> bool:
        return bool(self.shocks[0] == ECHO)

    def _echoed_rows(self) -> Array:
        """The row that each is taken from: after a cut, those before it, backwards and then forwards again."""
        rows = np.arange(self.stop - self.start)
        for cut, end, _ in zip(*self._changes(), strict=True):
            if 0 < cut < end:
                rows[cut:end] = np.resize(np.r_[cut - 1 : -1 : -1, :cut], end - cut)
        return rows

    def _changed_rows(self) -> Array:
        changed = np.zeros(self.stop - self.start, bool)
        for cut, end, _ in zip(*self._changes(), strict=True):
            changed[cut : max(end, 0)] = True
        return changed

    def _changes(self) -> tuple[Array, Array, Array]:
        """Counted from `start`."""
        return np.maximum(self.cuts - self.start, 0), self.ends - self.start, self.shocks

    def _counts(self) -> Array:
        return np.concatenate([[self.start, self.stop], self.cuts, self.ends])

    def _at_counts(self, times: Array, counts: Array, warm_up: int) -> Self:
        start, stop = max(counts[0] - warm_up, 0) if self.start else 0, counts[1]
        cuts, ends = counts[2:].reshape(2, -1)
        ends = np.minimum(np.maximum(ends, cuts + (self.ends > self.cuts)), stop)
        return replace(self, times=times, start=int(start), stop=int(stop), cuts=cuts, ends=ends)
