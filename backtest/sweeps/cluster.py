"""Run trials and trainings on a dask.distributed cluster, whose workers share no disk with us."""

import logging
import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self, TypeAlias

from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker

from backtest.api.fitting import wanted_models
from backtest.api.periods import Span
from backtest.api.progress import ShownProgress
from backtest.api.run import Stages
from backtest.data.sources import Dataset
from backtest.engine.runtime import Progress
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.learning.forecaster import Forecaster
from backtest.learning.storage.identity import WantedModel
from backtest.learning.storage.reuse import train_or_reuse
from backtest.learning.storage.store import Metadata, Untrained, load_model, save_model
from backtest.sweeps.packing import include_users_modules, pack
from backtest.sweeps.trials import Outcome, Plan, TrialRunner
from backtest.sweeps.workers import take

Task: TypeAlias = "Future[Any]"  # quoted, since older versions of it take no subscript
_TASKS_A_WORKER, _MOST_PLANS_A_TASK = 20, 100
_PATIENCE = 20.0  # seconds without any worker, or without an answer; dask restarts a dead worker in less
_UNPACKING = threading.Lock()
_TRAINING = threading.Lock()  # torch has one random generator for a whole process


class _Parcel(WorkerPlugin):
    """Unlike scattered data, a plugin reaches workers that join later, and outlives any that die."""

    def __init__(self, packed: bytes) -> None:
        self.packed, self.content = packed, None


