"""Everything that a trained model depends on, so that it is reused only while none of it changes."""

import hashlib
import inspect
import json
import marshal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from backtest.data.clock import micros
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, params_of
from backtest.jit import Array, source_digest
from backtest.version import __version__


def describe_training(
    strategy: Strategy, network: nn.Module, stage: Stage, symbol: str, seed: int, samples: Iterable[Array]
) -> dict[str, Any]:
    """`samples` are the features and labels themselves, which covers whatever code helped to make them."""
    bars = stage.finest[symbol]
    classes = {cls for owner in (strategy, *network.modules()) for cls in type(owner).__mro__}
    description = {
        "strategy": type(strategy).__name__,
        "symbol": symbol,
        "params": params_of(strategy),
        "seed": seed,
        "train": {
            "first_bar": bars.index[0].isoformat(),
            "last_bar": bars.index[-1].isoformat(),
            "rows": len(bars),
        },
        "timeframe": stage.timeframe,
        "instrument": dict(stage.instruments[symbol]),
        "costs": stage.terms.costs.given_for(symbol),
        "account": dict(stage.terms.account),
        "fills": stage.terms.fills.name.lower(),
        "rules": dict(stage.terms.rules),
        "package": __version__,
        "samples": _digest(
            [*samples, *(bars[name] for name in bars.select_dtypes("number")), micros(bars.index)]
        ),
        "source": _digest([repr(network).encode(), *sorted({_source(cls) for cls in classes})]),
    }
    return json.loads(json.dumps(description, default=repr))


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).view(np.uint8).data)
    return digest.hexdigest()


def _source(cls: type) -> bytes:
    package = cls.__module__.partition(".")[0]
    if package in ("builtins", "torch"):
        return b""
    if package == "backtest":
        return source_digest(cls.__module__).encode()
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file and Path(file).is_file():
        return Path(file).read_bytes()
    # Typed into a notebook. Format 2 writes no references, which would depend on what else is in memory.
    return b"".join(
        marshal.dumps(method.__code__, 2) for method in vars(cls).values() if inspect.isfunction(method)
    )
