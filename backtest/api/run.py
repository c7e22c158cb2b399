"""Train if needed, and test."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from backtest.api.fitting import Fitted, FittedPortfolio, fit, learns, wanted_models
from backtest.api.hooks import refuse_unused_hooks
from backtest.api.job import Job, Sections
from backtest.api.loading import find_strategy
from backtest.api.periods import Period, Span, choose_periods, end_of_both, span_of
from backtest.api.portfolio import Named, Portfolio, entries_of, join, naming, split
from backtest.api.progress import ShownProgress
from backtest.api.rerun import confirm_rerun
from backtest.api.result import Result, Run
from backtest.api.run_file import OF_STUDIES, is_run_file, read_run_file, refuse_unused
from backtest.api.warm_up import check_warm_up
from backtest.broker.costs import Costs
from backtest.broker.market import refuse_endless_wait
from backtest.broker.records import Fills
from backtest.broker.rules import loss_in_cents
from backtest.broker.terms import Terms
from backtest.data.clock import timeframe_length
from backtest.data.identify import foreign_currencies, identify
from backtest.data.instruments import ANY_OTHER, checked_entry, find_instrument, pairs_between
from backtest.data.misspelt import refuse_misspelt
from backtest.data.sessions import on_trading_dates, refuse_unclear_weeks
from backtest.data.sources import Data, Dataset, expand_symbols, given_dataset, load_dataset
from backtest.data.symbols import key_for
from backtest.engine.runtime import Runtime
from backtest.engine.shared_stage import SharedStage
from backtest.engine.stage import EmptyPeriod, Stage, are_few, own_timeframe
from backtest.engine.strategy import Strategy, has_own, params_of, with_params
from backtest.engine.thinning import thinned
from backtest.errors import InputError, suggest
from backtest.learning.signal_rule import comes_trained
from backtest.learning.storage.reopen import period_of_version
from backtest.metrics.trading import Metrics
from backtest.research.variants import record_variants, strategy_key
from backtest.settings import S, for_symbol, parse

OneStrategy = Strategy | type[Strategy] | str | Path  # or a built-in's name, `file.py:Class`, or a run file
AnyStrategy = OneStrategy | Sequence[OneStrategy | Mapping[str, Any]]  # several share an account
Bars = Mapping[str, pd.DataFrame] | None


def run(strategy: AnyStrategy, bars: Bars = None, **sections: Unpack[Sections]) -> Result:
    """Test a strategy, after training it if it learns. The keywords are the sections of a run file.

    `bars` maps each symbol to its bars. Without them, the `data` section says where they are.
    """
    refuse_unused(sections, "`run`", *OF_STUDIES)
    instance, job = make_job(strategy, sections)
    result = Backtest(job, instance, load_job_bars(job, bars)).run(instance)
    return confirm_rerun(strategy, result, {*sections, *(() if bars is None else ["data"])})


def make_job(strategy: Any, sections: Mapping[str, Any]) -> tuple[Strategy, Job]:
    if misplaced := sections.keys() & Costs.model_fields.keys():
        raise InputError(f"Write it as costs={{'{misplaced.pop()}': ...}}.")
    if isinstance(strategy, list | tuple):
        return join([_member(entry) for entry in entries_of({**sections, "strategies": strategy})], sections)
    if is_run_file(strategy):
        return read_run_file(Path(strategy).expanduser(), sections=sections)
    cls = type(strategy) if isinstance(strategy, Strategy) else strategy
    cls = find_strategy(cls, Path()) if isinstance(cls, str) else cls
    if not (isinstance(cls, type) and issubclass(cls, Strategy)):
        raise InputError(f"The strategy should extend backtest.Strategy, and {strategy!r} does not.")
    job = parse(Job, {"strategy": strategy if isinstance(strategy, str) else cls.__name__, **sections})
    if not isinstance(strategy, Strategy):
        return cls(**job.params), job
    return with_params(strategy, job.params) if job.params else strategy, job


def _member(entry: Any) -> Named:
    """A strategy, or a mapping with the `strategy`, its sections and perhaps a `name`."""
    sections = dict(entry) if isinstance(entry, Mapping) else {"strategy": entry}
    given, name = sections.pop("strategy", None), sections.pop("name", None)
    strategy, job = make_job(given, sections)
    usual = Path(given).stem if is_run_file(given) else job.strategy.rpartition(":")[2]
    return Named(str(name or usual), strategy, job)


def load_job_bars(
    job: Job, bars: Mapping[str, pd.DataFrame] | None = None, sweeping: bool = False
) -> Dataset:
    """When `sweeping`, with every symbol that the sweep will trade."""
    if sweeping and isinstance(axis := (job.sweep.grid | job.sweep.search).get("data.symbols"), list):
        swept = [symbol for symbols in axis for symbol in parse(Data, {"symbols": symbols}, "sweep").symbols]
        job = job.model_copy(update={"data": job.data.model_copy(update={"symbols": swept})})
    data, until = job.data, end_of_both(job.train, job.test)
    dataset = (
        load_dataset(data, _converters(job), until) if bars is None else given_dataset(bars, data, until)
    )
    check_symbols(job, [*dataset.bars, *dataset.stands_in_for])
    return dataset


class Stages:
    """A job's terms on its bars, from which stages are cut."""

    training: Stage | None = None
    testing: Stage | None = None

    def __init__(self, job: Job, dataset: Dataset) -> None:
        self.runtime = Runtime(job.device, job.seed, job.check, version=job.version, progress=ShownProgress())
        self.identified = identify(dataset.bars, dataset.traded, job.instruments)
        instruments = {symbol: one.instrument for symbol, one in self.identified.items()}
        refuse_unclear_weeks(dataset.bars, job.data.stamp)
        dated = {
            symbol: on_trading_dates(bars, self.identified[symbol], for_symbol(job.data.stamp, symbol))
            for symbol, bars in dataset.bars.items()
        }
        dataset = replace(dataset, bars=dated)
        self.job, self.dataset = job, dataset
        self.traded = {symbol: dataset.bars[symbol] for symbol in dataset.traded}
        costs, rules = _by_own_names(job.costs, dataset.traded), _by_own_names(job.rules, dataset.traded)
        self._terms = Terms(instruments, job.account, costs, rules, Fills[job.fills.upper()])
        refuse_endless_wait(self.traded, self._terms)
        named, every = job.data.timeframe, list(self.traded.values())
        most = max(map(len, every))
        telling = [bars for bars in every if not are_few(bars, most)]
        self.timeframe = timeframe_length(named) if named else max(map(own_timeframe, telling))
        self.members: Mapping[str, Stages] = {name: Stages(*own) for name, own in split(job, dataset).items()}

    def stage(self, span: Span, start: int, deposit: float | None = None) -> Stage:
        trading = Span(start, span.end)
        if self.members:
            return self._shared_stage(span, start, deposit)
        terms = self._terms if deposit is None else _carried_on(self._terms, deposit)
        symbols = [symbol for symbol, bars in self.traded.items() if trading.holds_any(bars)]
        context = {symbol: bars for symbol, bars in self.dataset.bars.items() if symbol not in self.traded}
        finest = span.cut(self.traded) | span.with_warm_up().cut(context)
        pairs = {symbol: bars for symbol, bars in self.traded.items() if terms.instruments[symbol].base}
        converters = span.with_warm_up().cut(pairs) if len(finest) > 1 and span != span.with_warm_up() else {}
        return Stage(finest, symbols, start, self.timeframe, terms, None, list(self.traded), converters)

    def _shared_stage(self, span: Span, start: int, deposit: float | None) -> SharedStage:
        """A member may start late or end early, and a short period may lie inside one of its bars."""
        trading, active = Span(start, span.end), {}
        for name, own in self.members.items():
            if any(map(trading.holds_any, own.traded.values())):
                with suppress(EmptyPeriod):
                    active[name] = own.stage(span, start, deposit)
        if not active:
            raise EmptyPeriod(f"No bar of any member opens from {trading}, so the period is empty.")
        return SharedStage(active)

    def fit(self, strategy: Strategy) -> Fitted:
        if isinstance(strategy, Portfolio):
            members = {}
            for name, own in self.members.items():
                with naming(name):
                    members[name] = own.fit(strategy.members[name])
            return FittedPortfolio(
                [], (), members, {name: own.job.seed for name, own in self.members.items()}
            )
        stage = self.testing or self.training
        assert stage
        return fit(strategy, self.dataset.traded, self.training, stage, self.runtime)


