"""Open a stored model without its training bars: by name, or the latest that fits."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from backtest.engine.parameters import marked
from backtest.engine.stage import Stage
from backtest.engine.strategy import enter, own_copy
from backtest.errors import InputError
from backtest.learning.forecaster import INFERENCE, TrainedModel
from backtest.learning.hooks import our_classes
from backtest.learning.labels import TooShort
from backtest.learning.pipeline import Pipeline
from backtest.learning.storage import store
from backtest.learning.storage.fingerprint import describe_training, differences
from backtest.learning.storage.identity import WantedModel, restored
from backtest.learning.storage.opened_files import OpenedFiles
from backtest.learning.storage.reference import changed_since
from backtest.learning.storage.store import Metadata
from backtest.learning.storage.user_code import UserCode
from backtest.learning.training_set import make_samples, observe

# Their defaults are no longer those that models of format 1 had, and a trained model does not read them.
_ONLY_FOR_TRAINING = (
    *("epochs", "epoch_size", "validation", "validation_size", "batch_size", "learning_rate", "patience"),
    *("sequence_epochs", "sequence_epoch_size", "alignment", "contrast", "ponder_cost"),
    *("dropout", "head_dropout", "n_estimators", "max_depth", "tree_learning_rate"),
    *("subsample", "colsample_bytree", "reg_alpha", "reg_lambda"),
)


def period_of_version(wanted: WantedModel) -> tuple[str, str]:
    """The first and last bar that the model `runtime.version` was trained on."""
    folder = store.find_version(wanted.versions, str(wanted.runtime.version))
    if not (period := store.load_model(folder)[0].settings.get("train")):
        raise InputError(f"The model in {folder} was fitted on arrays, so a test could not avoid its dates.")
    return period["first_bar"], period["last_bar"]


def open_version(wanted: WantedModel, stage: Stage) -> TrainedModel:
    """`stage` is the model's training period if those bars are at hand, and else any."""
    folder = store.find_version(wanted.versions, str(wanted.runtime.version))
    metadata = store.load_model(folder)[0]
    ignored = {*_idle(wanted), *(_only_for_training(wanted) if metadata.format == 1 else ())}
    if differing := differences(metadata.settings, wanted.identity(stage.timeframe), ignored):
        raise InputError(f"The model in {folder} was trained with {differing[0]}.")
    _refuse_edits(wanted, trained := _open(wanted, folder, metadata, wanted.rule), stage)
    return trained


def _refuse_edits(wanted: WantedModel, trained: TrainedModel, stage: Stage) -> None:
    pipeline, folder = wanted.pipeline, cast(Path, trained.folder)
    if trained.metadata.reference:
        changed = changed_since(pipeline, trained, store.load_model(folder)[1], stage)
    else:
        changed = _changed_without_reference(wanted, trained, stage)
    if changed:
        raise InputError(
            f"The model in {folder} was trained before {changed[0]} changed. Undo the edit, or train a new "
            "model: run the run file without `version`."
        )


def _changed_without_reference(wanted: WantedModel, trained: TrainedModel, stage: Stage) -> list[str]:
    """Formats 1 to 3 have each feature's mean and deviation, and formats 2 and 3 a digest of each method."""
    pipeline, metadata = wanted.pipeline, trained.metadata
    then, now = metadata.settings.get("code", {}), UserCode(pipeline.strategy, wanted.rule).parts
    # While a file is the same, other digests of its methods mean only another version of Python.
    files = {name for name in then.keys() | now.keys() if name.endswith(".py")}
    edited = _differing(then, now)
    if not (edited & files if files else edited):
        return []
    symbols = pipeline.traded(stage)
    if symbols and describe_training(stage, symbols, [])["train"] == metadata.settings.get("train"):
        with suppress(TooShort):
            return _scaled_otherwise(pipeline, trained, stage)
    if then and any(name.endswith(".features") for name in edited & then.keys()):
        return ["the method `features`"]
    if then:
        wanted.runtime.progress.note(
            f"Your code was edited after {trained.folder} was trained. Without its training bars, its features "
            "could not be checked."
        )
    return []


def _scaled_otherwise(pipeline: Pipeline, trained: TrainedModel, stage: Stage) -> list[str]:
    metadata, strategy = trained.metadata, own_copy(pipeline.strategy)
    strategy.validation = metadata.settings["params"].get("validation", strategy.validation)
    pipeline = replace(pipeline, strategy=strategy)
    observed = observe(pipeline, stage, check=False)
    if next(iter(observed.values())).features.names != metadata.features:
        return []  # which is refused in its own words
    then, now = (
        np.array([scaler.mean, scaler.deviation])
        for scaler in (metadata.scaler, make_samples(pipeline, observed, trained.model).scaler)
    )
    # Format 1 cannot tell an edit from bars that were corrected a little.
    allowed = (1e-3 if metadata.format == 1 else 1e-7) * then[1] + 1e-12 * np.abs(then[0])
    differ = (np.abs(now - then) > allowed).any(0)
    return [f"the feature '{name}'" for name in np.array(metadata.features)[differ]]


