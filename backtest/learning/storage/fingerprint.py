"""Everything that a trained model depends on, so that it is reused only while none of it changes."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from backtest.broker.terms import Terms
from backtest.data.clock import micros
from backtest.engine.stage import Stage
from backtest.errors import is_users_file
from backtest.jit import Array, source_digest
from backtest.learning.storage.imports import module_file
from backtest.learning.storage.opened_files import file_digest
from backtest.version import __version__

# Down to this depth, keys may be added: new terms by a release, and other symbols by a shared model.
_DEPTH_OF_GROWTH = {"instruments": 2, "costs": 1, "account": 1, "rules": 1}


def describe_training(stage: Stage, symbols: list[str], samples: Iterable[Array | None]) -> dict[str, Any]:
    """`samples` are the features and labels themselves, which covers whatever helped to make them."""
    frames = [stage.finest[symbol] for symbol in symbols]
    first, last = min(bars.index[0] for bars in frames), max(bars.index[-1] for bars in frames)
    context = [bars for symbol, bars in sorted(stage.finest.items()) if symbol not in stage.symbols]
    columns = [bars[name] for bars in frames + context for name in bars.select_dtypes("number")]
    return {
        "train": {
            "first_bar": first.isoformat(),
            "last_bar": last.isoformat(),
            "rows": sum(map(len, frames)),
        },
        "samples": _digest(
            [*(one for one in samples if one is not None), *columns, *(micros(bars.index) for bars in frames)]
        ),
    }


def describe_terms(terms: Terms, symbols: list[str]) -> dict[str, Any]:
    unused = set() if terms.rules.daily_loss else {"daily_from"}
    return {
        "instruments": {symbol: dict(terms.instruments[symbol]) for symbol in symbols},
        "costs": {symbol: terms.costs.given_for(symbol) for symbol in symbols},
        "account": dict(terms.account),
        "rules": terms.rules.model_dump(exclude=unused),
        "fills": terms.fills.name.lower(),
    }


def describe_libraries(strategy: object, parts: list[object]) -> dict[str, Any]:
    """Our own code, and the installed code behind `parts`: the model and whatever it is built from."""
    modules = {base.__module__ for part in (strategy, *parts) for base in type(part).__mro__}
    ours = [source_digest(name) for name in sorted(modules) if name.startswith("backtest.")]
    files = [module_file(name) for name in sorted(modules) if not name.startswith(("backtest.", "torch."))]
    installed = [file_digest(file) for file in files if file and not is_users_file(file)]
    return {"package": __version__, "source": _digest([repr([_text(parts[0]), ours, installed]).encode()])}


def given_weights(weights: Mapping[str, Any], reseeded: Mapping[str, Any]) -> str:
    """A digest of the initial weights that two seeds agree on: those that were loaded or set, and not drawn."""
    same = [x for name, x in weights.items() if name in reseeded and x.equal(reseeded[name])]
    return _digest(x.detach().cpu().double().numpy() for x in same)


def differences(stored: dict[str, Any], wanted: dict[str, Any], ignored: Iterable[str] = ()) -> list[str]:
    """In words. A setting that only one of them has, being from another release, is no difference."""
    ours, theirs = (one["params"] | one | {"params": None} for one in (stored, as_stored(wanted)))
    if theirs.get("training") == "reward":  # before there was that choice, actors only imitated
        ours.setdefault("training", "imitation")
    names = sorted(ours.keys() & theirs.keys() - set(ignored))
    return [
        f"other {name}" if isinstance(ours[name], dict) else f"{name} {ours[name]}, not {theirs[name]}"
        for name in names
        if _differ(ours[name], theirs[name], _DEPTH_OF_GROWTH.get(name, 0))
    ]


def _differ(one: Any, other: Any, depth: int) -> bool:
    if depth and isinstance(one, dict) and isinstance(other, dict):
        return any(_differ(one[key], other[key], depth - 1) for key in one.keys() & other.keys())
    return bool(one != other)


def as_stored(values: dict[str, Any]) -> dict[str, Any]:
    """As JSON holds them, with 100.0 the same as 100."""
    return json.loads(json.dumps(values, default=_text), parse_float=_number)


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _text(value: object) -> str:
    """A repr without addresses in memory, and without numpy's ellipsis."""
    if isinstance(value, np.ndarray):
        return _digest([value])
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).view(np.uint8).data)
    return digest.hexdigest()
