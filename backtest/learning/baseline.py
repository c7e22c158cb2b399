"""The linear model that every other is judged beside."""

import numpy as np

from backtest.jit import Array

_RIDGE = 1e-3  # for each row; it only steadies features that are nearly the same
_TRUST = 0.4  # in the part of a label that the linear fit misses


def fit_baseline(features: Array, moves: Array) -> list[float]:
    """From the newest bar's scaled features to the sign of the move."""
    return _least_squares(features, np.sign(moves))


def smoothed(features: Array, labels: Array, rows: Array) -> Array:
    """Labels from -1 to 1, drawn towards a linear fit on the training `rows`. The later rows keep their own.

    The fit sees every row with a few weights, so it is far surer than a large network can be. What the fit misses is
    still taught, at a smaller size, and so is its noise.
    """
    fitted, smooth = (
        baseline_scores(_least_squares(features[rows], labels[rows]), features[rows]),
        labels.copy(),
    )
    smooth[rows] = _TRUST * labels[rows] + (1 - _TRUST) * fitted.clip(-1, 1)
    return smooth


def _least_squares(features: Array, targets: Array) -> list[float]:
    """The intercept comes last."""
    known = np.isfinite(targets)
    inputs = np.column_stack([np.nan_to_num(features[known]), np.ones(known.sum())])
    gram = inputs.T @ inputs + _RIDGE * max(len(inputs), 1) * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ targets[known]).tolist()


def baseline_scores(weights: list[float] | None, features: Array) -> Array:
    """NaN for a model that was stored without a baseline."""
    return (
        np.full(features.shape[:-1], np.nan)
        if weights is None
        else np.nan_to_num(features) @ weights[:-1] + weights[-1]
    )
