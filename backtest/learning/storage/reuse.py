"""Train a model and store it, or use a stored one while nothing that it depends on has changed."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array, source_digest
from backtest.learning.baseline import fit_baseline
from backtest.learning.forecaster import TrainedModel
from backtest.learning.model import Model, TrainingSet
from backtest.learning.samples import Scaler
from backtest.learning.storage import store
from backtest.learning.storage.fingerprint import as_stored, describe_training
from backtest.learning.storage.identity import WantedModel, restored
from backtest.learning.storage.opened_files import OpenedFiles
from backtest.learning.storage.reference import make_reference
from backtest.learning.storage.store import Metadata
from backtest.learning.storage.user_code import UserCode
from backtest.learning.trader import ModelTrader, traders_of
from backtest.learning.training_set import (
    Observed,
    calibrated,
    has_usual_labels,
    make_samples,
    observe,
    refuse_unread_labels,
    validation_start,
)


def train_or_reuse(wanted: WantedModel, stage: Stage) -> TrainedModel:
    pipeline, settings = wanted.pipeline, wanted.settings(stage)
    code = UserCode(pipeline.strategy, wanted.rule)
    with OpenedFiles(code.folder) as opened:
        try:
            opened.add_named(code.texts)
            observed = observe(pipeline, stage, wanted.runtime.check)
            names = next(iter(observed.values())).features.names
            arrays = [array for one in observed.values() for array in (one.features.values, *one.targets[:3])]
            settings |= describe_training(stage, pipeline.traded(stage), [np.array(names), *arrays])
            model, built = wanted.build_and_describe(len(names), code, opened)
            settings = as_stored(settings | built | {"code": code.parts, "pipeline": source_digest(__name__)})
            trained = _find(wanted, model, settings, opened)
            trained = trained or _train(wanted, model, settings, stage, observed, code, opened)
            if trained.folder and trained.metadata.rule != wanted.rule:
                choice: dict[str, Any] = {
                    "rule": wanted.rule,
                    "learned": _tune(wanted, trained, stage, observed),
                }
                with suppress(InputError, OSError):  # a store that cannot be written still serves a run
                    store.save_choice(trained.folder, choice)
                trained = replace(trained, metadata=replace(trained.metadata, rule=wanted.rule)).choosing(
                    choice["learned"]
                )
            opened.pass_on(trained.metadata.opened)
            return trained
        finally:
            code.allow_own_changes(opened.digests)


def as_given(wanted: WantedModel, stage: Stage) -> TrainedModel:
    """A model from elsewhere, when there are no earlier bars on which to tune its rule and fit a baseline."""
    pipeline = wanted.pipeline
    features = pipeline.features(stage, check=False)
    if not (targets := pipeline.labels(stage, features)).usual:
        raise InputError(
            f"{type(pipeline.strategy).__name__}.labels would have no effect without bars before the test. Give "
            "some, or remove it. To say what the outputs mean, define `forecast`."
        )
    refuse_unread_labels(pipeline.strategy, targets, model := wanted.build(len(features.names)))
    scaler = Scaler([0.0] * len(features.names), [1.0] * len(features.names))
    trained = TrainedModel(model, Metadata(wanted.settings(stage), features.names, scaler, {}, {}))
    trader = ModelTrader(pipeline, trained)
    return trained if trader.wants_threshold(stage, features) else trained.choosing({"threshold": None})


def _find(
    wanted: WantedModel, model: Model, settings: dict[str, Any], opened: OpenedFiles
) -> TrainedModel | None:
    place = store.model_folder(wanted.runtime.models, settings)
    # Models with these settings differ only in the files that their training read.
    stored = {folder: store.load_model(folder)[0] for folder in sorted(place.parent.glob(f"{place.name}*"))}
    for folder, metadata in stored.items():
        if not opened.changed(metadata.opened):
            if differing := [key for key in settings if metadata.settings.get(key) != settings[key]]:
                raise store.refusal(folder, f"it was trained with other {', '.join(differing)}")
            wanted.runtime.progress.note(f"Using {folder} on {model.device}")
            store.mark_used(folder)
            return restored(model, folder, wanted.rule)
    if wanted.runtime.only_stored:
        now = opened.current(name for metadata in stored.values() for name in metadata.opened)
        raise store.Untrained(store.with_files(place, now), settings)
    return None


def _train(
    wanted: WantedModel,
    model: Model,
    settings: dict[str, Any],
    stage: Stage,
    observed: dict[str, Observed],
    code: UserCode,
    opened: OpenedFiles,
) -> TrainedModel:
    pipeline, runtime, place = (
        wanted.pipeline,
        wanted.runtime,
        store.model_folder(wanted.runtime.models, settings),
    )
    for one in observed.values():
        refuse_unread_labels(pipeline.strategy, one.targets, model)
    samples, usual = make_samples(pipeline, observed, model), has_usual_labels(observed)
    values, labels, weights, moves, split, scaler, scaling, _ = samples
    doing = "Tuning the rule of" if model.is_given else "Training"
    runtime.progress.note(f"{doing} {store.with_files(place, opened.digests)} on {model.device}")
    for name, (features, *_) in observed.items():
        if not model.takes_nan and (gaps := features.gaps(np.arange(len(features.index)))):
            runtime.progress.note(f"Training on {name}: {gaps}.")
    opened.on_new = _guard_checkpoints(place, opened)
    rows = values, labels, weights, moves, split
    data = TrainingSet(stage, pipeline.traded(stage), *rows, runtime.seed, runtime.progress, place, usual)
    learned, constants = model.fit(data)
    scaling = scaling if usual else calibrated(samples, model, runtime.progress)
    learned = learned | {"baseline": fit_baseline(data.features[split.train], data.moves[split.train])}
    metadata = Metadata(settings, features.names, scaler, constants | scaling, learned, rule=wanted.rule)
    if _are_twins(model, values, split.validation):
        runtime.progress.note(
            "The members of the ensemble came out the same, since they draw no random numbers."
        )
    trained = TrainedModel(model, metadata)
    trained = trained.choosing(_tune(wanted, trained, stage, observed))
    opened.on_new = None
    if not (files := model.files()):
        _delete_checkpoints(place)
        runtime.progress.note("This model cannot be stored without pickling, so each run trains it.")
        return trained
    folder = store.with_files(place, read := code.cached_files | opened.digests)
    reference, sample = make_reference(pipeline, trained, stage, observed) if code.parts else ({}, {})
    try:
        store.save_model(folder, replace(trained.metadata, opened=read, reference=reference), files | sample)
    except InputError as error:
        runtime.progress.note(f"{error} The model is used, but not stored.")
        return trained
    _delete_checkpoints(place)
    return restored(
        model, folder, wanted.rule, reused=False
    )  # so that a first run and its repeats cannot differ


def _are_twins(model: Model, features: Array, rows: Array) -> bool:
    if len(model.members) < 2:
        return False
    first, second = (member.predict(features, rows[:64], Progress()) for member in model.members[:2])
    return np.array_equal(first, second)


def _tune(
    wanted: WantedModel, trained: TrainedModel, stage: Stage, observed: dict[str, Observed]
) -> dict[str, Any]:
    since = validation_start(wanted.pipeline.strategy, observed)
    chosen = {
        trader.pipeline.name: trader.tune(stage.part(trader.pipeline.traded(stage), since), wanted.runtime)
        for trader in traders_of(wanted.pipeline, trained)
        if trader.validated
    }
    return chosen.get(wanted.pipeline.name, {"by_symbol": chosen})


def _guard_checkpoints(place: Path, opened: OpenedFiles) -> Callable[[dict[str, str]], None]:
    """Interrupted training resumes only if the files that it read are unchanged. Returns what lists them."""
    listing, earlier = place.with_name(f".{place.name}-files.json"), {}
    with suppress(OSError, ValueError):
        earlier = json.loads(listing.read_bytes())
    if opened.changed(earlier):
        earlier = {}
        _delete_checkpoints(place)

    def write(digests: dict[str, str]) -> None:
        with suppress(OSError):
            listing.parent.mkdir(parents=True, exist_ok=True)
            listing.write_text(json.dumps(earlier | digests), "utf-8")

    if opened.digests:
        write(opened.digests)
    return write


def _delete_checkpoints(place: Path) -> None:
    for file in place.parent.glob(f".{place.name}-*"):
        file.unlink(missing_ok=True)
