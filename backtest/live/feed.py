"""A terminal's bars and quotes, checked against the clock."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import HOUR, MINUTE, SECOND, Calendar, stamp
from backtest.errors import InputError
from backtest.live.bars import Moment, Quote, Rows, frame_of
from backtest.live.older_bars import OlderBars
from backtest.live.terminal import CLOCK_ERROR, MOST_BARS, TIMEFRAMES, Disconnected, Halt, Terminal, now

_LATE = 2 * MINUTE  # after its close, a bar is missed
_STALE = 3 * MINUTE  # of ticks without their bar
_STEPS = (MINUTE, 5 * MINUTE, HOUR)
_OLD_TICKS = 3  # in a row mean a wrong clock. One may be the last before the market closed.


def step_for(timeframe: int) -> int:
    """The finest bars of which the terminal keeps a few thousand of the timeframe's worth."""
    if timeframe % MINUTE:
        raise InputError("data.timeframe: the terminal has no bars shorter than a minute.")
    return max(step for step in _STEPS if timeframe % step == 0 and (step == MINUTE or 6 * step <= timeframe))


class TerminalFeed:
    def __init__(self, terminal: Terminal, symbols: list[str], step: int) -> None:
        self._terminal, self.step = terminal, step
        self._points = {symbol: terminal.symbol(symbol).point for symbol in symbols}
        self.last_closed = dict.fromkeys(symbols, 0)
        self.forming = dict.fromkeys(symbols, 0)
        self._ticks: dict[str, Any] = {}
        self._looked_at, self._old_ticks, self._behind_since = 0, 0, dict[str, int]()
        self._cut_short: list[
            str
        ] = []  # the symbols of which the broker has earlier bars than `history` gave
        self.is_moving = False  # a fresh tick has shown that the time zone is right

    @property
    def expects_a_bar(self) -> bool:
        """Whether the forming bar is just about over."""
        return -SECOND < now() - max(self.forming.values()) - self.step < 10 * SECOND

    def read_ticks(self) -> None:
        for symbol in self._points:
            tick, last = self._terminal.ask("symbol_info_tick", symbol), self._ticks.get(symbol)
            age, self._ticks[symbol] = now() - self._terminal.utc(tick.time_msc), tick
            if last and last.time_msc != tick.time_msc:
                self._old_ticks = 0 if age <= CLOCK_ERROR else self._old_ticks + 1
                self.is_moving |= age <= CLOCK_ERROR
            if age < -CLOCK_ERROR or self._old_ticks >= _OLD_TICKS * len(self._points):
                raise self._terminal.wrong_clock(tick)

    def history(self, span: int | None) -> dict[str, pd.DataFrame]:
        """The closed bars that the terminal has: all of them, or enough to last `span`."""
        bars = {}
        for symbol in self._points:
            rows, is_cut_short = self._downloaded(symbol, self.step, span)
            if len(rows["time"]) < 3:
                raise InputError(f"The terminal has no bars of {symbol} yet. Open its chart, and try again.")
            bars[symbol] = frame_of(rows).iloc[:-1]
            self.last_closed[symbol], self.forming[symbol] = rows["time"][-2:].tolist()
            self._cut_short += [symbol] * is_cut_short
        return bars

    def older_bars(
        self, history: Mapping[str, pd.DataFrame], calendars: Mapping[str, Calendar], span: int | None
    ) -> OlderBars:
        """Where the `history` is cut short, it goes on in ever coarser bars."""
        older = OlderBars(whole_from=dict.fromkeys(self._cut_short))
        for symbol in self._cut_short:
            for length in (one for one in TIMEFRAMES if one > self.step):
                rows, is_cut_short = self._downloaded(symbol, length, span)
                coarser = frame_of(rows).iloc[:-1]
                if not len(coarser) or not older.add(
                    symbol, length, coarser, history[symbol], calendars[symbol]
                ):
                    break
                if not is_cut_short:
                    older.whole_from[symbol] = length
                    break
        return older

    def look(self) -> Moment:
        self._terminal.check_same_account()
        self.read_ticks()
        ticked = {symbol: self._terminal.utc(tick.time_msc) for symbol, tick in self._ticks.items()}
        ahead = [one for one, at in ticked.items() if at >= self.forming[one] + self.step]
        fresh = {symbol: self._new_rates(symbol) for symbol in self._points} if ahead else {}
        forming = self.forming | {
            one: int(rows["time"][-1]) for one, rows in fresh.items() if len(rows["time"])
        }
        newest, closed = max(forming.values()), {}
        self._refuse_stale(ticked, forming)
        for symbol, rows in fresh.items():
            if (over := (rows["time"] > self.last_closed[symbol]) & (rows["time"] < newest)).any():
                closed[symbol] = {name: values[over] for name, values in rows.items()}
                self.last_closed[symbol] = int(closed[symbol]["time"][-1])
        quoted = [
            one
            for one in forming
            if forming[one] == newest and now() - ticked[one] <= CLOCK_ERROR + self.step
        ]
        # After an outage, the bar that closed last may be long gone.
        watched = now() - self._looked_at <= _LATE
        opened = [
            one for one in quoted if 0 < self.forming[one] < newest and (watched or now() - newest <= _LATE)
        ]
        quotes = {symbol: Quote(self._ticks[symbol].bid, self._ticks[symbol].ask) for symbol in quoted}
        self.forming, self._looked_at = forming, now()
        return Moment(newest, closed, frozenset(opened), quotes)

    def _refuse_stale(self, ticked: Mapping[str, int], forming: Mapping[str, int]) -> None:
        for symbol, opening in forming.items():
            when = f"The newest bar of {symbol} opens at {stamp(opening):%Y-%m-%d %H:%M} UTC"
            if opening > now() + CLOCK_ERROR:
                raise Halt(f"{when}, which is in the future. Check --timezone and this machine's clock.")
            if ticked[symbol] < opening + self.step:
                self._behind_since.pop(symbol, None)
            elif ticked[symbol] - self._behind_since.setdefault(symbol, ticked[symbol]) > _STALE:
                raise Halt(
                    f"{when}, and its ticks go on, so the terminal's bars are stale. Restart the terminal."
                )

    def _new_rates(self, symbol: str) -> Rows:
        for count in (3, 100, MOST_BARS, None):
            rows, is_cut_short = self._rates(symbol, self.step, count)
            if len(rows["time"]) and rows["time"][0] <= self.last_closed[symbol]:
                return rows
        if len(rows["time"]) and (is_cut_short or rows["time"][0] > self.last_closed[symbol] + 100 * HOUR):
            raise Halt(
                f"The terminal's bars of {symbol} do not reach back to this run's last. Raise 'Max bars in "
                "chart' in its options and restart it, or name a new --out."
            )
        return rows

    def _downloaded(self, symbol: str, length: int, span: int | None) -> tuple[Rows, bool]:
        """The terminal's first answers are short while it downloads."""
        most, count = span and max(span // length, MOST_BARS), 0
        rows, is_cut_short = self._rates(symbol, length, most)
        while len(rows["time"]) > count + 2 and not is_cut_short:
            time.sleep(0.2)
            count, (rows, is_cut_short) = len(rows["time"]), self._rates(symbol, length, most)
        return rows, is_cut_short

    def _rates(self, symbol: str, length: int, most: int | None) -> tuple[Rows, bool]:
        """The newest bars, and whether `most` or the terminal's "Max bars in chart" has cut them short."""
        limit = self._terminal.ask("terminal_info").maxbars - 1
        limit, pages = min(most or limit, limit), list[Any]()
        for start in range(0, limit, MOST_BARS):
            count = min(limit - start, MOST_BARS)
            try:
                pages.append(
                    self._terminal.ask("copy_rates_from_pos", symbol, TIMEFRAMES[length], start, count)
                )
            except Disconnected:
                if not pages:
                    raise
                self._terminal.account()  # if the link is up, there are no earlier bars
                break
            if len(pages[-1]) < count:
                break
        # A bar that opens meanwhile makes two pages overlap, and `rows` drops what comes twice.
        rows = self._terminal.rows(np.concatenate(pages[::-1]), self._points[symbol])
        return rows, sum(map(len, pages)) >= limit
