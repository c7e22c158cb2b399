"""Run a strategy with every combination of some settings."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from backtest.api.run import load_job_bars, make_job
from backtest.api.space import Sweep, combinations, grid_size
from backtest.engine.strategy import Strategy
from backtest.research.variants import record_variants
from backtest.settings import parse
from backtest.sweeps.measuring import measuring
from backtest.sweeps.table import TrialTable
from backtest.sweeps.trials import TrialRunner
from backtest.sweeps.workers import Workers


def sweep(
    strategy: Strategy | type[Strategy] | str,
    bars: Mapping[str, pd.DataFrame] | None = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    workers: int | None = None,
    **sections: Any,
) -> pd.DataFrame:
    """One row of metrics on the test period for each combination in `grid`. The rest is as for `run`.

    To choose among them without fooling yourself, use `optimise`.
    """
    plan = parse(Sweep, {"grid": grid})
    trials = TrialTable(grid_size(plan.grid))
    instance, job = make_job(strategy, sections | {"sweep": plan})
    runner = TrialRunner(job, instance, load_job_bars(job, bars, sweeping=True), choosing=False)
    with measuring(runner, Workers(runner, workers), trials) as fill:
        fill(enumerate(combinations(plan.grid)))
    settings = trials.settings_frame()
    # One trial for each set of symbols.
    rows = settings["data.symbols"].map(repr).drop_duplicates().index if "data.symbols" in settings else [0]
    plans = [runner.plan(trials[row][0]) for row in rows]
    for key, (backtest, untrained) in runner.untrained(plans).items():  # after resuming
        runner.train(key, backtest, untrained)
    record_variants(runner.markets(plans), trials.measured())
    return pd.concat([settings, trials.metrics_frame()], axis=1)
