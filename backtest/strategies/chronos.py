"""Amazon's pretrained forecasters, used as they are."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from backtest.accelerate.slices import in_slices
from backtest.engine.parameters import Positive
from backtest.engine.runtime import Progress
from backtest.errors import InputError, require_extra
from backtest.jit import Array
from backtest.learning.model import GivenModel, Model, ModelSpec
from backtest.learning.neural.device import choose_device, seeded
from backtest.learning.neural.windows import Windows, infer
from backtest.learning.signal_rule import GivenForecaster
from backtest.metrics.forecasts import Forecast

LEVELS = np.arange(1, 10) / 10
_RELEASES = {"chronos-t5-": "2024-03-13", "chronos-bolt-": "2024-11-26", "chronos-2$": "2025-10-20"}
_ACTIVATIONS = 16  # a window's worth, as `in_slices` counts them, for each of its bars


class Chronos(GivenForecaster):
    """The model reads the closes alone. The other features serve the baseline."""

    model: str = "amazon/chronos-bolt-tiny"  # a hub name or a folder
    window: Positive[int] = 512

    model_only_features = ("close",)

    def features(self, bars: pd.DataFrame) -> Any:
        return super().features(bars).assign(close=bars["close"])

    def make_model(self, spec: ModelSpec) -> Model:
        return ChronosModel(self, spec)


def release_of(name: str) -> str | None:
    """Of a hub name, or of a folder in the hub's cache. Any other folder may have been trained further."""
    found = re.search(
        r"(?:^amazon/|^autogluon/|models--amazon--)(chronos-[\w-]+)", Path(name).as_posix().lower()
    )
    return next((day for family, day in _RELEASES.items() if found and re.match(family, found[1])), None)


@lru_cache(1)
def _load(name: str, device: str, _changed: object) -> Any:
    require_extra("pretrained", "chronos")
    from chronos import BaseChronosPipeline
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        return BaseChronosPipeline.from_pretrained(name, device_map=device, dtype=torch.float32)
    except Exception as error:  # the hub's client and transformers raise many kinds
        raise InputError(
            f"params.model: {name} is no folder with a Chronos model, and could not be downloaded from the Hugging "
            f"Face hub ({str(error).strip().splitlines()[0]}). Check the name and the connection, or name a folder."
        ) from None


class ChronosModel(GivenModel):
    """Its outputs are the deciles of the return over the horizon."""

    def __init__(self, strategy: Chronos, spec: ModelSpec) -> None:
        self._name, self._window, self._horizon = strategy.model, strategy.window, strategy.horizon
        self.device, self._seed = choose_device(spec.device), spec.seed
        self.seen_until = release_of(self._name) or (None if strategy.trained_until else "unknown")
        sums = [
            float(weights.detach().double().sum()) for weights in self._pipeline().inner_model.parameters()
        ]
        self.source = f"{Path(self._name).name}: {len(sums)} tensors that sum to {sum(sums):.6f}"

    def _pipeline(self) -> Any:
        changed = max((file.stat().st_mtime_ns for file in Path(self._name).glob("*")), default=None)
        return _load(self._name, str(self.device), changed)

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        pipeline, closes = self._pipeline(), features[:, -1]

        def deciles(windows: Tensor) -> Tensor:
            quantiles = pipeline.predict_quantiles(
                list(windows), self._horizon, quantile_levels=LEVELS.tolist()
            )[0]
            return torch.stack([one.reshape(self._horizon, -1)[-1] for one in quantiles])

        def in_parallel(windows: Tensor) -> Tensor:
            draws = hasattr(
                pipeline, "tokenizer"
            )  # the first family samples, which threads would make unrepeatable
            whole = draws or self.device.type != "cpu"
            return deciles(windows) if whole else in_slices(deciles, windows, _ACTIVATIONS * self._window)

        with seeded(self._seed):
            prices = infer(
                in_parallel,
                Windows(closes.astype(np.float32), self._window, torch.device("cpu")),
                rows,
                progress,
            )
        return prices.numpy() / closes[rows, None] - 1

    def forecast(self, outputs: Array) -> Forecast:
        """The mean of the deciles, and the share of the distribution above zero, linear between them."""
        deciles = np.sort(outputs, 1)
        steps = np.diff(deciles, axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            below = np.where(steps > 0, -deciles[:, :-1] / steps, 0.5 - np.sign(deciles[:, :-1])).clip(0, 1)
        return Forecast(deciles.mean(1), 1 - LEVELS[0] - below.sum(1) * (LEVELS[1] - LEVELS[0]))
