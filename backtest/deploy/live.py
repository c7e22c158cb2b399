"""Feed a stored model one bar at a time."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from backtest.api.job import Job
from backtest.api.periods import Period, span_of
from backtest.api.run import Setting, load_job_bars, make_job
from backtest.api.run_file import read_run_file
from backtest.data.check import clean_bars, holds_ticks
from backtest.data.clock import bar_length, micros, timeframe_name
from backtest.data.sources import Dataset
from backtest.engine.runtime import Progress
from backtest.engine.signals import signal_columns
from backtest.engine.stage import EmptyPeriod, Stage
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster

Account = Mapping[str, Any] | None


class _Decider:
    """One symbol's stored model, which decides on the bars from `_start` as they close."""

    def __init__(self, job: Job, strategy: Strategy, dataset: Dataset) -> None:
        if not isinstance(strategy, Forecaster) or strategy._JOINT or type(strategy).fit is not Strategy.fit:
            raise InputError(
                f"{type(strategy).__name__} has no stored model that decides for one symbol by itself."
            )
        if len(dataset.traded) > 1:
            raise InputError("Live decides for one symbol. Make one for each, and name it in `data.symbols`.")
        self._setting, (self._symbol,) = Setting(job, dataset), dataset.traded
        self._model: Any = strategy._for_symbol(self._symbol)
        self._runtime = replace(self._setting.runtime, check=False)
        if job.version:
            opened = self._model._open_version(self._setting.timeframe, self._runtime)
        else:
            stage = self._setting.stage(whole := span_of(Period()), whole.start)
            opened = self._model._open_latest(stage, span_of(job.train), job.params, self._runtime)
        self._folder = opened["folder"]
        self._outputs: list[Array] = []  # one for each bar decided on
        self._start = int(micros(dataset.bars[self._symbol].index)[-1]) + 1
        self._stepping = None
        if strategy._steps():
            from backtest.deploy.stepping import Stepping  # an estimator never needs torch

            self._stepping = Stepping(cast(Any, self._model))

    def newest(self, account: Account) -> dict[str, Any] | None:
        """The decision for the newest closed bar. Memories are filled over the last `sequence` bars."""
        stage = self._setting.stage(whole := span_of(Period()), whole.start)
        if not (closed := self._closed(stage)):
            raise InputError(
                f"No {timeframe_name(stage.timeframe)} bar has closed; the model needs {self._model.window} and more."
            )
        rows = np.arange(max(closed - 1 - getattr(self._model, "sequence", 0), 0), closed)
        resets: Any = np.flatnonzero(self._model._step_inputs(stage, rows)[1]) if self._stepping else []
        self._start = int(micros(stage.bars[self._symbol].index)[rows[resets[-1] if len(resets) else 0]])
        return self._catch_up(account)

    def _catch_up(self, account: Account) -> dict[str, Any] | None:
        try:
            model, stage = self._model, self._setting.stage(span_of(Period()), self._start)
        except EmptyPeriod:  # the bar that was forming when the history ended is still forming
            return None
        model._enter(stage)
        rows = np.arange(stage.first_row(self._symbol) + len(self._outputs), self._closed(stage))
        if not len(rows):
            return None
        table = model._table(stage, self._runtime)
        if not table.whole[rows].all():
            raise InputError(
                f"The model needs {model.window} bars of features before each decision. Give it more bars."
            )
        outputs = model._outputs_at(table, rows, Progress())
        if self._stepping:
            # Bars before the newest get the paper account, or else a flat one with the balance given.
            flat = (
                None
                if account is None
                else {"balance": account.get("previous_balance", account.get("balance"))}
            )
            for row, own in zip(rows.tolist(), outputs, strict=True):
                decision = self._stepping.step(stage, row, own, account if row == rows[-1] else flat)
        self._outputs += list(outputs)
        forecast = model.forecast(outputs[-1:])._asdict() if model._forecasts() else {}
        return {
            "symbol": self._symbol,
            "time": table.index[rows[-1]].isoformat(),
            "model": self._folder,
            "decision": _plain(decision if self._stepping else self._decide(stage, int(rows[-1]))),
            "forecast": _plain({name: values[0] for name, values in forecast.items() if values is not None}),
            "outputs": outputs[-1].tolist(),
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
        outputs[-len(self._outputs) :] = self._outputs
        self._model._round_trip = stage.round_trip_costs(self._symbol)
        return {
            name: column[-1]
            for name, column in signal_columns(self._model.decide(outputs, bars), bars).items()
        }


class Live(_Decider):
    """`strategy` is a run file or what `run` takes. `history` warms it up, and is not decided on.

    It uses the model that `version` names, or else the latest that was trained with these settings and this code.
    """

    def __init__(self, strategy: Any, history: Mapping[str, pd.DataFrame], **sections: Any) -> None:
        stated = {}
        if isinstance(strategy, Path | str) and str(strategy).endswith((".yaml", ".yml")):
            strategy, job = read_run_file(Path(strategy))
            stated, sections = job.params, dict(job) | {"params": {}} | sections
        instance, job = make_job(strategy, sections)
        job = job.model_copy(update={"params": stated | job.params})
        super().__init__(job, instance, load_job_bars(job, history))

    def feed(self, bars: Any, account: Account = None) -> dict[str, Any] | None:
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
        return self._catch_up(account) if micros(held[self._symbol].index)[-1] >= self._start else None


def predict(job: Job, strategy: Strategy, dataset: Dataset, account: Account) -> list[dict[str, Any] | None]:
    deciders = [_Decider(job, strategy, replace(dataset, traded=[symbol])) for symbol in dataset.traded]
    return [decider.newest(account) for decider in deciders]


def _plain(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(f"{value + 0.0:.7g}") for name, value in values.items()}
