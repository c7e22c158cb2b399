"""How much each feature matters to a trained model."""

import numpy as np
import pandas as pd

from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.pipeline import predict_rows
from backtest.learning.samples import PRESENT, evenly_spaced
from backtest.learning.trader import ModelTrader

_MOST_ROWS, _REPEATS = 5000, 3


def importance(trader: ModelTrader, training: Stage) -> pd.Series:
    """For each feature, the rank IC that is lost on the held-out bars when it is taken from other bars of them.

    A feature is moved as a whole, so that its windows still look like its own.
    """
    pipeline, window = trader.pipeline, trader.pipeline.strategy.window
    features = trader.features(training, check=False)
    first = features.index.searchsorted(
        pd.Timestamp(trader.trained.metadata.learned["validation"]["first_bar"])
    )
    held_out = first + np.flatnonzero(features.usable[first:])
    rows, moves = evenly_spaced(held_out, _MOST_ROWS), pipeline.moves(training)
    if not len(rows):
        raise InputError("importance needs the bars on which the model was validated.")

    def skill(values: Array) -> float:
        changed = features._replace(values=values)
        outputs = predict_rows(trader.trained, window, training, changed, rows, Progress()).outputs
        if forecast := trader.forecast(outputs):
            pair = pipeline.score_of(forecast), moves[rows]
        else:  # nothing says that it forecasts the move, so it is judged on its own labels
            pair = outputs[:, -1], pipeline.labels(training, features).labels[rows, -1]
        ranks = pd.DataFrame(np.column_stack([np.ravel(one) for one in pair])).dropna().rank()
        return float(ranks[0].corr(ranks[1])) if (ranks.nunique() > 1).all() else 0.0

    def moved(column: int, shift: int) -> Array:
        values = features.values.copy()
        values[held_out, ..., column] = values[np.roll(held_out, shift), ..., column]
        return values

    shifts, whole = len(held_out) * np.arange(1, _REPEATS + 1) // (_REPEATS + 1), skill(features.values)
    losses = {
        name: whole - np.mean([skill(moved(column, shift)) for shift in shifts.tolist()])
        for column, name in enumerate(features.names)
        if name != PRESENT
    }
    return pd.Series(losses, name="importance")
