"""Trained models on disk: `<models>/<model>/<symbol>/<version>/`. Nothing is pickled."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from backtest.errors import InputError, suggest
from backtest.folders import draft_folder, publish, safe_name
from backtest.learning.fingerprint import first_difference
from backtest.learning.samples import Scaler

FORMAT = 2  # 1 has no baseline, and its actors clear their memories by the clock
_CARD = "model.json"


@dataclass(frozen=True)
class Card:
    """What a model needs besides its weights."""

    settings: dict[str, Any]  # all that it depends on, the training period included
    features: list[str]
    scaler: Scaler
    constants: dict[str, Any]  # measured on the training period, before training
    learned: dict[str, Any]  # what training chose and measured
    format: int = FORMAT


class Untrained(Exception):
    """Its arguments are the folder and the settings of a model that only training can give."""


def versions_folder(models: Path, strategy: str, symbol: str) -> Path:
    return models / safe_name(strategy.lower()) / safe_name(symbol)


def model_folder(models: Path, settings: dict[str, Any]) -> Path:
    """The version is a hash of the settings, so two runs that train the same model agree on its place."""
    return versions_folder(models, settings["strategy"], settings["symbol"]) / _hash(settings)[:12]


def find_version(versions: Path, version: str) -> Path:
    if not (versions / version).is_dir():
        known = sorted(folder.name for folder in versions.glob("[!.]*"))
        raise InputError(
            f"version: there is no model {versions / version}; `train` makes one. {suggest(version, known)}"
        )
    return versions / version


def newest_version(versions: Path, wanted: dict[str, Any], within: tuple[int, int]) -> str:
    """Of the models that agree with the `wanted` settings and were trained `within` these times.

    The latest bar wins, and then the longest period: a walk-forward stores its folds' models here too.
    """
    ranked = []
    for folder in versions.glob("[!.]*/"):
        settings = load_model(folder)[0].settings
        if "train" in settings and not first_difference(settings, wanted, ()):
            first, last = (
                pd.Timestamp(settings["train"][end]).value // 1000 for end in ("first_bar", "last_bar")
            )
            if within[0] <= first and last < within[1]:
                ranked.append((last, -first, folder.stat().st_mtime_ns, folder.name))
    if not ranked:
        raise InputError(
            f"{versions} holds no model with these settings. Make one with `train`, or name a `version`."
        )
    return max(ranked)[-1]


def save_model(folder: Path, card: Card, files: Mapping[str, bytes]) -> bool:
    """False if the folder was already taken."""
    record = {
        **asdict(card),
        "files": {name: _digest(content) for name, content in files.items()},
    }
    with draft_folder(folder.parent) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        (draft / _CARD).write_text(json.dumps(record | {"sha256": _hash(record)}, indent=2), encoding="utf-8")
        return publish(draft, folder)


def name_model(folder: Path, card: Card, files: Mapping[str, bytes]) -> None:
    """Store a model under a name of the user's. A name is never given to a second model."""
    if not save_model(folder, card, files) and load_model(folder)[1] != files:
        raise InputError(f"version: {folder} holds another model. Choose a new name, or delete that folder.")


def load_model(folder: Path) -> tuple[Card, dict[str, bytes]]:
    try:
        record = json.loads((folder / _CARD).read_bytes())
        stored_format, checksum = record["format"], record.pop("sha256", None)
        if stored_format in range(1, FORMAT + 1) and checksum == _hash(record):
            files = {name: (folder / safe_name(name)).read_bytes() for name in record["files"]}
    except OSError as error:
        raise refusal(folder, f"{Path(error.filename).name} cannot be read ({error.strerror})") from None
    except (ValueError, KeyError, TypeError):
        raise refusal(folder, f"{_CARD} is damaged") from None
    if stored_format not in range(1, FORMAT + 1):
        raise refusal(folder, f"it has format {stored_format}, and this release reads up to format {FORMAT}")
    if checksum != _hash(record):
        raise refusal(folder, f"{_CARD} is damaged or was edited (its checksum differs)")
    for name, content in files.items():
        if record["files"][name] != _digest(content):
            raise refusal(folder, f"{name} is damaged or belongs to another model (its checksum differs)")
    fields = {field.name: record[field.name] for field in dataclasses.fields(Card)}
    return Card(**fields | {"scaler": Scaler(**record["scaler"])}), files


def refusal(folder: Path, reason: str) -> InputError:
    return InputError(f"The model in {folder} is refused: {reason}. Delete that folder to train it again.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash(record: dict[str, Any]) -> str:
    return _digest(json.dumps(record, sort_keys=True).encode())
