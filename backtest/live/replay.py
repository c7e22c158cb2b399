"""Recorded bars as a live market, and the simulator as its account."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from backtest.api.fitting import Fitted
from backtest.broker.ledger import Ledger
from backtest.broker.market import CLOSED, EVENTS
from backtest.data.check import holds_ticks
from backtest.data.clock import bar_length, micros
from backtest.engine.runtime import Runtime
from backtest.engine.simulator import SimulatedVenue, Simulator
from backtest.engine.stage import Stage
from backtest.live.bars import Chart, Moment, SeenBars, rows_of
from backtest.live.loop import Loop


class SimulatedAccount:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._venues = stage, list[SimulatedVenue]()
        self._simulator = Simulator(stage.open_book(), stage)

    def venue(self, stage: Stage, chart: Chart, symbol: str) -> SimulatedVenue:
        self._venues.append(SimulatedVenue(self._simulator, stage, symbol))
        return self._venues[-1]

    def close_bars(self, moment: Moment) -> None:
        self._simulator.catch_up(bar := int(self._stage.market.time.searchsorted(moment.time)))
        for venue in self._venues:
            venue.bar = bar

    def trade(self, moment: Moment) -> None:
        """What was sent is filled as the simulator next catches up."""

    def finish(self) -> Ledger:
        return self._stage.finish(self._simulator.book, self._simulator.take_unsent())


def replay(fitted: Fitted, stage: Stage, runtime: Runtime, warm_up: int | None) -> Ledger:
    """Trade the stage, showing it one bar at a time."""
    start, bars = stage.start, stage.finest
    account = SimulatedAccount(stage)
    closings = {symbol: _closings(own, symbol in stage.listed) for symbol, own in bars.items()}
    history = {
        symbol: own.iloc[: closings[symbol].searchsorted(start, "right")] for symbol, own in bars.items()
    }
    seen = SeenBars(history, stage.terms)
    loop = Loop(fitted, stage, runtime, seen, start, account, warm_up)
    lasts = {symbol: micros(bars[symbol].index)[-1] for symbol in stage.symbols}
    with runtime.progress.task("Replaying", len(stage.market.time)) as advance:
        for moment in _moments(stage, bars, closings, start):
            seen.ended = {symbol for symbol, last in lasts.items() if last < moment.time}
            loop.step(moment)
            advance(1)
    return account.finish()


def _closings(bars: pd.DataFrame, traded: bool) -> np.ndarray:
    """A traded one is handed over by the next time on the clock. A stage shows it only once it has closed."""
    times = micros(bars.index)
    if traded or holds_ticks(bars):
        return times + 1
    return np.minimum(times + bar_length(times), np.append(times[1:], np.iinfo(np.int64).max))


def _moments(
    stage: Stage, bars: Mapping[str, pd.DataFrame], closings: Mapping[str, np.ndarray], start: int
) -> Iterator[Moment]:
    clock, rows = stage.market.time, {symbol: rows_of(own) for symbol, own in bars.items()}
    counts = {symbol: own.searchsorted(np.append(start, clock), "right") for symbol, own in closings.items()}
    for bar, time in enumerate(clock.tolist()):
        spans = {
            symbol: slice(*own[bar : bar + 2]) for symbol, own in counts.items() if own[bar] < own[bar + 1]
        }
        closed = {
            one: {name: values[span] for name, values in rows[one].items()} for one, span in spans.items()
        }
        live = np.flatnonzero(stage.market.bars[:, EVENTS, bar] & CLOSED == 0)
        yield Moment(time, closed, frozenset(stage.listed[number] for number in live))
