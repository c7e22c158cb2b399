"""Step a network that sees its account, one bar at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from backtest.broker.statement import Line
from backtest.engine.stage import Stage
from backtest.engine.steps import statement_after
from backtest.jit import Array
from backtest.learning.neural.stepping import StepRule
from backtest.settings import Section, parse


class GivenAccount(Section):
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


class LiveSteps:
    def __init__(self, rule: StepRule, symbol: str) -> None:
        self._rule, self._symbol, self._state = rule, symbol, np.zeros(rule.state_size)
        self._decisions, self._lines = np.zeros((0, 3)), np.zeros(0, np.float32)
        self._step: Any = None

    def step(
        self, stage: Stage, row: int, outputs: Array, account: Mapping[str, Any] | None
    ) -> dict[str, float]:
        """Without `account`, it reads a paper account that has followed its decisions."""
        extras, resets = self._rule.extras(stage, np.array([row - 1, row]))
        lines = statement_after(stage, self._symbol, self._decisions * (1 if account is None else np.nan))
        self._lines = (
            lines if account is None else self._given(lines, parse(GivenAccount, dict(account), "account"))
        )
        inputs, state = np.append(outputs, extras[1]), self._state * (not resets[1])
        self._step = self._step or self._rule.policy(len(inputs), None).step
        decision, self._state = self._step(inputs, self._lines, state)
        self._decisions = np.vstack([self._decisions, decision[:3]])
        return dict(zip(("lots", "sl_points", "tp_points"), self._decisions[-1], strict=True))

    def _given(self, idle: Array, holding: GivenAccount) -> Array:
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