def _by_own_names(section: S, symbols: list[str]) -> S:
    """Its settings by symbol, under the names that the bars have. A name that some bars have is theirs alone."""
    renamed = {}
    for name, setting in section:
        if isinstance(setting, dict):
            others = [key for key in setting if key not in symbols]
            keys = {symbol: symbol if symbol in setting else key_for(symbol, others) for symbol in symbols}
            renamed[name] = {symbol: setting[key] for symbol, key in keys.items() if key is not None}
    return section.model_copy(update=renamed) if renamed else section


def _carried_on(terms: Terms, balance: float) -> Terms:
    """The same account at a later `balance`. Its loss limits are still measured on the first deposit."""
    deposit, rules = terms.account.deposit, terms.rules
    limits = {
        name: loss_in_cents(limit, deposit) / 100 + gained
        for name, gained in (("daily_loss", 0), ("total_loss", balance - deposit))
        if (limit := getattr(rules, name)) is not None
    }
    account = terms.account.model_copy(update={"deposit": balance})
    return replace(terms, account=account, rules=rules.model_copy(update=limits))


class Backtest(Stages):
    """A training and a test period. Making it checks all that can be checked before any long work."""

    testing: Stage

    def __init__(self, job: Job, strategy: Strategy, dataset: Dataset, balance: float | None = None) -> None:
        """The test of a walk-forward's fold starts with the `balance` that the last one left."""
        super().__init__(job, dataset)
        refuse_unused_hooks(strategy)
        self._in_fold = balance is not None
        train, trains = job.train, learns(strategy)
        if isinstance(strategy, Portfolio):
            self._share_account(strategy, balance)
            return
        if job.version:  # its own training period counts, whatever the run file says
            periods = map(period_of_version, wanted_models(strategy, dataset.traded, self.runtime))
            times = [pd.Timestamp(time) for period in periods for time in period]
            train = Period(start=min(times), end=max(times) + pd.Timedelta(seconds=1))
            trains = has_own(strategy, "fit") or all(map(span_of(train).holds_any, self.traded.values()))
        training, testing = self._periods(strategy, train, trains)
        self.training = self.stage(training, training.start) if training else None
        self.testing = self.stage(testing.with_warm_up(), testing.start, balance)

    def _share_account(self, portfolio: Portfolio, balance: float | None) -> None:
        """Each member is trained as it would be alone, on periods that are the same for all."""
        if self.job.version:
            raise InputError("version: give it to the member whose model it names.")
        training, testing = choose_periods(self.job.train, self.job.test, self.traded, learns(portfolio))
        periods = {"train": training.period() if training else self.job.train, "test": testing.period()}
        backtests = {}
        for name, own in self.members.items():
            if self._in_fold and not any(map(testing.holds_any, own.traded.values())):
                continue
            with naming(name):
                job = own.job.model_copy(update=periods)
                backtests[name] = Backtest(job, portfolio.members[name], own.dataset, balance)
        self.members, self.testing = (
            backtests,
            SharedStage({name: own.testing for name, own in backtests.items()}),
        )
        self.training = next((own.training for own in backtests.values() if own.training), None)

    def _periods(self, strategy: Strategy, train: Period, trains: bool) -> tuple[Span | None, Span]:
        test = self.job.test
        until = getattr(strategy, "trained_until", None) if trains or self.job.version else None
        if until and not test.start and not train.end:
            usual = choose_periods(train, test, self.traded, trains)[1]
            test = Period(start=max(until, usual.period().start or until), end=test.end)
        if comes_trained(strategy) and (test.start or train.end):  # it can do without earlier bars
            before = span_of(Period(start=train.start, end=train.end or test.start))
            trains = any(map(before.holds_any, self.traded.values()))
        training, testing = choose_periods(train, test, self.traded, trains)
        first = (
            min(bars.index[0] for bars in testing.cut(self.traded).values() if len(bars)) if until else None
        )
        if until and first is not None and first < until:
            raise InputError(
                f"The model was trained until {until:%Y-%m-%d %H:%M}, and the test starts at {first:%Y-%m-%d %H:%M}. "
                "A model must be tested on bars that it has not seen."
            )
        return training, testing

    def run(self, strategy: Strategy, fitted: Fitted | None = None) -> Result:
        fitted = fitted or self.fit(strategy)
        untraded = fitted.fresh() if self.job.warm_up and not self._in_fold else None
        outcome = fitted.trade(self.testing, self.runtime)
        if untraded and self.job.warm_up:  # after the look-ahead check, whose message is the clearer
            check_warm_up(untraded, self.testing, self.runtime, self.job.warm_up)
        forecasts, diagnostics, predictions = fitted.assess(outcome.decisions, self.testing, self.runtime)
        job = self.job.model_copy(update={"params": params_of(strategy)})
        metrics = outcome.metrics | forecasts
        record_variants([self.testing], [metrics], self._in_fold, strategy_key(job.strategy, job.params))
        models = fitted.describe()
        # Checking a model would mean training it again.
        rerun = None if job.check or models else partial(self._run_checked, copy(strategy))
        untrained = tuple(symbol for symbol in fitted.untrained if symbol in self.testing.symbols)
        # Folds are stitched together by their rows.
        tested = (self.testing, outcome.ledger) if self._in_fold else thinned(self.testing, outcome.ledger)
        traded = job, self.dataset, self.identified, self.training, *tested
        run = Run(*traded, models, diagnostics, predictions, untrained, rerun, fitted=fitted)
        return Result(metrics, run)

    def _run_checked(self, strategy: Strategy) -> Metrics:
        return self.fit(strategy).trade(self.testing, replace(self.runtime, check=True)).metrics


def _converters(job: Job) -> list[str]:
    """The pairs that could bring each symbol's profit into the account's currency."""
    currency, symbols = job.account.currency, expand_symbols(job.data).symbols
    foreign = {earned for name in symbols for earned in foreign_currencies(name, job.instruments, currency)}
    return [pair for earned in sorted(foreign) for pair in pairs_between(earned, currency)]


def check_symbols(job: Job, known: list[str]) -> None:
    """A cost given for a misspelt symbol would silently not apply."""
    refuse_misspelt(known, job.instruments, job.data)
    for symbol, entry in job.instruments.items():
        checked_entry(entry, f"instruments: {symbol}")
        if symbol != ANY_OTHER and not any(key_for(one, [symbol]) for one in known):
            find_instrument(symbol, job.instruments)
    settings = {f"costs.{name}": value for name, value in job.costs} | {
        "rules.max_spread": job.rules.max_spread
    }
    for name, setting in settings.items():
        for symbol in setting if isinstance(setting, dict) else ():
            if not any(key_for(one, [symbol]) for one in known):
                raise InputError(f"{name}: '{symbol}' is not traded here. {suggest(symbol, known)}")
