"""Test neural trading strategies against a faithful, fast retail broker."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from backtest.version import __version__ as __version__

# torch's idle threads spin for milliseconds, which slows two runs at once fifteenfold. Read when torch loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

if TYPE_CHECKING:
    from backtest.api.compare import compare as compare
    from backtest.api.optimise import optimise as optimise
    from backtest.api.result import Result as Result
    from backtest.api.run import run as run
    from backtest.api.sweep import sweep as sweep
    from backtest.api.train import train as train
    from backtest.api.walk_forward import walk_forward as walk_forward
    from backtest.data.read import load_bars as load_bars
    from backtest.data.synth import simulate_bars as simulate_bars
    from backtest.deploy.live import Live as Live
    from backtest.engine.signals import Signals as Signals
    from backtest.engine.strategy import Strategy as Strategy
    from backtest.errors import InputError as InputError
    from backtest.learning.estimator import EstimatorStrategy as EstimatorStrategy
    from backtest.learning.labels import Labels as Labels
    from backtest.learning.labels import triple_barrier as triple_barrier
    from backtest.learning.neural import NeuralStrategy as NeuralStrategy
    from backtest.learning.scores import Forecast as Forecast

# Names load on first use, so that a rule strategy never pays for importing torch.
_HOMES = {
    "EstimatorStrategy": "learning.estimator",
    "Forecast": "learning.scores",
    "InputError": "errors",
    "Labels": "learning.labels",
    "Live": "deploy.live",
    "NeuralStrategy": "learning.neural",
    "Result": "api.result",
    "Signals": "engine.signals",
    "Strategy": "engine.strategy",
    "compare": "api.compare",
    "load_bars": "data.read",
    "optimise": "api.optimise",
    "run": "api.run",
    "simulate_bars": "data.synth",
    "sweep": "api.sweep",
    "train": "api.train",
    "triple_barrier": "learning.labels",
    "walk_forward": "api.walk_forward",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    home = "pva" if name.startswith("PVA") else _HOMES.get(name)
    if home is None:
        raise AttributeError(f"module 'backtest' has no attribute {name!r}")
    return getattr(import_module(f"backtest.{home}"), name)
