"""XGBoost, in a process of its own.

torch and xgboost each bring an OpenMP runtime, and on macOS two in one process crash. The worker never imports
torch, and nothing else of ours imports xgboost.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import loky

from backtest.jit import Array


def fit_trees(inputs: Array, targets: Array, params: dict[str, Any], rounds: int) -> bytes:
    """The model in XGBoost's own format."""
    return _in_worker(_fit, inputs, targets, params, rounds)


def tree_margins(model: bytes, inputs: Array) -> Array:
    return _in_worker(_predict, model, inputs)


def _in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    return loky.get_reusable_executor(max_workers=1, timeout=300).submit(function, *arguments).result()


def _fit(inputs: Array, targets: Array, params: dict[str, Any], rounds: int) -> bytes:
    import xgboost

    return bytes(xgboost.train(params, xgboost.QuantileDMatrix(inputs, targets), rounds).save_raw("ubj"))


def _predict(model: bytes, inputs: Array) -> Array:
    return _booster(model).inplace_predict(inputs, predict_type="margin")


@lru_cache(maxsize=2)
def _booster(model: bytes) -> Any:
    import xgboost

    return xgboost.Booster({"device": "cpu"}, model_file=bytearray(model))
