"""Named sets of parameters: the built-in ones, and the user's own over them."""

from functools import partial
from pathlib import Path
from typing import Any

from backtest.engine.parameters import Presets
from backtest.errors import InputError, suggest
from backtest.settings import read_yaml

USERS_FILE = Path("nets/presets.yaml")


def presets_of(model: str) -> Presets:
    return Presets(partial(find_preset, model))


def find_preset(model: str, name: object) -> dict[str, Any]:
    presets = read_yaml(Path(__file__).with_name("presets.yaml"))[model]
    own = read_yaml(USERS_FILE).get(model) or {} if USERS_FILE.exists() else {}
    if not isinstance(own, dict) or not all(isinstance(params, dict) for params in own.values()):
        raise InputError(f"{USERS_FILE}: under `{model}`, each preset should be a name with its parameters.")
    presets |= own
    if str(name) not in presets:
        raise InputError(f"params.preset: {model} has no preset '{name}'. {suggest(name, presets)}")
    return presets[str(name)]
