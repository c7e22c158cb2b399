"""A strategy without a stored model, ready to trade."""

from copy import deepcopy

from backtest.broker.records import in_order
from backtest.engine.drive import Decisions
from backtest.engine.lookahead.check import checked_call
from backtest.engine.lookahead.prepared import bar_handlers
from backtest.engine.runtime import Runtime
from backtest.engine.signals import signal_columns, signal_instructions
from backtest.engine.stage import Stage
from backtest.engine.strategy import ScriptedStrategy, Strategy, enter, has_own
from backtest.errors import InputError
from backtest.jit import Array


class RuleTrader:
    def __init__(self, strategy: Strategy, symbols: list[str], training: Stage | None) -> None:
        """Each symbol gets a copy, so that one run leaves nothing behind for the next."""
        self._strategy, self._copies = strategy, {symbol: deepcopy(strategy) for symbol in symbols}
        for symbol, own in self._copies.items():
            if training:
                enter(own, training, symbol).fit(training.bars[symbol].copy(deep=False))

    def decisions(self, stage: Stage, runtime: Runtime) -> Decisions:
        strategy = self._strategy
        if isinstance(strategy, ScriptedStrategy):
            return Decisions(strategy.instructions(stage), report_late=True)
        copies = {symbol: enter(self._copies[symbol], stage, symbol) for symbol in stage.symbols}
        if not has_own(strategy, "on_bar"):
            return Decisions(in_order([_signals(own, stage, name, runtime) for name, own in copies.items()]))
        if has_own(strategy, "signals"):
            raise InputError(f"{type(strategy).__name__} has both `signals` and `on_bar`. Keep one.")
        return bar_handlers(copies, stage, runtime.check and has_own(strategy, "prepare"))


def _signals(strategy: Strategy, stage: Stage, symbol: str, runtime: Runtime) -> Array:
    columns = checked_call(
        strategy,
        lambda own, bars: signal_columns(own.signals(bars.copy(deep=False)), bars),
        stage.bars[symbol],
        "signals",
        stage.first_row(symbol),
        runtime.check,
    )
    return signal_instructions(columns, stage, symbol)
