"""The linear model that every other is judged beside."""

import numpy as np

from backtest.jit import Array

_RIDGE = 1e-3  # for each row; it only steadies features that are nearly the same


def fit_baseline(features: Array, moves: Array) -> list[float]:
    """Least squares from the newest bar's scaled features to the sign of the move. The intercept comes last."""
    known = np.isfinite(moves)
    inputs = np.column_stack([features[known], np.ones(known.sum())])
    gram = inputs.T @ inputs + _RIDGE * max(len(inputs), 1) * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ np.sign(moves[known])).tolist()


def baseline_scores(weights: list[float] | None, features: Array) -> Array:
    """NaN for a model that was stored without a baseline."""
    return np.full(features.shape[:-1], np.nan) if weights is None else features @ weights[:-1] + weights[-1]
