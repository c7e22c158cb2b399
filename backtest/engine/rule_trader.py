"""A strategy without a stored model, ready to trade."""

from copy import copy
from typing import Self

import pandas as pd

from backtest.broker.records import in_order
from backtest.data.clock import micros
from backtest.engine.drive import Decisions
from backtest.engine.lookahead.check import Outputs, call_to_check
from backtest.engine.lookahead.prepared import bar_handlers
from backtest.engine.runtime import Runtime
from backtest.engine.shared_windows import with_shared_windows
from backtest.engine.signals import signal_columns, signal_decisions
from backtest.engine.stage import Stage
from backtest.engine.strategy import ScriptedStrategy, Strategy, enter, has_own, own_copy, scope_of
from backtest.jit import Array


class RuleTrader:
    def __init__(self, strategy: Strategy, symbols: list[str], training: Stage | None) -> None:
        """Each symbol gets a copy, so that one run leaves nothing behind for the next."""
        self.strategy, self.copies = strategy, {symbol: own_copy(strategy) for symbol in symbols}
        for symbol, own in self.copies.items():
            if training:
                enter(own, training, symbol).fit(training.bars[symbol].copy(deep=False))

    def fresh(self) -> Self:
        """With copies of its own, since `on_bar` leaves its state in them."""
        trader = copy(self)
        trader.copies = {symbol: own_copy(own) for symbol, own in self.copies.items()}
        return trader

    def decisions(self, stage: Stage, runtime: Runtime) -> Decisions:
        strategy = self.strategy
        if isinstance(strategy, ScriptedStrategy):
            return Decisions(_scripted(strategy, stage), report_late=True)
        if stage.account and stage.is_steady and has_own(strategy, "on_bar"):
            # The first fold trades for them all, so its state carries on wherever it is kept.
            whole = stage.account
            if any(
                micros(bars.index)[whole.first_row(one)] < stage.start for one, bars in whole.bars.items()
            ):
                return Decisions()
            stage = whole
        copies = {
            symbol: enter(self.copies[symbol], stage, symbol, None, runtime.indicators)
            for symbol in sorted(stage.symbols)
        }
        if not has_own(strategy, "on_bar"):
            return _signals(copies, stage, runtime.check)
        return bar_handlers(
            copies, stage, runtime.check and has_own(strategy, "prepare"), runtime.whole_curve
        )


def _scripted(strategy: ScriptedStrategy, stage: Stage) -> Array:
    """A fold sends those of its own bars. The first and the last also send those that miss every bar."""
    if not stage.account:
        return strategy.instructions(stage)
    instructions, own, every = (
        strategy.instructions(stage.account),
        stage.own_bars(),
        stage.account.own_bars(),
    )
    bars = instructions["bar"].clip(every.start, every.stop - 1)
    return instructions[(bars >= own.start) & (bars < own.stop)]


def _signals(copies: dict[str, Strategy], stage: Stage, check: bool) -> Decisions:
    parts, checks = [], []
    for symbol, own in copies.items():
        if check:
            columns, verify = call_to_check(
                own, _columns, stage.bars[symbol], "signals", stage.first_row(symbol)
            )
            checks.append(verify)
        else:
            columns = _columns(own, stage.bars[symbol])
        parts.append(signal_decisions(columns, stage, symbol))
    notes, openers = [note for one in parts for note in one.notes], [o for one in parts for o in one.openers]
    return Decisions(
        in_order([one.instructions for one in parts]), checks=checks, notes=notes, openers=openers
    )


def _columns(strategy: Strategy, bars: pd.DataFrame) -> Outputs:
    shared = scope_of(strategy).indicators
    own = with_shared_windows(bars, shared) if shared else bars.copy(deep=False)
    return signal_columns(strategy.signals(own), bars)
