"""Run a strategy with every combination of some parameters."""

import itertools
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.engine.metrics import Metrics
from backtest.engine.strategy import Strategy, with_params
from backtest.errors import InputError

_WORTH_PROCESSES = 5.0  # seconds of work; starting them takes about two
_shared: Backtest  # in a worker process


def sweep(
    strategy: Strategy | type[Strategy] | str,
    bars: Mapping[str, pd.DataFrame] | None = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    workers: int | None = None,
    **sections: Any,
) -> pd.DataFrame:
    """One row of parameters and metrics for each combination in `grid`. The rest is as for `run`."""
    import loky

    axes = {
        name: [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
        for name, values in grid.items()
    }
    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    if not axes or not combinations:
        raise InputError("grid: give each parameter at least one value, such as {'stop': [50, 100]}.")
    if workers is not None and workers < 1:
        raise InputError(f"workers: should be at least 1, not {workers}.")
    first, job = make_job(strategy, sections | {"params": (sections.get("params") or {}) | combinations[0]})
    variants = [with_params(first, combination) for combination in combinations]
    backtest = Backtest(job, first, load_job_bars(job, bars))
    rows = _run_all(backtest, variants, workers or loky.cpu_count())
    return pd.concat([pd.DataFrame(combinations), pd.DataFrame(rows).apply(pd.to_numeric)], axis=1)


def _run_all(backtest: Backtest, variants: Sequence[Strategy], workers: int) -> list[Metrics]:
    """The broker releases Python's lock, so threads suffice unless the strategy itself loops in Python."""

    def measure(variant: Strategy) -> Metrics:
        return backtest.run(variant, whole_curve=False).metrics

    if workers == 1 or variants[0]._learns():  # training already uses every core
        return list(map(measure, variants))
    if not variants[0]._steps_in_python():
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(measure, variants))
    started, first = time.perf_counter(), measure(variants[0])
    if (time.perf_counter() - started) * (len(variants) - 1) < _WORTH_PROCESSES:
        return [first, *map(measure, variants[1:])]
    return [first, *_in_processes(backtest, variants[1:], workers)]


def _in_processes(backtest: Backtest, variants: Sequence[Strategy], workers: int) -> list[Metrics]:
    """Unlike the standard library's, loky's workers can run a class from a notebook or an unguarded script."""
    import cloudpickle
    import loky

    module = sys.modules.get(type(variants[0]).__module__)
    if module is not None and module.__spec__ is None:  # loaded from a file, so a worker could not import it
        cloudpickle.register_pickle_by_value(module)
    with loky.ProcessPoolExecutor(
        min(workers, len(variants)), initializer=_share, initargs=(backtest,)
    ) as pool:
        return list(pool.map(_measure_shared, variants))


def _share(backtest: Backtest) -> None:
    global _shared
    _shared = backtest


def _measure_shared(variant: Strategy) -> Metrics:
    return _shared.run(variant).metrics
