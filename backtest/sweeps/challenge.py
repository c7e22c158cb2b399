"""Start a fresh account at many dates, and see how many pass a prop firm's rules."""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from backtest.api.csv_file import write_csv
from backtest.api.fitting import Fitted
from backtest.api.job import Job, Sections
from backtest.api.periods import Span
from backtest.api.portfolio import Portfolio
from backtest.api.run import AnyStrategy, Backtest, Bars, load_job_bars, make_job
from backtest.api.run_file import refuse_unused
from backtest.api.run_folder import CHALLENGE_PAGE
from backtest.api.warm_up import check_warm_up
from backtest.broker.advance import advance
from backtest.broker.book import open_book, send
from backtest.broker.ledger import Ledger
from backtest.broker.records import Limit, Reason, in_order
from backtest.data.clock import DAY, WEEK, bar_length, micros
from backtest.data.sources import Dataset
from backtest.engine.drive import drive
from backtest.engine.panel import Universe
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, params_of
from backtest.engine.weights import Rebalance
from backtest.errors import InputError
from backtest.folders import Output
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster
from backtest.research.challenges import (
    PASSED,
    TIME_LIMIT,
    UNFINISHED,
    Attempts,
    attempts_table,
    random_copies,
    still_held,
)
from backtest.research.foresight import suspected_leak
from backtest.research.rollover import rollover_cause
from backtest.sweeps.isolation import Isolation

PAGE, _TABLE, _FIGURES = "challenge.html", "challenge.csv", "challenge.json"
_OUTPUTS = {
    PAGE: CHALLENGE_PAGE,
    _TABLE: Output("challenge's table", r"\Astart,end,days,outcome,passed,profit,trades\r?\n"),
    _FIGURES: Output("challenge's figures", r'\A{\s*"format": \d+,\s*"pass_rate"'),
}
Trade = Callable[[Span], tuple[Ledger, Stage]]
_RANDOM_COPIES, _MOST_DAYS = 20, 36_500
_NO_LIMITS = {
    "daily_loss": None,
    "total_loss": None,
    "trailing_loss": None,
    "profit_target": None,
    "min_days": 0,
}


@dataclass(frozen=True, eq=False, repr=False)
class Challenge(Attempts):
    job: Job
    _at_random: Callable[[], Attempts]
    _suspect: Callable[[], str | None]

    @cached_property
    def random(self) -> Attempts:
        """The same starts, for the strategy's positions moved to random times."""
        return self._at_random()

    @cached_property
    def suspicion(self) -> str | None:
        """What, other than skill or luck, may explain the passes."""
        return self._suspect()

    def save(self, folder: str | Path) -> Path:
        """Write the page, the `table` and the figures."""
        from backtest.reports.challenge import render_challenge  # one that is not saved needs none of it

        check_challenge_folder(folder := Path(folder))
        page = render_challenge(self, self.random, self.job.model_dump(), self.suspicion)
        figures = {"format": 1, **_figures(self), "random": _figures(self.random)}
        with _OUTPUTS[_TABLE].writing(folder / _TABLE) as draft:  # first, since a spreadsheet may hold it
            write_csv(self.table, draft)
        _OUTPUTS[_FIGURES].write(folder / _FIGURES, json.dumps(figures, indent=2))
        _OUTPUTS[PAGE].write(folder / PAGE, page)
        return folder


def check_challenge_folder(folder: Path) -> None:
    for name, output in _OUTPUTS.items():
        output.check(folder / name)


def _figures(attempts: Attempts) -> dict[str, Any]:
    names = ("pass_rate", "interval", "independent_starts", "days_to_pass", "causes")
    return {name: getattr(attempts, name) for name in names}


def challenge(
    strategy: AnyStrategy,
    bars: Bars = None,
    every: str | int = "1W",
    *,
    days: float | None = None,
    **sections: Unpack[Sections],
) -> Challenge:
    """An account opens `every` period of the test, and trades until it passes or fails, for at most `days`.

    The rest is as for `run`, and `rules` gives the terms.
    """
    refuse_unused(sections, "`challenge`", "sweep", "walk_forward")
    instance, job = make_job(strategy, sections)
    return attempt_challenge(job, instance, load_job_bars(job, bars), every, days)


