"""Several models that differ only by seed, as one."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from backtest.engine.runtime import Progress
from backtest.engine.strategy import with_state
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster
from backtest.learning.model import Fingerprint, Fit, Model, ModelSpec, TrainingSet
from backtest.metrics.forecasts import Forecast


class Ensemble(Model):
    def __init__(self, strategy: Forecaster, spec: ModelSpec, size: int) -> None:
        # Not consecutive, or the ensembles of two seeds would share most of their members.
        self._seeds = [spec.seed, *np.random.SeedSequence(spec.seed).generate_state(size - 1).tolist()]
        # Each has a strategy of its own, on which `network` may keep layers for `loss` or `optimiser`.
        self._members = [
            (with_state(strategy, {}) if member else strategy).make_model(
                spec._replace(seed=seed, member=member)
            )
            for member, seed in enumerate(self._seeds)
        ]
        first = self._members[0]
        self.device, self.takes_nan, self.is_given = first.device, first.takes_nan, first.is_given
        self.seen_until, self.units, self.is_linear = first.seen_until, first.units, first.is_linear

    @property
    def members(self) -> Sequence[Model]:
        return self._members

    def fit(self, data: TrainingSet) -> Fit:
        fits = []
        for number, (member, seed) in enumerate(zip(self._members, self._seeds, strict=True), 1):
            data.progress.note(f"Member {number} of {len(self._members)}")
            folder = data.folder and data.folder.with_name(f"{data.folder.name}-{number}")
            fits.append(member.fit(replace(data, seed=seed, folder=folder)))
        return Fit(fits[0].learned | {"members": [fit.learned for fit in fits]}, fits[0].constants)

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        return np.mean([member.predict(features, rows, progress) for member in self._members], 0)

    def forecast(self, outputs: Array) -> Forecast:
        return self._members[0].forecast(outputs)

    def files(self) -> dict[str, bytes]:
        return {
            f"{number}-{name}": content
            for number, member in enumerate(self._members, 1)
            for name, content in member.files().items()
        }

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        for number, (member, learned) in enumerate(
            zip(self._members, fit.learned["members"], strict=True), 1
        ):
            own = {
                name.partition("-")[2]: content
                for name, content in files.items()
                if name.startswith(f"{number}-")
            }
            member.restore(own, Fit(learned, fit.constants))

    def fingerprint(self) -> Fingerprint:
        return self._members[0].fingerprint()

    def with_members(self, members: list[Model]) -> Self:
        own = copy(self)
        own._members = members
        return own

    def to_cpu(self) -> None:
        for member in self._members:
            member.to_cpu()
