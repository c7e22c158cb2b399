"""Trained models on disk: `<models>/<model>/<symbol>/<version>/`. Nothing is pickled."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from backtest.errors import InputError
from backtest.folders import draft_folder, publish, safe_name
from backtest.learning.windows import Scaler

FORMAT = 1
_CARD, _WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True)
class Card:
    """What a model needs besides its weights."""

    settings: dict[str, Any]  # all that it depends on, the training period included
    features: list[str]
    scaler: Scaler
    learned: dict[str, Any]  # what training chose and measured


def model_folder(models: Path, settings: dict[str, Any]) -> Path:
    """The version is a hash of the settings, so two runs that train the same model agree on its place."""
    return (
        models
        / safe_name(settings["strategy"].lower())
        / safe_name(settings["symbol"])
        / _hash(settings)[:12]
    )


def save_model(folder: Path, network: nn.Module, card: Card) -> None:
    # Copies, because safetensors refuses weights that are tied together.
    weights = safetensors.torch.save(
        {name: x.cpu().contiguous().clone() for name, x in network.state_dict().items()}
    )
    record = {"format": FORMAT, **asdict(card), "weights_sha256": hashlib.sha256(weights).hexdigest()}
    with draft_folder(folder.parent) as draft:
        (draft / _WEIGHTS).write_bytes(weights)
        (draft / _CARD).write_text(json.dumps(record | {"sha256": _hash(record)}, indent=2), encoding="utf-8")
        publish(draft, folder)


def load_model(folder: Path, network: nn.Module, settings: dict[str, Any]) -> Card:
    """Fill `network` with the stored weights, if they are whole and were trained under `settings`."""

    def refusal(reason: str) -> InputError:
        return InputError(
            f"The model in {folder} is refused: {reason}. Delete that folder to train it again."
        )

    try:
        record, weights = json.loads((folder / _CARD).read_bytes()), (folder / _WEIGHTS).read_bytes()
        stored_format, checksum = record["format"], record.pop("sha256", None)
    except OSError as error:
        raise refusal(f"{Path(error.filename).name} cannot be read ({error.strerror})") from None
    except (ValueError, KeyError, TypeError):
        raise refusal(f"{_CARD} is damaged") from None
    if stored_format != FORMAT:
        raise refusal(f"it has format {stored_format}, and this release reads format {FORMAT}")
    if checksum != _hash(record):
        raise refusal(f"{_CARD} is damaged or was edited (its checksum differs)")
    if record["weights_sha256"] != hashlib.sha256(weights).hexdigest():
        raise refusal(f"{_WEIGHTS} is damaged or belongs to another model (its checksum differs)")
    if differing := [key for key in settings if record["settings"].get(key) != settings[key]]:
        raise refusal(f"it was trained with other {', '.join(differing)}")
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        raise refusal(f"its weights do not fit the network ({str(error).splitlines()[-1].strip()})") from None
    return Card(record["settings"], record["features"], Scaler(**record["scaler"]), record["learned"])


def _hash(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
