"""Run a strategy with every combination of some settings."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from backtest.api.run import load_job_bars, make_job
from backtest.api.space import Sweep, combinations
from backtest.engine.strategy import Strategy
from backtest.research.variants import record_variants
from backtest.settings import parse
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
    combined = list(combinations(plan.grid))
    instance, job = make_job(strategy, sections | {"sweep": plan})
    runner = TrialRunner(job, instance, load_job_bars(job, bars, sweeping=True), choosing=False)
    plans = [runner.plan(combination) for combination in combined]
    with Workers(runner, workers) as pool:
        rows = [outcome.metrics or {} for _, outcome in pool.measure(plans)]
    record_variants(runner.markets(plans), rows)
    return pd.concat([pd.DataFrame(combined), pd.DataFrame(rows).apply(pd.to_numeric)], axis=1)
