"""Step a network that sees its account, one bar at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from backtest.broker.statement import Line
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.learning.closed_loop import Statement, statement_after
from backtest.learning.neural import NeuralStrategy
from backtest.settings import Section, parse


class Holding(Section):
    """The account when a bar closes. What is left out is that of a flat account with no change since the last bar."""

    balance: float | None = None
    equity: float | None = None
    previous_balance: float | None = None
    previous_equity: float | None = None
    long_lots: float = 0
    short_lots: float = 0
    long_profit: float = 0
    short_profit: float = 0
    aged_profit: float = 0
    spread: float | None = None  # points


class Stepping:
    def __init__(self, model: NeuralStrategy) -> None:
        self._model, self._state = model, torch.zeros(model._step_state_size())
        self._decisions, self._lines = np.zeros((0, 3)), np.zeros(0, np.float32)

    def step(
        self, stage: Stage, row: int, outputs: Array, account: Mapping[str, Any] | None
    ) -> dict[str, float]:
        """Without `account`, it reads a paper account that has followed its decisions."""
        model = self._model
        extras, resets = model._step_inputs(stage, np.array([row - 1, row]))
        if account is None:
            self._lines = statement_after(stage, self._decisions)
        else:
            self._lines = self._given(
                statement_after(stage, self._decisions * np.nan), parse(Holding, dict(account), "account")
            )
        inputs = torch.tensor(np.append(outputs, extras[1]), dtype=torch.float32)
        state = torch.zeros_like(self._state) if resets[1] else self._state
        with torch.no_grad():
            model._network.cpu()
            decision, self._state = model._step(inputs, Statement.of(torch.from_numpy(self._lines)), state)
        self._decisions = np.vstack([self._decisions, decision.flatten()[:3].numpy()])
        return dict(zip(("lots", "sl_points", "tp_points"), self._decisions[-1], strict=True))

    def _given(self, idle: Array, holding: Holding) -> Array:
        balance = idle[Line.BALANCE] if holding.balance is None else holding.balance
        equity = (
            balance + holding.long_profit + holding.short_profit if holding.equity is None else holding.equity
        )
        before = self._lines[[Line.BALANCE, Line.EQUITY]] if len(self._lines) else (balance, equity)
        implied = {
            "balance": balance,
            "equity": equity,
            "previous_balance": before[0],
            "previous_equity": before[1],
        }
        for name, value in (implied | holding.model_dump(exclude_none=True)).items():
            idle[Line[name.upper()]] = value
        return idle
