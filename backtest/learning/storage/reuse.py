"""Train a model and store it, or use a stored one while nothing that it depends on has changed."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import source_digest
from backtest.learning.baseline import fit_baseline
from backtest.learning.forecaster import TrainedModel
from backtest.learning.model import Model, TrainingSet
from backtest.learning.pipeline import Samples, make_samples
from backtest.learning.samples import Scaler
from backtest.learning.storage import store
from backtest.learning.storage.fingerprint import as_stored, describe_training
from backtest.learning.storage.identity import WantedModel, restored
from backtest.learning.storage.opened_files import OpenedFiles
from backtest.learning.storage.store import Metadata
from backtest.learning.storage.user_code import UserCode
from backtest.learning.trader import ModelTrader


def train_or_reuse(wanted: WantedModel, stage: Stage) -> ModelTrader:
    pipeline, settings = wanted.pipeline, wanted.settings(stage)
    code = UserCode(pipeline.strategy, wanted.rule)
    with OpenedFiles(code.folder) as opened:
        try:
            opened.add_named(code.texts)
            features, labels, split = samples = make_samples(pipeline, stage, wanted.runtime.check)
            arrays = [np.array(features.names), features.values, labels, split.train]
            settings |= describe_training(stage, pipeline.traded(stage), arrays)
            model, built = wanted.build_and_describe(len(features.names), code, opened)
            settings = as_stored(settings | built | {"code": code.parts, "pipeline": source_digest(__name__)})
            trained = _find(wanted, model, settings, opened) or _train(
                wanted, model, settings, stage, samples, code, opened
            )
            if trained.metadata.rule != wanted.rule and trained.folder:
                chosen = _tune(wanted, trained, stage, samples)
                trained = replace(trained, metadata=replace(trained.metadata, rule=wanted.rule)).choosing(
                    chosen
                )
                with suppress(InputError, OSError):  # a store that cannot be written still serves a run
                    store.save_choice(Path(str(trained.folder)), {"rule": wanted.rule, "learned": chosen})
            opened.pass_on(trained.metadata.opened)
            return ModelTrader(pipeline, trained)
        finally:
            code.allow_own_changes(opened.digests)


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
    samples: Samples,
    code: UserCode,
    opened: OpenedFiles,
) -> TrainedModel:
    (features, labels, split), pipeline, runtime = samples, wanted.pipeline, wanted.runtime
    place = store.model_folder(runtime.models, settings)
    runtime.progress.note(f"Training {store.with_files(place, opened.digests)} on {model.device}")
    opened.on_new = _guard_checkpoints(place, opened)
    scaler = Scaler.fit(
        features.values[: split.boundary], np.isin(features.names, pipeline.strategy.unscaled_features)
    )
    scaled, taught = (
        scaler(features.values),
        split.train[split.train + pipeline.strategy.horizon < split.boundary],
    )
    data = TrainingSet(
        stage, pipeline.traded(stage), scaled, labels, split, runtime.seed, runtime.progress, place
    )
    learned, constants = model.fit(data)
    learned = learned | {"baseline": fit_baseline(scaled[taught], pipeline.moves(stage)[taught])}
    trained = TrainedModel(
        model, Metadata(settings, features.names, scaler, constants, learned, rule=wanted.rule)
    )
    trained = trained.choosing(_tune(wanted, trained, stage, samples))
    opened.on_new = None
    _delete_checkpoints(place)
    if not (files := model.files()):
        runtime.progress.note("This model cannot be stored without pickling, so each run trains it.")
        return trained
    folder = store.with_files(place, read := code.cached_files | opened.digests)
    store.save_model(folder, replace(trained.metadata, opened=read), files)
    return restored(
        model, folder, wanted.rule, reused=False
    )  # so that a first run and its repeats cannot differ


def _tune(wanted: WantedModel, trained: TrainedModel, stage: Stage, samples: Samples) -> dict[str, Any]:
    held_out = stage.part(wanted.pipeline.traded(stage), samples.features.index[samples.split.boundary])
    return ModelTrader(wanted.pipeline, trained).tune(held_out, wanted.runtime)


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
