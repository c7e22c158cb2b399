"""Feed a stored model one bar at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from backtest.api.fitting import comes_trained, is_panel, wanted_models
from backtest.api.job import Job
from backtest.api.periods import Period, span_of
from backtest.api.run import Stages, load_job_bars, make_job
from backtest.data.check import holds_ticks
from backtest.data.clock import bar_length, micros, timeframe_name
from backtest.data.frames import clean_bars
from backtest.data.sources import Dataset
from backtest.engine.runtime import Progress
from backtest.engine.stage import EmptyPeriod, Stage
from backtest.engine.strategy import Strategy, enter, has_own
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster, TrainedModel
from backtest.learning.pipeline import predict_rows
from backtest.learning.signal_rule import SignalRule
from backtest.learning.storage.reopen import open_latest, open_version
from backtest.learning.storage.reuse import as_given
from backtest.learning.trader import traders_of
from backtest.metrics.forecasts import Forecast

AccountState = Mapping[str, Any] | None


class _Decider:
    """One symbol's stored model, which decides on the bars from `_start` as they close."""

    def __init__(self, job: Job, strategy: Strategy, dataset: Dataset) -> None:
        if not isinstance(strategy, Forecaster) or is_panel(strategy) or has_own(strategy, "fit"):
            raise InputError(
                f"{type(strategy).__name__} has no stored model that decides for one symbol by itself."
            )
        if len(dataset.traded) > 1:
            raise InputError("Live decides for one symbol. Make one for each, and name it in `data.symbols`.")
        self._stages, (self._symbol,), self._window = Stages(job, dataset), dataset.traded, strategy.window
        (wanted,) = wanted_models(strategy, dataset.traded, self._stages.runtime)
        trained: TrainedModel | None
        if job.version:
            enter(wanted.pipeline.parts()[0].strategy, self._stage(), self._symbol)
            trained = open_version(wanted, self._stages.timeframe)
        else:
            try:
                trained = open_latest(wanted, self._stage(), span_of(job.train), job.params)
            except InputError:
                trained = as_given(wanted, self._stage()) if comes_trained(strategy) else None
                if not trained or traders_of(wanted.pipeline, trained)[0].rule.needs_tuning:
                    raise
        (self._trader,) = traders_of(wanted.pipeline, trained)
        self._outputs: list[Array] = []  # one for each bar decided on
        self._start = int(micros(dataset.bars[self._symbol].index)[-1]) + 1
        self._rule: Any = self._trader.rule
        self._steps = None
        if not isinstance(self._rule, SignalRule):
            from backtest.deploy.live_account import LiveSteps  # an estimator never needs torch

            self._steps = LiveSteps(cast(Any, self._rule), self._symbol)

    def newest(self, account: AccountState) -> dict[str, Any] | None:
        """The decision for the newest closed bar. Memories are filled over the last `sequence` bars."""
        stage = self._stage()
        strategy = enter(self._trader.pipeline.strategy, stage, self._symbol)
        if not (closed := self._closed(stage)):
            raise InputError(
                f"No {timeframe_name(stage.timeframe)} bar has closed; the model needs {self._window} and more."
            )
        rows = np.arange(max(closed - 1 - getattr(strategy, "sequence", 0), 0), closed)
        resets: Any = np.flatnonzero(self._rule.extras(stage, rows)[1]) if self._steps else []
        self._start = int(micros(stage.bars[self._symbol].index)[rows[resets[-1] if len(resets) else 0]])
        return self._catch_up(account)

    def _stage(self, start: int | None = None) -> Stage:
        return self._stages.stage(whole := span_of(Period()), whole.start if start is None else start)

    def _catch_up(self, account: AccountState) -> dict[str, Any] | None:
        try:
            trader, stage = self._trader, self._stage(self._start)
        except EmptyPeriod:  # the bar that was forming when the history ended is still forming
            return None
        rows = np.arange(stage.first_row(self._symbol) + len(self._outputs), self._closed(stage))
        if not len(rows):
            return None
        features = trader.features(stage, check=False)
        if not features.usable[rows].all():
            raise InputError(
                f"The model needs {self._window} bars of features before each decision. Give it more bars."
            )
        outputs = predict_rows(trader.trained, self._window, stage, features, rows, Progress()).outputs
        if self._steps:
            # Bars before the newest get the paper account, or else a flat one with the balance given.
            flat = (
                None
                if account is None
                else {"balance": account.get("previous_balance", account.get("balance"))}
            )
            for row, own in zip(rows.tolist(), outputs, strict=True):
                decision = self._steps.step(stage, row, own, account if row == rows[-1] else flat)
        self._outputs += list(outputs)
        forecast = (trader.forecast(outputs[-1:]) or Forecast())._asdict()
        return {
            "symbol": self._symbol,
            "time": features.index[rows[-1]].isoformat(),
            "model": str(trader.trained.folder),
            "decision": _plain(decision if self._steps else self._decide(stage, int(rows[-1]))),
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
        outputs = np.full((row + 1, len(self._outputs[0])), np.nan)
        outputs[-len(self._outputs) :] = self._outputs
        columns = self._rule.columns(outputs, stage.bars[self._symbol].iloc[: row + 1], check=False)
        return {name: column[-1] for name, column in columns.items()}


class Live(_Decider):
    """`strategy` is a run file or what `run` takes. `history` warms it up, and is not decided on.

    It uses the model that `version` names, or else the latest that was trained with these settings and this code.
    """

    def __init__(self, strategy: Any, history: Mapping[str, pd.DataFrame], **sections: Any) -> None:
        instance, job = make_job(strategy, sections)
        super().__init__(job, instance, load_job_bars(job, history))

    def feed(self, bars: Any, account: AccountState = None) -> dict[str, Any] | None:
        """Add the bar that just closed: a row of a DataFrame, several rows, or a mapping from symbols to those.

        Returns the decision, or None if no bar of the model's timeframe has closed. A network that sees its
        account gets `account`; without it, it gets a paper account that has followed its decisions.
        """
        held = self._stages.dataset.bars
        for symbol, rows in (bars if isinstance(bars, Mapping) else {self._symbol: bars}).items():
            if symbol not in held:
                raise InputError(f"{symbol} is not among the symbols of the history: {', '.join(held)}.")
            rows = rows.to_frame().T.infer_objects() if isinstance(rows, pd.Series) else rows
            rows = clean_bars(rows, symbol, self._stages.job.data.reading(symbol), held[symbol])
            if rows.index[0] <= held[symbol].index[-1]:
                raise InputError(
                    f"{symbol}: a bar must follow those already given, and {rows.index[0]} does not."
                )
            held[symbol] = pd.concat([held[symbol], rows])
        self._stages.traded[self._symbol] = held[self._symbol]
        return self._catch_up(account) if micros(held[self._symbol].index)[-1] >= self._start else None


def predict(
    job: Job, strategy: Strategy, dataset: Dataset, account: AccountState
) -> list[dict[str, Any] | None]:
    deciders = [_Decider(job, strategy, replace(dataset, traded=[symbol])) for symbol in dataset.traded]
    return [decider.newest(account) for decider in deciders]


def _plain(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(f"{value + 0.0:.7g}") for name, value in values.items()}
