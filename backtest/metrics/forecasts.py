"""How good forecasts were, whether or not they were traded."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import HOUR, MINUTE, micros
from backtest.jit import Array
from backtest.metrics.trading import next_rollovers, sharpe_proxy

_HEADLINES = (
    *("direction_accuracy", "baseline_accuracy", "ic", "rank_ic", "rank_ic_low", "rank_ic_high"),
    *("baseline_rank_ic", "rank_ic_lead_low", "rank_ic_lead_high"),
    *("magnitude_mae", "directional_return", "forecast_sharpe_proxy"),
)
_BINS = 10
_BLOCK = 20  # horizons; forecasts and labels overlap within a block, and hardly at all between blocks
_SHORTEST_BLOCK, _FEWEST_BLOCKS = 5, 10
_BEFORE, _AFTER = HOUR, 90 * MINUTE  # around the rollover: 16:00 to 18:30 New York


class Forecast(NamedTuple):
    """For each bar, over the strategy's horizon."""

    expected: Any = None  # the return
    probability: Any = None  # of a rise
    magnitude: Any = None  # the size of the return

    def scaled(self, factor: float) -> "Forecast":
        expected, magnitude = (
            None if one is None else one * factor for one in (self.expected, self.magnitude)
        )
        return self if factor == 1 else Forecast(expected, self.probability, magnitude)

    @property
    def lean(self) -> Array:
        return self.expected if self.probability is None else 2 * self.probability - 1


def same_forecast(one: Forecast, other: Forecast) -> bool:
    return isinstance(one, Forecast) and all(
        ours is theirs if ours is None or theirs is None else np.array_equal(ours, theirs, equal_nan=True)
        for ours, theirs in zip(one, other, strict=True)
    )


def forward_moves(bars: pd.DataFrame, horizon: int) -> Array:
    return (bars["close"].shift(-horizon) / bars["close"] - 1).to_numpy()


def score_forecasts(
    forecast: Forecast, baseline: Array, bars: pd.DataFrame, rows: Array, horizon: int, sized: bool = True
) -> dict[str, Any]:
    """`sized` says that `forecast.expected` is a return. Bars after which the price did not move have no direction."""
    times = micros(bars.index)
    known = (rows + horizon < len(bars)) & np.isfinite(forecast.lean)
    rows, lean, baseline = rows[known], forecast.lean[known].astype(float), baseline[known]
    moves = forward_moves(bars, horizon)[rows]
    moved, signed = moves != 0, np.sign(lean) * moves
    if not moved.any():
        return {"forecasts": {}}
    right = (lean > 0) == (moves > 0)
    clear = times[rows + horizon] < next_rollovers(times[rows], _AFTER) - _BEFORE
    sizes = forecast.expected if forecast.magnitude is None else forecast.magnitude
    bins = _confidence_bins(np.abs(lean[moved]), right[moved], forecast.probability is not None)
    stated = [one for one in bins if one["stated"] is not None]
    errors = [abs(one["stated"] - one["accuracy"]) * one["count"] for one in stated]
    off_rollover = _rank_ics(lean[clear], baseline[clear], moves[clear], horizon)
    figures = {
        "direction_accuracy": float(right[moved].mean()),
        **dict(zip(("accuracy_low", "accuracy_high"), interval(right[moved], horizon), strict=True)),
        "baseline_accuracy": accuracy(baseline, moves),
        "majority_accuracy": majority_accuracy(moves),
        "accuracy_off_rollover": accuracy(lean[clear], moves[clear]),
        **_rank_ics(lean, baseline, moves, horizon),
        **{f"{name}_off_rollover": value for name, value in off_rollover.items()},
        "magnitude_mae": float(np.abs(np.abs(sizes[known]) - np.abs(moves)).mean()) if sized else None,
        "directional_return": float(signed.mean()),
        "forecast_sharpe_proxy": sharpe_proxy(signed),
        "calibration_error": sum(errors) / int(moved.sum()) if errors else None,
    }
    return {"forecasts": figures, "confidence": bins}


