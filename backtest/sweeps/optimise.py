"""Choose settings on training data. Only the winner sees the test period."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, Unpack, cast

import numpy as np
import pandas as pd

from backtest.api.fitting import Fitted
from backtest.api.job import Job, Sections
from backtest.api.periods import Period, choose_periods
from backtest.api.result import Result, extent
from backtest.api.run import AnyStrategy, Backtest, Bars, load_job_bars, make_job
from backtest.api.run_file import refuse_unused
from backtest.api.space import Range, Sweep, combinations, grid_size
from backtest.data.sources import Dataset
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError, require_extra
from backtest.metrics.record import SweepSummary
from backtest.research.overfitting import neighbourhood, overfitting_probability
from backtest.research.sharpe import luckiest_sharpe, probabilistic_sharpe
from backtest.research.variants import record_variants
from backtest.settings import UnknownKey
from backtest.sweeps.contenders import fixed_terms, why_excluded
from backtest.sweeps.journal import keeping_trials
from backtest.sweeps.measuring import Rows, measuring, passes_the_check
from backtest.sweeps.table import Trial, TrialTable
from backtest.sweeps.trials import TrialRunner
from backtest.sweeps.workers import Workers

_ASKED_AT_ONCE = 8  # fixed, so that a search does not depend on the number of workers


def optimise(
    strategy: AnyStrategy,
    bars: Bars = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    **sections: Unpack[Sections],
) -> Result:
    """As `run`, with a `sweep` section. The result is the winner's test, and its `trials` has the rest."""
    refuse_unused(sections, "`optimise`", "walk_forward")
    instance, job = make_job(strategy, sections)
    dataset = load_job_bars(job, bars, sweeping=True)
    with open_cluster(scheduler, dataset) as cluster:
        return choose_and_test(job, instance, dataset, workers, cluster)


def open_cluster(scheduler: str | None, dataset: Dataset) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    if not isinstance(scheduler, str):
        raise InputError(f"scheduler: should be an address such as tcp://HOST:8786, not {scheduler!r}.")
    require_extra("cluster", "distributed")
    from backtest.sweeps.cluster import Cluster

    return Cluster(scheduler, dataset)


class Choice(NamedTuple):
    """A strategy that is ready for its test, with the sweep that chose it, if one did."""

    backtest: Backtest
    strategy: Strategy
    fitted: Fitted | None = None
    trials: pd.DataFrame | None = None
    summary: SweepSummary | None = None

    def test(self) -> Result:
        result = self.backtest.run(self.strategy, self.fitted)
        return replace(result, trials=self.trials, run=replace(result.run, sweep=self.summary))


@keeping_trials()
def choose_and_test(
    job: Job, strategy: Strategy, dataset: Dataset, workers: int | None, cluster: Any
) -> Result:
    return choose(job, strategy, dataset, workers, cluster).test()


def choose(
    job: Job,
    strategy: Strategy,
    dataset: Dataset,
    workers: int | None,
    cluster: Any,
    balance: float | None = None,
) -> Choice:
    if not job.version:  # fixed here, because a rule without periods would be tested on all bars
        traded = {symbol: dataset.bars[symbol] for symbol in dataset.traded}
        training, testing = choose_periods(job.train, job.test, traded, True)
        job = job.model_copy(
            update={"train": training.period() if training else Period(), "test": testing.period()}
        )
    plan, terms = job.sweep, fixed_terms(job, params_of(strategy))
    if plan.search:  # it would spend its trials on the kindest terms
        plan = plan.model_copy(update={"search": plan.search | {key: [terms[key]] for key in terms}})
    # If every trial reaches the loss limit, they are told apart without it. The winner's test still has it.
    limits = {name: limit for name in ("total_loss", "trailing_loss") if (limit := getattr(job.rules, name))}
    unlimited = job.model_copy(update={"rules": job.rules.model_copy(update=dict.fromkeys(limits))})
    for judged in [job, unlimited] if limits else [job]:
        runner = TrialRunner(judged, strategy, dataset, choosing=True)
        trials = _try_all(runner, plan, Workers(runner, workers, cluster))
        excluded = [why_excluded(*trial, terms, plan.min_trades) for trial in trials]
        if None in excluded or "ruined" not in excluded:
            break
    scores = np.array([_score(trial, terms, plan) for trial in trials])
    for best in np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))].tolist():
        if passes_the_check(runner, trials, best):
            break
        scores[best], excluded[best] = np.nan, "failed"
    else:
        raise InputError(_why_no_winner(trials, excluded, plan, type(strategy).__name__))
    runner.train_missing([winner := runner.plan(trials[best][0])])  # after resuming
    (winning_job, winning_data), variant = runner.vary(winner.sections), runner.variant(winner)
    if not any(key.startswith("instruments") for key in winner.sections):
        winning_job = winning_job.model_copy(update={"instruments": job.instruments})
    if judged is unlimited:
        lifted = {name: limit for name, limit in limits.items() if getattr(winning_job.rules, name) is None}
        rules = winning_job.rules.model_copy(update=lifted)
        winning_job = winning_job.model_copy(update={"rules": rules})
    table = trials.settings_frame().assign(**trials.metrics_frame(), excluded=excluded, error=trials.errors)
    record_variants([runner.judged_on(winner)], trials.measured(), in_fold=balance is not None)
    summary = _summarise(runner, trials, scores, best, table)
    summary |= {"fixed_terms": terms, "without_loss_limit": judged is unlimited}
    backtest = Backtest(winning_job, variant, winning_data, balance)
    return Choice(
        backtest,
        runner.to_test(winner, backtest),
        runner.refitted(winner),
        table,
        cast(SweepSummary, summary),
    )


