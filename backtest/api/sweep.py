"""Run a strategy with every combination of some settings."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from backtest.api.bench import Bench
from backtest.api.run import load_job_bars, make_job
from backtest.api.space import Sweep, combinations
from backtest.api.variants import record_variants
from backtest.api.workers import Workers
from backtest.engine.strategy import Strategy
from backtest.settings import parse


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
    bench = Bench(job, instance, load_job_bars(job, bars, sweeping=True), choosing=False)
    plans = [bench.plan(combination) for combination in combined]
    with Workers(bench, workers) as pool:
        rows = [outcome.metrics or {} for _, outcome in pool.measure(plans)]
    record_variants(bench.markets(plans), rows)
    return pd.concat([pd.DataFrame(combined), pd.DataFrame(rows).apply(pd.to_numeric)], axis=1)
