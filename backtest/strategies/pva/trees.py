"""Train XGBoost in a process of its own.

torch and xgboost each bring an OpenMP runtime, and on macOS two in one process crash. The worker never imports
torch, and nothing else of ours imports xgboost: `nets.forest` runs the trees.
"""

import atexit
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backtest.errors import InputError
from backtest.processes import WorkerProcess

Rows = tuple[NDArray[Any], NDArray[Any]]  # inputs and targets
_ONE_CALL = threading.Lock()
_LEAST_ROUNDS = 20


def boost(taught: Rows, held_out: Rows, params: dict[str, Any], rounds: int) -> bytes:
    """The model in XGBoost's own JSON, with as many of the `rounds` as did best on the held-out rows."""
    return in_worker(_fit, taught, held_out, params, rounds)


def require_xgboost() -> None:
    """To be asked before the encoder trains, which takes long."""
    try:
        in_worker(_load)
    except (ImportError, OSError, ValueError) as error:  # XGBoostError is a ValueError
        cause = "On macOS it needs `brew install libomp`." if "libomp" in str(error) else str(error).strip()
        raise InputError(f"PVA needs XGBoost, which does not load here. {cause}") from None


def in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    with _ONE_CALL:
        try:
            return _worker().call(function, *arguments)
        except BaseException:  # after Ctrl-C it would go on training
            _worker().close()
            _worker.cache_clear()
            raise


@cache
def _worker() -> WorkerProcess:
    atexit.register((worker := WorkerProcess()).close)
    return worker


def _load() -> None:
    import xgboost  # noqa: F401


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
