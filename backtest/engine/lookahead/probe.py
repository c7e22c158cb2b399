"""A stretch of bars with another future."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.internals import create_dataframe_from_blocks

from backtest.data.check import PRICES
from backtest.data.clock import micros
from backtest.jit import Array, kernel, lean_kernel

# The shocks. A jump is half a gap and half the first bar's body. Both it and a gap are signed.
MIRROR, JUMP, GAP = 0, 1, 2
WARM_UP = 2000  # bars
_WILDER, _CALMER = 8.0, 0.25  # mirrored moves, and those after a jump, as multiples of the real ones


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
            _change_prices(opens, highs, lows, closes, *changes)
            if probe.nudge:
                table[prices] *= 1 + 1e-10 * np.sin(1e9 * np.log(table[prices]))  # equal prices stay equal
                closes[-1] *= 1 + 1e-9 * probe.nudge
            for place in others:
                _change_numbers(table[place], *changes)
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
        table = np.array(values[self.start : self.stop].T, np.float64, order="C")
        for column in table:
            _change_numbers(column, *self._changes())
        return table.T

    def _exchanged(self, column: pd.Series) -> ExtensionArray:
        """A column of another type may allow only the values that it has, so they change places."""
        codes = pd.factorize(column, sort=column.dtype.kind in "biuf")[0] + 2.0
        _change_numbers(changed := codes.copy(), *self._changes())
        extremes = np.where(changed > codes, codes.argmax(), codes.argmin())
        return column.array.take(np.where(changed == codes, np.arange(len(codes)), extremes))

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


@kernel
def _change_prices(
    opens: Array, highs: Array, lows: Array, closes: Array, cuts: Array, ends: Array, shocks: Array
) -> None:
    """A mirror turns every move round, over any horizon. A jump crosses any threshold, and moves every average."""
    lowest, highest = _extremes(closes)
    jump = min(max(2 * (highest / lowest - 1), 0.01), 1.0)
    for number in range(len(cuts) - 1, -1, -1):  # backwards, so that each starts from a real close
        cut, shift = cuts[number], np.sign(shocks[number]) * jump
        last = closes[max(cut - 1, 0)]
        gain = -_WILDER if shocks[number] == MIRROR else _CALMER
        for row in range(cut, ends[number]):
            gap = shift / 2 if row == cut and abs(shocks[number]) == JUMP else shift
            opening, close = _moved(opens[row], last, gain, gap), _moved(closes[row], last, gain, shift)
            one, other = _moved(highs[row], last, gain, shift), _moved(lows[row], last, gain, shift)
            opens[row], closes[row] = opening, close
            highs[row], lows[row] = max(one, other, opening), min(one, other, opening)


@lean_kernel
def _moved(price: float, last: float, gain: float, shift: float) -> float:
    """A fall divides as a rise multiplies, so prices stay above zero."""
    move = gain * (price / last - 1) + shift
    return last * (1 + move) if move > 0 else last / (1 - move)


@kernel
def _change_numbers(values: Array, cuts: Array, ends: Array, shocks: Array) -> None:
    """To beyond the highest or lowest that there is, but never below zero if none is."""
    lowest, highest = _extremes(values)
    if lowest > highest:
        return
    higher, lower = 2 * highest - lowest, lowest / 2 if lowest >= 0 else 2 * lowest - highest
    for number in range(len(cuts) - 1, -1, -1):
        last = values[max(cuts[number] - 1, 0)]
        for row in range(cuts[number], ends[number]):
            rises = values[row] <= last if shocks[number] == MIRROR else shocks[number] > 0
            values[row] = higher if rises else lower


@lean_kernel
def _extremes(values: Array) -> tuple[float, float]:
    lowest, highest = np.inf, -np.inf
    for value in values:
        if (value < lowest or value > highest) and abs(value) < np.inf:
            lowest, highest = min(lowest, value), max(highest, value)
    return lowest, highest
