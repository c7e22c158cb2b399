"""A fold's own bars, traded on the market of the whole walk-forward."""

import pandas as pd

from backtest.data.clock import micros
from backtest.engine.stage import Stage
from backtest.jit import Array


class Stretch(Stage):
    _since: int | None = None

    def __init__(self, stage: Stage, whole: Stage, end: int, warm_up: int | None = None) -> None:
        """Its strategy sees `warm_up` bars before the fold's first, or else all of them."""
        vars(self).update(vars(stage), market=whole.market, listed=whole.listed, day_ends=whole.day_ends)
        self.numbers = {name: whole.numbers[name] for name in self.symbols}
        self._alone, self._whole, self.account, self.end, self.warm_up = stage, whole, whole, end, warm_up
        self._known_closings = {}
        if warm_up:
            self._since = min(
                int(micros(own.index)[max(stage.first_row(name) - warm_up, 0)])
                for name, own in stage.bars.items()
            )
        # The `end` may fall inside a bar, as midnight does in a day of FX. That bar is this stretch's, whole.
        self.bars = {name: self._cut(whole.bars[name], end) for name in stage.bars}
        self._first_rows = {name: self._rows(own, self.start).stop for name, own in self.bars.items()}
        self._closed = max(end, *(int(micros(own.index)[-1]) + self.timeframe for own in self.bars.values()))
        self.finest = {name: self._cut(own, self._closed) for name, own in whole.finest.items()}
        self.extent = *self.extent[:-1], tuple(map(len, self.finest.values()))

    def openings(self, symbol: str) -> Array:
        first = self._alone.first_row(symbol) - self._whole.first_row(symbol)
        return self._whole.openings(symbol)[first:][: len(self.bars[symbol]) - self.first_row(symbol) + 1]

    def bars_from(self, symbol: str, times: Array) -> Array:
        return self._whole.bars_from(symbol, times)

    def lot_value(self, symbol: str) -> float:
        return self._alone.lot_value(symbol)

    def _length_of(self, symbol: str, timeframe: str | None) -> int:
        return self._whole._length_of(symbol, timeframe)

    def bars_of(self, symbol: str, length: int) -> pd.DataFrame:
        return self._cut(self._whole.bars_of(symbol, length), self._closed)

    def _closings(self, symbol: str, length: int) -> Array:
        return self._whole.closings(symbol, length)[
            self._rows(self._whole.bars_of(symbol, length), self._closed)
        ]

    def _cut(self, bars: pd.DataFrame, end: int) -> pd.DataFrame:
        return bars.iloc[self._rows(bars, end)]

    def _rows(self, bars: pd.DataFrame, end: int) -> slice:
        """Those that open before `end`. After a `warm_up`, from the one that is open as that begins."""
        times = micros(bars.index)
        first = 0 if self._since is None else max(int(times.searchsorted(self._since, "right")) - 1, 0)
        return slice(first, int(times.searchsorted(end)))
