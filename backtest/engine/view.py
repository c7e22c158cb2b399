"""A stage whose strategy is shown other bars: fewer, or more. The market that fills it is the same."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.data.resample import closing_times
from backtest.engine.stage import Stage
from backtest.jit import Array

Change = Callable[[str, int, pd.DataFrame], pd.DataFrame]  # of a symbol's bars of one length


class View(Stage):
    def __init__(
        self, whole: Stage, change: Change, symbols: list[str] | None = None, start: int | None = None
    ) -> None:
        """`change` may drop bars at either end, and add some before the first."""
        self._whole, self._change = whole, change
        self.shown: dict[tuple[str, int], pd.DataFrame] = {}  # all that has been asked for
        start = whole.start if start is None else start
        super().__init__(whole.finest, symbols or whole.symbols, start, whole.timeframe, whole.terms)
        self.named, self.given_lengths, self.on_one_grid = whole.named, whole.given_lengths, whole.on_one_grid

    def bars_of(self, symbol: str, length: int) -> pd.DataFrame:
        if (symbol, length) not in self.shown:
            self.shown[symbol, length] = self._change(symbol, length, self._whole.bars_of(symbol, length))
        return self.shown[symbol, length]

    def _closings(self, symbol: str, length: int) -> Array:
        ours, theirs = (micros(one.bars_of(symbol, length).index) for one in (self, self._whole))
        if not len(ours):
            return ours
        added, dropped = int(ours.searchsorted(theirs[0])), int(theirs.searchsorted(ours[0]))
        earlier = closing_times(ours[:added], length, self.instruments[symbol].calendar)
        kept = self._whole.closings(symbol, length)[dropped : dropped + len(ours) - added]
        return np.append(np.minimum(earlier, ours[1 : added + 1]), kept)


def window(whole: Stage, start: int, end: int | None = None, symbols: list[str] | None = None) -> View:
    """With the bars, of every symbol and timeframe, that open from `start` and before `end`."""

    def cut(symbol: str, length: int, bars: pd.DataFrame) -> pd.DataFrame:
        times = micros(bars.index)
        low = max(min(int(times.searchsorted(start)), len(times) - 1), 0)
        high = len(times) if end is None else int(times.searchsorted(end))
        # A symbol that has ended, or is yet to be listed, stays among those that are traded.
        return bars.iloc[low : max(high, low + 1, int(times.searchsorted(whole.start)) + 1)]

    return View(whole, cut, symbols)
