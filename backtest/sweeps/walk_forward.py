"""Train and test again and again as time moves on, and join the tests into one run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from backtest.api.fitting import Fitted, learns
from backtest.api.job import Job, Sections
from backtest.api.periods import Span
from backtest.api.portfolio import Portfolio
from backtest.api.progress import ShownProgress
from backtest.api.result import Result, Run
from backtest.api.run import AnyStrategy, Backtest, Bars, Stages, load_job_bars, make_job
from backtest.api.warm_up import check_warm_up
from backtest.broker.ledger import Ledger
from backtest.broker.rules import loss_in_cents
from backtest.data.sources import Dataset
from backtest.engine.drive import Decisions
from backtest.engine.handover import hand_over
from backtest.engine.stage import Stage
from backtest.engine.stitch import stitch
from backtest.engine.strategy import Strategy, has_own, params_of
from backtest.engine.stretch import Stretch
from backtest.errors import InputError
from backtest.metrics.record import Fold
from backtest.metrics.trading import Metrics, mean_metrics, measure, measure_part
from backtest.research.variants import record_variants, strategy_key
from backtest.sweeps.folds import is_continuous, plan_folds
from backtest.sweeps.journal import keeping_trials
from backtest.sweeps.optimise import Choice, choose, open_cluster

Prepare = Callable[[int, float], Choice]  # a fold by its number, at a balance
Walked = tuple[Stage, Ledger, list[Result]]  # the whole test, and each fold's


def walk_forward(
    strategy: AnyStrategy,
    bars: Bars = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    **sections: Unpack[Sections],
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
    if swept := [member.name for member in job.strategies if member.has_sweep]:
        raise InputError(
            f"strategies: {swept[0]} has a `sweep`, and a portfolio's members cannot choose their settings fold by "
            "fold. Walk it alone; or, to keep every member's `params`, give the portfolio `sweep: {}`."
        )
    axes = job.sweep.grid | job.sweep.search
    sections = Job.model_fields.keys() - {"params", "seed"}
    if fixed := [key for key in axes if key.partition(".")[0] in sections and key not in params_of(strategy)]:
        raise InputError(f"sweep: the folds are joined into one run, so they cannot differ in {fixed[0]}.")
    stages = Stages(job, dataset)
    spans = plan_folds(stages)
    jobs = [job.model_copy(update={"train": train.period(), "test": test.period()}) for train, test in spans]
    members = strategy.members.values() if isinstance(strategy, Portfolio) else [strategy]
    lookback_may_change = bool(axes) or any(has_own(member, "fit") for member in members)
    with open_cluster(scheduler, dataset) as cluster:
        if cluster and not axes:
            cluster.train([(Backtest(one, strategy, dataset), strategy) for one in jobs])

        def prepare(number: int, balance: float) -> Choice:
            ShownProgress().note(f"Fold {number + 1} of {len(spans)}: testing {spans[number][1]}")
            if axes:
                choice = choose(jobs[number], strategy, dataset, workers, cluster, balance)
            else:
                choice = Choice(Backtest(jobs[number], strategy, dataset, balance), strategy)
            backtest = choice.backtest
            fitted = choice.fitted or backtest.fit(choice.strategy)
            backtest.runtime = replace(backtest.runtime, may_rest=True)
            if job.warm_up and (lookback_may_change or number == len(spans) - 1):
                start = spans[number if lookback_may_change else 0][1].start
                stage = backtest.stage(spans[number][1].with_warm_up(), start)
                check_warm_up(fitted.fresh(), stage, backtest.runtime, job.warm_up)
            return choice._replace(fitted=fitted)

        trade = _on_one_account if is_continuous(job) else _one_after_another
        whole, ledger, folds = trade(stages, [test for _, test in spans], prepare)
    if any(fold.run.models for fold in folds) and all(fold.run.predictions is None for fold in folds):
        raise InputError("The model has no forecast for any bar of any fold.")
    metrics = measure(ledger, whole)
    metrics |= _pooled([{k: v for k, v in fold.metrics.items() if k not in metrics} for fold in folds])
    described: list[Fold] = [
        {"fold": number, "metrics": fold.metrics, **fold.run.as_fold()}
        for number, fold in enumerate(folds, 1)
    ]
    job, runs = job.model_copy(update={"params": params_of(strategy)}), [fold.run for fold in folds]
    record_variants([whole], [metrics], strategy=strategy_key(job.strategy, job.params))
    found: dict[str, Any] = {
        "predictions": _joined([run.predictions for run in runs]),
        "untrained": tuple(dict.fromkeys(symbol for run in runs for symbol in run.untrained)),
        "fitted": runs[-1].fitted,
        "validated_on": runs[-1].training,
    }
    run = Run(job, dataset, stages.identified, None, whole, ledger, folds=described, **found)
    return Result(metrics, run, _joined([fold.trials for fold in folds]))


def _joined(tables: list[pd.DataFrame | None]) -> pd.DataFrame | None:
    numbered = [table.assign(fold=fold) for fold, table in enumerate(tables, 1) if table is not None]
    return pd.concat(numbered, ignore_index=True) if numbered else None


def _one_after_another(stages: Stages, tests: list[Span], prepare: Prepare) -> Walked:
    """Each fold closes its positions, and the next starts with its balance."""
    balance, results = stages.job.account.deposit, []
    floor = max(round(balance - loss_in_cents(stages.job.rules.total_loss, balance) / 100, 2), 0)
    for number in range(len(tests)):
        results.append(prepare(number, balance).test())
        if (balance := round(balance + (results[-1].metrics["net_profit"] or 0), 2)) <= floor:
            break  # the account is closed
    whole = stages.stage(tests[len(results) - 1].with_warm_up(), tests[0].start)
    ledger = stitch([(result.run.testing, result.run.ledger) for result in results], whole)
    return whole, ledger, results


def _on_one_account(stages: Stages, tests: list[Span], prepare: Prepare) -> Walked:
    """Positions, pending orders and the rules carry on while each fold's strategy takes over from the last."""
    whole, turns = stages.stage(tests[-1].with_warm_up(), tests[0].start), []

    def take_turn(number: int) -> tuple[Stage, list[Decisions]]:
        choice = prepare(number, stages.job.account.deposit)
        fitted = cast(Fitted, choice.fitted)
        stretch = _stretch(choice.backtest.testing, whole, tests[number].end, choice.strategy, stages.job)
        decisions = fitted.decide(stretch, choice.backtest.runtime)
        turns.append((choice, fitted, stretch, decisions))
        return stretch, decisions

    ledger, folds = hand_over(map(take_turn, range(len(tests))), whole), []
    for (choice, fitted, stretch, decisions), test in zip(turns, tests, strict=True):
        own = choice.backtest
        forecasts, diagnostics, predictions = fitted.assess(decisions, stretch, own.runtime)
        traded = own.job, own.dataset, own.identified, own.training, own.testing, ledger
        learned = fitted.describe(), diagnostics, predictions, fitted.untrained
        run = Run(*traded, *learned, sweep=choice.summary, fitted=fitted)
        metrics = measure_part(ledger, whole, *whole.market.time.searchsorted(test))
        folds.append(Result(metrics | forecasts, run, choice.trials))
    return whole, ledger, folds


