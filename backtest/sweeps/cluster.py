"""Run trials and trainings on a dask.distributed cluster, whose workers share no disk with us."""

import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker

from backtest.api.fitting import wanted_models
from backtest.api.periods import Span
from backtest.api.run import Stages
from backtest.data.sources import Dataset
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.learning.forecaster import Forecaster
from backtest.learning.storage.identity import WantedModel
from backtest.learning.storage.reuse import train_or_reuse
from backtest.learning.storage.store import Metadata, Untrained, load_model, save_model
from backtest.sweeps.trials import Outcome, Plan, TrialRunner
from backtest.sweeps.workers import pack

_TASKS_A_WORKER, _MOST_PLANS_A_TASK = 20, 100
_UNPACKING = threading.Lock()
_TRAINING = threading.Lock()  # torch has one random generator for a whole process


class _Parcel(WorkerPlugin):
    """Unlike scattered data, a plugin reaches workers that join later, and outlives any that die."""

    def __init__(self, packed: bytes) -> None:
        self.packed, self.content = packed, None


class Cluster:
    def __init__(self, address: str, dataset: Dataset) -> None:
        """The bars of `dataset` go to each worker once."""
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler: no dask scheduler answers at {address} ({error}).") from None
        if not self._client.nthreads():
            self._client.close()
            raise InputError(
                f"The scheduler at {address} has no workers. Start one with `dask worker {address}`."
            )
        self._parcels: list[str] = []
        self._bars = self._send(dataset)
        self._runner: tuple[str, TrialRunner | None, int] = (
            "",
            None,
            0,
        )  # its name there, and how many networks it had

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in self._parcels:
            self._client.unregister_worker_plugin(name)
        self._client.close()

    def measure(self, runner: TrialRunner, plans: Sequence[Plan]) -> Iterator[tuple[int, Outcome]]:
        if self._runner[1:] != (runner, len(runner.networks)):
            self._runner = self._send(runner.without_bars()), runner, len(runner.networks)
        threads = sum(self._client.nthreads().values()) or 1
        size = min(max(len(plans) // (threads * _TASKS_A_WORKER), 1), _MOST_PLANS_A_TASK)
        starts = {
            self._client.submit(
                _measure,
                self._bars,
                self._runner[0],
                pack(plans[start : start + size]),
                priority=-start,
                pure=False,
            ): start
            for start in range(0, len(plans), size)
        }
        for task in as_completed(starts, loop=self._client.loop):
            try:
                outcomes = task.result()
            except KilledWorker:
                outcomes = [Outcome(None, None, "It killed every worker that tried it.")] * len(
                    plans[starts[task] :][:size]
                )
            yield from enumerate(outcomes, starts[task])

    def train(self, wanted: Sequence[tuple[Stages, Strategy]]) -> None:
        """Store here every model that these (stages, strategy) pairs lack, each trained on some worker."""
        tasks = {}
        for stages, strategy in wanted:
            if (
                (stage := stages.training) is None
                or stages.job.version
                or not isinstance(strategy, Forecaster)
            ):
                continue
            job = stages.job.model_copy(
                update={"instruments": {name: dict(one) for name, one in stage.instruments.items()}}
            )
            span = Span(stage.start, int(stage.market.time[-1]) + 1)
            for model in wanted_models(
                strategy, stages.dataset.traded, replace(stages.runtime, only_stored=True)
            ):
                untouched = pack((job, stages.dataset.traded, span, model.pipeline))
                try:
                    train_or_reuse(model, stage)
                except Untrained as lacking:
                    stages.runtime.progress.note(f"Training {lacking.args[0]} on the cluster")
                    tasks[self._client.submit(_train, self._bars, untouched, pure=False)] = lacking.args
                except Exception:  # it is raised again, and handled, when the model is asked for
                    continue
        for task in as_completed(tasks, loop=self._client.loop):
            if task.status == "finished" and (trained := task.result()):
                # A worker has no source files to hash, so its own description of the model differs from ours.
                save_model(tasks[task][0], replace(trained[0], settings=tasks[task][1]), trained[1])

    def _send(self, content: Any) -> str:
        self._parcels.append(name := f"backtest-{uuid.uuid4().hex}")
        self._client.register_plugin(_Parcel(pack(content)), name)
        return name


def _open(name: str) -> Any:
    parcel: Any = get_worker().plugins[name]
    with _UNPACKING:
        if parcel.content is None:
            parcel.content, parcel.packed = cloudpickle.loads(parcel.packed), b""
    return parcel.content


def _measure(bars: str, runner_name: str, plans: bytes) -> list[Outcome]:
    runner = _open(runner_name)
    runner.dataset = _open(bars)
    return list(map(runner.measure, cloudpickle.loads(plans)))


def _train(bars: str, packed: bytes) -> tuple[Metadata, dict[str, bytes]] | None:
    job, traded, span, pipeline = cloudpickle.loads(packed)
    stages = Stages(job, replace(_open(bars), traded=traded))
    with tempfile.TemporaryDirectory() as models, _TRAINING:
        wanted = WantedModel(pipeline, replace(stages.runtime, models=Path(models)))
        folder = train_or_reuse(wanted, stages.stage(span, span.start)).trained.folder
        return load_model(folder) if folder else None
