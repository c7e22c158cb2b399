"""Store a strategy's trained model, and use it again only while nothing that it depends on has changed."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning import store
from backtest.learning.fingerprint import (
    as_stored,
    describe_libraries,
    describe_terms,
    describe_training,
    differences,
    given_weights,
    identify,
)
from backtest.learning.labels import Split
from backtest.learning.opened_files import OpenedFiles
from backtest.learning.samples import Scaler, Table
from backtest.learning.store import Card
from backtest.learning.user_code import UserCode

# Their defaults are no longer those that models of format 1 had, and a trained model does not read them.
_ONLY_FOR_TRAINING = (
    *("epochs", "epoch_size", "validation", "validation_size", "batch_size", "learning_rate", "patience"),
    *(
        "sequence_epochs",
        "sequence_epoch_size",
        "alignment",
        "contrast",
        "ponder_cost",
        "dropout",
        "head_dropout",
    ),
    *(
        "n_estimators",
        "max_depth",
        "tree_learning_rate",
        "subsample",
        "colsample_bytree",
        "reg_alpha",
        "reg_lambda",
    ),
)


class TrainingSet(NamedTuple):
    stage: Stage
    table: Table
    labels: Array
    split: Split


class StoredStrategy(Strategy):
    """The model depends on all but the rule's parameters. What the held-out bars choose depends on those too."""

    rule_params: ClassVar[tuple[str, ...]] = ()  # your parameters that only `decide` reads
    _STORED = True
    _OF_THE_RULE: ClassVar[tuple[str, ...]] = ()
    _AFTER_TRAINING: ClassVar[tuple[str, ...]] = ()  # other parameters that only `_restore` reads
    _HAS_WEIGHTS: ClassVar[bool] = True  # before training
    _device: Any = "cpu"
    _card: Card
    _constants: dict[str, Any]

    # What a subclass supplies.

    def _training_set(self, stage: Stage, runtime: Runtime) -> TrainingSet:
        raise NotImplementedError

    def _build(self, shape: tuple[int, ...], runtime: Runtime) -> list[object]:
        """Make the untrained model for rows of features of this shape. Returns it, followed by its parts."""
        raise NotImplementedError

    def _fit_model(self, rows: TrainingSet, runtime: Runtime, folder: Path) -> tuple[Scaler, dict[str, Any]]:
        raise NotImplementedError

    def _choose(self, rows: TrainingSet, runtime: Runtime) -> dict[str, Any]:
        """What the held-out bars choose for the rule, and their figures."""
        raise NotImplementedError

    def _needs_choice(self) -> bool:
        """Whether decisions depend on that."""
        raise NotImplementedError

    def _files(self) -> dict[str, bytes]:
        """The trained model, or nothing if it cannot be stored without pickling."""
        raise NotImplementedError

    def _restore(self, files: Mapping[str, bytes]) -> None:
        """Raises ValueError if the files do not fit the model."""
        raise NotImplementedError

    def _traded(self, stage: Stage) -> list[str]:
        return [self._symbol]

    # With the training bars.

    def _learns(self) -> bool:
        return True

    def _train(self, stage: Stage, symbol: str, runtime: Runtime) -> dict[str, Any]:
        rule, wanted = self._rule_settings(), self._wanted(stage, runtime)
        code = UserCode(self, rule)
        with OpenedFiles(code.folder) as opened:
            try:
                opened.add_named(code.texts)
                super()._train(stage, symbol, runtime)
                rows = self._training_set(stage, runtime)
                samples = [np.array(rows.table.names), rows.table.values, rows.labels, rows.split.train]
                wanted |= describe_training(stage, self._traded(stage), samples)
                built = self._build_and_describe(rows.table.values.shape[1:], code, opened, runtime)
                settings = as_stored(wanted | built | {"code": code.parts})
                return self._reuse_or_train(rows, settings, code, opened, runtime)
            finally:
                code.allow_own_changes(opened.digests)

    def _reuse_or_train(
        self,
        rows: TrainingSet,
        settings: dict[str, Any],
        code: UserCode,
        opened: OpenedFiles,
        runtime: Runtime,
    ) -> dict[str, Any]:
        place, rule = store.model_folder(runtime.models, settings), self._rule_settings()
        # Models with these settings differ only in the files that their training read.
        stored = {one: store.load_model(one)[0].opened for one in sorted(place.parent.glob(f"{place.name}*"))}
        folder = next((one for one, read in stored.items() if not opened.changed(read)), None)
        reused = folder is not None
        if folder is None and runtime.only_stored:
            now = opened.current(name for read in stored.values() for name in read)
            raise store.Untrained(store.with_files(place, now), settings)
        shown = folder or store.with_files(place, opened.digests)
        runtime.progress.note(f"{'Using' if reused else 'Training'} {shown} on {self._device}")
        if folder is None:
            opened.on_new = _guard_checkpoints(place, opened)
            scaler, learned = self._fit_model(rows, runtime, place)
            self._card = Card(settings, rows.table.names, scaler, self._constants, learned, rule=rule)
            if (files := self._files()) and self._AFTER_TRAINING:  # as it will be when another rule is tried
                self._restore(files)
            learned.update(self._choose(rows, runtime))
            opened.on_new = None
            _delete_checkpoints(place)
            if not files:
                runtime.progress.note("This model cannot be stored without pickling, so each run trains it.")
                return self._describe(None, False)
            folder = store.with_files(place, read := code.cached_files | opened.digests)
            store.save_model(folder, replace(self._card, opened=read), files)
        # Read back even when just trained, so that a first run and its repeats cannot differ.
        card, files = store.load_model(folder)
        if differing := [key for key in settings if card.settings.get(key) != settings[key]]:
            raise store.refusal(folder, f"it was trained with other {', '.join(differing)}")
        self._adopt(folder, card.for_rule(rule) or card, files)
        if card.for_rule(rule) is None:
            chosen = self._choose(rows, runtime)
            self._card = replace(self._card, rule=rule, learned=self._card.learned | chosen)
            with suppress(InputError, OSError):  # a store that cannot be written still serves a run
                store.save_choice(folder, {"rule": rule, "learned": chosen})
        store.mark_used(folder)
        opened.pass_on(card.opened)
        return self._describe(folder, reused)

    def _build_and_describe(
        self, shape: tuple[int, ...], code: UserCode, opened: OpenedFiles, runtime: Runtime
    ) -> dict[str, Any]:
        other_seed = replace(runtime, seed=runtime.seed ^ 1)
        reseeded = self._build(shape, other_seed)[0] if code.parts and self._HAS_WEIGHTS else None
        parts = self._build(shape, runtime)
        code.allow_own_changes(opened.digests)
        if self._HAS_WEIGHTS:
            initial = None if reseeded is None else given_weights(parts[0], reseeded)
        else:
            initial = code.digest_of([parts[0], type(parts[-1])])
        return describe_libraries(self, parts) | {"initial": initial}

    # Without them.

    def _version_period(self, symbol: str, runtime: Runtime) -> tuple[str, str]:
        folder = store.find_version(self._versions(symbol, runtime), str(runtime.version))
        if not (period := store.load_model(folder)[0].settings.get("train")):
            raise InputError(
                f"The model in {folder} was fitted on arrays, so a test could not avoid its dates."
            )
        return period["first_bar"], period["last_bar"]

    def _open_version(self, timeframe: int, runtime: Runtime) -> dict[str, Any]:
        folder = store.find_version(self._versions(self._symbol, runtime), str(runtime.version))
        card = store.load_model(folder)[0]
        ignored = self._only_for_training() if card.format == 1 else ()
        if differing := differences(card.settings, self._identity(timeframe), ignored):
            raise InputError(f"The model in {folder} was trained with {differing[0]}.")
        return self._open(folder, self._rule_settings(), runtime)

    def _open_latest(
        self, stage: Stage, within: tuple[int, int], stated: Collection[str], runtime: Runtime
    ) -> dict[str, Any]:
        """The best model trained `within` these times that a run would reuse, as far as recent bars can tell.

        `stated` are the parameters that the user gave, which no release has changed.
        """
        versions, rule = self._versions(self._symbol, runtime), self._rule_settings()
        cards, identity = store.models_within(versions, within), self._identity(stage.timeframe)
        identity["seed"], terms = runtime.seed, describe_terms(stage.terms, self._traded(stage))
        alike = {
            folder: card
            for folder, card in cards.items()
            if card.format > 1 and not differences(card.settings, identity)
        }
        if alike:
            return self._open_verified(alike, identity | terms, stage, runtime)
        ignored = self._only_for_training() - set(stated)
        old = [
            folder
            for folder, card in cards.items()
            if card.format == 1 and not differences(card.settings, identity, ignored)
        ]
        if not old:
            raise InputError(
                f"{versions} holds no model with these settings. Make one with `train`, or name a `version`."
            )
        nearest = identity | {"params": identity["params"] | rule}
        folder = min(old, key=lambda folder: len(differences(cards[folder].settings, nearest)))
        runtime.progress.note(
            f"{folder} is of format 1, so it could not be checked against your code. `train` makes one that can be."
        )
        return self._open(folder, rule, runtime)

    def _open_verified(
        self, cards: dict[Path, Card], wanted: dict[str, Any], stage: Stage, runtime: Runtime
    ) -> dict[str, Any]:
        rule = self._rule_settings()
        code = UserCode(self, rule)
        self._enter(stage)
        with OpenedFiles(code.folder) as opened:
            changes = {
                folder: self._changes(card, wanted, code, opened, runtime) for folder, card in cards.items()
            }
        if not (sound := [folder for folder in cards if not changes[folder]]):
            folder = min(changes, key=lambda folder: len(changes[folder]))
            raise InputError(
                f"The model in {folder} was trained with {changes[folder][0]}. "
                f"Make a new one with `train`, or keep this one with `version: {folder.name}`."
            )
        # A named copy and its original are one model, and either may hold the choice.
        twins = [folder for folder in sound if cards[folder].settings == cards[sound[0]].settings]
        folder = max(twins, key=lambda folder: cards[folder].for_rule(rule) is not None)
        card, free = cards[folder], {"lots", *self._AFTER_TRAINING}
        tried = [card.rule, *(choice["rule"] for choice in card.choices)]
        near = [one for one in (rule, *tried) if one in tried and not _differing(one, rule) - free]
        opened_model = self._open(folder, near[0] if near else rule, runtime)
        if self._needs_choice() and rule not in tried:
            other = ", ".join(sorted(_differing(near[0] if near else card.rule, rule)))
            advice = f"The rule of {folder} was tuned with other {other}. `train` tunes it again, and keeps the model."
            if not near:
                raise InputError(advice)
            runtime.progress.note(advice)
        return opened_model

    def _changes(
        self, card: Card, wanted: dict[str, Any], code: UserCode, opened: OpenedFiles, runtime: Runtime
    ) -> list[str]:
        """What has changed since the model was trained, in words."""
        edited = _differing(card.settings.get("code", {}), code.parts)
        # The first is the most exact: a value comes before the function that reads it.
        names = [name for name in (*code.parts, *sorted(edited)) if name in edited]
        names = sorted([*opened.changed(card.opened), *names], key=lambda name: name.endswith(".py"))
        changes = [f"another version of {name}" for name in dict.fromkeys(names)]
        if changes := changes + differences(card.settings, wanted):
            return changes
        self._constants = card.constants
        initial = self._build_and_describe((len(card.features),), code, opened, runtime)["initial"]
        return [] if initial == card.settings.get("initial") else ["other initial weights"]

    def _open(self, folder: Path, rule: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
        card, files = store.load_model(folder)
        self._constants = card.constants
        self._build((len(card.features),), runtime)
        runtime.progress.note(f"Using {folder} on {self._device}")
        self._adopt(folder, card.for_rule(rule) or card, files)
        return self._describe(folder, True)

    # For both.

    def _adopt(self, folder: Path, card: Card, files: Mapping[str, bytes]) -> None:
        self._card = card
        try:
            self._restore(files)
        except ValueError as error:
            raise store.refusal(folder, str(error)) from None

    def _describe(self, folder: Path | None, reused: bool) -> dict[str, Any]:
        place = None if folder is None else str(folder)
        return {"folder": place, "reused": reused, "device": str(self._device), **self._card.learned}

    def _versions(self, symbol: str, runtime: Runtime) -> Path:
        return store.versions_folder(runtime.models, type(self).__name__, symbol)

    def _wanted(self, stage: Stage, runtime: Runtime) -> dict[str, Any]:
        terms = describe_terms(stage.terms, self._traded(stage))
        return self._identity(stage.timeframe) | terms | {"seed": runtime.seed}

    def _identity(self, timeframe: int) -> dict[str, Any]:
        rule = self._rule_settings()
        params = {name: value for name, value in params_of(self).items() if name not in rule}
        return identify(self, params, self._symbol, timeframe)

    def _rule_settings(self) -> dict[str, Any]:
        names = {*self._rule_names, *self._AFTER_TRAINING}
        return as_stored({name: value for name, value in params_of(self).items() if name in names})

    def _of_the_rule(self) -> set[str]:
        """The parameters that a trained model can be given other values of: those that training never reads."""
        ours = self._our_classes()
        hooks = {name for cls in ours for name in vars(cls)} - {"decide", "rule_params", "_OF_THE_RULE"}
        if sum("act" in vars(cls) for cls in ours) == 1:  # only an actor's training calls it
            hooks.remove("act")
        used = UserCode(self).names_used_by(name for name in hooks if callable(getattr(type(self), name)))
        return {*self.rule_params, *self._OF_THE_RULE} - used

    @cached_property
    def _rule_names(self) -> set[str]:
        return self._of_the_rule()

    def _only_for_training(self) -> set[str]:
        return {name for name in _ONLY_FOR_TRAINING if any(name in vars(cls) for cls in self._our_classes())}

    def _our_classes(self) -> list[type]:
        return [cls for cls in type(self).__mro__ if cls.__module__.startswith("backtest.")]


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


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
