"""A stored model's decisions, for a program that places the orders itself. The live loop makes them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, cast

import numpy as np
import pandas as pd
from pydantic import Field

from backtest.api.fitting import Fitted, is_panel, wanted_models
from backtest.api.job import Job
from backtest.api.periods import Period, span_of
from backtest.api.run import Stages, load_job_bars, make_job
from backtest.api.run_file import OF_STUDIES, refuse_unused
from backtest.api.warm_up import check_warm_up
from backtest.broker.costs import default_spreads
from backtest.broker.records import Status
from backtest.broker.statement import Line
from backtest.data.check import holds_ticks
from backtest.data.clock import MINUTE, SECOND, bar_length, micros, stamp
from backtest.data.frames import clean_bars
from backtest.data.sources import Dataset
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, enter, has_own
from backtest.errors import InputError
from backtest.learning.forecaster import Forecaster, Predictions
from backtest.learning.signal_rule import SignalRule, comes_trained
from backtest.learning.storage.reopen import open_latest, open_version
from backtest.learning.storage.reuse import as_given
from backtest.learning.trader import ModelTrader, traders_of
from backtest.live.account import LiveAccount
from backtest.live.bars import Moment, Quote, SeenBars, frame_of, rows_of
from backtest.live.bookkeeper import Bookkeeper
from backtest.live.enough_history import require_bars
from backtest.live.followers import SignalFollower, StepFollower
from backtest.live.journal import in_memory
from backtest.live.loop import Loop
from backtest.live.planner import ENTERED
from backtest.live.quotes import Present
from backtest.live.terminal import now
from backtest.metrics.forecasts import Forecast
from backtest.settings import Section, parse

AccountState = Mapping[str, Any] | None
_SKEW = 5 * SECOND  # by which a server's clock may be ahead of this machine's
_Money = Annotated[float, Field(ge=-1e15, le=1e15)]
_Size = Annotated[float, Field(ge=0, le=1e12)]


class GivenAccount(Section):
    """The account when a bar closes. What is left out is that of a flat account with no change since the last bar."""

    balance: _Money | None = None
    equity: _Money | None = None
    previous_balance: _Money | None = None
    previous_equity: _Money | None = None
    long_lots: _Size = 0
    short_lots: _Size = 0
    long_profit: _Money = 0
    short_profit: _Money = 0
    aged_profit: float = 0
    spread: _Size | None = None  # points

    def lines(self, deposit: float) -> dict[Line, float]:
        balance = deposit if self.balance is None else self.balance
        implied = {"balance": balance, "equity": balance + self.long_profit + self.short_profit}
        return {
            Line[name.upper()]: one for name, one in (implied | self.model_dump(exclude_none=True)).items()
        }


class _Advisor:
    """One symbol's stored model on a paper account."""

    def __init__(self, job: Job, strategy: Strategy, dataset: Dataset, replayed: bool = False) -> None:
        """With `replayed`, the last bars are left for `catch_up` to decide on."""
        if not isinstance(strategy, Forecaster) or is_panel(strategy) or has_own(strategy, "fit"):
            raise InputError(
                f"{type(strategy).__name__} has no stored model that decides for one symbol by itself. "
                "The `live` command trades any strategy."
            )
        if len(dataset.traded) > 1:
            raise InputError("Live decides for one symbol. Make one for each, and name it in `data.symbols`.")
        (symbol,), whole = dataset.traded, span_of(Period())
        self._steps = {name: _step_of(bars) for name, bars in dataset.bars.items()}
        bars = {name: _finished(own, name, self._steps[name]) for name, own in dataset.bars.items()}
        stages = Stages(job, replace(dataset, bars=bars))
        stage = stages.stage(whole, whole.start)
        self._symbol, self._stage, self._job = symbol, stage, job
        self._window, self._last_given, trader = strategy.window, bars, _stored_model(strategy, stages, stage)
        if job.warm_up:
            require_bars(stage, job.warm_up, "the history", "Give it more")
            check_warm_up(Fitted([trader]), stage, stages.runtime, job.warm_up)
        start = self._first_replayed(getattr(strategy, "sequence", 0)) if replayed else self._next_opening()
        history = {name: own.iloc[: micros(own.index).searchsorted(start)] for name, own in bars.items()}
        self._coming = {name: own.iloc[len(history[name]) :] for name, own in bars.items()}
        self._seen, step = SeenBars(history, stage.terms), self._steps[symbol]
        present = Present(self._seen, [(0, symbol)], stage.terms, step)
        self._keeper = Bookkeeper(in_memory(), present, job.account.deposit)
        self._account = LiveAccount(self._keeper, stage.terms, None)
        self._loop = Loop(
            Fitted([trader]), stage, stages.runtime, self._seen, start, self._account, job.warm_up
        )
        self._follower = cast(SignalFollower | StepFollower, self._loop.followers[0])
        self._trader, self._answered = cast(ModelTrader, self._follower.trader), 0
        self._given: Mapping[Line, float] = {}

    def catch_up(self, account: AccountState) -> dict[str, Any] | None:
        """The decision for the newest bar that has closed. Those before it get a flat account, if one is given."""
        given = earlier = dict[Line, float]()
        if account is not None:
            given = parse(GivenAccount, dict(account), "account").lines(self._job.account.deposit)
            earlier = GivenAccount().lines(given.get(Line.PREVIOUS_BALANCE, given[Line.BALANCE]))
        symbol, bars, timeframe = self._symbol, self._coming[self._symbol], self._stage.timeframe
        if not len(bars):
            return None
        rows, quotes, answer = rows_of(bars), self._opening_quotes(bars), None
        times, step = rows["time"], self._steps[symbol]
        if not self._given:
            self._tell(earlier)
        # Ticks are traded a minute at a time.
        firsts = np.flatnonzero(np.diff(times // math.gcd(timeframe, MINUTE), prepend=-1)).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(times)], strict=True):
            opening, closing = int(times[first]), int(times[end - 1]) + step
            answer = self._step(opening, {symbol: quotes[first]}) or answer
            self._tell(given if closing > times[-1] + step - timeframe else earlier)
            answer = self._step(closing, {}) or answer
        if answer and "decision" not in answer:
            raise InputError(
                f"The model needs {self._window} bars of features for a decision. Give it more bars."
            )
        return answer

    def _step(self, time: int, quotes: Mapping[str, Quote]) -> dict[str, Any] | None:
        self._loop.step(Moment(time, self._take_before(time), frozenset([self._symbol]), quotes))
        if self._given:
            self._account.drop_sent()
        return self._answer()

    def _next_opening(self) -> int:
        return int(micros(self._stage.finest[self._symbol].index)[-1]) + self._steps[self._symbol]

    def _first_replayed(self, sequence: int) -> int:
        """Memories are filled over the last `sequence` bars."""
        stage, times = self._stage, micros(self._stage.bars[self._symbol].index)
        if (closed := int(times.searchsorted(self._next_opening() - stage.timeframe, "right"))) < 3:
            raise InputError(f"Only {closed} bars have closed, and the model needs {self._window} and more.")
        return int(times[max(closed - 1 - sequence, 2)])

    def _take_before(self, time: int) -> dict[str, Any]:
        counts = {name: int(micros(own.index).searchsorted(time)) for name, own in self._coming.items()}
        closed = {name: rows_of(self._coming[name].iloc[:count]) for name, count in counts.items() if count}
        self._coming |= {name: self._coming[name].iloc[counts[name] :] for name in closed}
        return closed

    def _opening_quotes(self, bars: pd.DataFrame) -> list[Quote]:
        terms, instrument = self._stage.terms, self._stage.terms.priced(self._symbol)
        recent = pd.concat([frame_of(self._seen.finest[self._symbol].rows(8)), bars])
        is_fixed = "spread" in terms.costs.given_for(self._symbol)
        points = instrument.spread if is_fixed else default_spreads(recent, instrument).opening[-len(bars) :]
        return list(map(Quote, bars["open"], bars["open"] + points * instrument.point))

    def _tell(self, lines: Mapping[Line, float]) -> None:
        """A given account takes the paper one's place."""
        self._given = lines
        if isinstance(self._follower, StepFollower):
            self._follower.given = lines
        if lines:
            holdings = self._keeper.holdings
            holdings.positions, holdings.balance = {}, round(100 * lines[Line.BALANCE])
            self._keeper.floating = round(100 * lines[Line.EQUITY]) - holdings.balance
            if holdings.limits and (lines[Line.LONG_LOTS] or lines[Line.SHORT_LOTS]):
                holdings.limits[ENTERED] = 1

    def _answer(self) -> dict[str, Any] | None:
        """None if no further bar has been decided on. It is without a `decision` if the features fall short."""
        trader, symbol, given = self._trader, self._symbol, self._given
        if (time := self._follower.decided.get(symbol, 0)) == self._answered:
            return None
        self._answered, made = time, trader.latest
        answer = {"symbol": symbol, "time": stamp(time).isoformat(), "model": str(trader.trained.folder)}
        if made is None or made.features.index[made.rows[-1]] != stamp(time):
            return answer
        decision, rule = self._decision(made), self._account.rule_in_force(0)
        if rule is not None:
            held = (
                given[Line.LONG_LOTS] - given[Line.SHORT_LOTS]
                if given
                else self._follower.venues[symbol].lots()
            )
            decision |= _allowed(decision, held * (rule == Status.SPREAD_TOO_WIDE))
        forecast = (trader.forecast(made.outputs[-1:]) or Forecast())._asdict()
        return answer | {
            "decision": _plain(decision),
            "rule": rule and rule.name.lower(),
            "forecast": _plain({name: values[0] for name, values in forecast.items() if values is not None}),
            "outputs": made.outputs[-1].tolist(),
        }

    def _decision(self, made: Predictions) -> dict[str, float]:
        if isinstance(self._follower, StepFollower):
            return dict(zip(("lots", "sl_points", "tp_points"), self._follower.decision, strict=True))
        columns = cast(SignalRule, self._trader.rule).columns(made, check=False)
        return {name: column[-1] for name, column in columns.items()}


class Live(_Advisor):
    """`strategy` is a run file or what `run` takes. `history` warms it up, and is not decided on.

    It uses the model that `version` names, or else the latest that was trained with these settings and this code.
    """

    def __init__(self, strategy: Any, history: Mapping[str, pd.DataFrame], **sections: Any) -> None:
        refuse_unused(sections, "`Live`", *OF_STUDIES)
        instance, job = make_job(strategy, sections)
        endless = job.model_copy(update={"test": Period()})  # history that follows `test.end` is needed too
        super().__init__(job, instance, load_job_bars(endless, history))

    def feed(self, bars: Any, account: AccountState = None) -> dict[str, Any] | None:
        """Add the bar that just closed: a row of a DataFrame, several rows, or a mapping from symbols to those.

        Returns the decision, or None if no bar of the model's timeframe has closed. The network and `rules` see
        `account`; without it, they see a paper account that has followed the decisions.
        """
        given = bars if isinstance(bars, Mapping) else {self._symbol: bars}
        for symbol, rows in {symbol: self._checked(symbol, rows) for symbol, rows in given.items()}.items():
            self._last_given[symbol] = pd.concat([self._last_given[symbol].iloc[-1000:], rows])
            self._coming[symbol] = pd.concat([self._coming[symbol], rows])
        return self.catch_up(account)

    def _checked(self, symbol: str, rows: Any) -> pd.DataFrame:
        if (earlier := self._last_given.get(symbol)) is None:
            raise InputError(
                f"{symbol} is not among the symbols of the history: {', '.join(self._last_given)}."
            )
        rows = rows.to_frame().T.infer_objects() if isinstance(rows, pd.Series) else rows
        rows = clean_bars(rows, symbol, self._job.data.reading(symbol), earlier)
        if rows.index[0] <= earlier.index[-1]:
            raise InputError(
                f"{symbol}: a bar must follow those already given, and {rows.index[0]} does not."
            )
        return _finished(rows, symbol, self._steps[symbol]).reindex(columns=earlier.columns)


def predict(
    job: Job, strategy: Strategy, dataset: Dataset, account: AccountState
) -> list[dict[str, Any] | None]:
    advisors = [_Advisor(job, strategy, replace(dataset, traded=[symbol]), True) for symbol in dataset.traded]
    return [advisor.catch_up(account) for advisor in advisors]


def _stored_model(strategy: Forecaster, stages: Stages, stage: Stage) -> ModelTrader:
    job, (wanted,) = stages.job, wanted_models(strategy, stage.symbols, stages.runtime)
    if job.version:
        enter(wanted.pipeline.parts()[0].strategy, stage, stage.symbols[0])
        return traders_of(wanted.pipeline, open_version(wanted, stage))[0]
    try:
        return traders_of(wanted.pipeline, open_latest(wanted, stage, span_of(job.train), job.params))[0]
    except InputError:
        if not comes_trained(strategy):
            raise
        if (trader := traders_of(wanted.pipeline, as_given(wanted, stage))[0]).rule.needs_tuning:
            raise
        return trader


def _step_of(bars: pd.DataFrame) -> int:
    return 1 if holds_ticks(bars) else bar_length(micros(bars.index))


def _finished(bars: pd.DataFrame, symbol: str, step: int) -> pd.DataFrame:
    """Without one that is still forming."""
    times, present = micros(bars.index), now() + _SKEW
    if times[-1] > present:
        raise InputError(
            f"{symbol}: a bar opens at {bars.index[-1]:%Y-%m-%d %H:%M} UTC, which is in the future: it is now "
            f"{stamp(now()):%Y-%m-%d %H:%M}. If its times are a server's, name their zone in `data.timezone`."
        )
    return bars.iloc[: times.searchsorted(present - step, "right")]


def _allowed(decision: Mapping[str, float], held: float) -> dict[str, float]:
    """Nothing more than is `held`."""
    if "entries" in decision:
        return {"entries": 0}
    wanted = held if np.isnan(decision["lots"]) else decision["lots"]
    return {"lots": float(np.clip(wanted, min(held, 0), max(held, 0)))}


def _plain(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(f"{value + 0.0:.7g}") for name, value in values.items()}
