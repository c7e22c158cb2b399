"""Test neural trading strategies against a faithful, fast retail broker."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from backtest.version import __version__

if TYPE_CHECKING:
    from backtest.api.result import Result
    from backtest.api.run import run
    from backtest.api.sweep import sweep
    from backtest.data.read import load_bars
    from backtest.data.synth import simulate_bars
    from backtest.engine.signals import Signals
    from backtest.engine.strategy import Strategy
    from backtest.errors import InputError
    from backtest.learning.labels import Labels
    from backtest.learning.strategy import NeuralStrategy

__all__ = [
    "InputError",
    "Labels",
    "NeuralStrategy",
    "Result",
    "Signals",
    "Strategy",
    "__version__",
    "load_bars",
    "run",
    "simulate_bars",
    "sweep",
]

# Names load on first use, so that a rule strategy never pays for importing torch.
_HOMES = {
    "InputError": "errors",
    "Labels": "learning.labels",
    "NeuralStrategy": "learning.strategy",
    "Result": "api.result",
    "Signals": "engine.signals",
    "Strategy": "engine.strategy",
    "load_bars": "data.read",
    "run": "api.run",
    "simulate_bars": "data.synth",
    "sweep": "api.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'backtest' has no attribute {name!r}")
    return getattr(import_module(f"backtest.{_HOMES[name]}"), name)
