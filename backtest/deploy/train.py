"""Train and store a model, without testing it."""

from dataclasses import replace
from typing import Any, Unpack

from backtest.api.job import Job, Sections
from backtest.api.periods import Period, choose_periods, require_bars, span_of
from backtest.api.run import AnyStrategy, Bars, Stages, load_job_bars, make_job
from backtest.api.run_file import OF_STUDIES, refuse_unused
from backtest.data.sources import Dataset
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.learning.forecaster import Forecaster
from backtest.learning.storage.store import load_model, name_model
from backtest.sweeps.optimise import open_cluster


def train(
    strategy: AnyStrategy,
    bars: Bars = None,
    *,
    scheduler: str | None = None,
    **sections: Unpack[Sections],
) -> dict[str, dict[str, Any]]:
    """As `run`. Returns each symbol's model: its `folder`, `history` and `validation` figures.

    With no `test` period, all of `train` or all the bars are used. `version` names the stored model.
    """
    refuse_unused(sections, "`train`", *OF_STUDIES)
    instance, job = make_job(strategy, sections)
    return train_models(job, instance, load_job_bars(job, bars), scheduler)


def train_models(
    job: Job, strategy: Strategy, dataset: Dataset, scheduler: str | None = None
) -> dict[str, dict[str, Any]]:
    nothing_stored = InputError(
        f"{type(strategy).__name__} has no model that can be stored, so there is nothing to train."
    )
    if not isinstance(strategy, Forecaster):
        raise nothing_stored
    stages, span = Stages(job.model_copy(update={"version": None}), dataset), span_of(job.train)
    if job.test.start and not job.train.end:
        span = choose_periods(job.train, Period(start=job.test.start), stages.traded, True)[0] or span
    require_bars("train", span, stages.traded)
    stages.training, models = stages.stage(span, span.start), {}
    with open_cluster(scheduler, dataset) as cluster:
        if cluster:
            cluster.train([(stages, strategy)])
    for name, trader in stages.fit(strategy).models.items():
        if not (folder := trader.trained.folder):
            no_room = InputError(f"The model of {name} could not be stored in {stages.runtime.models}.")
            raise no_room if trader.trained.model.files() else nothing_stored
        if job.version:
            stored, files = load_model(folder)
            metadata = stored.for_rule(trader.trained.metadata.rule) or stored
            name_model(folder := folder.with_name(job.version), replace(metadata, choices=[]), files)
        models[name] = trader.describe() | {"folder": str(folder)}
    return models
