"""Amazon's pretrained forecasters, used as they are."""

import inspect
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
from backtest.learning.neural.device import choose_device
from backtest.learning.neural.windows import Windows, infer
from backtest.learning.signal_rule import GivenForecaster
from backtest.metrics.forecasts import Forecast

LEVELS = np.arange(1, 10) / 10
_RELEASES = {"chronos-bolt-": "2024-11-26", "chronos-2$": "2025-10-20", "chronos-3-": "2026-12-06"}
# One lets a window attend to the later windows of its batch. The other rounds forecasts where closes are whole.
_TURNED_OFF = ("cross_learning", "snap_integers")
_ACTIVATIONS = 16  # a window's worth, as `in_slices` counts them, for each of its bars


class Chronos(GivenForecaster):
    """The model reads the closes alone. The other features serve the baseline."""

    model: str = "amazon/chronos-bolt-tiny"  # a hub name or a folder
    window: Positive[int] = 512

    model_only_features = ("close",)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if _name_on_hub(self.model).startswith("chronos-t5-"):  # before it is downloaded
            raise _too_coarse(self.model)

    def features(self, bars: pd.DataFrame) -> Any:
        return super().features(bars).assign(close=bars["close"])

    def make_model(self, spec: ModelSpec) -> Model:
        return ChronosModel(self, spec)


def _name_on_hub(name: str) -> str:
    """Of a hub name, or of a folder in the hub's cache. Any other folder may have been trained further."""
    found = re.search(
        r"(?:^amazon/|^autogluon/|models--amazon--)(chronos-[\w-]+)", Path(name).as_posix().lower()
    )
    return found[1] if found else ""


def release_of(name: str) -> str | None:
    return next((day for family, day in _RELEASES.items() if re.match(family, _name_on_hub(name))), None)


def _too_coarse(name: str) -> InputError:
    return InputError(
        f"params.model: {name} is of the first Chronos family, which rounds prices to steps of 0.73%, more than "
        "most bars move. Use a later one, such as amazon/chronos-bolt-tiny."
    )


@lru_cache(1)
def _load(name: str, device: str, _changed: object) -> Any:
    require_extra("pretrained", "chronos")
    from chronos import BaseChronosPipeline, ChronosPipeline
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        pipeline = BaseChronosPipeline.from_pretrained(name, device_map=device, dtype=torch.float32)
    except Exception as error:  # the hub's client and transformers raise many kinds
        raise InputError(
            f"params.model: {name} is no folder with a Chronos model, and could not be downloaded from the Hugging "
            f"Face hub ({str(error).strip().splitlines()[0]}). Check the name and the connection, or name a folder."
        ) from None
    if isinstance(pipeline, ChronosPipeline):
        raise _too_coarse(name)
    return pipeline


class ChronosModel(GivenModel):
    """Its outputs are the deciles of the return over the horizon."""

    def __init__(self, strategy: Chronos, spec: ModelSpec) -> None:
        self._name, self._window, self._horizon = strategy.model, strategy.window, strategy.horizon
        self.device = choose_device(spec.device)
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
        offered = inspect.signature(pipeline.predict).parameters
        options = {name: False for name in _TURNED_OFF if name in offered}

        def deciles(windows: Tensor) -> Tensor:
            quantiles = pipeline.predict_quantiles(
                list(windows), self._horizon, quantile_levels=LEVELS.tolist(), **options
            )[0]
            return torch.stack([one.reshape(self._horizon, -1)[-1] for one in quantiles])

        def in_parallel(windows: Tensor) -> Tensor:
            if self.device.type != "cpu":
                return deciles(windows)
            return in_slices(deciles, windows, _ACTIVATIONS * self._window)

        windows = Windows(closes.astype(np.float32), self._window, torch.device("cpu"))
        prices = infer(in_parallel, windows, rows, progress)
        return prices.numpy() / closes[rows, None] - 1

    def forecast(self, outputs: Array) -> Forecast:
        """The mean of the deciles, and the share of the distribution above zero, linear between them."""
        deciles = np.sort(outputs, 1)
        steps = np.diff(deciles, axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            below = np.where(steps > 0, -deciles[:, :-1] / steps, 0.5 - np.sign(deciles[:, :-1])).clip(0, 1)
        return Forecast(deciles.mean(1), 1 - LEVELS[0] - below.sum(1) * (LEVELS[1] - LEVELS[0]))
