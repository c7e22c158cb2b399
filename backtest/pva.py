"""PVA from Python, in the shape of its specification. Training goes through the same pipeline as a run file's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from backtest.api.result import Result
from backtest.deploy.train import train
from backtest.engine.runtime import Progress, Runtime
from backtest.errors import InputError
from backtest.folders import safe_name
from backtest.jit import Array
from backtest.learning.model import Fit, ModelSpec
from backtest.learning.neural.trainer import History, Schedule
from backtest.learning.neural.windows import INFERENCE_BATCH, Samples, infer
from backtest.learning.samples import Scaler, whole_runs
from backtest.learning.storage.store import Metadata, find_version, load_model, name_model, versions_folder
from backtest.settings import Section
from backtest.strategies.pva.model import EncoderAndTrees, PvaSizes
from backtest.strategies.pva.strategy import Pva, PvaFeatures
from backtest.sweeps.walk_forward import walk_forward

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
_SIZES = set(PvaSizes.__annotations__)


class PVAConfig(Section, PvaSizes):
    input_features: PositiveInt = 13
    sequence_length: PositiveInt = 100
    device: str = "auto"
    seed: int = 0

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        self.check_heads()
        return self


@dataclass
class PVAPrediction:
    direction: float  # -1 to 1
    magnitude: float  # the expected size of the return
    confidence: float  # the calibrated chance that the direction is right
    encoder_features: Array

    @property
    def expected_return(self) -> float:
        return self.direction * self.magnitude

    @property
    def signal_strength(self) -> float:
        return abs(self.direction) * self.confidence


class PVAModel:
    """`X` is unscaled windows, [samples, sequence_length, input_features], and `y` the return that followed each."""

    metadata: Metadata | None = None  # of a model that a run trained or stored
    scaler: Scaler | None = None

    def __init__(self, config: PVAConfig | None = None, device: str | None = None) -> None:
        self.config = config = config or PVAConfig()
        spec = ModelSpec((config.input_features,), config.seed, str(device or config.device))
        self.core = EncoderAndTrees(config, config.sequence_length, spec)

    def fit_encoder(
        self,
        X_train: ArrayLike,
        y_train: ArrayLike,
        X_val: ArrayLike,
        y_val: ArrayLike,
        epochs: int = 50,
        batch_size: int = 64,
        learning_rate: float = 1e-4,
        patience: int = 10,
    ) -> History:
        """Returns each epoch's losses. Trees fitted earlier are dropped, since their inputs change."""
        self.metadata, self.scaler = None, Scaler.fit(self._checked(X_train)[:, -1])
        schedule = Schedule("Encoder", epochs, learning_rate, patience, batch_size, seed=self.config.seed)
        return self.core.fit_encoder(*self._numbered(X_train, y_train, X_val, y_val), schedule)

    def fit_xgboost(
        self, X_train: ArrayLike, y_train: ArrayLike, X_val: ArrayLike, y_val: ArrayLike
    ) -> dict[str, float]:
        """Best given later rows than the encoder was. Confidence is calibrated on the validation rows."""
        self.metadata = None  # it no longer says what the model was trained on
        self.scaler = self.scaler or Scaler.fit(self._checked(X_train)[:, -1])
        return self.core.fit_trees(*self._numbered(X_train, y_train, X_val, y_val), Progress())

    def predict(self, X: ArrayLike, batch_size: int = INFERENCE_BATCH) -> list[PVAPrediction]:
        if not self.core.trees:
            raise InputError("This PVAModel has no trees yet: call `fit_encoder`, and then `fit_xgboost`.")
        if not len(windows := self._checked(X)):
            return []
        embed = self.core.embedder(self.config.precision)
        rows = infer(
            lambda x: torch.cat([self.core.heads(embedded := embed(x)), embedded], -1),
            _Arrays(self, windows),
            np.arange(len(windows)),
            Progress(),
            batch_size,
        ).numpy()
        return [
            PVAPrediction(2 * rise - 1, size, max(rise, 1 - rise), embedding)
            for (rise, size), embedding in zip(rows[:, :2].tolist(), rows[:, 2:], strict=True)
        ]

    def _checked(self, X: ArrayLike) -> Array:
        windows, shape = np.asarray(X), (self.config.sequence_length, self.config.input_features)
        if windows.shape[-2:] != shape or windows.ndim > 3:
            raise InputError(
                f"X should be [samples, {shape[0]}, {shape[1]}], and it is {list(windows.shape)}."
            )
        return windows.reshape(-1, *shape) if windows.ndim == 2 else windows

    def _numbered(
        self, X_train: ArrayLike, y_train: ArrayLike, X_val: ArrayLike, y_val: ArrayLike
    ) -> tuple[Samples, Array, Array, Array]:
        parts, returns = (
            [self._checked(X) for X in (X_train, X_val)],
            [np.asarray(y, float).ravel() for y in (y_train, y_val)],
        )
        if any(
            len(X) != len(y) or not len(y) or not np.isfinite(y).all()
            for X, y in zip(parts, returns, strict=True)
        ):
            raise InputError("Training and validation each need windows, and one finite return for each.")
        rows = np.arange(sum(map(len, parts)))
        return _Arrays(self, *parts), np.concatenate(returns), rows[: len(parts[0])], rows[len(parts[0]) :]


class _Arrays:
    """A caller's windows, numbered through and scaled a batch at a time. A batch lies within one array."""

    def __init__(self, model: PVAModel, *parts: Array) -> None:
        self._model, self._parts = model, parts

    def __getitem__(self, rows: Array) -> Tensor:
        first, scaler = self._parts[0], self._model.scaler
        windows = first[rows] if rows[0] < len(first) else self._parts[1][rows - len(first)]
        if scaler is None or not np.isfinite(windows).all():
            raise InputError(
                "X holds NaN or infinity. Leave out the first windows, whose features are not yet known."
            )
        return torch.from_numpy(scaler(windows)).to(self._model.core.device)


class PVAFeatureConfig(Section, PvaFeatures):
    sequence_length: PositiveInt = 100


class PVAFeatureEngineer:
    def __init__(self, config: PVAFeatureConfig | None = None) -> None:
        self.config = config or PVAFeatureConfig()

    def compute_features(self, bars: pd.DataFrame) -> pd.DataFrame:
        return self.config.compute(bars)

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
        if not model.core.trees or model.scaler is None:
            raise InputError("This PVAModel is not trained yet.")
        params = model.config.model_dump(include=_SIZES) | {"window": model.config.sequence_length}
        names = [str(number) for number in range(model.config.input_features)]
        metadata = model.metadata or Metadata(
            {"params": params, "seed": model.config.seed}, names, model.scaler, {}, {}
        )
        name_model(
            folder := self._versions(symbol) / safe_name(version),
            replace(metadata, scaler=model.scaler, learned=metadata.learned | model.core.learned),
            model.core.files(),
        )
        return folder

    def load_model(self, symbol: str, version: str) -> PVAModel:
        return self._open(find_version(self._versions(symbol), safe_name(version)))

    def _open(self, folder: Path) -> PVAModel:
        metadata, files = load_model(folder)
        params = metadata.settings["params"]
        sizes = {name: params[name] for name in _SIZES & params.keys()}
        shape = {
            "input_features": len(metadata.features),
            "sequence_length": params["window"],
            "seed": metadata.settings["seed"],
        }
        model = PVAModel(self.config.model.model_copy(update=sizes | shape))
        model.core.restore(files, Fit(metadata.learned, {}))
        model.scaler, model.metadata = metadata.scaler, metadata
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
            **config.model.model_dump(include=_SIZES),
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
