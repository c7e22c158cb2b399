"""Train if needed, and test."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import pandas as pd

from backtest.api.job import Job
from backtest.api.loading import find_strategy
from backtest.api.periods import Span, choose_periods
from backtest.api.progress import ShownProgress
from backtest.api.result import Result
from backtest.broker.records import Fills
from backtest.data.clock import timeframe_length
from backtest.data.instruments import find_instrument
from backtest.data.sources import Dataset, given_dataset, load_dataset
from backtest.engine.metrics import measure
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError, suggest
from backtest.settings import parse


def run(
    strategy: Strategy | type[Strategy] | str, bars: Mapping[str, pd.DataFrame] | None = None, **sections: Any
) -> Result:
    """Test a strategy, after training it if it learns. The keywords are the sections of a run file.

    `bars` maps each symbol to its bars. Without them, the `data` section says where they are.
    """
    instance, job = make_job(strategy, sections)
    return Backtest(
        job, load_dataset(job.data) if bars is None else given_dataset(bars, job.data), instance
    ).run()


def make_job(strategy: Strategy | type[Strategy] | str, sections: dict[str, Any]) -> tuple[Strategy, Job]:
    cls = type(strategy) if isinstance(strategy, Strategy) else strategy
    cls = find_strategy(cls, Path()) if isinstance(cls, str) else cls
    if not (isinstance(cls, type) and issubclass(cls, Strategy)):
        raise InputError(f"The strategy should extend backtest.Strategy, and {strategy!r} does not.")
    job = parse(Job, {"strategy": strategy if isinstance(strategy, str) else cls.__name__, **sections})
    if not isinstance(strategy, Strategy):
        return cls(**job.params), job
    return cls(**params_of(strategy) | job.params) if job.params else strategy, job


class Backtest:
    """One strategy on one dataset. Making it checks all that can be checked before any long work."""

    def __init__(self, job: Job, dataset: Dataset, strategy: Strategy) -> None:
        self.job, self.dataset, self.strategy = job, dataset, strategy
        self._instruments = {symbol: find_instrument(symbol) for symbol in dataset.bars}
        known = [*dataset.bars, *dataset.stands_in_for]
        for name, setting in job.costs:
            for symbol in setting if isinstance(setting, dict) else ():
                if symbol not in known:
                    raise InputError(f"costs.{name}: '{symbol}' is not traded here. {suggest(symbol, known)}")
        training, testing = choose_periods(job.train, job.test, dataset.bars, strategy._learns())
        self.training = self._stage(training, training.start) if training else None
        self.testing = self._stage(testing.with_warm_up(), testing.start)
        self.runtime = Runtime(job.device, job.seed, job.check, progress=ShownProgress())

    def run(self) -> Result:
        copies = {symbol: deepcopy(self.strategy) for symbol in self.testing.symbols}
        models = {}
        if self.training:
            models = {
                symbol: copy._train(self.training, symbol, self.runtime) for symbol, copy in copies.items()
            }
        ledger = type(self.strategy)._trade(copies, self.testing, self.runtime)
        metrics = measure(ledger, self.testing) | _mean(
            [copy._forecast_metrics() for copy in copies.values()]
        )
        job = self.job.model_copy(update={"params": params_of(self.strategy)})
        models = {symbol: model for symbol, model in models.items() if model}
        return Result(metrics, ledger, job, self.dataset, self.training, self.testing, models)

    def _stage(self, span: Span, start: int) -> Stage:
        job = self.job
        timeframe = timeframe_length(job.data.timeframe) if job.data.timeframe else None
        terms = (self._instruments, job.account, job.costs, Fills[job.fills.upper()])
        return Stage(span.cut(self.dataset.bars), start, timeframe, *terms)


def _mean(figures: list[dict[str, float | None]]) -> dict[str, float | None]:
    known = {name: [value for one in figures if (value := one[name]) is not None] for name in figures[0]}
    return {name: sum(values) / len(values) if values else None for name, values in known.items()}
