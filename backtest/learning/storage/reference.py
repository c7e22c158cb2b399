"""What the user's features and network gave on known bars. A model that is asked for by name must give it again."""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.engine.lookahead.snapshot import mark_random_numbers
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.strategy import own_copy
from backtest.errors import InputError
from backtest.learning.forecaster import TrainedModel
from backtest.learning.pipeline import Pipeline, predict_rows
from backtest.learning.samples import Features
from backtest.learning.storage.fingerprint import describe_training
from backtest.learning.trader import traders_of
from backtest.learning.training_set import Observed

SAMPLE = "sample.parquet"
_ROWS, _MOST_ROWS, _WINDOWS = 256, 200_000, 16
_ROUNDING = 1e-5  # of a feature's norm
_OTHER_DEVICE = 0.02  # of the outputs' size

Frames = dict[str, pd.DataFrame]
Sums = dict[str, list[float]]  # by feature


def make_reference(
    pipeline: Pipeline, trained: TrainedModel, stage: Stage, observed: dict[str, Observed]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """For the metadata, and the file of a sample of the training bars, which serves where they are not at hand.

    What differs from one call to the next, as a feature of random numbers does, is left out.
    """
    rewind = mark_random_numbers()
    for frames in _samples(pipeline, stage, observed):
        with suppress(Exception):  # the user's code may need more bars, or other symbols
            types = {name: bars.dtypes.astype(str).to_dict() for name, bars in frames.items()}
            content = pd.concat(frames).to_parquet(compression="zstd")
            sample = _stage_of(content, types, pipeline, stage)
            found, again = (_on_sample(pipeline, trained, sample) for _ in range(2))
            break
    else:
        found, again, types, content = {}, {}, {}, b""
    rewind()
    unsteady = {name for part in found for name in _changed(found[part], again[part])}
    training = {
        part.name: {"bars": _digest(part, stage), "features": _sums(observed[part.name].features)}
        for part in pipeline.parts()
        if part.name in observed
    }
    reference = {"training": training, "sample": found, "types": types, "unsteady": sorted(unsteady)}
    return reference, {SAMPLE: content} if content else {}


def changed_since(
    pipeline: Pipeline, trained: TrainedModel, files: Mapping[str, bytes], stage: Stage
) -> list[str]:
    """In words. `stage` is the training period if its bars are at hand, and else any."""
    reference, changed, rewind = trained.metadata.reference, [], mark_random_numbers()
    for part in pipeline.parts():
        then = reference["training"].get(part.name)
        if then and part.traded(stage) and then["bars"] == _digest(part, stage):
            changed += _changed(then, {"features": _sums(_features(part, stage))})
    if SAMPLE in files and any(part.name in reference["sample"] for part in pipeline.parts()):
        now = _on_sample(pipeline, trained, _stage_of(files[SAMPLE], reference["types"], pipeline, stage))
        changed += [name for part in now for name in _changed(reference["sample"][part], now[part])]
    rewind()
    return [name for name in changed if name not in reference["unsteady"]]


def _samples(pipeline: Pipeline, stage: Stage, observed: dict[str, Observed]) -> Iterator[Frames]:
    """The last bars, with their warm-up: first at the strategy's timeframe, and then as they were given."""
    count = _ROWS + max(int(one.features.usable.argmax()) for one in observed.values())
    symbols = [symbol for part in pipeline.parts() if part.name in observed for symbol in part.traded(stage)]
    own = {symbol: stage.bars[symbol].tail(count) for symbol in symbols}
    since, times = min(bars.index[0] for bars in own.values()), micros(own[symbols[0]].index)

    def recent(bars: pd.DataFrame) -> pd.DataFrame:
        return bars.iloc[max(bars.index.searchsorted(since) - _ROWS, 0) :].tail(_MOST_ROWS)

    context = stage.finest.keys() - set(stage.symbols)
    with suppress(InputError):
        yield own | {
            name: recent(stage.closed_bars(symbols[0], times, name, None)[0]) for name in sorted(context)
        }
    yield {name: recent(bars) for name, bars in stage.finest.items()}


def _stage_of(content: bytes, types: dict[str, Any], pipeline: Pipeline, like: Stage) -> Stage:
    table = pd.read_parquet(io.BytesIO(content))
    frames = {
        str(name): bars.droplevel(0)[list(types[str(name)])].astype(types[str(name)])
        for name, bars in table.groupby(level=0, sort=False)
        if name in like.instruments
    }
    symbols = [symbol for symbol in pipeline.symbols if symbol in frames]
    start = min(int(micros(frames[symbol].index)[0]) for symbol in symbols)
    # Nothing is traded here, and the sample need not hold the pairs that would convert a profit.
    at_home = {"currency": like.terms.account.currency, "base": None}
    instruments = {name: like.instruments[name].model_copy(update=at_home) for name in frames}
    return Stage(frames, symbols, start, like.timeframe, replace(like.terms, instruments=instruments))


def _on_sample(pipeline: Pipeline, trained: TrainedModel, stage: Stage) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for trader in traders_of(pipeline, trained):
        part, features = trader.pipeline, _features(trader.pipeline, stage)
        found[part.name], rows = {"features": _sums(features)}, np.flatnonzero(features.usable)[-_WINDOWS:]
        if hasattr(part.strategy, "network") and len(rows) and features.names == trained.metadata.features:
            made = predict_rows(trader.trained, part.strategy.window, stage, features, rows, Progress())
            found[part.name]["outputs"] = np.nan_to_num(made.outputs[:, :_WINDOWS]).tolist()
    return found


def _features(part: Pipeline, stage: Stage) -> Features:
    return replace(part, strategy=own_copy(part.strategy)).features(stage, check=False)


def _digest(part: Pipeline, stage: Stage) -> str:
    return describe_training(stage, part.traded(stage), [])["samples"]


def _sums(features: Features) -> Sums:
    """The norm, and sums with weights that differ from row to row. Unlike a hash, these survive rounding."""
    values = features.values.reshape(-1, len(features.names))
    known, weights = np.isfinite(values), np.cos(np.arange(len(values)) ** 2.0 % 1009)
    values = np.where(known, values, 0)
    sums = np.linalg.norm(values, axis=0), weights @ values, weights[::-1] @ values, known.sum(0)
    return dict(zip(features.names, np.transpose(sums).tolist(), strict=True))


def _changed(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A feature that is new or gone is left for the comparison of their names."""
    changed = [
        f"the feature '{name}'"
        for name, sums in then["features"].items()
        if (own := now["features"].get(name))
        and (own[3] != sums[3] or not np.allclose(own[:3], sums[:3], rtol=0, atol=_ROUNDING * sums[0]))
    ]
    if "outputs" in then and "outputs" in now:
        old, new = np.array(then["outputs"]), np.array(now["outputs"])
        if old.shape != new.shape or np.median(np.abs(new - old).max(1)) > _OTHER_DEVICE * np.abs(old).max():
            changed.append("the network")
    return changed
