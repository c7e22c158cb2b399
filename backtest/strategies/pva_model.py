"""PVA: a transformer encoder whose embeddings feed two sets of boosted trees."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.accelerate.pva_encoder import fast_encoder
from backtest.accelerate.slices import in_slices
from backtest.engine.runtime import Progress
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.checkpoint import load_weights, tensor_bytes
from backtest.learning.device import choose_device, in_mixed_precision, seeded
from backtest.learning.neural import WEIGHTS
from backtest.learning.samples import Scaler
from backtest.learning.store import Card
from backtest.learning.trainer import History, Schedule, train_on_rows
from backtest.learning.trees import fit_trees
from backtest.learning.windows import INFERENCE_BATCH, Samples, infer
from backtest.nets.blocks import at_zero
from backtest.nets.forest import Forest
from backtest.nets.pva import PvaEncoder
from backtest.settings import Section

_HEADS = {"direction.json": "binary:logistic", "magnitude.json": "reg:squarederror"}
_TREE_PARAMS = {"max_depth", "subsample", "colsample_bytree", "reg_alpha", "reg_lambda"}
_LEAST_LEAF = 0.01  # of the rows. Labels overlap, so a leaf of a few dozen is one lucky hour
_SHARPNESS = np.geomspace(0.01, 3, 80)  # factors on the direction's logit, from which calibration picks


class PVASizes(Section):
    d_model: PositiveInt = 256
    n_heads: PositiveInt = 8
    n_layers: PositiveInt = 4
    d_ff: PositiveInt = 1024
    dropout: float = Field(default=0.1, ge=0, lt=1)
    objective: Literal["forecast", "reconstruction"] = "forecast"  # of the encoder
    n_estimators: PositiveInt = 200
    max_depth: PositiveInt = 6
    tree_learning_rate: PositiveFloat = 0.05
    subsample: float = Field(default=0.8, gt=0, le=1)
    colsample_bytree: float = Field(default=0.8, gt=0, le=1)
    reg_alpha: float = Field(default=0.1, ge=0)
    reg_lambda: float = Field(default=1.0, ge=0)
    precision: Literal["float32", "bfloat16"] = "float32"  # of inference

    @model_validator(mode="after")
    def _heads_divide(self) -> "PVASizes":
        if self.d_model % self.n_heads:
            raise ValueError(f"d_model ({self.d_model}) should be a multiple of n_heads ({self.n_heads}).")
        return self


class PVAConfig(PVASizes):
    input_features: PositiveInt = 13
    sequence_length: PositiveInt = 100
    device: str = "auto"
    seed: int = 0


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

    card: Card | None = None  # of a model that a run trained or stored

    def __init__(self, config: PVAConfig | None = None, device: str | None = None) -> None:
        self.config = config = config or PVAConfig()
        self.device = choose_device(str(device or config.device))
        with seeded(config.seed):
            sizes = config.d_model, config.n_heads, config.n_layers, config.d_ff, config.dropout
            self.encoder = (
                PvaEncoder(config.input_features, config.sequence_length, *sizes).to(self.device).eval()
            )
        self.scaler: Scaler | None = None
        self.trees: dict[str, bytes] = {}
        self.forests = nn.ModuleList()
        self.learned: dict[str, Any] = {}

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
        self.scaler = Scaler.fit(self._checked(X_train)[:, -1])
        schedule = Schedule("Encoder", epochs, learning_rate, patience, batch_size, seed=self.config.seed)
        return self.learn_encoder(*self._numbered(X_train, y_train, X_val, y_val), schedule)

    def fit_xgboost(
        self, X_train: ArrayLike, y_train: ArrayLike, X_val: ArrayLike, y_val: ArrayLike
    ) -> dict[str, float]:
        """Best given later rows than the encoder was. Confidence is calibrated on the validation rows."""
        self.card = None  # it no longer says what the model was trained on
        self.scaler = self.scaler or Scaler.fit(self._checked(X_train)[:, -1])
        return self.learn_trees(*self._numbered(X_train, y_train, X_val, y_val), Progress())

    def predict(self, X: ArrayLike, batch_size: int = INFERENCE_BATCH) -> list[PVAPrediction]:
        if not self.trees:
            raise InputError("This PVAModel has no trees yet: call `fit_encoder`, and then `fit_xgboost`.")
        if not len(windows := self._checked(X)):
            return []
        embed = self.embedder()
        rows = infer(
            lambda x: self._with_heads(embed(x)),
            _Arrays(self, windows),
            np.arange(len(windows)),
            Progress(),
            batch_size,
        ).numpy()
        return [
            PVAPrediction(2 * rise - 1, size, max(rise, 1 - rise), embedding)
            for (rise, size), embedding in zip(rows[:, :2].tolist(), rows[:, 2:], strict=True)
        ]

    # The strategy calls what follows, with windows that are numbered and already scaled.

    def learn_encoder(
        self, windows: Samples, returns: Array, rows: Array, held_out: Array, schedule: Schedule
    ) -> History:
        config, self.trees, self.card = self.config, {}, None
        reconstructs = config.objective == "reconstruction"
        with seeded(config.seed):
            head = (
                nn.Linear(config.d_model, config.input_features)
                if reconstructs
                else at_zero(nn.Linear(2 * config.d_model, 1))
            )
        network = nn.ModuleList([self.encoder, head]).to(self.device)
        squashed = np.tanh(
            2 * returns / _unit(returns[rows])
        )  # or a few busy hours would be all that it learns
        targets = torch.tensor(squashed, dtype=torch.float32, device=self.device)

        def loss(rows: Array) -> Tensor:
            batch = windows[rows]
            outputs = head(in_mixed_precision(self.encoder.tokens if reconstructs else self.encoder, batch))
            return F.mse_loss(outputs, batch if reconstructs else targets[rows, None])

        history = train_on_rows(network, loss, rows, held_out, replace(schedule, name="Encoder"))
        self.learned = {"history": history, "encoder_loss": min(epoch["validation"] for epoch in history)}
        return history

    def learn_trees(
        self, windows: Samples, returns: Array, rows: Array, held_out: Array, progress: Progress
    ) -> dict[str, float]:
        config, unit = self.config, _unit(returns[rows])
        seen, unseen = (
            infer(self.embedder("float32"), windows, some, progress).numpy() for some in (rows, held_out)
        )
        params = config.model_dump(include=_TREE_PARAMS) | {
            "eta": config.tree_learning_rate,
            "seed": config.seed,
        }
        params |= {"tree_method": "hist", "device": str(self.device) if self.device.type == "cuda" else "cpu"}
        params["min_child_weight"] = _LEAST_LEAF * len(rows)
        if not returns[rows].any():
            raise InputError("Every training return is zero, so there is no direction to learn.")
        sets = (seen, returns[rows]), (unseen, returns[held_out])
        # Counting a return of zero as a fall would teach a lean that is not there.
        directions = [(x[y != 0], y[y != 0] > 0) for x, y in sets]
        sizes = [(x, np.abs(y) / unit) for x, y in sets]
        for (name, objective), (taught, judged) in zip(_HEADS.items(), (directions, sizes), strict=True):
            self.trees[name] = fit_trees(
                taught, judged, params | {"objective": objective}, config.n_estimators
            )
        self._plant()
        held = torch.from_numpy(unseen).to(self.device)
        agreement = (self.forests[0](held).cpu().numpy() * np.sign(returns[held_out]))[returns[held_out] != 0]
        sharpness = _SHARPNESS[np.logaddexp(0, -np.outer(_SHARPNESS, agreement)).sum(1).argmin()]
        self.learned |= {"unit": unit, "sharpness": float(sharpness)}
        errors = self.heads(held)[:, 1].cpu().numpy() - np.abs(returns[held_out])
        return {
            "direction_accuracy": float(np.mean(agreement > 0)),
            "magnitude_mae": float(np.abs(errors).mean()),
        }

    def embedder(self, precision: str | None = None) -> Callable[[Tensor], Tensor]:
        values_each = self.config.sequence_length * self.config.d_model
        exact = partial(in_slices, fast_encoder(self.encoder, torch.float32), values_each=values_each)
        if (precision or self.config.precision) == "float32":
            return exact
        rough, direction = fast_encoder(self.encoder, torch.bfloat16), cast(Forest, self.forests[0])

        def embed(windows: Tensor) -> Tensor:
            """Rounding sends a window to another leaf in a tree or two, so near ties are settled in float32."""
            embeddings = in_slices(rough, windows, values_each)
            if (close := direction(embeddings).abs() < 2 * direction.usual_leaf).any():
                embeddings[close] = exact(windows[close])
            return embeddings

        return embed

    def heads(self, embeddings: Tensor) -> Tensor:
        """[samples, 2]: the chance of a rise, and the size of the return."""
        logits, sizes = (forest(embeddings) for forest in self.forests)
        return torch.stack(
            [(self.learned["sharpness"] * logits).sigmoid(), sizes.relu() * self.learned["unit"]], -1
        )

    def _with_heads(self, embeddings: Tensor) -> Tensor:
        return torch.cat([self.heads(embeddings), embeddings], -1)

    def _plant(self) -> None:
        self.forests = nn.ModuleList(Forest(self.trees[name]) for name in _HEADS).to(self.device)

    def files(self) -> dict[str, bytes]:
        return {WEIGHTS: tensor_bytes(self.encoder.state_dict()), **self.trees}

    def restore(self, files: Mapping[str, bytes], learned: dict[str, Any]) -> None:
        load_weights(self.encoder, files[WEIGHTS])
        self.trees, self.learned = {name: files[name] for name in _HEADS}, learned
        self._plant()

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
        return torch.from_numpy(scaler(windows)).to(self._model.device)


def _unit(returns: Array) -> float:
    return float(np.sqrt(np.mean(returns**2))) or 1.0
