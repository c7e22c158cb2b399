"""Where a sweep's trials run: this machine's threads or processes, or a dask cluster."""

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

from backtest.api.fitting import learns
from backtest.engine.strategy import has_own
from backtest.errors import InputError, is_users_file
from backtest.sweeps.trials import Outcome, Plan, TrialRunner

if TYPE_CHECKING:
    from backtest.sweeps.cluster import Cluster

_WORTH_PROCESSES = 5.0  # seconds of work; starting them takes about two
_shared: TrialRunner  # in a worker process


class Workers:
    """The broker releases Python's lock, so threads suffice unless the strategy itself loops in Python."""

    def __init__(
        self, runner: TrialRunner, count: int | None = None, cluster: "Cluster | None" = None
    ) -> None:
        import loky

        if count is not None and count < 1:
            raise InputError(f"workers: should be at least 1, not {count}.")
        self._runner, self._count, self._cluster = runner, count or loky.cpu_count(), cluster
        self._pool: Executor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False)

    def measure(self, plans: Sequence[Plan], expected: int = 0) -> Iterator[tuple[int, Outcome]]:
        """Each plan's number and outcome, as they end. `expected` counts the plans of later calls too."""
        runner, untrained = self._runner, self._runner.untrained(plans)
        if self._cluster:
            self._cluster.train(list(untrained.values()))
        for key, (backtest, strategy) in untrained.items():
            runner.train(key, backtest, strategy)
        if self._cluster:
            yield from self._cluster.measure(runner, plans)
        elif self._count == 1 or learns(runner.strategy) or not plans:  # training already uses every core
            yield from enumerate(map(runner.measure, plans))
        elif not has_own(runner.strategy, "on_bar"):
            self._pool = self._pool or ThreadPoolExecutor(self._count)
            yield from enumerate(self._pool.map(runner.measure, plans))
        elif self._pool:
            yield from enumerate(self._pool.map(_measure_shared, plans))
        else:
            started, first = time.perf_counter(), runner.measure(plans[0])
            if (time.perf_counter() - started) * (max(expected, len(plans)) - 1) >= _WORTH_PROCESSES:
                self._pool = self._processes()
            yield 0, first
            yield from enumerate(
                self._pool.map(_measure_shared, plans[1:]) if self._pool else map(runner.measure, plans[1:]),
                1,
            )

    def _processes(self) -> Executor:
        """Unlike the standard library's, loky's workers can run a class from a notebook or an unguarded script."""
        import loky

        return loky.ProcessPoolExecutor(self._count, initializer=_share, initargs=(pack(self._runner),))


def pack(shared: Any) -> bytes:
    """With the user's own modules inside, since a worker may be unable to import them."""
    import cloudpickle

    for module in list(sys.modules.values()):
        if (
            is_users_file(getattr(module, "__dict__", {}).get("__file__"))
            and sys.modules.get(module.__name__) is module
        ):
            cloudpickle.register_pickle_by_value(module)
    return cloudpickle.dumps(shared)


def _share(packed: bytes) -> None:
    import cloudpickle

    global _shared
    _shared = cloudpickle.loads(packed)


def _measure_shared(plan: Plan) -> Outcome:
    return _shared.measure(plan)
