"""A live folder: a journal, from which its run folder and the backtest of its bars are made."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
from pydantic_core import to_json, to_jsonable_python

from backtest.api.fitting import Fitted, learns
from backtest.api.job import Job
from backtest.api.periods import Period
from backtest.api.portfolio import Portfolio
from backtest.api.result import Result
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.broker.ledger import Ledger
from backtest.data.clock import bar_length, micros, stamp, timeframe_length, timeframe_name
from backtest.data.sources import Dataset
from backtest.engine.stage import EmptyPeriod, Stage
from backtest.engine.strategy import Strategy, has_own, params_of
from backtest.errors import InputError
from backtest.learning.signal_rule import comes_trained
from backtest.live.journal import Journal
from backtest.live.ledger import ledger_of
from backtest.live.older_bars import OlderBars
from backtest.live.reconcile import Reconciliation, reconcile
from backtest.metrics.trading import measure
from backtest.settings import parse

REPLAY = "a replay"
OLDER_BARS = "older bars"  # in the journal
_CHECKED = 500  # of the newest bars, on which a strategy is tried before it trades


class Header(NamedTuple):
    """What a run was started with."""

    venue: str
    settings: dict[str, Any]  # of the run file
    changes: dict[str, Any]  # its sections that the account, the broker and the bars have settled
    start: int
    models: dict[str, str | None]  # their folders

    def keep_in(self, journal: Journal) -> None:
        journal.keep("header", to_json(self._asdict()).decode())


def header_of(journal: Journal) -> Header | None:
    return Header(**json.loads(kept)) if (kept := journal.kept("header")) else None


def settings_of(job: Job, strategy: Strategy) -> dict[str, Any]:
    return to_jsonable_python(job.model_dump() | {"params": params_of(strategy)}, fallback=repr)


def settled_data(job: Job, parts: Sequence[tuple[list[str], int]]) -> dict[str, Any]:
    """The sections that name the symbols and the timeframe of the strategy, or of each member."""
    each = [{"symbols": symbols, "timeframe": timeframe_name(length)} for symbols, length in parts]
    symbols = list(dict.fromkeys(symbol for some, _ in parts for symbol in some))
    finest = timeframe_name(min(length for _, length in parts))
    return {
        "data": job.data.model_dump() | {"symbols": symbols, "timeframe": finest},
        "strategies": [
            one.model_dump() | {"data": data} for one, data in zip(job.strategies, each, strict=False)
        ],
    }


class Trained(NamedTuple):
    fitted: Fitted
    backtest: Backtest

    @classmethod
    def of(cls, job: Job, strategy: Strategy, dataset: Dataset, header: Header | None = None) -> Self:
        """As by a run, so a stored model is reused. A run that has begun keeps its models, in a later release too."""
        backtest, folders = Backtest(job, strategy, dataset), header.models if header else {}
        for prefix, own in [(f"{name} ", own) for name, own in backtest.members.items()] or [("", backtest)]:
            versions = {
                name.removeprefix(prefix): Path(folder).name
                for name, folder in folders.items()
                if folder and name.startswith(prefix)
            }
            own.runtime = replace(own.runtime, versions=versions)
        return cls(backtest.fit(strategy), backtest)

    @property
    def models(self) -> dict[str, str | None]:
        return {name: model["folder"] for name, model in self.fitted.describe().items()}


def needs_training_bars(job: Job, strategy: Strategy) -> bool:
    def needs(own: Strategy, version: str | None) -> bool:
        is_ready = version or (comes_trained(own) and job.train == Period())
        return has_own(own, "fit") or (learns(own) and not is_ready)

    if isinstance(strategy, Portfolio):
        return any(needs(strategy.members[one.name], one.version) for one in job.strategies)
    return needs(strategy, job.version)


def with_ledger(tested: Result, ledger: Ledger, stage: Stage) -> Result:
    """A backtest's result, but for what was traded."""
    ledger.notes = tested.run.ledger.notes
    run = replace(tested.run, testing=stage, ledger=ledger, checked_rerun=None)
    return Result(tested.metrics | measure(ledger, stage), run)


class LiveFolder:
    def __init__(
        self, journal: Journal, header: Header, job: Job, strategy: Strategy, trained: Trained | None
    ) -> None:
        if trained and trained.models != header.models:
            raise InputError(
                f"This run began with the model {', '.join(map(str, header.models.values()))}, and its strategy "
                "or its training bars have changed since. Undo that, or start a new folder."
            )
        self.journal, self.header, self._strategy = journal, header, strategy
        self.job, self.bars = parse(Job, dict(job) | header.changes), journal.bars()
        named = [one.data.timeframe for one in self.job.strategies] or [self.job.data.timeframe]
        longest = max(timeframe_length(str(name)) for name in named)
        clocks = [micros(self.bars[symbol].index) for symbol in self.job.data.symbols]
        starts = [one[-min(len(one) // 2 + 1, _CHECKED * longest // bar_length(one))] for one in clocks]
        self.older = OlderBars.loads(journal.kept(OLDER_BARS))
        recent = self._backtest(self.bars, min(*starts, max(one[-1] for one in clocks) - longest))
        self.stage, self.runtime = recent.testing, recent.runtime
        self.fitted = trained.fitted if trained else recent.fit(strategy)
        self._training = trained.backtest.training if trained else None

    @classmethod
    def reopen(cls, journal: Journal) -> Self:
        if not (header := header_of(journal)):
            raise InputError("This live run ended before it saw a bar.")
        sections = dict(header.settings)
        name, members = sections.pop("strategy"), sections.pop("strategies")
        strategy, job = make_job(members or name, sections)
        trains = learns(strategy) if header.venue == REPLAY else needs_training_bars(job, strategy)
        trained = Trained.of(job, strategy, load_job_bars(job), header) if trains else None
        return cls(journal, header, job, strategy, trained)

    def reconcile(self) -> Reconciliation:
        """What happened, beside the backtest of the same bars."""
        bars, longest = self.journal.bars(), max(part.timeframe for part in self.stage.parts)
        if max(micros(own.index)[-1] for own in bars.values()) < self.header.start + longest:
            raise EmptyPeriod("This live run has not traded a whole bar yet.")
        backtest = self._backtest(bars, self.header.start)
        backtest.training, stage = self._training, backtest.testing
        backtest.runtime = replace(backtest.runtime, may_rest=True)
        tested = backtest.run(self._strategy, self.fitted.fresh())
        live = with_ledger(tested, ledger_of(self.journal, stage), stage)
        return reconcile(self.journal, self.header.venue, live, tested)

    def _backtest(self, bars: dict[str, pd.DataFrame], start: int) -> Backtest:
        """Its periods are those of a strategy that has nothing left to learn."""
        job, names = self.job, [one.name for one in self.job.strategies]
        members = [one.model_copy(update={"version": None}) for one in job.strategies]
        changes = {
            "train": Period(),
            "test": Period(start=stamp(start)),
            "version": None,
            "warm_up": None,  # it was checked as the run began
            "strategies": members,
        }
        learned = Portfolio(dict.fromkeys(names, Strategy())) if names else Strategy()
        backtest = Backtest(job.model_copy(update=changes), learned, Dataset(bars, job.data.symbols))
        backtest.runtime = replace(backtest.runtime, version=job.version)
        for own, member in zip(backtest.members.values(), job.strategies, strict=True):
            own.runtime = replace(own.runtime, version=member.version)
        backtest.testing = self.older.shown_on(backtest.testing)
        for own in backtest.members.values():
            own.testing = own.testing and self.older.shown_on(own.testing)
        return backtest
