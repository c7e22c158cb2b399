"""Feed a stored model one bar at a time."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from backtest.api.job import Job
from backtest.api.periods import Period, span_of
from backtest.api.run import Setting, load_job_bars, make_job
from backtest.api.run_file import read_run_file
from backtest.broker.statement import Line
from backtest.data.check import clean_bars, holds_ticks
from backtest.data.clock import bar_length, micros
from backtest.data.sources import Dataset
from backtest.engine.runtime import Progress
from backtest.engine.signals import signal_columns
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.learning.closed_loop import Statement, statement_after
from backtest.learning.forecaster import Forecaster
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


class Live:
    """`strategy` is a run file or what `run` takes. `history` warms it up, and is not decided on.

    It uses the model that `version` names, or else the newest that was stored with these parameters.
    """

    def __init__(self, strategy: Any, history: Mapping[str, pd.DataFrame], **sections: Any) -> None:
        from_file = isinstance(strategy, Path) or str(strategy).endswith((".yaml", ".yml"))
        instance, job = read_run_file(Path(strategy)) if from_file else make_job(strategy, sections)
        job = parse(Job, dict(job) | sections)
        dataset = load_job_bars(job, history)
        if len(dataset.traded) > 1:
            raise InputError("Live decides for one symbol. Make one for each, and name it in `data.symbols`.")
        self._open(job, instance, dataset)

    def _open(self, job: Job, strategy: Strategy, dataset: Dataset) -> None:
        if not isinstance(strategy, Forecaster) or strategy._JOINT or type(strategy).fit is not Strategy.fit:
            raise InputError(
                f"{type(strategy).__name__} has no stored model that decides for one symbol by itself."
            )
        self._setting, (self._symbol,) = Setting(job, dataset), dataset.traded
        self._model = model = strategy._for_symbol(self._symbol)
        timeframe = self._setting.timeframe
        version = job.version or model._newest_version(timeframe, self._setting.runtime, span_of(job.train))
        self._runtime = replace(self._setting.runtime, version=version, check=False)
        self.folder = model._open_version(timeframe, self._runtime)["folder"]
        self._outputs: list[Any] = []  # one for each bar decided on
        self._decisions: list[Any] = []
        self._lines: Any = None
        self._start = int(micros(dataset.bars[self._symbol].index)[-1]) + 1

    def feed(self, bars: Any, account: Mapping[str, float] | None = None) -> dict[str, Any] | None:
        """Add the bar that just closed: a row of a DataFrame, several rows, or a mapping from symbols to those.

        Returns the decision, or None if no bar of the model's timeframe has closed. A network that sees its
        account gets `account`; without it, it gets a paper account that has followed its decisions.
        """
        held = self._setting.dataset.bars
        for symbol, rows in (bars if isinstance(bars, Mapping) else {self._symbol: bars}).items():
            rows = clean_bars(
                rows.to_frame().T.infer_objects() if isinstance(rows, pd.Series) else rows, symbol
            )
            if symbol not in held or rows.index[0] <= held[symbol].index[-1]:
                raise InputError(
                    f"{symbol}: a bar must follow those already given, and {rows.index[0]} does not."
                )
            held[symbol] = pd.concat([held[symbol], rows])
        self._setting.traded[self._symbol] = held[self._symbol]
        return self._catch_up(account)

    def _catch_up(self, account: Mapping[str, Any] | None) -> dict[str, Any] | None:
        stage = self._setting.stage(span_of(Period()), self._start)
        self._model._enter(stage)
        rows = np.arange(stage.first_row(self._symbol) + len(self._outputs), self._closed(stage))
        if not len(rows):
            return None
        table = self._model._table(stage, self._runtime)
        if not table.whole[rows].all():
            raise InputError(
                f"The model needs {self._model.window} bars of features before each decision. Give it more bars."
            )
        self._outputs += list(self._model._outputs_at(table, rows, Progress()))
        if isinstance(self._model, NeuralStrategy) and self._model._steps():
            # Bars before the newest get the paper account, or else a flat one with the balance given.
            flat = (
                None
                if account is None
                else {"balance": account.get("previous_balance", account.get("balance"))}
            )
            for row in rows:
                decision = self._step(self._model, stage, row, account if row == rows[-1] else flat)
        else:
            decision = self._decide(stage, rows[-1])
        forecast = self._model.forecast(self._outputs[-1][None])._asdict() if self._model._forecasts() else {}
        return {
            "symbol": self._symbol,
            "time": table.index[rows[-1]].isoformat(),
            "model": self.folder,
            "decision": _plain(decision),
            "forecast": _plain({name: values[0] for name, values in forecast.items() if values is not None}),
            "outputs": self._outputs[-1].tolist(),
        }

    def _closed(self, stage: Stage) -> int:
        """How many of the model's bars have closed, by the bars given and by the clock."""
        finest = stage.finest[self._symbol]
        known = micros(finest.index)[-1] + (0 if holds_ticks(finest) else bar_length(micros(finest.index)))
        now = min(known, pd.Timestamp.now("UTC").value // 1000)
        return int(micros(stage.bars[self._symbol].index).searchsorted(now - stage.timeframe, "right"))

    def _decide(self, stage: Stage, row: int) -> dict[str, float]:
        bars, outputs = (
            stage.bars[self._symbol].iloc[: row + 1],
            np.full((row + 1, len(self._outputs[0])), np.nan),
        )
        outputs[-len(self._outputs) :], self._model._round_trip = (
            self._outputs,
            stage.round_trip_costs(self._symbol),
        )
        return {
            name: column[-1]
            for name, column in signal_columns(self._model.decide(outputs, bars), bars).items()
        }

    def _step(
        self, model: NeuralStrategy, stage: Stage, row: int, account: Mapping[str, Any] | None
    ) -> dict[str, float]:
        number = row - stage.first_row(self._symbol)
        extras, resets = model._step_inputs(stage, np.array([row - 1, row]))
        if number == 0 or resets[1]:
            self._state = torch.zeros(model._step_state_size())
        decided = np.reshape(self._decisions, (number, 3))
        lines = statement_after(stage, decided if account is None else decided * np.nan)
        self._lines = (
            lines
            if account is None
            else _override(lines, parse(Holding, dict(account), "account"), self._lines)
        )
        inputs = torch.tensor(np.append(self._outputs[number], extras[1]), dtype=torch.float32)
        with torch.no_grad():
            model._network.cpu()
            decision, self._state = model._step(
                inputs, Statement.of(torch.from_numpy(self._lines)), self._state
            )
        self._decisions.append(decision.flatten()[:3].numpy())
        return dict(zip(("lots", "sl_points", "tp_points"), self._decisions[-1], strict=True))


def predict(
    job: Job, strategy: Strategy, dataset: Dataset, account: Mapping[str, float]
) -> list[dict[str, Any]]:
    """Each symbol's decision for its newest closed bar. Memories are rebuilt since their last reset, as if flat."""
    decisions = []
    for symbol in dataset.traded:
        live = Live.__new__(Live)
        live._open(job, strategy, replace(dataset, traded=[symbol]))
        stage = live._setting.stage(span_of(Period()), live._start - 1)
        if not (closed := live._closed(stage)):
            raise InputError(f"No bar of {symbol} has closed yet.")
        rows = np.arange(max(closed - 1 - getattr(strategy, "sequence", 0), 0), closed)
        resets = live._model._step_inputs(stage, rows)[1] if isinstance(live._model, NeuralStrategy) else []
        live._start = int(
            micros(stage.bars[symbol].index)[rows[np.flatnonzero(resets)[-1] if any(resets) else -1]]
        )
        decisions.append(live._catch_up(account) or {})
    return decisions


def _override(lines: Any, holding: Holding, earlier: Any) -> Any:
    balance = lines[Line.BALANCE] if holding.balance is None else holding.balance
    equity = (
        balance + holding.long_profit + holding.short_profit if holding.equity is None else holding.equity
    )
    before = (balance, equity) if earlier is None else earlier[[Line.BALANCE, Line.EQUITY]]
    implied = dict(
        zip(
            ("balance", "equity", "previous_balance", "previous_equity"),
            (balance, equity, *before),
            strict=True,
        )
    )
    for name, value in (implied | holding.model_dump(exclude_none=True)).items():
        lines[Line[name.upper()]] = value
    return lines


def _plain(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(f"{value + 0.0:.7g}") for name, value in values.items()}
