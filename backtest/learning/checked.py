"""A forecaster's own `features` and `decide`, run under the look-ahead check."""

from typing import Any

import pandas as pd

from backtest.engine.columns import as_columns, bar_by_bar
from backtest.engine.lookahead import Outputs, checked_call
from backtest.engine.runtime import Runtime
from backtest.engine.signals import signal_columns, signal_instructions
from backtest.engine.stage import Stage
from backtest.jit import Array


def checked_features(strategy: Any, bars: pd.DataFrame, runtime: Runtime) -> dict[str, Array]:
    def features(own: Any, bars: pd.DataFrame) -> Outputs:
        return as_columns(own.features(bars.copy(deep=False)), bars, f"{type(own).__name__}.features")

    stage = strategy._stage
    first = stage.first_row(strategy._symbol) if stage and strategy._symbol in stage.symbols else 0
    # Training bars have no warm-up of their own, and none of them is traded.
    return checked_call(strategy, features, bars, "features", first or len(bars) // 4, runtime.check)


def checked_decisions(strategy: Any, outputs: Array, stage: Stage, symbol: str, runtime: Runtime) -> Array:
    """The instructions that `decide` gives. `outputs` has a row for each of the symbol's bars."""

    def decide(own: Any, bars: pd.DataFrame) -> Outputs:
        if not (probe := own._probe):
            return signal_columns(own.decide(outputs.copy(), bars.copy(deep=False)), bars)
        for name, values in bar_by_bar(vars(own), stage.bars[symbol]).items():  # such as each bar's costs
            vars(own)[name] = values[probe.start : probe.stop]
        if not _is_ours(own.features):
            own.features(bars.copy(deep=False))  # it may keep something for `decide`
        return signal_columns(own.decide(probe.numbers(outputs), bars.copy(deep=False)), bars)

    check = runtime.check and not (_is_ours(strategy.decide) and _is_ours(strategy.forecast))
    columns = checked_call(strategy, decide, stage.bars[symbol], "decide", stage.first_row(symbol), check)
    return signal_instructions(columns, stage, symbol)


def _is_ours(method: Any) -> bool:
    return method.__module__.startswith("backtest.")
