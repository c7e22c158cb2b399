"""Train XGBoost in a process of its own.

torch and xgboost each bring an OpenMP runtime, and on macOS two in one process crash. The worker never imports
torch, and nothing else of ours imports xgboost: `nets.forest` runs the trees.
"""

from collections.abc import Callable
from typing import Any

import loky

from backtest.jit import Array


def fit_trees(inputs: Array, targets: Array, params: dict[str, Any], rounds: int) -> bytes:
    """The model in XGBoost's own JSON."""
    return in_worker(_fit, inputs, targets, params, rounds)


def in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    return loky.get_reusable_executor(max_workers=1).submit(function, *arguments).result()


def _fit(inputs: Array, targets: Array, params: dict[str, Any], rounds: int) -> bytes:
    import xgboost

    return bytes(xgboost.train(params, xgboost.QuantileDMatrix(inputs, targets), rounds).save_raw("json"))
