"""Call `on_bar` at the close of every bar of one symbol."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pandas as pd

from backtest.data.clock import micros
from backtest.engine.columns import as_columns, bar_by_bar
from backtest.engine.context import Context
from backtest.engine.drive import Turn
from backtest.engine.fold_state import FoldState
from backtest.engine.history import end_at_cursor
from backtest.engine.notes import Logged, column_notes, logged_notes
from backtest.engine.simulator import Sent, SimulatedVenue, Simulator
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, has_own
from backtest.engine.venue import Fill
from backtest.jit import Array


class Prepared(NamedTuple):
    strategy: Strategy
    indicators: dict[str, Array]
    kept: list[str]  # the attributes in which `prepare` left a value for each bar


def prepare(strategy: Strategy, bars: pd.DataFrame) -> Prepared:
    before, what = dict(vars(strategy)), f"{type(strategy).__name__}.prepare"
    returned = strategy.prepare(extended := bars.copy(deep=False))
    added = [name for name in extended if name not in bars]
    tables = ([extended[added]] if added else []) + ([] if returned is None else [returned])
    indicators = {name: column for table in tables for name, column in as_columns(table, bars, what).items()}
    kept = [name for name, value in bar_by_bar(vars(strategy), bars).items() if value is not before.get(name)]
    return Prepared(strategy, indicators, kept)


class BarHandler:
    _line: "_Line"
    _ctx: Context

    def __init__(
        self,
        prepared: Prepared,
        stage: Stage,
        symbol: str,
        sent: Sent | None = None,
        until: int | None = None,
    ) -> None:
        """Every instruction is added to `sent`, if given. Bars that open at `until` or later are not decided on."""
        self._prepared, self.stage, self.symbol, self._sent = prepared, stage, symbol, sent
        self.number = stage.numbers[symbol]
        times = micros(stage.bars[symbol].index)[stage.first_row(symbol) :]
        self.bars = stage.openings(symbol)[1:][: None if until is None else times.searchsorted(until)]
        self._logged: Logged | None = None
        self._earlier: BarHandler | None = None

    def keep_notes(self) -> list[Callable[[], pd.DataFrame]]:
        """Until this is called, `ctx.log` keeps nothing."""
        self._logged, indicators = [], self._prepared.indicators
        prepared = [partial(column_notes, indicators, self.stage, self.symbol)] if indicators else []
        return [*prepared, partial(logged_notes, self._logged, self.stage, self.symbol)]

    def follow(self, earlier: "BarHandler | None") -> None:
        """As a fold of a walk-forward, carry on from the `earlier` fold's orders, fills and state."""
        self._earlier = earlier
        self._state = FoldState(self._prepared.strategy, len(self.stage.bars[self.symbol]))

    def join(self, simulator: Simulator) -> Turn:
        strategy, indicators, kept = self._prepared
        earlier, whole = self._earlier, self.stage.account or self.stage
        if earlier:
            self._line, self._ctx = earlier._line, earlier._ctx
        else:
            self._line = _Line(simulator, whole, self.symbol)
            self._ctx = Context(self._line.venue, self.stage, self.symbol, indicators, self._logged)
        line, ctx, venue, unheard = self._line, self._ctx, self._line.venue, self._line.unheard
        on_bar, bars, first = strategy.on_bar, self.bars.data, self.stage.first_row(self.symbol)
        end_at_cursor(strategy, kept, ctx)

        def begin() -> None:
            line.connect(ctx, self._sent, has_own(strategy, "on_fill"))
            if earlier:
                ctx._move_to(self.stage, indicators, self._logged)
                self._state.take_over(earlier._state)

        def turn(start: int, stop: int) -> None:
            if not start:
                begin()
            try:
                for ctx.index, bar in enumerate(bars[start:stop], first + start):
                    venue.bar = bar
                    if bar > simulator.quiet:
                        simulator.catch_up(bar)
                    while unheard:
                        strategy.on_fill(ctx, unheard.pop(0))
                    on_bar(ctx)
            except Exception as error:
                error.add_note(f"(at the {ctx.symbol} bar of {ctx.time:%Y-%m-%d %H:%M:%S})")
                raise

        return turn


class _Line:
    """A symbol's connection to the broker. The folds of a walk-forward share it."""

    def __init__(self, simulator: Simulator, stage: Stage, symbol: str) -> None:
        self.venue, self.unheard = SimulatedVenue(simulator, stage, symbol), list[Fill]()
        self._simulator, self._listens = simulator, False

    def connect(self, ctx: Context, sent: Sent | None, hears: bool) -> None:
        self._ctx, self.venue.sent, self._hears = ctx, sent, hears
        if not self._listens:
            self._simulator.on_deals.append(self._note_deals)
            self._listens = True
        self._note_deals()

    def _note_deals(self) -> None:
        self._ctx.position = self.venue.lots()
        if self._hears:
            self.unheard.extend(self.venue.fills())