def attempt_challenge(
    job: Job, strategy: Strategy, dataset: Dataset, every: str | int = "1W", days: float | None = None
) -> Challenge:
    if job.rules.profit_target is None:
        raise InputError(
            "A challenge needs a profit target, as in `rules: {profit_target: 10%, total_loss: 10%}`."
        )
    if days is not None and not (isinstance(days, Real) and 0 < days <= _MOST_DAYS):
        raise InputError(f"days: should be a number above zero, and at most {_MOST_DAYS:,}, not {days!r}.")
    if (period := Rebalance.period(every)) is None:
        raise InputError(
            f"every: should be a period such as 1D, 1W or 1M, of at most 999 of those, not {every!r}."
        )
    backtest = Backtest(job, strategy, dataset)
    members = strategy.members.values() if isinstance(strategy, Portfolio) else [strategy]
    isolation = Isolation(strategy, can_copy=not any(isinstance(one, Forecaster) for one in members))
    stage, fitted = backtest.testing, backtest.fit(strategy)
    if job.warm_up:
        check_warm_up(fitted.fresh(), stage, backtest.runtime, job.warm_up)
    universe, end = Universe(stage), int(stage.market.time[-1]) + bar_length(stage.market.time)
    starts = np.unique(universe.openings[period.starts(universe, universe.first)]).tolist()
    spans = [Span(start, end if days is None else min(start + round(days * DAY), end)) for start in starts]
    # One run without limits checks for look-ahead, and has the positions that random entries copy.
    free = copy(stage)
    free.terms = replace(stage.terms, rules=job.rules.model_copy(update=_NO_LIMITS))
    runtime = replace(backtest.runtime, whole_curve=False)
    with isolation.first():
        decisions = fitted.fresh().decide(free, runtime)
        unlimited = drive(decisions, free, whole_curve=False)
    trade: Trade
    # An order list goes by the clock, and its instructions only say on which bar they fill.
    if any(one.deciders or one.report_late for one in decisions):
        stepping = _Stepping(
            backtest, fitted, replace(runtime, check=False, may_rest=True), strategy, isolation
        )
        trade = _Growing(stepping.trade, backtest.timeframe).trade
    else:
        kept, anew = [one for one in decisions if not one.anew], [one.anew for one in decisions if one.anew]
        openers = [opener for one in kept for opener in one.openers]
        instructions = in_order([one.instructions for one in kept])
        trade = partial(_trade, stage, instructions, openers, anew)
        trade = _Growing(trade, backtest.timeframe).trade if anew else trade
    rows = []
    with runtime.progress.task("Starts", len(spans)) as report:
        for span in spans:
            rows.append(_row(*trade(span), span, end))
            report(1)
    holds = any(one.openers or one.anew for one in decisions)
    at_random = partial(_at_random, unlimited, stage, spans, end, job.seed, holds)
    data = job.data.model_copy(update={"symbols": stage.symbols})
    job = job.model_copy(update={"params": params_of(strategy), "data": data})
    return Challenge(attempts_table(rows), job, at_random, partial(_suspect, job, unlimited, free))


def _suspect(job: Job, unlimited: Ledger, stage: Stage) -> str | None:
    if not job.check:
        return "The look-ahead check was off, so it may have seen later bars."
    return (None if job.trust_data else suspected_leak(unlimited, stage)) or rollover_cause(unlimited, stage)


def _trade(
    stage: Stage,
    instructions: Array,
    openers: Sequence[Callable[[int], Array]],
    anew: Sequence[Callable[[int, int], Array]],
    span: Span,
) -> tuple[Ledger, Stage]:
    """Decisions that do not depend on the account serve every start."""
    first, last = stage.market.time.searchsorted(span).tolist()
    book = open_book(stage.market, stage.terms, first, max(last, first + 1), False, ends_at_limit=True)
    opening = [opener(span.start) for opener in openers]
    opening += [own[own["bar"] < last] for own in (make(*span) for make in anew)]
    resumes = _resumes(stage, span.start, first)
    opened = max([int(resumes.max()), *(int(own["bar"][-1]) for own in opening if len(own))])
    start, later = (bisect_right(instructions["bar"], bar) for bar in (first, opened))
    early = instructions[start:later]
    early = in_order([*opening, early[early["bar"] > resumes[early["symbol"]]]])
    members = stage.market.contracts["owner"][early["symbol"]]  # which are served in their order
    send(book, early[np.lexsort((members, early["bar"]))])
    advance(book, opened + 1)
    return stage.finish(book, instructions[later:]), stage


