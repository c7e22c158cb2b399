"""Where a sweep's trials run: this machine's threads or processes, or a dask cluster."""

import pickle
import threading
import time
import timeit
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from numbers import Integral
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Self, TypeVar

from backtest.api.fitting import learns
from backtest.engine.strategy import has_own
from backtest.errors import InputError
from backtest.processes import WorkerProcess
from backtest.sweeps.packing import include_users_modules, pack
from backtest.sweeps.trials import Outcome, Plan, TrialRunner

if TYPE_CHECKING:
    from backtest.sweeps.cluster import Cluster

T = TypeVar("T")
Numbered = Iterator[tuple[int, Plan]]
_SHARE_OF_CONFIRMING, _WORTH_DELAYING = 0.02, 1e-3  # of the time, at most, once it takes these seconds
_WORTH_PROCESSES = 5.0  # seconds of work; starting them takes about two
_BATCH_A_WORKER, _BATCH_OF_A_CLUSTER = 250, 20_000
_QUEUED_A_THREAD, _MOST_WORKERS = 4, 1024
_shared: TrialRunner | None = None  # in a worker process


class Workers:
    """The broker releases Python's lock, so threads suffice unless the strategy itself loops in Python.

    Nor do they if it draws from the global generators, or writes to a module or a class.
    """

    def __init__(
        self, runner: TrialRunner, count: int | None = None, cluster: "Cluster | None" = None
    ) -> None:
        import loky

        if count is not None and not (isinstance(count, Integral) and 1 <= count <= _MOST_WORKERS):
            raise InputError(
                f"workers: should be a whole number, at least 1 and at most {_MOST_WORKERS}, not {count!r}."
            )
        if count and cluster:
            raise InputError("Give `workers` or `scheduler`, not both. A cluster works with all that it has.")
        self._runner, self._count, self._cluster = runner, count or loky.cpu_count(), cluster
        self._processes: list[_TrialProcess] = []
        self.remote = cluster is not None
        # So many plans at a time keep every worker busy.
        self.batch = _BATCH_OF_A_CLUSTER if cluster else _BATCH_A_WORKER * self._count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.close()

    def train(self, plans: Sequence[Plan]) -> None:
        if self._cluster:
            self._cluster.train(list(self._runner.untrained(plans).values()))
        self._runner.train_missing(plans)

    def measure(self, plans: Sequence[Plan], expected: int) -> Iterator[tuple[int, Outcome]]:
        """Each plan's number and outcome, as they end. `expected` counts the plans of later calls too."""
        if not plans:
            return
        runner = self._runner
        numbered: Numbered = enumerate(plans)
        self.train(plans)
        if self._cluster:
            yield from self._cluster.measure(runner, plans)
            return
        if not learns(runner.strategy):  # training already uses every core
            if not (has_own(runner.strategy, "on_bar") or runner.isolation.trials):
                yield 0, runner.measure(next(numbered)[1])  # which shows whether trials can run side by side
            if not (has_own(runner.strategy, "on_bar") or runner.isolation.one_at_a_time):
                numbered = yield from self._side_by_side(numbered)
            elif self._count > 1 and not self._processes and (first := next(numbered, None)):
                started = time.perf_counter()
                yield first[0], runner.measure(first[1])
                if (time.perf_counter() - started) * (expected - 1) >= _WORTH_PROCESSES:
                    self._start_processes(min(self._count, expected - 1))
            if self._processes:
                yield from _in_threads([process.measure for process in self._processes], numbered)
        yield from ((number, runner.measure(plan)) for number, plan in numbered)

    def _side_by_side(self, numbered: Numbered) -> Generator[tuple[int, Outcome], None, Numbered]:
        """An outcome counts once it is known that no trial has touched what they share. Returns the plans left."""
        runner, started, unconfirmed, due, stop = self._runner, dict[int, Plan](), [], 0.0, False

        def plans() -> Numbered:
            while not stop and (task := next(numbered, None)):
                started[task[0]] = task[1]
                yield task

        with runner.isolation.together() as untouched:
            cost = min(timeit.repeat(untouched, number=1, repeat=3))  # high if the user's globals hold much
            pause = cost / _SHARE_OF_CONFIRMING if cost > _WORTH_DELAYING else 0
            if self._count > 1:
                ended = _in_threads([runner.measure_beside_others] * self._count, plans())
            else:
                ended = ((number, runner.measure_beside_others(plan)) for number, plan in plans())
            for number, outcome in chain(ended, [(-1, None)]):  # the last stands for the end
                if outcome:
                    unconfirmed.append((number, outcome))
                elif not runner.choosing:  # alone it will raise, unless the others were the cause
                    stop = True
                if (now := time.perf_counter()) < due and number >= 0:
                    continue
                stop |= not (confirmed := untouched())
                due = now + pause
                for number, outcome in unconfirmed if confirmed else ():
                    del started[number]
                    yield number, outcome
                unconfirmed.clear()
        return chain(started.items(), numbered)

    def _start_processes(self, count: int) -> None:
        include_users_modules()
        with suppress(TypeError, pickle.PicklingError):  # it holds a lock or its like, and stays here
            self._processes.extend(map(_TrialProcess, [pack(self._runner)] * count))


class _TrialProcess(WorkerProcess):
    def __init__(self, runner: bytes) -> None:
        super().__init__()
        self._unsent = runner

    def measure(self, plan: Plan) -> Outcome:
        runner, self._unsent = self._unsent, b""
        return self.call(_measure_shared, runner, plan)


def _measure_shared(runner: bytes, plan: Plan) -> Outcome:
    global _shared
    _shared = _shared or pickle.loads(runner)
    return _shared.measure(plan)


def _in_threads(measures: Sequence[Callable[[Plan], T]], plans: Numbered) -> Iterator[tuple[int, T]]:
    """A thread for each of `measures`. Unlike an executor's, they cannot delay the exit after Ctrl-C."""
    queued = SimpleQueue[tuple[int, Plan] | None]()
    ended = SimpleQueue[tuple[int, T] | BaseException]()
    over = threading.Event()

    def work(measure: Callable[[Plan], T]) -> None:
        try:
            while (task := queued.get()) and not over.is_set():
                ended.put((task[0], measure(task[1])))
        except BaseException as error:
            ended.put(error)

    try:
        for measure in measures:
            threading.Thread(target=partial(work, measure), daemon=True).start()
        running = 0
        while True:
            for task in islice(plans, _QUEUED_A_THREAD * len(measures) - running):
                queued.put(task)
                running += 1
            if not running:
                return
            if isinstance(answer := take(ended), BaseException):
                raise answer
            running -= 1
            yield answer
    finally:
        over.set()
        for _ in measures:
            queued.put(None)


def take(queue: SimpleQueue[T], meanwhile: Callable[[], object] = lambda: None) -> T:
    """It wakes now and then, since on Windows Ctrl-C cannot end a wait."""
    while True:
        with suppress(Empty):
            return queue.get(timeout=0.5)
        meanwhile()
