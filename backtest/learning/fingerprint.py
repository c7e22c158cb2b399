"""Everything that a trained model depends on, so that it is reused only while none of it changes."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from backtest.data.clock import micros, timeframe_name
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.learning.user_code import UserCode
from backtest.version import __version__


def describe_training(
    stage: Stage, symbols: list[str], seed: int, samples: Iterable[Array], parts: list[object]
) -> dict[str, Any]:
    """`samples` are the features and labels themselves, which covers whatever code helped to make them.

    `parts` are the strategy, the model, and whatever that is built from.
    """
    frames, terms = [stage.finest[symbol] for symbol in symbols], stage.terms
    code = UserCode(dict.fromkeys(map(type, parts)))
    first, last = min(bars.index[0] for bars in frames), max(bars.index[-1] for bars in frames)
    columns = [bars[name] for bars in frames for name in bars.select_dtypes("number")]
    return {
        "seed": seed,
        "train": {
            "first_bar": first.isoformat(),
            "last_bar": last.isoformat(),
            "rows": sum(map(len, frames)),
        },
        "instruments": {symbol: dict(terms.instruments[symbol]) for symbol in symbols},
        "costs": {symbol: terms.costs.given_for(symbol) for symbol in symbols},
        "account": dict(terms.account),
        "rules": dict(terms.rules),
        "fills": terms.fills.name.lower(),
        "package": __version__,
        "samples": _digest([*samples, *columns, *(micros(bars.index) for bars in frames)]),
        "source": _digest([_text(parts[1]).encode(), *sorted(code.parts)]),
    }


def identify(strategy: object, params: Mapping[str, Any], symbol: str, timeframe: int) -> dict[str, Any]:
    """What must agree even for a model that is asked for by name."""
    return {
        "strategy": type(strategy).__name__,
        "symbol": symbol,
        "timeframe": timeframe_name(timeframe),
        "params": dict(params),
    }


def first_difference(stored: dict[str, Any], wanted: dict[str, Any], ignored: Iterable[str]) -> str | None:
    """In words. A setting that only one of them has, being from another release, is no difference."""
    ours, theirs = (one["params"] | one | {"params": None} for one in (stored, as_stored(wanted)))
    names = sorted(ours.keys() & theirs.keys() - set(ignored))
    return next(
        (f"{name} {ours[name]}, not {theirs[name]}" for name in names if ours[name] != theirs[name]), None
    )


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
