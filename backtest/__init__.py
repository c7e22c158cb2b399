"""Test neural trading strategies against a faithful, fast retail broker."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from backtest.version import __version__ as __version__

# torch's idle threads spin for milliseconds, which slows two runs at once fifteenfold. Read when torch loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

if TYPE_CHECKING:
    from backtest.api.result import Result as Result
    from backtest.api.run import run as run
    from backtest.api.saved_run import load_run as load_run
    from backtest.comparison.compare import compare as compare
    from backtest.data.read import load_bars as load_bars
    from backtest.data.synth import simulate_bars as simulate_bars
    from backtest.deploy.live import Live as Live
    from backtest.deploy.train import train as train
    from backtest.engine.context import Context as Context
    from backtest.engine.panel import Panel as Panel
    from backtest.engine.signals import Signals as Signals
    from backtest.engine.strategy import Strategy as Strategy
    from backtest.errors import InputError as InputError
    from backtest.learning.estimator import EstimatorStrategy as EstimatorStrategy
    from backtest.learning.labels import Labels as Labels
    from backtest.learning.labels import triple_barrier as triple_barrier
    from backtest.learning.neural.strategy import NeuralStrategy as NeuralStrategy
    from backtest.metrics.forecasts import Forecast as Forecast
    from backtest.rl.make import make_env as make_env
    from backtest.rl.strategy import PolicyStrategy as PolicyStrategy
    from backtest.strategies.onnx import OnnxStrategy as OnnxStrategy
    from backtest.sweeps.challenge import challenge as challenge
    from backtest.sweeps.optimise import optimise as optimise
    from backtest.sweeps.sweep import sweep as sweep
    from backtest.sweeps.walk_forward import walk_forward as walk_forward

# Names load on first use, so that a rule strategy never pays for importing torch.
_HOMES = {
    "Context": "engine.context",
    "EstimatorStrategy": "learning.estimator",
    "Forecast": "metrics.forecasts",
    "InputError": "errors",
    "Labels": "learning.labels",
    "Live": "deploy.live",
    "NeuralStrategy": "learning.neural.strategy",
    "Panel": "engine.panel",
    "OnnxStrategy": "strategies.onnx",
    "PolicyStrategy": "rl.strategy",
    "Result": "api.result",
    "Signals": "engine.signals",
    "Strategy": "engine.strategy",
    "challenge": "sweeps.challenge",
    "compare": "comparison.compare",
    "load_bars": "data.read",
    "load_run": "api.saved_run",
    "make_env": "rl.make",
    "optimise": "sweeps.optimise",
    "run": "api.run",
    "simulate_bars": "data.synth",
    "sweep": "sweeps.sweep",
    "train": "deploy.train",
    "triple_barrier": "learning.labels",
    "walk_forward": "sweeps.walk_forward",
}
__all__ = list(_HOMES)


def _load(name: str) -> Any:
    home = "pva" if name.startswith("PVA") else _HOMES.get(name)
    if home is None:
        raise AttributeError(f"module 'backtest' has no attribute {name!r}")
    return getattr(import_module(f"backtest.{home}"), name)


if not TYPE_CHECKING:  # or a misspelt import would pass
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
