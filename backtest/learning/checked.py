"""A forecaster's own `features` and `decide`, run under the look-ahead check."""

from dataclasses import replace
from typing import Any

import pandas as pd

from backtest.engine.columns import as_columns
from backtest.engine.lookahead import refuse_lookahead
from backtest.engine.runtime import Runtime
from backtest.engine.signals import Signals
from backtest.engine.stage import Stage
from backtest.jit import Array


def checked_features(strategy: Any, bars: pd.DataFrame, runtime: Runtime) -> dict[str, Array]:
    what = f"{type(strategy).__name__}.features"

    def compute(bars: pd.DataFrame) -> dict[str, Array]:
        return as_columns(strategy.features(bars.copy(deep=False)), bars, what)

    columns = compute(bars)
    if runtime.check:
        refuse_lookahead(compute, bars, columns, what)
    return columns


def checked_decisions(strategy: Any, outputs: Array, stage: Stage, symbol: str, runtime: Runtime) -> Array:
    """The instructions that `decide` gives. `outputs` has a row for each of the symbol's bars."""

    def decide(bars: pd.DataFrame) -> Signals:
        return strategy.decide(outputs[: len(bars)].copy(), bars)

    ours = all(method.__module__.startswith("backtest.") for method in (strategy.decide, strategy.forecast))
    return strategy._checked_instructions(
        decide, stage, symbol, replace(runtime, check=runtime.check and not ours), "decide"
    )
