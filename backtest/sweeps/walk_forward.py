"""Train and test again and again as time moves on, and join the tests into one run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.api.job import Job
from backtest.api.periods import Period, Span, common_clock, span_of
from backtest.api.progress import ShownProgress
from backtest.api.result import Result, Run
from backtest.api.run import Backtest, Stages, load_job_bars, make_job
from backtest.broker.rules import loss_in_cents
from backtest.data.clock import day_ends
from backtest.data.sources import Dataset
from backtest.engine.stitch import stitch
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError
from backtest.metrics.record import Fold
from backtest.metrics.trading import Metrics, mean_metrics, measure
from backtest.research.variants import record_variants, strategy_key
from backtest.sweeps.journal import keeping_trials
from backtest.sweeps.optimise import choose_and_test, open_cluster


def walk_forward(
    strategy: Strategy | type[Strategy] | str,
    bars: Mapping[str, pd.DataFrame] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    **sections: Any,
) -> Result:
    """As `run`. The result is the stitched out-of-sample run; `description["folds"]` has each fold's figures.

    With a `sweep` section, each fold chooses its own settings.
    """
    instance, job = make_job(strategy, sections)
    return walk(job, instance, load_job_bars(job, bars), workers, scheduler)


@keeping_trials()
def walk(
    job: Job, strategy: Strategy, dataset: Dataset, workers: int | None = None, scheduler: str | None = None
) -> Result:
    if job.version:
        raise InputError(
            "version: a walk-forward trains a model for each fold, so it cannot use a stored one."
        )
    axes = job.sweep.grid | job.sweep.search
    sections = Job.model_fields.keys() - {"params", "seed"}
    if fixed := [key for key in axes if key.partition(".")[0] in sections and key not in params_of(strategy)]:
        raise InputError(f"sweep: the folds are joined into one run, so they cannot differ in {fixed[0]}.")
    folds, results, balance = plan_folds(job, dataset), [], job.account.deposit
    floor = max(round(balance - loss_in_cents(job.rules.total_loss, balance) / 100, 2), 0)
    jobs = [
        job.model_copy(update={"train": training.period(), "test": testing.period()})
        for training, testing in folds
    ]
    with open_cluster(scheduler, dataset) as cluster:
        if cluster and not axes:
            cluster.train([(Backtest(one, strategy, dataset), strategy) for one in jobs])
        for number, one in enumerate(jobs):
            ShownProgress().note(f"Fold {number + 1} of {len(folds)}: testing {folds[number][1]}")
            if axes:
                results.append(choose_and_test(one, strategy, dataset, workers, cluster, balance))
            else:
                results.append(Backtest(one, strategy, dataset, balance).run(strategy))
            if (balance := round(balance + (results[-1].metrics["net_profit"] or 0), 2)) <= floor:
                break  # the account is closed
    span = Span(folds[0][1].start, folds[len(results) - 1][1].end)
    stages = Stages(job, dataset)
    whole = stages.stage(span.with_warm_up(), span.start)
    ledger = stitch([(result.run.testing, result.run.ledger) for result in results], whole)
    metrics = measure(ledger, whole)
    metrics |= _pooled(
        [{name: value for name, value in result.metrics.items() if name not in metrics} for result in results]
    )
    described: list[Fold] = [
        {"fold": number, "metrics": result.metrics, **result.run.as_fold()}
        for number, result in enumerate(results, 1)
    ]
    job = job.model_copy(update={"params": params_of(strategy)})
    record_variants([whole], [metrics], strategy=strategy_key(job.strategy, job.params))
    tables = [result.predictions.assign(fold=number) for number, result in enumerate(results, 1)]
    predictions = pd.concat(tables, ignore_index=True) if results[0].run.models else None
    untrained = tuple(dict.fromkeys(symbol for result in results for symbol in result.run.untrained))
    run = Run(
        job,
        dataset,
        stages.identified,
        None,
        whole,
        ledger,
        predictions=predictions,
        folds=described,
        untrained=untrained,
    )
    return Result(metrics, run)


def _pooled(folds: list[Metrics]) -> Metrics:
    """The means of the folds' figures. Folds share no bars, so the interval of a mean is narrower than theirs."""
    means = mean_metrics(folds)
    for name in [name.removesuffix("_low") for name in means if name.endswith("_low")]:
        ends = np.array([[fold.get(f"{name}_{end}") for end in ("low", "high")] for fold in folds], float)
        margin = np.linalg.norm(np.diff(ends) / 2) / len(folds)
        for end, value in (("low", ends.mean() - margin), ("high", ends.mean() + margin)):
            means[f"{name}_{end}"] = None if np.isnan(value) else float(value)
    return means


def plan_folds(job: Job, dataset: Dataset) -> list[tuple[Span, Span]]:
    """The bars from the start of `train` to the end of `test` are walked. Folds start with a trading day."""
    plan, traded = job.walk_forward, [dataset.bars[symbol] for symbol in dataset.traded]
    span = span_of(
        Period(start=job.train.start, end=job.test.end or (None if job.test.start else job.train.end))
    )
    times = common_clock(traded)
    times = times[slice(*times.searchsorted(span))]
    first = int(len(times) * plan.first_train)
    if len(times) - first < plan.folds or first < 1:
        raise InputError(
            f"walk_forward: the {len(times):,} bars from {span} are too few for {plan.folds} folds."
        )
    edges = times[np.linspace(first, len(times), plan.folds + 1)[:-1].astype(int)]
    day_starts = day_ends("fx", times).ends
    rounded = day_starts[day_starts.searchsorted(edges, "right") - 1]
    if (np.diff(times.searchsorted(rounded), prepend=0) > 0).all():
        edges = rounded
    rows, folds = times.searchsorted(edges), []
    for row, start, end in zip(rows, edges.tolist(), [*edges[1:].tolist(), span.end], strict=True):
        begin = int(times[row - rows[0]]) if plan.mode == "rolling" else span.start
        stop = int(times[max(row - plan.gap, 0)]) if plan.gap else start
        folds.append((Span(begin, stop), Span(start, end)))
    return folds
