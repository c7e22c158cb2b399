"""Train if needed, and test."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from backtest.api.job import Job
from backtest.api.loading import find_strategy
from backtest.api.periods import choose_periods
from backtest.api.progress import ShownProgress
from backtest.api.result import Result
from backtest.broker.records import Fills
from backtest.broker.terms import Terms
from backtest.data.clock import timeframe_length
from backtest.data.instruments import find_instrument, pairs_between
from backtest.data.sources import given_dataset, load_dataset
from backtest.engine.metrics import measure
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage, own_timeframe
from backtest.engine.strategy import Strategy, params_of, with_params
from backtest.errors import InputError, suggest
from backtest.settings import parse


def run(
    strategy: Strategy | type[Strategy] | str, bars: Mapping[str, pd.DataFrame] | None = None, **sections: Any
) -> Result:
    """Test a strategy, after training it if it learns. The keywords are the sections of a run file.

    `bars` maps each symbol to its bars. Without them, the `data` section says where they are.
    """
    instance, job = make_job(strategy, sections)
    return Backtest(job, instance, bars).run(instance)


def make_job(strategy: Strategy | type[Strategy] | str, sections: dict[str, Any]) -> tuple[Strategy, Job]:
    cls = type(strategy) if isinstance(strategy, Strategy) else strategy
    cls = find_strategy(cls, Path()) if isinstance(cls, str) else cls
    if not (isinstance(cls, type) and issubclass(cls, Strategy)):
        raise InputError(f"The strategy should extend backtest.Strategy, and {strategy!r} does not.")
    job = parse(Job, {"strategy": strategy if isinstance(strategy, str) else cls.__name__, **sections})
    if not isinstance(strategy, Strategy):
        return cls(**job.params), job
    return with_params(strategy, job.params) if job.params else strategy, job


class Backtest:
    """The bars, periods and terms of a job. Making it checks all that can be checked before any long work."""

    def __init__(self, job: Job, strategy: Strategy, bars: Mapping[str, pd.DataFrame] | None = None) -> None:
        self.job = job
        self.dataset = data = (
            load_dataset(job.data, _converters(job)) if bars is None else given_dataset(bars, job.data)
        )
        _check_symbols(job, [*data.bars, *data.stands_in_for])
        instruments = {symbol: find_instrument(symbol, job.instruments) for symbol in data.bars}
        terms = Terms(instruments, job.account, job.costs, job.rules, Fills[job.fills.upper()])
        traded = {symbol: data.bars[symbol] for symbol in data.traded}
        timeframe = (
            timeframe_length(job.data.timeframe)
            if job.data.timeframe
            else max(map(own_timeframe, traded.values()))
        )
        training, testing = choose_periods(job.train, job.test, traded, strategy._learns())
        self.training = (
            Stage(training.cut(data.bars), data.traded, training.start, timeframe, terms)
            if training
            else None
        )
        self.testing = Stage(
            testing.with_warm_up().cut(data.bars), data.traded, testing.start, timeframe, terms
        )

    def run(self, strategy: Strategy, whole_curve: bool = True) -> Result:
        job, models = self.job, {}
        runtime = Runtime(job.device, job.seed, job.check, whole_curve, progress=ShownProgress())
        copies = {symbol: strategy._for_symbol(symbol) for symbol in self.testing.symbols}
        for symbol, copy in copies.items():
            copy._stage = self.training
            if self.training and (model := copy._train(self.training, symbol, runtime)):
                models[symbol] = model
            copy._stage = self.testing
        ledger = type(strategy)._trade(copies, self.testing, runtime)
        metrics = measure(ledger, self.testing) | _mean(
            [copy._forecast_metrics() for copy in copies.values()]
        )
        job = job.model_copy(update={"params": params_of(strategy)})
        diagnostics = {symbol: found for symbol, copy in copies.items() if (found := copy._diagnostics())}
        return Result(metrics, ledger, job, self.dataset, self.training, self.testing, models, diagnostics)


def _converters(job: Job) -> list[str]:
    """The pairs that could bring each symbol's profit into the account's currency."""
    currency, instruments = (
        job.account.currency,
        [find_instrument(name, job.instruments) for name in job.data.symbols],
    )
    foreign = [terms.currency for terms in instruments if currency not in (terms.currency, terms.base)]
    return [pair for earned in dict.fromkeys(foreign) for pair in pairs_between(earned, currency)]


def _check_symbols(job: Job, known: list[str]) -> None:
    """A cost given for a misspelt symbol would silently not apply."""
    settings = {f"costs.{name}": value for name, value in job.costs} | {
        "rules.max_spread": job.rules.max_spread
    }
    for name, setting in settings.items():
        for symbol in setting if isinstance(setting, dict) else ():
            if symbol not in known:
                raise InputError(f"{name}: '{symbol}' is not traded here. {suggest(symbol, known)}")


def _mean(figures: list[dict[str, float | None]]) -> dict[str, float | None]:
    known = {name: [value for one in figures if (value := one[name]) is not None] for name in figures[0]}
    return {name: sum(values) / len(values) if values else None for name, values in known.items()}
