"""The step.onnx of an exported network that sees its account."""

from pathlib import Path
from typing import Any

import numpy as np

from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.steps import Policy
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.actor.strategy import actor_extras
from backtest.learning.forecaster import TrainedModel
from backtest.learning.neural.stepping import StepRule
from backtest.learning.onnx_runtime import graph_policy
from backtest.learning.signal_rule import SignalForecaster


class OnnxStepRule(StepRule):
    def __init__(
        self, strategy: SignalForecaster, trained: TrainedModel, file: Path, export: dict[str, Any]
    ) -> None:
        if not np.isclose(strategy.lots, export["params"]["lots"]):
            raise InputError(
                f"params.lots: {file} trades {export['params']['lots']} lots, which is part of the graph."
            )
        self._graph, self._export = file.read_bytes(), export
        super().__init__(strategy, trained, graph_policy(self._graph).state_size)

    def policy(self, input_size: int, progress: Progress | None) -> Policy:
        return graph_policy(self._graph)

    def extras(self, stage: Stage, rows: Array) -> tuple[Array, Array]:
        if "ATR(14)" not in self._export["inputs"]:  # only our actors get it
            return super().extras(stage, rows)
        cleared_every = self._export["params"]["sequence"] if "Zeros again" in self._export["state"] else None
        return actor_extras(stage, self.strategy.symbol, rows, self._export["rule"], cleared_every)
