"""From a training period's features and labels to rows that are split, purged and scaled."""

from contextlib import suppress
from dataclasses import asdict, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.calibration import Calibration, line_through, tell_direction
from backtest.learning.forecaster import Forecaster
from backtest.learning.labels import Split, TooShort, held_out_from, purged_split, too_short
from backtest.learning.model import Model, Units
from backtest.learning.pipeline import Pipeline, SharedPipeline, Targets
from backtest.learning.samples import Features, Scaler, evenly_spaced

_CALIBRATED_ON = 20_000  # rows, where the model has to be run for it


class Observed(NamedTuple):
    features: Features
    targets: Targets
    moves: Array
    closings: Array


class Samples(NamedTuple):
    features: Array  # scaled
    labels: Array
    weights: Array | None
    moves: Array
    split: Split
    scaler: Scaler
    constants: dict[str, Any]  # for a shared model, how each symbol is scaled
    rows: dict[str, Array]  # and each one's training rows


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
    return Observed(
        features, pipeline.labels(stage, features), pipeline.moves(stage), pipeline.closings(stage)
    )


def validation_start(strategy: Forecaster, observed: dict[str, Observed]) -> pd.Timestamp:
    """One time for all symbols, since they move together."""
    times = reduce(pd.DatetimeIndex.union, (one.features.index for one in observed.values()))
    return held_out_from(times, strategy.validation)


def make_samples(pipeline: Pipeline, observed: dict[str, Observed], model: Model) -> Samples:
    since, takes_nan = validation_start(strategy := pipeline.strategy, observed), model.takes_nan
    if not isinstance(pipeline, SharedPipeline):
        return _samples(strategy, next(iter(observed.values())), since, takes_nan, alone=True)
    if len({tuple(one.features.names) for one in observed.values()}) > 1:
        raise InputError("params.shared: one model needs the same features for every symbol.")
    own = {}
    for name, one in observed.items():
        with suppress(TooShort):  # it was listed late, and is not traded
            own[name] = _samples(strategy, one, _bar_open_at(since, one), takes_nan, alone=False)
    if not any(len(one.split.validation) for one in own.values()):
        raise too_short(max(len(one.features.index) for one in observed.values()))
    is_scaled = has_usual_labels(observed) and model.units is not Units.LOSS
    scales = _return_scales(own) if is_scaled else dict.fromkeys(own, 1.0)
    # Outputs are scaled back where they can be, since the user's hooks read them. Otherwise the forecast is.
    kept_as = "output_scale" if model.is_linear else "return_scale"
    return _pooled(strategy, _told_apart(own, observed), scales, kept_as)


def has_usual_labels(observed: dict[str, Observed]) -> bool:
    return all(one.targets.usual for one in observed.values())


def refuse_unread_labels(strategy: Forecaster, targets: Targets, model: Model) -> None:
    name, learns_none = type(strategy).__name__, model.units is Units.FIXED
    if learns_none and not targets.usual:
        raise InputError(
            f"{name}.labels would have no effect, since its model learns from none. Remove it. To say what the "
            "outputs mean, define `forecast`."
        )
    if (learns_none or model.is_given) and targets.weights is not None:
        raise InputError(
            f"Labels.weight would have no effect, since the model of {name} learns from no labels."
        )


def _bar_open_at(time: pd.Timestamp, observed: Observed) -> pd.Timestamp:
    """On another calendar, a bar that has opened by `time` may not have closed."""
    times, closed = observed.features.index, observed.closings.searchsorted(time.value // 1000, "right")
    return min(time, times[closed]) if closed < len(times) else time


def calibrated(samples: Samples, model: Model, progress: Progress) -> dict[str, Any]:
    """Its constants, with what turns the trained model's forecast into a return, by the training rows alone."""
    if not (by_symbol := samples.constants.get("by_symbol")):
        return {"calibration": _calibration(samples, samples.split.train, model, progress)._asdict()}
    own = {name: _calibration(samples, samples.rows[name], model, progress) for name in by_symbol}
    return {"by_symbol": {name: by_symbol[name] | {"calibration": own[name]._asdict()} for name in own}}


def _calibration(samples: Samples, rows: Array, model: Model, progress: Progress) -> Calibration:
    labels, moves = samples.labels[rows, ..., model.members[0].label_forecast], samples.moves[rows]
    of_direction = tell_direction(labels, moves)
    if model.units is Units.RETURNS:
        return Calibration(of_direction=of_direction)
    if model.units is Units.LABELS:  # they are far surer than outputs, which hold a weak signal at best
        return Calibration(*line_through(labels, moves), of_direction)
    rows = evenly_spaced(rows, _CALIBRATED_ON)
    expected = model.forecast(model.predict(samples.features, rows, progress)).expected
    return Calibration(*line_through(expected, samples.moves[rows]), of_direction)


def _samples(
    strategy: Forecaster, observed: Observed, since: pd.Timestamp, takes_nan: bool, alone: bool
) -> Samples:
    features, (labels, ends, weights, _), moves, _ = observed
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
    return Samples(scaler(features.values), labels, weights, moves, split, scaler, {}, {})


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


def _pooled(strategy: Forecaster, own: dict[str, Samples], scales: dict[str, float], kept_as: str) -> Samples:
    """Every symbol's training rows, and then every symbol's held-out rows behind the window that leads up to them."""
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
            kept_as: scales[name],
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
        dict(zip(own, rows, strict=False)),
    )


def _return_scales(own: dict[str, Samples]) -> dict[str, float]:
    """How large each symbol's returns are beside the others', or gold would drown out the euro."""
    sizes = {
        name: float(np.sqrt(np.mean(one.labels[one.split.train] ** 2))) or 1.0 for name, one in own.items()
    }
    return {name: size * len(sizes) / sum(sizes.values()) for name, size in sizes.items()}
