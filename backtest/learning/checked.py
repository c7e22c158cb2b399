"""A forecaster's own `features`, model and `decide`, run under the look-ahead check."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.engine.columns import as_columns, bar_by_bar
from backtest.engine.lookahead import Outputs, checked_call
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.signals import signal_columns, signal_instructions
from backtest.engine.snapshot import mark_random_numbers
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array

_WINDOWS = 64  # that a model is tried on
_passed: set[int] = set()  # models, known by their first outputs, so that a sweep tries each once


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

    refuse_mixed_windows(strategy, runtime)
    check = runtime.check and not (_is_ours(strategy.decide) and _is_ours(strategy.forecast))
    columns = checked_call(strategy, decide, stage.bars[symbol], "decide", stage.first_row(symbol), check)
    return signal_instructions(columns, stage, symbol)


def refuse_mixed_windows(strategy: Any, runtime: Runtime) -> None:
    """A model gets many bars' windows at once, so one that mixes them sees later bars."""
    maker = getattr(type(strategy), "network" if hasattr(strategy, "_network") else "estimator", None)
    if not runtime.check or not maker or _is_ours(maker):
        return
    if (model := hash(strategy._seen[2][:_WINDOWS].tobytes())) in _passed:
        return
    features, rows = strategy._scaled
    rows = rows[:_WINDOWS]
    half, rewind = (len(rows) + 1) // 2, mark_random_numbers()

    def earlier_outputs(shock: float) -> Array:
        shocked = features[: rows[-1] + 1].copy()
        shocked[rows[half - 1] + 1 :] += shock
        outputs = strategy._predict(shocked, rows, Progress())[:half]
        rewind()
        return outputs

    real, again, *shocked = map(earlier_outputs, (0, 0, 3, -3))  # in standard deviations
    allowed = 1e-3 * real.std(0) + 1e-5 * np.abs(real).mean(0) + 10 * np.abs(again - real).max(0)
    if (np.abs(shocked - real) > allowed).any():
        raise InputError(
            f"Look-ahead in {type(strategy).__name__}.{maker.__name__}: its output for one window changes with the "
            "later windows of the batch. Look for a missing `batch_first=True`, or a mean, norm or softmax "
            "over the first axis."
        )
    _passed.add(model)


def _is_ours(method: Any) -> bool:
    return method.__module__.startswith("backtest.")
