"""Run a strategy with every combination of some settings."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import pandas as pd

from backtest.api.job import Sections
from backtest.api.run import AnyStrategy, Bars, load_job_bars, make_job
from backtest.api.run_file import refuse_unused
from backtest.api.space import Sweep, combinations, grid_size
from backtest.research.variants import record_variants
from backtest.settings import parse
from backtest.sweeps.measuring import measuring, passes_the_check
from backtest.sweeps.table import TrialTable
from backtest.sweeps.trials import TrialRunner
from backtest.sweeps.workers import Workers

_MOST_VALUES = 20


def sweep(
    strategy: AnyStrategy,
    bars: Bars = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    workers: int | None = None,
    **sections: Unpack[Sections],
) -> pd.DataFrame:
    """One row of metrics on the test period for each combination in `grid`. The rest is as for `run`.

    To choose among them without fooling yourself, use `optimise`.
    """
    refuse_unused(sections, "`sweep`", "sweep", "walk_forward")
    plan = parse(Sweep, {"grid": grid})
    trials = TrialTable(grid_size(plan.grid))
    instance, job = make_job(strategy, {**sections, "sweep": plan})
    runner = TrialRunner(job, instance, load_job_bars(job, bars, sweeping=True), choosing=False)
    with measuring(runner, Workers(runner, workers), trials) as fill:
        fill(enumerate(combinations(plan.grid)))
    settings = trials.settings_frame()
    # One trial for each set of symbols.
    rows = settings["data.symbols"].map(repr).drop_duplicates().index if "data.symbols" in settings else [0]
    plans = [runner.plan(trials[row][0]) for row in rows]
    runner.train_missing(plans)  # after resuming
    metrics = trials.metrics_frame()
    for row in _worth_checking(settings, metrics):
        passes_the_check(runner, trials, row)
    record_variants(runner.markets(plans), trials.measured())
    return pd.concat([settings, metrics], axis=1)


def _worth_checking(settings: pd.DataFrame, metrics: pd.DataFrame) -> set[int]:
    """Besides the first trial: the last, one for each value that is no number and so may pick other code, the best."""
    rows = {len(settings) - 1}
    for _, values in settings.select_dtypes(exclude="number").items():
        rows.update(values.map(repr).drop_duplicates().index[:_MOST_VALUES])
    rows.update(metrics[name].idxmax() for name in ("sharpe", "net_profit") if metrics[name].notna().any())
    return rows - {0}