def _why_no_winner(trials: TrialTable, excluded: list[str | None], plan: Sweep, name: str) -> str:
    if set(excluded) <= {"failed", "other terms"}:
        return f"sweep: every trial failed. The first: {trials[excluded.index('failed')][1].error}"
    if plan.objective not in trials.metrics:
        return f"sweep.objective: {name} has no {plan.objective}."
    if ruined := excluded.count("ruined"):
        return (
            f"sweep: no trial can win. {ruined:,} of {len(trials):,} ruined the account or reached its loss limit, "
            f"and no other had {plan.min_trades} trades. Trade a smaller size or less often, or widen the sweep."
        )
    if None in excluded:
        return f"sweep: the bars that trials are judged on are too few for a {plan.objective}. Train on more."
    return f"sweep: no trial had {plan.min_trades} trades. Lower `sweep.min_trades`, or widen the sweep."


def _score(trial: Trial, terms: Mapping[str, Any], plan: Sweep) -> float:
    metrics = trial[1].metrics
    if metrics is None or why_excluded(*trial, terms, plan.min_trades):
        return np.nan
    if plan.objective == "profit_factor" and metrics["profit_factor"] is None and metrics["win_rate"]:
        return np.inf  # it never lost
    return np.nan if (score := metrics.get(plan.objective)) is None else score


def _try_all(runner: TrialRunner, plan: Sweep, workers: Workers) -> TrialTable:
    if plan.grid and plan.trials != Sweep().trials:
        raise InputError(
            "sweep.trials: only a `search` has a number of trials. A `grid` tries every combination."
        )
    trials = TrialTable(plan.trials if plan.search else grid_size(plan.grid))
    _check_axes(runner, plan.search or plan.grid)
    with measuring(runner, workers, trials) as fill:
        if plan.search:
            _search(plan, runner.job.seed, trials, fill)
        else:
            fill(enumerate(combinations(plan.grid)))
    return trials


def _check_axes(runner: TrialRunner, axes: Mapping[str, Any]) -> None:
    """A misspelt key would fail every trial, so it is refused before any."""
    for name, axis in axes.items():
        try:
            runner.plan({name: axis.low if isinstance(axis, Range) else axis[0]})
        except UnknownKey as error:
            raise InputError(f"sweep: {error}") from None
        except InputError:
            continue  # other values may do


def _search(plan: Sweep, seed: int, trials: TrialTable, fill: Callable[[Rows], None]) -> None:
    """Optuna's sampler is seeded, so a resumed search asks the same questions, and the journal answers them."""
    require_extra("search", "optuna")
    import optuna

    def suggest(trial: optuna.Trial, name: str, axis: Any) -> Any:
        if not isinstance(axis, Range):
            return axis[trial.suggest_categorical(name, range(len(axis)))]
        if axis.whole:
            return trial.suggest_int(
                name, int(axis.low), int(axis.high), step=int(axis.step or 1), log=axis.log
            )
        return trial.suggest_float(name, axis.low, axis.high, step=axis.step, log=axis.log)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
    first_rows: dict[str, int] = {}  # it may ask the same twice
    for done in range(0, plan.trials, _ASKED_AT_ONCE):
        asked = {row: study.ask() for row in range(done, min(done + _ASKED_AT_ONCE, plan.trials))}
        wanted = {
            row: {name: suggest(trial, name, axis) for name, axis in plan.search.items()}
            for row, trial in asked.items()
        }
        firsts = {row: first_rows.setdefault(repr(trial.params), row) for row, trial in asked.items()}
        fill((row, wanted[row]) for row in asked if firsts[row] == row)
        for row, trial in asked.items():
            trials.repeat(firsts[row], row)
            study.tell(trial, float(np.nan_to_num(_score(trials[row], {}, plan), nan=-np.inf)))


def _summarise(
    runner: TrialRunner, trials: TrialTable, scores: Any, best: int, table: pd.DataFrame
) -> dict[str, Any]:
    (combination, outcome), plan = trials[best], runner.job.sweep
    winner, contenders = runner.plan(combination), np.flatnonzero(~np.isnan(scores))
    stage, daily = runner.judged_on(winner), runner.daily_returns(winner)
    sharpes = table["sharpe"].dropna().to_numpy(float) / stage.days_a_year**0.5
    profits = table["net_profit"].where(table["excluded"] != "other terms").to_numpy(float)
    return {
        "objective": plan.objective,
        "min_trades": plan.min_trades,
        "axes": list(combination),
        "trials": len(trials),
        "failed": int(table["error"].notna().sum()),
        "contenders": len(contenders),
        "excluded": {why: int(count) for why, count in table["excluded"].value_counts().items()},
        "chosen_on": extent(stage),
        "winner": combination,
        "winner_row": best,
        "metrics": outcome.metrics,
        "neighbourhood": neighbourhood(table[list(combination)], scores, profits, best),
        "overfitting_probability": overfitting_probability(trials.moments[contenders]),
        "deflated_sharpe": probabilistic_sharpe(daily, luckiest_sharpe(sharpes, len(daily))),
    }
