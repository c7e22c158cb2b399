"""An agent as a model that the store can keep, and as a rule that the engine can step."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from backtest.broker.statement import Line
from backtest.data.clock import micros
from backtest.engine.lookahead.snapshot import mark_random_numbers
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.steps import Policy
from backtest.engine.strategy import enter, has_own, scope_of
from backtest.errors import blamed_on
from backtest.jit import Array
from backtest.learning.forecaster import Predictions, TrainedModel
from backtest.learning.model import Fingerprint, Fit, Model, TrainingSet
from backtest.learning.neural.stepping import StepRule
from backtest.learning.pipeline import features_of
from backtest.metrics.forecasts import Forecast
from backtest.rl.agents import Agent, function_of, function_of_graph, graph_of, network_of, share_of
from backtest.rl.envs import open_env, spaces_of
from backtest.rl.episodes import ACCOUNT_SIZE, write_observation
from backtest.rl.strategy import PolicyStrategy, task_of

_GRAPH = "agent.onnx"


class AgentModel(Model):
    """Its output is the position that the agent would take from a flat account, as a share of `lots`."""

    def __init__(self, strategy: PolicyStrategy) -> None:
        self._strategy, self._graph = strategy, b""
        self._discrete = strategy.actions == "discrete"

    def fit(self, data: TrainingSet) -> Fit:
        (symbol,), stage, rows = data.symbols, data.stage, data.split.train
        strategy = enter(self._strategy, stage, symbol)
        reward = strategy.reward if has_own(strategy, "reward") else None
        task = task_of(strategy, stage, symbol, data.features, rows, reward)
        with _seeded(data.seed):
            learned = strategy.learn(open_env(task, data.seed, strategy.envs))
        network = network_of(learned, spaces_of(task))
        self._agent = function_of(learned, network)
        spread = float(np.median(stage.spreads_at(symbol, rows)))
        self._constants: dict[str, Any] = {"units": list(task.units()), "spread": spread}
        with blamed_on(f"The agent fails on an observation of {task.size} numbers"):
            self.predict(data.features, rows[:1], Progress())
        if network and (graph := graph_of(network, task.size)):
            self.restore({_GRAPH: graph}, Fit({}, self._constants))
        return Fit({}, self._constants)

    def share(self, window: Array, statement: Array, start: float) -> float:
        """`window` is flat, and `start` is the equity with which the episode began."""
        observation = np.empty(len(window) + ACCOUNT_SIZE, np.float32)
        write_observation(observation, window, statement, tuple(self._constants["units"]), start)
        return share_of(self._agent(observation), self._discrete)

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        """One observation at a time, so that no agent can mix a later one in."""
        flat, shares = np.zeros(len(Line), np.float32), []
        flat[Line.SPREAD] = self._constants["spread"]
        with progress.task("Reading the market", len(rows)) as advance:
            for start in range(0, len(rows), 1024):
                windows = _windows(features, rows[start : start + 1024], self._strategy.window)
                shares += [self.share(window, flat, 0.0) for window in windows]
                advance(len(windows))
        return np.array(shares, np.float32)[:, None]

    def forecast(self, outputs: Array) -> Forecast:
        return Forecast(probability=(1 + outputs[:, 0]) / 2)

    def files(self) -> dict[str, bytes]:
        return {_GRAPH: self._graph} if self._graph else {}

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        self._graph = files[_GRAPH]
        self._constants = fit.constants | {"units": list(map(float, fit.constants["units"]))}
        vars(self).pop("_agent", None)

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(["an agent"])

    @cached_property
    def _agent(self) -> Agent:
        return function_of_graph(self._graph)

    def __getstate__(self) -> dict[str, Any]:
        """A graph's session cannot be pickled, and is opened again."""
        return {name: value for name, value in vars(self).items() if name != "_agent" or not self._graph}


def _windows(features: Array, rows: Array, length: int) -> Array:
    """[rows, length * features]."""
    width = features.shape[1]
    every = sliding_window_view(features.astype(np.float32, copy=False).ravel(), length * width)
    return every[(rows + 1 - length) * width]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Libraries of agents draw from the global generators."""
    rewind = mark_random_numbers()
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.manual_seed(seed)
    try:
        yield
    finally:
        rewind()


class AgentRule(StepRule):
    """Its state is the equity from which gains are measured. That starts afresh as often as episodes did."""

    strategy: PolicyStrategy

    def __init__(self, strategy: PolicyStrategy, trained: TrainedModel) -> None:
        super().__init__(strategy, trained, 1)
        self._scaler = trained.metadata.scaler

    def policy(self, input_size: int, progress: Progress | None) -> Policy:
        share, lots = cast(AgentModel, self.model).share, self.strategy.lots

        def step(inputs: Array, statement: Array, state: Array) -> tuple[Array, Array]:
            start = float(state[0] or statement[Line.EQUITY])
            return np.array([lots * share(inputs[1:], statement, start), 0, 0]), np.array([start])

        return Policy(step, 1, 3)

    def extras(self, stage: Stage, rows: Array) -> tuple[Array, Array]:
        strategy, symbol = self.strategy, scope_of(self.strategy).symbol
        features = self._scaler(features_of(strategy, stage, symbol, check=False).values)
        episodes = micros(stage.bars[symbol].index)[rows] // (strategy.episode * stage.timeframe)
        return _windows(features, rows, strategy.window), np.diff(episodes, prepend=-1) != 0

    def conviction(self, predictions: Predictions) -> Array:
        return np.full(len(predictions.rows), np.nan)
