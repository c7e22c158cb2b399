"""Train and store a model, without testing it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from backtest.api.job import Job
from backtest.api.optimise import open_cluster
from backtest.api.periods import Period, choose_periods, require_bars, span_of
from backtest.api.run import Setting, load_job_bars, make_job
from backtest.data.sources import Dataset
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.learning.reuse import StoredStrategy
from backtest.learning.store import load_model, name_model


def train(
    strategy: Strategy | type[Strategy] | str,
    bars: Mapping[str, pd.DataFrame] | None = None,
    *,
    scheduler: str | None = None,
    **sections: Any,
) -> dict[str, dict[str, Any]]:
    """As `run`. Returns each symbol's model: its `folder`, `history` and `validation` figures.

    With no `test` period, all of `train` or all the bars are used. `version` names the stored model.
    """
    instance, job = make_job(strategy, sections)
    return train_models(job, instance, load_job_bars(job, bars), scheduler)


def train_models(
    job: Job, strategy: Strategy, dataset: Dataset, scheduler: str | None = None
) -> dict[str, dict[str, Any]]:
    nothing_stored = InputError(
        f"{type(strategy).__name__} has no model that can be stored, so there is nothing to train."
    )
    if not strategy._learns():
        raise nothing_stored
    setting, span = Setting(job.model_copy(update={"version": None}), dataset), span_of(job.train)
    if job.test.start and not job.train.end:
        span = (
            choose_periods(job.train, Period(start=job.test.start), setting.traded, True, strategy._JOINT)[0]
            or span
        )
    require_bars("train", span, setting.traded, strategy._JOINT)
    stage, models = setting.stage(span, span.start), {}
    with open_cluster(scheduler, dataset) as cluster:
        if cluster:
            setting.training = stage
            cluster.train([(setting, strategy)])
    for name, copy in strategy._copies(dataset.traded).items():
        copy._enter(stage)
        model = copy._train(stage, name, setting.runtime)
        if not model or not model["folder"]:
            raise nothing_stored
        if job.version:
            folder = Path(model["folder"])
            assert isinstance(copy, StoredStrategy)
            name_model(folder.with_name(job.version), replace(copy._card, choices=[]), load_model(folder)[1])
            model["folder"] = str(folder.with_name(job.version))
        models[name] = model
    return models
