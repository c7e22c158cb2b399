"""Trained models on disk: `<models>/<model>/<symbol>/<version>/`. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from backtest.errors import InputError, suggest
from backtest.folders import draft_folder, publish, safe_name
from backtest.learning.samples import Scaler

# 1 has no baseline and no record of the user's code, and its actors clear their memories by the clock.
# 2 has no shared models or ensembles, and no scaler that keeps NaN.
# 3 has no calibration of the user's labels, and nothing to check the user's features against.
FORMAT = 4
_METADATA = "model.json"


@dataclass(frozen=True)
class Metadata:
    """What a model needs besides its weights."""

    settings: dict[str, Any]  # all that it depends on, the training period included
    features: list[str]
    scaler: Scaler
    constants: dict[str, Any]  # measured on the training period, before training
    learned: dict[str, Any]  # what training chose and measured
    format: int = FORMAT
    opened: dict[str, str] = field(default_factory=dict)  # a digest of each file that the user's code read
    rule: dict[str, Any] = field(default_factory=dict)  # the rule's parameters, for which `learned` chose
    # For other such parameters, the `rule` and what it changes in `learned`. Each is a file beside the metadata.
    choices: list[dict[str, Any]] = field(default_factory=list)
    reference: dict[str, Any] = field(default_factory=dict)  # what the user's code gave on known bars

    def for_rule(self, rule: dict[str, Any]) -> "Metadata | None":
        """With what the held-out bars chose for these parameters, if they were ever traded with them."""
        if rule == self.rule:
            return self
        found = next((one for one in self.choices if one["rule"] == rule), None)
        return None if found is None else replace(self, rule=rule, learned=self.learned | found["learned"])


class Untrained(Exception):
    """Its arguments are the folder and the settings of a model that only training can give."""


def versions_folder(models: Path, strategy: str, symbol: str) -> Path:
    place = models / safe_name(strategy.lower()) / safe_name(symbol)
    # Earlier releases did not avoid the names of Windows's devices.
    earlier = models.joinpath(*(part.removeprefix("-") for part in place.parts[-2:]))
    return earlier if symbol[0] != "-" and earlier.is_dir() else place


def model_folder(models: Path, settings: dict[str, Any]) -> Path:
    """The version is a hash of the settings, so two runs that train the same model agree on its place."""
    return versions_folder(models, settings["strategy"], settings["symbol"]) / _hash(settings)[:12]


def with_files(folder: Path, opened: dict[str, str]) -> Path:
    """Which files the code reads is known only after training, so they add an ending to the version."""
    return folder.with_name(f"{folder.name}-{_hash(opened)[:6]}") if opened else folder


def find_version(versions: Path, version: str) -> Path:
    if not (versions / version).is_dir():
        known = sorted(folder.name for folder in versions.glob("[!.]*"))
        raise InputError(
            f"version: there is no model {versions / version}; `train` makes one. {suggest(version, known)}"
        )
    return versions / version


def models_within(versions: Path, within: tuple[int, int]) -> dict[Path, Metadata]:
    """Those trained `within` these times, the best first.

    The latest bar wins, then the longest period, since a walk-forward's folds are here too, and then the last used.
    """
    stored, ranks = {folder: load_model(folder)[0] for folder in versions.glob("[!.]*/")}, {}
    for folder, metadata in stored.items():
        if period := metadata.settings.get("train"):
            first, last = (pd.Timestamp(period[end]).value // 1000 for end in ("first_bar", "last_bar"))
            if within[0] <= first and last < within[1]:
                ranks[folder] = last, -first, (folder / _METADATA).stat().st_mtime_ns, folder.name
    return {folder: stored[folder] for folder in sorted(ranks, key=ranks.__getitem__, reverse=True)}


def mark_used(folder: Path) -> None:
    with suppress(OSError):
        (folder / _METADATA).touch()


def save_model(folder: Path, metadata: Metadata, files: Mapping[str, bytes]) -> bool:
    """False if the folder was already taken."""
    record = {
        **asdict(metadata),
        "files": {name: _digest(content) for name, content in files.items()},
    }
    del record["choices"]
    with draft_folder(folder.parent) as draft:
        for choice in metadata.choices:
            save_choice(draft, choice)
        for name, content in files.items():
            (draft / name).write_bytes(content)
        (draft / _METADATA).write_text(
            json.dumps(record | {"sha256": _hash(record)}, indent=2), encoding="utf-8"
        )
        return publish(draft, folder)


def save_choice(folder: Path, choice: dict[str, Any]) -> None:
    with draft_folder(folder.parent) as draft:
        (file := draft / "choice").write_text(
            json.dumps(choice | {"sha256": _hash(choice)}, indent=2), "utf-8"
        )
        file.replace(folder / f"choice-{_hash(choice['rule'])[:12]}.json")


def name_model(folder: Path, metadata: Metadata, files: Mapping[str, bytes]) -> None:
    """Store a model under a name of the user's. A name is never given to a second model."""
    if save_model(folder, metadata, files):
        return
    named, its_files = load_model(folder)
    if its_files != files:
        raise InputError(f"version: {folder} holds another model. Choose a new name, or delete that folder.")
    for choice in ({"rule": metadata.rule, "learned": metadata.learned}, *metadata.choices):
        if named.for_rule(choice["rule"]) is None:
            save_choice(folder, choice)


def load_model(folder: Path) -> tuple[Metadata, dict[str, bytes]]:
    try:
        record = json.loads((folder / _METADATA).read_bytes())
        stored_format, checksum = record["format"], record.pop("sha256", None)
        if stored_format in range(1, FORMAT + 1) and checksum == _hash(record):
            files = {name: (folder / safe_name(name)).read_bytes() for name in record["files"]}
    except OSError as error:
        raise refusal(folder, f"{Path(error.filename).name} cannot be read ({error.strerror})") from None
    except (ValueError, KeyError, TypeError):
        raise refusal(folder, f"{_METADATA} is damaged") from None
    if stored_format not in range(1, FORMAT + 1):
        raise refusal(folder, f"it has format {stored_format}, and this release reads up to format {FORMAT}")
    if checksum != _hash(record):
        raise refusal(folder, f"{_METADATA} is damaged or was edited (its checksum differs)")
    for name, content in files.items():
        if record["files"][name] != _digest(content):
            raise refusal(folder, f"{name} is damaged or belongs to another model (its checksum differs)")
    del record["files"]
    return Metadata(**record | {"scaler": Scaler(**record["scaler"])}, choices=_load_choices(folder)), files


def _load_choices(folder: Path) -> list[dict[str, Any]]:
    """A damaged one is left out, and so is made again."""
    choices = []
    for file in sorted(folder.glob("choice-*.json")):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            choice = json.loads(file.read_bytes())
            if choice.pop("sha256") == _hash(choice):
                choices.append(choice)
    return choices


def refusal(folder: Path, reason: str) -> InputError:
    return InputError(f"The model in {folder} is refused: {reason}. Delete that folder to train it again.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash(record: dict[str, Any]) -> str:
    return _digest(json.dumps(record, sort_keys=True).encode())
