"""How good forecasts were, whether or not they were traded."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import HOUR, MINUTE, day_ends, micros
from backtest.engine.metrics import sharpe_proxy
from backtest.jit import Array

_BINS = 10
_BLOCK = 20  # horizons; forecasts and labels overlap within a block, and hardly at all between blocks
_ROLLOVER = (-HOUR, 90 * MINUTE)  # 16:00 to 18:30 New York


class Forecast(NamedTuple):
    """For each bar, over the strategy's horizon."""

    expected: Any = None  # the return
    probability: Any = None  # of a rise
    magnitude: Any = None  # the size of the return

    @property
    def lean(self) -> Array:
        return self.expected if self.probability is None else 2 * self.probability - 1


def score_forecasts(
    forecast: Forecast, bars: pd.DataFrame, rows: Array, horizon: int, sized: bool = True
) -> dict[str, Any]:
    """`sized` says that `forecast.expected` is a return. Bars after which the price did not move have no direction."""
    closes, times = bars["close"].to_numpy(), micros(bars.index)
    known = (rows + horizon < len(bars)) & np.isfinite(forecast.lean)
    rows, lean = rows[known], forecast.lean[known].astype(float)
    moves = closes[rows + horizon] / closes[rows] - 1
    moved, signed = moves != 0, np.sign(lean) * moves
    if not moved.any():
        return {"forecasts": {"direction_accuracy": None}}
    right = (lean > 0) == (moves > 0)
    clear = moved & ~_spans_rollover(times[rows], times[rows + horizon])
    low, high = accuracy_interval(right[moved], horizon)
    sizes = forecast.expected if forecast.magnitude is None else forecast.magnitude
    bins = _confidence_bins(np.abs(lean[moved]), right[moved], forecast.probability is not None)
    errors = [
        abs(one["stated"] - one["accuracy"]) * one["count"] for one in bins if one["stated"] is not None
    ]
    figures = {
        "direction_accuracy": float(right[moved].mean()),
        "accuracy_low": low,
        "accuracy_high": high,
        "majority_accuracy": float(max((moves > 0).sum(), (moves < 0).sum()) / moved.sum()),
        "accuracy_off_rollover": float(right[clear].mean()) if clear.any() else None,
        "magnitude_mae": float(np.abs(np.abs(sizes[known]) - np.abs(moves)).mean()) if sized else None,
        "directional_return": float(signed.mean()),
        "forecast_sharpe_proxy": sharpe_proxy(signed),
        "calibration_error": sum(errors) / int(moved.sum()) if errors else None,
    }
    return {"forecasts": figures, "confidence": bins}


def accuracy_interval(right: Array, horizon: int, level: float = 0.95) -> tuple[float | None, float | None]:
    """From the spread between blocks of forecasts. None when there are too few blocks to say."""
    blocks = len(right) // (_BLOCK * horizon)
    if blocks < 10:
        return None, None
    means = np.array([part.mean() for part in np.array_split(right, blocks)])
    z = NormalDist().inv_cdf((1 + level) / 2)
    t = z + (z**3 + z) / (4 * (blocks - 1))  # Student's, to first order
    margin = t * means.std(ddof=1) / np.sqrt(blocks)
    return max(float(right.mean() - margin), 0.0), min(float(right.mean() + margin), 1.0)


def information_coefficients(expected: Array, realised: Array) -> dict[str, float | None]:
    """The mean over bars of the correlation across symbols, of values and of ranks. Both are [bars, symbols]."""
    known = np.isfinite(expected) & np.isfinite(realised)
    enough = known.sum(1) >= 3
    ours, theirs = (pd.DataFrame(np.where(known, values, np.nan)[enough]) for values in (expected, realised))
    with np.errstate(invalid="ignore", divide="ignore"):
        means = {
            "ic": ours.corrwith(theirs, axis=1).mean(),
            "rank_ic": ours.rank(axis=1).corrwith(theirs.rank(axis=1), axis=1).mean(),
        }
    return {name: None if pd.isna(mean) else float(mean) for name, mean in means.items()}


def _spans_rollover(starts: Array, ends: Array) -> Array:
    rollovers = day_ends("fx", starts).ends
    following = rollovers[np.searchsorted(rollovers + _ROLLOVER[1], starts, "right")]
    return ends >= following + _ROLLOVER[0]


def _confidence_bins(strength: Array, right: Array, stated: bool) -> list[dict[str, Any]]:
    return [
        {
            "strength": float(strength[rows].mean()),
            "stated": float((1 + strength[rows].mean()) / 2) if stated else None,
            "accuracy": float(right[rows].mean()),
            "count": len(rows),
        }
        for rows in np.array_split(np.argsort(strength, kind="stable"), min(_BINS, len(right)))
    ]
