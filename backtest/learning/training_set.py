"""From a training period's features and labels to rows that are split, purged and scaled."""

from contextlib import suppress
from dataclasses import asdict, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.engine.stage import Stage
from backtest.engine.strategy import has_own
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster
from backtest.learning.labels import Split, TooShort, held_out_from, purged_split, too_short
from backtest.learning.pipeline import Pipeline, SharedPipeline, Targets
from backtest.learning.samples import Features, Scaler

_READ_LABELS_OR_OUTPUTS = ("labels", "loss", "forecast", "decide", "act")


class Observed(NamedTuple):
    features: Features
    targets: Targets
    moves: Array


class Samples(NamedTuple):
    features: Array  # scaled
    labels: Array
    weights: Array | None
    moves: Array
    split: Split
    scaler: Scaler
    constants: dict[str, Any]  # for a shared model, how each symbol is scaled


def is_short(symbol: str, training: Stage) -> bool:
    """Whether it has under half the bars of another, whose training shows any fault but a lack of bars."""
    return symbol in training.bars and 2 * len(training.bars[symbol]) < max(map(len, training.bars.values()))


def observe(pipeline: Pipeline, stage: Stage, check: bool) -> dict[str, Observed]:
    """By symbol. A shared model does without one that is too short."""
    observed = {}
    for part in pipeline.parts():
        try:
            observed[part.name] = _observe(part, stage, check)
        except InputError:
            if part is pipeline or not is_short(part.name, stage):
                raise
    return observed


def _observe(pipeline: Pipeline, stage: Stage, check: bool) -> Observed:
    pipeline.prepare(stage)
    features = pipeline.features(stage, check)
    known = np.isfinite(features.values).reshape(-1, len(features.names)).any(0)
    if not known.all() and len(features.index) > pipeline.strategy.window:
        raise InputError(
            f"The feature '{features.names[known.argmin()]}' is NaN or infinite on every training bar."
        )
    return Observed(features, pipeline.labels(stage, features), pipeline.moves(stage))


def validation_start(strategy: Forecaster, observed: dict[str, Observed]) -> pd.Timestamp:
    """One time for all symbols, since they move together."""
    times = reduce(pd.DatetimeIndex.union, (one.features.index for one in observed.values()))
    return held_out_from(times, strategy.validation)


def make_samples(pipeline: Pipeline, observed: dict[str, Observed], takes_nan: bool) -> Samples:
    since = validation_start(strategy := pipeline.strategy, observed)
    if not isinstance(pipeline, SharedPipeline):
        return _samples(strategy, next(iter(observed.values())), since, takes_nan, alone=True)
    if len({tuple(one.features.names) for one in observed.values()}) > 1:
        raise InputError("params.shared: one model needs the same features for every symbol.")
    own = {}
    for name, one in observed.items():
        with suppress(TooShort):  # it was listed late, and is not traded
            own[name] = _samples(strategy, one, since, takes_nan, alone=False)
    if not any(len(one.split.validation) for one in own.values()):
        raise too_short(max(len(one.features.index) for one in observed.values()))
    return _pooled(strategy, _told_apart(own, observed))


def _samples(
    strategy: Forecaster, observed: Observed, since: pd.Timestamp, takes_nan: bool, alone: bool
) -> Samples:
    features, (labels, ends, weights), moves = observed
    features = features.with_gaps(strategy.window) if takes_nan else features
    split = purged_split(features.index, ends, features.usable, since, alone)
    scaler = Scaler.fit(
        features.values[: split.boundary], np.isin(features.names, strategy.unscaled_features), takes_nan
    )
    ignored = np.isin(features.names, strategy.model_only_features)
    scaler = replace(scaler, deviation=np.where(ignored, 0, scaler.deviation).tolist())
    moves = moves.copy()
    moves[max(split.boundary - strategy.horizon, 0) : split.boundary] = np.nan
    if weights is not None:
        used = weights[np.append(split.train, split.validation)]
        weights = np.nan_to_num(weights / weights[split.train].mean()) if np.ptp(used) else None
    return Samples(scaler(features.values), labels, weights, moves, split, scaler, {})


def _told_apart(own: dict[str, Samples], observed: dict[str, Observed]) -> dict[str, Samples]:
    """A feature that is constant for each symbol, such as its sector, is scaled across them, or it would vanish."""
    means = np.array([one.scaler.mean for one in own.values()])
    constant = ~np.any([one.scaler.deviation for one in own.values()], 0) & (np.ptp(means, 0) > 1e-9)
    for name, one in own.items() if constant.any() else ():
        mean = np.where(constant, means.mean(0), one.scaler.mean).tolist()
        deviation = np.where(constant, means.std(0), one.scaler.deviation).tolist()
        scaler = replace(one.scaler, mean=mean, deviation=deviation)
        own[name] = one._replace(features=scaler(observed[name].features.values), scaler=scaler)
    return own


def _pooled(strategy: Forecaster, own: dict[str, Samples]) -> Samples:
    """Every symbol's training rows, and then every symbol's held-out rows behind the window that leads up to them."""
    scales = _return_scales(strategy, own)
    pieces = [(name, slice(0, one.split.boundary), one.split.train) for name, one in own.items()]
    for name, one in own.items():
        first = max(one.split.boundary - strategy.window + 1, 0)
        pieces.append((name, slice(first, len(one.labels)), one.split.validation - first))
    starts = np.cumsum([0, *(span.stop - span.start for _, span, _ in pieces)])
    rows = [start + chosen for start, (_, _, chosen) in zip(starts, pieces, strict=False)]

    def joined(values: dict[str, Array]) -> Array:
        return np.concatenate([values[name][span] for name, span, _ in pieces])

    weights = {
        name: np.ones(len(one.labels)) if one.weights is None else one.weights for name, one in own.items()
    }
    by_symbol = {
        name: {
            "scaler": asdict(one.scaler),
            "return_scale": scales[name],
            "held_out": len(one.split.validation),
        }
        for name, one in own.items()
    }
    return Samples(
        joined({name: one.features for name, one in own.items()}),
        joined({name: one.labels / scales[name] for name, one in own.items()}),
        joined(weights) if any(one.weights is not None for one in own.values()) else None,
        joined({name: one.moves / scales[name] for name, one in own.items()}),
        Split(np.concatenate(rows[: len(own)]), np.concatenate(rows[len(own) :]), int(starts[len(own)])),
        next(iter(own.values())).scaler,
        {"by_symbol": by_symbol},
    )


def _return_scales(strategy: Forecaster, own: dict[str, Samples]) -> dict[str, float]:
    """How large each symbol's returns are beside the others', or gold would drown out the euro.

    A user's hook that reads labels or outputs gets them as they are.
    """
    hooks = [name for name in _READ_LABELS_OR_OUTPUTS if callable(getattr(type(strategy), name, None))]
    if any(has_own(strategy, name) for name in hooks):
        return dict.fromkeys(own, 1.0)
    sizes = {
        name: float(np.sqrt(np.mean(one.labels[one.split.train] ** 2))) or 1.0 for name, one in own.items()
    }
    return {name: size * len(sizes) / sum(sizes.values()) for name, size in sizes.items()}