def open_latest(
    wanted: WantedModel, stage: Stage, within: tuple[int, int], stated: Collection[str]
) -> TrainedModel:
    """The best model trained `within` these times that a run would reuse, as far as recent bars can tell.

    `stated` are the parameters that the user gave, which no release has changed.
    """
    stored = store.models_within(wanted.versions, within)
    identity: dict[str, Any] = wanted.identity(stage.timeframe) | {"seed": wanted.runtime.seed}
    if alike := {
        folder: one
        for folder, one in stored.items()
        if one.format > 1 and not differences(one.settings, identity, _idle(wanted))
    }:
        return _open_verified(wanted, alike, stage)
    ignored = _only_for_training(wanted) - set(stated) | _idle(wanted)
    old = [
        folder
        for folder, one in stored.items()
        if one.format == 1 and not differences(one.settings, identity, ignored)
    ]
    if not old:
        raise InputError(
            f"{wanted.versions} holds no model with these settings. Make one with `train`, or name a `version`."
        )
    nearest = identity | {"params": identity["params"] | wanted.rule}
    folder = min(old, key=lambda folder: len(differences(stored[folder].settings, nearest)))
    wanted.runtime.progress.note(
        f"{folder} is of format 1, so it could not be checked against your code. `train` makes one that can be."
    )
    return _open(wanted, folder, stored[folder], wanted.rule)


def _open_verified(wanted: WantedModel, stored: dict[Path, Metadata], stage: Stage) -> TrainedModel:
    strategy, rule = wanted.pipeline.strategy, wanted.rule
    code, settings = UserCode(strategy, rule), wanted.settings(stage)
    for part in wanted.pipeline.parts():
        enter(part.strategy, stage, part.name)
    with OpenedFiles(code.folder) as opened:
        changes = {folder: _changes(wanted, one, settings, code, opened) for folder, one in stored.items()}
    if not (sound := [folder for folder in stored if not changes[folder]]):
        folder = min(changes, key=lambda folder: len(changes[folder]))
        raise InputError(
            f"The model in {folder} was trained with {changes[folder][0]}. "
            f"Make a new one with `train`, or keep this one with `version: {folder.name}`."
        )
    # A named copy and its original are one model, and either may hold the choice.
    twins = [folder for folder in sound if stored[folder].settings == stored[sound[0]].settings]
    folder = max(twins, key=lambda folder: stored[folder].for_rule(rule) is not None)
    metadata, free = stored[folder], {"lots", *marked(type(strategy), INFERENCE)}
    tried = [metadata.rule, *(choice["rule"] for choice in metadata.choices)]
    near = [one for one in (rule, *tried) if one in tried and not _differing(one, rule) - free]
    trained = _open(wanted, folder, metadata, near[0] if near else rule)
    if strategy.make_rule(trained).needs_tuning and rule not in tried:
        other = ", ".join(sorted(_differing(near[0] if near else metadata.rule, rule)))
        advice = (
            f"The rule of {folder} was tuned with other {other}. `train` tunes it again, and keeps the model."
        )
        if not near:
            raise InputError(advice)
        wanted.runtime.progress.note(advice)
    return trained


def _changes(
    wanted: WantedModel, metadata: Metadata, settings: dict[str, Any], code: UserCode, opened: OpenedFiles
) -> list[str]:
    """What has changed since the model was trained, in words."""
    edited = _differing(metadata.settings.get("code", {}), code.parts)
    # The first is the most exact: a value comes before the function that reads it.
    names = [name for name in (*code.parts, *sorted(edited)) if name in edited]
    names = sorted([*opened.changed(metadata.opened), *names], key=lambda name: name.endswith(".py"))
    changes = [f"another version of {name}" for name in dict.fromkeys(names)]
    if metadata.format < 4 and settings["rules"].get("daily_from") == "higher":  # the default has changed
        settings = settings | {"rules": settings["rules"] | {"daily_from": "equity"}}
    if changes := changes + differences(metadata.settings, settings, _idle(wanted)):
        return changes
    initial = wanted.build_and_describe(len(metadata.features), code, opened)[1]["initial"]
    return [] if initial == metadata.settings.get("initial") else ["other initial weights"]


def _open(wanted: WantedModel, folder: Path, metadata: Metadata, rule: dict[str, Any]) -> TrainedModel:
    model = wanted.build(len(metadata.features))
    wanted.runtime.progress.note(f"Using {folder} on {model.device}")
    return restored(model, folder, rule)


def _idle(wanted: WantedModel) -> set[str]:
    """Earlier releases took other values for them, which had no effect and can no longer be given."""
    return set(wanted.pipeline.strategy.idle_params())


def _only_for_training(wanted: WantedModel) -> set[str]:
    ours = our_classes(type(wanted.pipeline.strategy))
    return {name for name in _ONLY_FOR_TRAINING if any(name in vars(cls) for cls in ours)}


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}
