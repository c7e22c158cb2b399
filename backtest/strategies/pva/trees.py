"""Train XGBoost in a process of its own.

torch and xgboost each bring an OpenMP runtime, and on macOS two in one process crash. The worker never imports
torch, and nothing else of ours imports xgboost: `nets.forest` runs the trees.
"""

from collections.abc import Callable
from typing import Any

import loky
import numpy as np

from backtest.jit import Array

Rows = tuple[Array, Array]  # inputs and targets
_LEAST_ROUNDS = 20


def boost(taught: Rows, held_out: Rows, params: dict[str, Any], rounds: int) -> bytes:
    """The model in XGBoost's own JSON, with as many of the `rounds` as did best on the held-out rows."""
    return in_worker(_fit, taught, held_out, params, rounds)


def in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    return loky.get_reusable_executor(max_workers=1).submit(function, *arguments).result()


def _fit(taught: Rows, held_out: Rows, params: dict[str, Any], rounds: int) -> bytes:
    import xgboost

    curves: dict[str, Any] = {}
    judged = [(xgboost.DMatrix(*held_out), "held_out")]
    trees = xgboost.train(
        params,
        xgboost.QuantileDMatrix(*taught),
        rounds,
        evals=judged,
        evals_result=curves,
        verbose_eval=False,
    )
    (losses,) = curves["held_out"].values()
    least = min(_LEAST_ROUNDS, rounds)
    return bytes(trees[: least + int(np.argmin(losses[least - 1 :]))].save_raw("json"))