def _stretch(stage: Stage, whole: Stage, end: int, strategy: Strategy, job: Job) -> Stretch:
    if not isinstance(strategy, Portfolio):  # `on_bar` keeps all the history, so that `ctx.index` counts on
        stretch = Stretch(stage, whole, end, None if has_own(strategy, "on_bar") else job.warm_up)
        stretch.is_steady = not (learns(strategy) or job.sweep.grid or job.sweep.search)
        return stretch
    stretch = Stretch(stage, whole, end)
    stretch.members = {
        name: _stretch(own, whole.members[name], end, strategy.members[name], job)
        for name, own in stage.members.items()
    }
    return stretch


def _pooled(folds: list[Metrics]) -> Metrics:
    """The means of the folds' figures. Folds share no bars, so the interval of a mean is narrower than theirs."""
    means = mean_metrics(folds)
    for name in [name.removesuffix("_low") for name in means if name.endswith("_low")]:
        ends = np.array([[fold.get(f"{name}_{end}") for end in ("low", "high")] for fold in folds], float)
        margin = np.linalg.norm(np.diff(ends) / 2) / len(folds)
        for end, value in (("low", ends.mean() - margin), ("high", ends.mean() + margin)):
            means[f"{name}_{end}"] = None if np.isnan(value) else float(value)
    return means