def score_across(scores: Array, baseline: Array, moves: Array, horizon: int) -> dict[str, Any]:
    """Of a panel. Each is [bars, symbols], and NaN for a symbol that is absent."""
    own, linear = (correlations_across(one, moves, True) for one in (scores, baseline))
    unranked = pd.Series(correlations_across(scores, moves, False)).dropna()
    figures = {
        "direction_accuracy": accuracy(scores, moves),
        "baseline_accuracy": accuracy(baseline, moves),
        "majority_accuracy": majority_accuracy(moves),
        "ic": float(unranked.mean()) if len(unranked) else None,
        **rank_figures(own, linear, horizon),
    }
    return {"forecasts": figures}


def headlines(scores: dict[str, Any]) -> dict[str, float | None]:
    """Those of the scores that are among a run's metrics."""
    figures = {"direction_accuracy": None} | scores["forecasts"]
    return {name: figures[name] for name in _HEADLINES if name in figures}


def accuracy(scores: Array, moves: Array) -> float | None:
    moved = np.isfinite(scores) & (np.abs(moves) > 0)
    return float(np.mean((scores[moved] > 0) == (moves[moved] > 0))) if moved.any() else None


def majority_accuracy(moves: Array) -> float | None:
    rises = accuracy(np.ones(moves.shape), moves)
    return None if rises is None else max(rises, 1 - rises)


def rank_figures(own: Array, baseline: Array, horizon: int) -> dict[str, float | None]:
    """From each bar's part in the model's rank correlation with the moves, and in the baseline's."""
    figures: dict[str, float | None] = {}
    for name, parts in {"rank_ic": own, "baseline_rank_ic": baseline, "rank_ic_lead": own - baseline}.items():
        known = parts[np.isfinite(parts)]
        figures[name] = float(known.mean()) if len(known) else None
        figures[f"{name}_low"], figures[f"{name}_high"] = interval(known, horizon)
    return figures


def interval(values: Array, horizon: int) -> tuple[float | None, float | None]:
    """95%, for the mean, from the spread between blocks of bars. None when there are too few blocks to say."""
    blocks = max(len(values) // (_BLOCK * horizon), _FEWEST_BLOCKS)
    if len(values) < blocks * _SHORTEST_BLOCK * horizon:
        return None, None
    means = np.array([part.mean() for part in np.array_split(values, blocks)])
    z = NormalDist().inv_cdf(0.975)
    t = z + (z**3 + z) / (4 * (blocks - 1))  # Student's, to first order
    margin = t * means.std(ddof=1) / np.sqrt(blocks)
    return max(float(values.mean() - margin), -1.0), min(float(values.mean() + margin), 1.0)


def _rank_ics(lean: Array, baseline: Array, moves: Array, horizon: int) -> dict[str, float | None]:
    return rank_figures(_rank_products(lean, moves), _rank_products(baseline, moves), horizon)


def _rank_products(scores: Array, moves: Array) -> Array:
    """Their mean is Spearman's correlation, which is taken to be zero for a constant."""
    return _standard_ranks(scores) * _standard_ranks(moves)


def _standard_ranks(values: Array) -> Array:
    known, ranks = np.flatnonzero(~np.isnan(values)), np.full(len(values), np.nan)
    if len(known):
        _, places, ties = np.unique(values[known], return_inverse=True, return_counts=True)
        centred = (ties.cumsum() - (ties + len(known)) / 2)[places]
        ranks[known] = centred / (centred.std() or 1)
    return ranks


def correlations_across(scores: Array, moves: Array, ranked: bool) -> Array:
    """For each bar that has three symbols or more, the correlation across them. Both are [bars, symbols]."""
    known = np.isfinite(scores) & np.isfinite(moves)
    known &= known.sum(1, keepdims=True) >= 3
    ours, theirs = (pd.DataFrame(np.where(known, values, np.nan)) for values in (scores, moves))
    if ranked:
        ours, theirs = ours.rank(axis=1), theirs.rank(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return ours.corrwith(theirs, axis=1).to_numpy()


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