class Cluster:
    def __init__(self, address: str, dataset: Dataset) -> None:
        """The bars of `dataset` go to each worker once."""
        self._address, self._had_workers = address, time.monotonic()
        self._parcels: list[str] = []
        # Its name there, and how many networks it had.
        self._runner: tuple[str, TrialRunner | None, int] = "", None, 0
        with ExitStack() as held:
            # Dask logs a traceback for each fault that we report in a sentence.
            for log in map(logging.getLogger, ("distributed", "distributed.client")):
                held.callback(log.setLevel, log.level)
                log.setLevel(logging.CRITICAL + 1)
            try:
                self._client = Client(address, timeout=10, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"--scheduler: no dask scheduler answers at {address} ({error}).") from None
            held.callback(self._close)
            if not self._threads():
                raise InputError(
                    f"The scheduler at {address} has no workers. Start one with `dask worker {address}`."
                )
            self._bars = self._send(dataset)
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def measure(self, runner: TrialRunner, plans: Sequence[Plan]) -> Iterator[tuple[int, Outcome]]:
        if self._runner[1:] != (runner, len(runner.networks)):
            self._runner = self._send(runner.without_bars()), runner, len(runner.networks)
        size = min(max(len(plans) // (max(self._threads(), 1) * _TASKS_A_WORKER), 1), _MOST_PLANS_A_TASK)
        starts = {
            self._submit(_measure, self._runner[0], pack(plans[start : start + size]), priority=-start): start
            for start in range(0, len(plans), size)
        }
        for task, outcomes in self._results(starts):
            if isinstance(outcomes, KilledWorker):
                lost = Outcome(None, None, "It killed every worker that tried it.")
                outcomes = [lost] * min(size, len(plans) - starts[task])
            elif isinstance(outcomes, Exception):
                raise InputError(
                    f"The workers at {self._address} cannot run this sweep ({_describe(outcomes)}). "
                    "They need the same packages as this machine, at the same versions."
                )
            yield from enumerate(outcomes, starts[task])

    def train(self, wanted: Sequence[tuple[Stages, Strategy]]) -> None:
        """Store here every model that these (stages, strategy) pairs lack, each trained on some worker."""
        tasks, progress = {}, ShownProgress()
        for stages, strategy in wanted:
            stage = stages.training
            if stage is None or stages.job.version or not isinstance(strategy, Forecaster):
                continue
            pinned = {name: dict(one) for name, one in stage.instruments.items()}
            job, traded = stages.job.model_copy(update={"instruments": pinned}), stages.dataset.traded
            span = Span(stage.start, int(stage.market.time[-1]) + 1)
            for model in wanted_models(strategy, traded, replace(stages.runtime, only_stored=True)):
                untouched = pack((job, traded, span, model.pipeline))
                try:
                    train_or_reuse(model, stage)
                except Untrained as lacking:
                    progress.note(f"Training {lacking.args[0]} on the cluster")
                    tasks[self._submit(_train, untouched)] = lacking.args
                except Exception:  # it is raised again, and handled, when the model is asked for
                    continue
        for task, trained in self._results(tasks):
            folder, settings = tasks[task]
            if isinstance(trained, Exception):
                progress.note(f"The cluster could not train {folder} ({_describe(trained)}). Trying here.")
            elif trained:
                # A worker has no source files to hash, so its own description of the model differs from ours.
                save_model(folder, replace(trained[0], settings=settings), trained[1])

    def _send(self, content: Any) -> str:
        include_users_modules()
        name, parcel = f"backtest-{uuid.uuid4().hex}", _Parcel(pack(content))
        self._parcels.append(name)
        with self._connected():
            self._client.register_plugin(parcel, name)
        return name

    def _submit(self, function: Callable[..., Any], *arguments: Any, priority: int = 0) -> Task:
        with self._connected():
            return self._client.submit(function, self._bars, *arguments, priority=priority, pure=False)

    def _results(self, tasks: Collection[Task]) -> Iterator[tuple[Task, Any]]:
        """Each task as it ends, with its result or its error."""
        ended = SimpleQueue[Task]()
        with self._connected():
            for task in tasks:
                task.add_done_callback(ended.put)
        self._had_workers = time.monotonic()
        for _ in tasks:
            task = take(ended, self._require_workers)
            self._had_workers = time.monotonic()
            yield task, self._result(task)

    def _result(self, task: Task) -> Any:
        while True:  # a result that died with its worker is made again
            with self._connected(), suppress(TimeoutError):
                return task.exception(timeout=1) or task.result(timeout=_PATIENCE)
            self._require_workers()

    def _threads(self) -> int:
        with self._connected():
            if self._client.status != "running":
                raise ConnectionError
            return sum(self._client.nthreads(callback_timeout=_PATIENCE).values())

    def _require_workers(self) -> None:
        if self._threads():
            self._had_workers = time.monotonic()
        elif time.monotonic() - self._had_workers > _PATIENCE:
            raise InputError(
                f"Every worker of {self._address} is gone. Start some with `dask worker {self._address}`, "
                "and run this again. What was finished is kept."
            )

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            self._parcels.clear()
            raise InputError(
                f"The scheduler at {self._address} no longer answers. Start it, and run this again. "
                "What was finished is kept."
            ) from None

    def _close(self) -> None:
        """Taking the parcels back also ends the tasks that still use them."""
        with suppress(Exception):
            assert self._client.scheduler
            remove = self._client.scheduler.unregister_worker_plugin
            for name in self._parcels:
                self._client.sync(remove, name=name, callback_timeout=5)
        with suppress(Exception):
            self._client.close(timeout=1)


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _open(name: str) -> Any:
    parcel: Any = get_worker().plugins[name]
    with _UNPACKING:
        if parcel.content is None:
            parcel.content, parcel.packed = pickle.loads(parcel.packed), b""
    return parcel.content


def _require_client(parcel: str) -> None:
    if parcel not in get_worker().plugins:
        raise InputError("The command that asked for this work has stopped.")


class _WhileWanted(Progress):
    """Dask cannot stop a task that has begun, so a training asks after each batch."""

    def __init__(self, parcel: str) -> None:
        self._parcel = parcel

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        yield lambda amount: _require_client(self._parcel)


def _measure(bars: str, runner_name: str, plans: bytes) -> list[Outcome]:
    runner, outcomes = _open(runner_name), []
    runner.dataset = _open(bars)
    for plan in pickle.loads(plans):
        _require_client(bars)
        outcomes.append(runner.measure(plan))
    return outcomes


def _train(bars: str, packed: bytes) -> tuple[Metadata, dict[str, bytes]] | None:
    job, traded, span, pipeline = pickle.loads(packed)
    stages = Stages(job, replace(_open(bars), traded=traded))
    with tempfile.TemporaryDirectory() as models, _TRAINING:
        runtime = replace(stages.runtime, models=Path(models), progress=_WhileWanted(bars))
        folder = train_or_reuse(WantedModel(pipeline, runtime), stages.stage(span, span.start)).folder
        return load_model(folder) if folder else None
