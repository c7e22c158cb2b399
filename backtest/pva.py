"""PVA from Python, in the shape of its specification. Training goes through the same pipeline as a run file's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import PositiveFloat, PositiveInt

from backtest.api.result import Result
from backtest.api.train import train
from backtest.api.walk_forward import walk_forward
from backtest.engine.runtime import Runtime
from backtest.errors import InputError
from backtest.folders import safe_name
from backtest.jit import Array
from backtest.learning.features import variation_features
from backtest.learning.samples import whole_runs
from backtest.learning.store import Card, find_version, load_model, name_model, versions_folder
from backtest.settings import Section
from backtest.strategies.pva import Pva
from backtest.strategies.pva_model import PVAConfig, PVAModel, PVAPrediction, PVASizes

__all__ = [
    "PVAConfig",
    "PVAFeatureConfig",
    "PVAFeatureEngineer",
    "PVAModel",
    "PVAPrediction",
    "PVATrainer",
    "PVATrainerConfig",
    "TrainingMetrics",
    "WalkForwardResults",
]


class PVAFeatureConfig(Section):
    return_periods: tuple[PositiveInt, ...] = (1, 5, 10, 20)
    volatility_window: PositiveInt = 20
    stats_window: PositiveInt = 50
    sequence_length: PositiveInt = 100


class PVAFeatureEngineer:
    def __init__(self, config: PVAFeatureConfig | None = None) -> None:
        self.config = config or PVAFeatureConfig()

    def compute_features(self, bars: pd.DataFrame) -> pd.DataFrame:
        return variation_features(
            bars, self.config.return_periods, self.config.volatility_window, self.config.stats_window
        )

    def sequences(self, bars: pd.DataFrame, horizon: int = 12) -> tuple[Array, Array]:
        """`X` and `y` for `PVAModel`, from the first whole window on. The last `horizon` returns are NaN.

        `X` is a view, so it takes no more memory than the features do.
        """
        features, length = self.compute_features(bars).to_numpy(), self.config.sequence_length
        if not (whole := whole_runs(np.isfinite(features).all(1), length)).any():
            raise InputError(f"{len(bars):,} bars are too few for a window of {length} rows of features.")
        first, returns = int(whole.argmax()), bars["close"].shift(-horizon) / bars["close"] - 1
        return sliding_window_view(features[first - length + 1 :], length, 0).mT, returns.to_numpy()[first:]


class PVATrainerConfig(Section):
    timeframe: str = "5m"
    batch_size: PositiveInt = 64
    sequence_length: PositiveInt = 100
    target_horizon: PositiveInt = 12
    encoder_epochs: PositiveInt = 50
    encoder_learning_rate: PositiveFloat = 1e-4
    early_stopping_patience: PositiveInt = 10
    val_ratio: float = 0.15
    walk_forward_splits: PositiveInt = 5
    min_train_size: PositiveInt = 10_000  # bars
    model: PVAConfig = PVAConfig()
    features: PVAFeatureConfig = PVAFeatureConfig()


@dataclass(frozen=True)
class TrainingMetrics:
    """On the validation bars."""

    direction_accuracy: float | None
    magnitude_mae: float | None
    directional_return: float | None
    sharpe_proxy: float | None
    encoder_loss: float


@dataclass(frozen=True)
class WalkForwardResults:
    result: Result  # the stitched run

    @property
    def folds(self) -> list[dict[str, Any]]:
        return [fold["metrics"] for fold in self.result.description["folds"]]

    @property
    def avg_direction_accuracy(self) -> float | None:
        return self.result.metrics["direction_accuracy"]


class PVATrainer:
    """Bars are found as for a run file, unless `bars` maps symbols to them."""

    def __init__(
        self, config: PVATrainerConfig | None = None, bars: Mapping[str, pd.DataFrame] | None = None
    ) -> None:
        self.config, self._bars = config or PVATrainerConfig(), bars

    def train(
        self, symbol: str, start_date: Any = None, end_date: Any = None
    ) -> tuple[PVAModel, TrainingMetrics]:
        """As in a run file, `end_date` is excluded."""
        stored = train(self._strategy(), self._bars, **self._sections(symbol, start_date, end_date))[symbol]
        names = "direction_accuracy", "magnitude_mae", "directional_return", "forecast_sharpe_proxy"
        accuracy, error, mean, sharpe = map(stored["validation"].get, names)
        return self._open(Path(stored["folder"])), TrainingMetrics(
            accuracy, error, mean, sharpe, stored["encoder_loss"]
        )

    def walk_forward_train(
        self, symbol: str, n_folds: int | None = None, start_date: Any = None, end_date: Any = None
    ) -> WalkForwardResults:
        plan = {"folds": n_folds or self.config.walk_forward_splits}
        return WalkForwardResults(
            walk_forward(
                self._strategy(),
                self._bars,
                walk_forward=plan,
                **self._sections(symbol, start_date, end_date),
            )
        )

    def save_model(self, model: PVAModel, symbol: str, version: str) -> Path:
        """If `train` made the model, a run file can then name it as its `version`."""
        if not model.trees or model.scaler is None:
            raise InputError("This PVAModel is not trained yet.")
        params = model.config.model_dump(include=set(PVASizes.model_fields)) | {
            "window": model.config.sequence_length
        }
        names = [str(number) for number in range(model.config.input_features)]
        card = model.card or Card({"params": params, "seed": model.config.seed}, names, model.scaler, {}, {})
        name_model(
            folder := self._versions(symbol) / safe_name(version),
            replace(card, scaler=model.scaler, learned=card.learned | model.learned),
            model.files(),
        )
        return folder

    def load_model(self, symbol: str, version: str) -> PVAModel:
        return self._open(find_version(self._versions(symbol), safe_name(version)))

    def _open(self, folder: Path) -> PVAModel:
        card, files = load_model(folder)
        params = card.settings["params"]
        sizes = {name: params[name] for name in PVASizes.model_fields.keys() & params.keys()}
        shape = {
            "input_features": len(card.features),
            "sequence_length": params["window"],
            "seed": card.settings["seed"],
        }
        model = PVAModel(self.config.model.model_copy(update=sizes | shape))
        model.restore(files, card.learned)
        model.scaler, model.card = card.scaler, card
        return model

    def _versions(self, symbol: str) -> Path:
        return versions_folder(Runtime.models, Pva.__name__, symbol)

    def _strategy(self) -> Pva:
        config = self.config
        return Pva(
            window=config.sequence_length,
            horizon=config.target_horizon,
            batch_size=config.batch_size,
            epochs=config.encoder_epochs,
            learning_rate=config.encoder_learning_rate,
            patience=config.early_stopping_patience,
            validation=config.val_ratio,
            min_train_size=config.min_train_size,
            **config.features.model_dump(exclude={"sequence_length"}),
            **config.model.model_dump(include=set(PVASizes.model_fields)),
        )

    def _sections(self, symbol: str, start: Any, end: Any) -> dict[str, Any]:
        data = {
            "symbols": [symbol],
            "timeframe": self.config.timeframe,
        }
        return {
            "data": data,
            "train": {"start": start, "end": end},
            "device": self.config.model.device,
            "seed": self.config.model.seed,
        }
