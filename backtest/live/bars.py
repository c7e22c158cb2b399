"""The bars that a live run has seen. Adding one costs the same however many there are."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.terms import Terms
from backtest.data.check import PRICES
from backtest.data.clock import DAY, Calendar, micros, stamps
from backtest.data.resample import bar_openings, resample
from backtest.engine.panel import Universe
from backtest.engine.stage import Stage, own_timeframe
from backtest.jit import Array
from backtest.live.older_bars import OlderBars

Rows = dict[str, Array]  # by column, with `time` first
NOT_AHEAD = np.zeros(0, np.int64)


class Quote(NamedTuple):
    bid: float
    ask: float


class Moment(NamedTuple):
    """What one look at the market shows."""

    time: int  # when the newest bar opened
    closed: Mapping[str, Rows]  # the bars that have closed since the last look
    opened: frozenset[str]  # the symbols whose bar at `time` has only just begun
    quotes: Mapping[str, Quote] = {}  # of the symbols that have a bar at `time`


def rows_of(bars: pd.DataFrame) -> Rows:
    return {"time": micros(bars.index)} | {str(name): column.to_numpy() for name, column in bars.items()}


def frame_of(rows: Rows) -> pd.DataFrame:
    columns = {name: values for name, values in rows.items() if name != "time"}
    return pd.DataFrame(columns, stamps(rows["time"]), copy=False)


class Growing:
    """Columns with room at their end."""

    def __init__(self, rows: Rows) -> None:
        self._columns, self._count = {name: values[:0].copy() for name, values in rows.items()}, 0
        self.add(rows)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, name: str) -> Array:
        return self._columns[name][: self._count]

    def add(self, rows: Rows) -> None:
        self._count = self._write(rows)

    def rows(self, last: int | None = None, ahead: Array = NOT_AHEAD) -> Rows:
        """At each of the times `ahead` there is one more row, in which the last price stands."""
        end = self._count
        if len(ahead):
            ends = {name: self["close" if name in PRICES else name][-1:] for name in self._columns}
            end = self._write(
                {name: value.repeat(len(ahead)) for name, value in ends.items()} | {"time": ahead}
            )
        first = max(self._count - last, 0) if last else 0
        return {name: values[first:end] for name, values in self._columns.items()}

    def _write(self, rows: Rows) -> int:
        end = self._count + len(rows["time"])
        for name, values in self._columns.items():
            kind = np.result_type(values, rows[name])
            if end > len(values) or kind != values.dtype:
                self._columns[name] = np.empty(2 * end + 1024, kind)
                self._columns[name][: self._count] = values[: self._count]
            self._columns[name][self._count : end] = rows[name]
        return end


class Resampled(Growing):
    """Coarser bars, of which the last may still be forming."""

    def __init__(self, finest: Growing, length: int, calendar: Calendar) -> None:
        self._finest, self._length, self._calendar = finest, length, calendar
        super().__init__(rows_of(resample(frame_of(finest.rows()), length, calendar)))

    def openings(self, times: Array) -> Array:
        """Of the bars in which these new `times` lie."""
        # A stock's day is told from the hours that it keeps.
        earlier = self._finest["time"][-2000 if self._calendar == "stocks" else -1 :]
        return bar_openings(np.append(earlier, times), self._length, self._calendar)[len(earlier) :]

    def merge(self, finer: Rows) -> None:
        for row, opening in enumerate(self.openings(finer["time"])):
            if opening > self["time"][-1]:
                self.add(
                    {name: finer[name][row : row + 1] for name in self._columns} | {"time": opening[None]}
                )
                continue
            for name in self._columns.keys() - {"time", "open"}:
                last, value = self[name][-1:], finer[name][row]
                if name in _MERGED:
                    last[0] = _MERGED[name](last[0], value)
                elif not pd.isna(value):
                    last[0] = value


_MERGED: dict[str, Any] = {"high": max, "low": min, "volume": lambda total, more: np.nansum([total, more])}


class SeenBars:
    def __init__(
        self, history: Mapping[str, pd.DataFrame], terms: Terms, older: OlderBars | None = None
    ) -> None:
        self.older, self.ended = older or OlderBars(), set[str]()  # the symbols that the broker has delisted
        self.finest = {symbol: Growing(rows_of(bars)) for symbol, bars in history.items()}
        self.terms, self._resampled = terms, dict[tuple[str, int], Resampled]()

    def add(self, symbol: str, rows: Rows) -> None:
        for (own, _), coarser in self._resampled.items():
            if own == symbol:
                coarser.merge(rows)
        self.finest[symbol].add(rows)

    def resampled(self, symbol: str, length: int) -> Resampled:
        if (symbol, length) not in self._resampled:
            calendar = self.terms.instruments[symbol].calendar
            self._resampled[symbol, length] = Resampled(self.finest[symbol], length, calendar)
        return self._resampled[symbol, length]

    def frames(self, ahead: Array) -> dict[str, pd.DataFrame]:
        return {symbol: frame_of(bars.rows(ahead=ahead)) for symbol, bars in self.finest.items() if len(bars)}


class Chart:
    """The seen bars at one strategy's timeframe."""

    def __init__(self, seen: SeenBars, model: Stage, start: int, warm_up: int | None) -> None:
        """It trades the symbols of the `model` stage, from the bars that open at `start`."""
        self.seen, self.start, self.symbols, self.timeframe = seen, start, model.symbols, model.timeframe
        self._model, self.warm_up = model, warm_up
        self._terms, self._last = model.terms, dict[tuple[str, int], pd.DataFrame]()
        self._as_given = {one for one in self.symbols if model.bars[one] is model.finest[one]}
        self._given_lengths = {
            one: own_timeframe(bars) for one, bars in model.finest.items() if len(bars) > 2
        }
        self._others: set[tuple[str, int]] = set()

    @cached_property
    def on_one_grid(self) -> bool:
        return Universe(self._model).on_one_grid

    def bars(self, symbol: str) -> Growing:
        finest = self.seen.finest[symbol]
        return (
            finest
            if symbol in self._as_given or not len(finest)
            else self.seen.resampled(symbol, self.timeframe)
        )

    def opening(self, symbol: str, time: int) -> int:
        """Of the bar in which a new finer one lies."""
        bars = self.bars(symbol)
        return int(bars.openings(np.array([time]))[0]) if isinstance(bars, Resampled) else time

    def has_closed(self, symbol: str, time: int) -> bool:
        """Whether a bar to decide on was the last before the finer one that opens at `time`."""
        times = self.bars(symbol)["time"]
        return len(times) > 0 and self.start <= times[-1] < self.opening(symbol, time)

    def opened_since(self, symbol: str, since: int, now: int) -> int:
        """How many bars have opened after `since`, up to the finer one that opens `now`."""
        times = self.bars(symbol)["time"]
        forming = self.opening(symbol, now) > max(since, times[-1])
        return int(len(times) - times.searchsorted(since, "right") + forming)

    def stage_at(self, now: int, opened: Collection[str]) -> Stage:
        """From the start, with a bar `now` for those that have `opened`, and one long after for all that go on."""
        ahead = {
            symbol: np.array([now] * (symbol in opened) + [self._much_later(symbol, now)])
            for symbol, bars in self.seen.finest.items()
            if (symbol in self.symbols or len(bars)) and symbol not in self.seen.ended
        }
        return self.stage(self.start, ahead)

    def stage(self, start: int, ahead: Mapping[str, Array] = {}) -> Stage:
        """With all the bars that have closed. A symbol has one more at each of its times `ahead`."""
        finest = {symbol: self._finest(symbol, ahead.get(symbol, NOT_AHEAD)) for symbol in self.seen.finest}
        symbols = [one for one in self.symbols if len(self.seen.finest[one]) or one in ahead]
        own = {(symbol, self.timeframe): self.bars(symbol) for symbol in symbols}
        # Timeframes that the strategy asked of the last stage are kept up from now on.
        self._others |= {key for key in self._last if key not in own and len(self.seen.finest[key[0]])}
        self._last = {}
        for key, bars in ({key: self.seen.resampled(*key) for key in self._others} | own).items():
            symbol, times = key[0], ahead.get(key[0], NOT_AHEAD)
            if isinstance(bars, Resampled):
                coming = np.unique(bars.openings(times)) if len(times) else times
                self._last[key] = frame_of(bars.rows(ahead=coming[coming > bars["time"][-1]]))
            elif symbol in self._as_given:
                self._last[key] = finest[symbol]
            else:
                self._last[key] = resample(finest[symbol], key[1], self._terms.instruments[symbol].calendar)
        stage = Stage(finest, symbols, start, self.timeframe, self._terms, self._last, self._model.named)
        stage.given_lengths = self._given_lengths
        return self.seen.older.shown_on(stage)

    def _much_later(self, symbol: str, now: int) -> int:
        """A time of day at which the symbol trades, beyond every bar that has begun."""
        times = self.seen.finest[symbol]["time"]
        usual = int(times[-1] if len(times) else micros(self._model.finest[symbol].index)[0])
        return usual - (usual - now - 2 * self.timeframe) // DAY * DAY

    def _finest(self, symbol: str, ahead: Array) -> pd.DataFrame:
        """A symbol that is yet to be listed has only bars that have not closed, and so are never read."""
        if len(bars := self.seen.finest[symbol]):
            return frame_of(bars.rows(ahead=ahead))
        first = self._model.finest[symbol].iloc[:1]
        return first.iloc[[0] * len(ahead)].set_axis(stamps(ahead)) if len(first) and len(ahead) else first
