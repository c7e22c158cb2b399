"""`make_env`: from bars and a run file's sections to an environment."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.api.periods import Period, Span, choose_periods, require_bars, span_of
from backtest.api.run import Stages, load_job_bars, make_job
from backtest.api.run_file import OF_STUDIES, refuse_unused
from backtest.errors import InputError, require_extra
from backtest.learning.pipeline import Pipeline
from backtest.learning.samples import Scaler
from backtest.learning.training_set import observe
from backtest.rl.episodes import Step
from backtest.rl.strategy import PolicyStrategy, task_of


def make_env(
    bars: Mapping[str, pd.DataFrame] | None = None,
    window: int = 32,
    episode: int = 1440,
    lots: float = 0.1,
    features: Callable[[pd.DataFrame], Any] | None = None,
    reward: Callable[[Step], Any] | None = None,
    actions: str = "discrete",
    envs: int | None = None,
    **sections: Any,
) -> Any:
    """A Gymnasium environment on one symbol's training period, or with `envs` a `VectorEnv` of that many.

    The other keywords are the sections of a run file. Without `train` and `test`, all the bars are for training.
    """
    require_extra("rl", "gymnasium")
    from backtest.rl.envs import open_env

    refuse_unused(sections, "`make_env`", "params", "version", "warm_up", *OF_STUDIES)
    for name, function in (("features", features), ("reward", reward)):
        if function is not None and not callable(function):
            raise InputError(f"{name}: should be a function, not {type(function).__name__}.")
    # The check for look-ahead works on a strategy, and searches the user's own classes for caches.
    own = {"features": staticmethod(features), "__module__": features.__module__} if features else {}
    cls = type("make_env", (PolicyStrategy,), own)
    try:
        env = cls(window=window, episode=episode, lots=lots, actions=actions, envs=envs)
    except InputError as error:
        raise InputError(str(error).removeprefix("params.")) from None
    _, job = make_job(env, sections)
    stages = Stages(job, load_job_bars(job, bars))
    symbol, *others = stages.traded
    if others:
        raise InputError(
            f"An environment trades one symbol. Name it in `data.symbols`, or leave out {others[0]}."
        )
    span = _training_span(stages)
    stage = stages.stage(span, span.start)
    found = observe(Pipeline(env, symbol, [symbol]), stage, job.check)[symbol].features
    rows = np.flatnonzero(found.usable)
    scaled = Scaler.fit(found.values)(found.values) if len(rows) else found.values
    seed = job.seed if "seed" in sections else None
    return open_env(task_of(env, stage, symbol, scaled, rows, reward), seed, env.envs)


def _training_span(stages: Stages) -> Span:
    train, test = stages.job.train, stages.job.test
    span = span_of(train) if test == Period() else choose_periods(train, test, stages.traded, True)[0]
    assert span
    require_bars("train", span, stages.traded)
    return span