def _resumes(stage: Stage, start: int, first: int) -> Array:
    """Where each symbol's first bar from `start` opens. What fills up to there was decided before the account opened.

    It goes by the bars' own times, as a run does, since a stock's bar may be dated before its first price.
    """
    bars = np.full(len(stage.listed), first)
    for part in stage.parts:
        for symbol, number in part.numbers.items():
            times = micros(part.bars[symbol].index)[part.first_row(symbol) :]
            if 0 < (row := times.searchsorted(start)) < len(times):
                bars[number] = part.openings(symbol)[row]
    return bars


def _is_settled(ledger: Ledger) -> bool:
    """By a limit, with nothing closed for want of bars that would have stayed open on more of them."""
    reached, deals = ledger.logs.reached, ledger.logs.deals
    if not len(reached):
        return False
    last = reached["bar"][0] - (reached["limit"][0] != Limit.PROFIT_TARGET)
    return not (deals["bar"][deals["reason"] == Reason.END] <= last).any()


@dataclass
class _Growing:
    """What must be decided anew for each start is decided on as few bars as may settle it."""

    on_span: Trade
    timeframe: int
    length: int = WEEK

    def trade(self, span: Span) -> tuple[Ledger, Stage]:
        while True:
            if (end := span.start + max(self.length, 8 * self.timeframe)) >= span.end:
                return self._settling(span, *self.on_span(span))
            ledger, stage = self.on_span(Span(span.start, end))
            if _is_settled(ledger):
                return self._settling(span, ledger, stage)
            self.length = 3 * (end - span.start)

    def _settling(self, span: Span, ledger: Ledger, stage: Stage) -> tuple[Ledger, Stage]:
        """The next start will take about as long."""
        for bar in ledger.logs.reached["bar"][:1]:
            self.length = round(1.25 * (stage.market.time[bar] - span.start)) + WEEK
        return ledger, stage


@dataclass
class _Stepping:
    """For a strategy that reads its account."""

    backtest: Backtest
    fitted: Fitted
    runtime: Runtime
    strategy: Strategy
    isolation: Isolation

    def trade(self, span: Span) -> tuple[Ledger, Stage]:
        stage = self.backtest.stage(span.with_warm_up(), span.start)
        ledger = self.isolation.alone(partial(self._trade, stage), {}, lambda own: own.logs.deals.tolist())
        return ledger, stage

    def _trade(self, stage: Stage, strategy: Strategy, _: object) -> Ledger:
        fitted = self.fitted.fresh() if strategy is self.strategy else self.backtest.fit(strategy)
        return drive(fitted.decide(stage, self.runtime), stage)


def _row(ledger: Ledger, stage: Stage, span: Span, end: int) -> tuple[int, int, str, float, int]:
    """The first limit that is reached settles it."""
    reached, deals, times = ledger.logs.reached, ledger.logs.deals, stage.market.time
    outcome, until, last = UNFINISHED if span.end == end else TIME_LIMIT, span.end, len(times)
    if len(reached):
        limit, last = Limit(reached["limit"][0]), reached["bar"][0]
        outcome = PASSED if limit == Limit.PROFIT_TARGET else limit.name.lower()
        until = int(times[last]) + bar_length(times[max(last - 100, 0) : last + 2])
    trades = int(np.count_nonzero(deals["bar"][deals["exit"]] <= last))
    profit = (
        reached["equity"][0] / 100 - stage.terms.account.deposit if len(reached) else ledger.profits.sum()
    )
    return span.start, until, outcome, round(float(profit), 2), trades


def _at_random(
    unlimited: Ledger, stage: Stage, spans: list[Span], end: int, seed: int, holds: bool
) -> Attempts:
    """If the strategy `holds` positions from the start, so do they. Moved ones may overlap, so the account hedges."""
    stage, copies, rows = copy(stage), random_copies(unlimited, stage.market, _RANDOM_COPIES, seed), []
    stage.terms = replace(stage.terms, account=stage.terms.account.model_copy(update={"mode": "hedging"}))
    for span, own in zip(spans, cycle(copies)):
        openers = [partial(still_held, own, stage.market)] if holds else []
        rows.append(_row(*_trade(stage, own, openers, (), span), span, end))
    return Attempts(attempts_table(rows))
