"""PVA: a transformer encoder whose embeddings feed two sets of boosted trees."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.accelerate.pva_encoder import fast_encoder
from backtest.accelerate.slices import in_slices
from backtest.engine.runtime import Progress
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import OfInference
from backtest.learning.model import Fit, ModelSpec, TrainingSet
from backtest.learning.neural.device import in_mixed_precision, seeded, upload
from backtest.learning.neural.model import TorchForecaster, TorchModel, schedule_of
from backtest.learning.neural.trainer import History, Schedule, train_on_rows
from backtest.learning.neural.windows import Samples, Windows, infer
from backtest.learning.samples import by_weight
from backtest.metrics.forecasts import Forecast
from backtest.nets.blocks import Dropout, at_zero
from backtest.nets.forest import Forest
from backtest.nets.pva import PvaEncoder
from backtest.nets.size import Size
from backtest.strategies.pva.trees import boost, require_xgboost

_HEADS = {"direction.json": "binary:logistic", "magnitude.json": "reg:squarederror"}
_TREE_PARAMS = {"max_depth", "subsample", "colsample_bytree", "reg_alpha", "reg_lambda"}
_LEAST_LEAF = 0.01  # of the rows. Labels overlap, so a leaf of a few dozen is one lucky hour
_SHARPNESS = np.geomspace(0.01, 3, 80)  # factors on the direction's logit, from which calibration picks
_Share = Annotated[float, Field(gt=0, le=1)]


class PvaSizes:
    d_model: Size = 256
    n_heads: Size = 8
    n_layers: Size = 4
    d_ff: Size = 1024
    dropout: Dropout = 0.1
    objective: Literal["forecast", "reconstruction"] = "forecast"  # of the encoder
    n_estimators: PositiveInt = 200
    max_depth: Size = 6
    tree_learning_rate: PositiveFloat = 0.05
    subsample: _Share = 0.8
    colsample_bytree: _Share = 0.8
    reg_alpha: NonNegativeFloat = 0.1
    reg_lambda: NonNegativeFloat = 1.0
    precision: OfInference[Literal["float32", "bfloat16"]] = "float32"

    def check_heads(self) -> None:
        if self.d_model % self.n_heads:
            raise InputError(f"d_model ({self.d_model}) should be a multiple of n_heads ({self.n_heads}).")


class EncoderAndTrees(TorchModel):
    """`network` is the encoder."""

    outputs_are = "The chance of a rise over `horizon` bars, and the expected size of the return."

    def __init__(self, sizes: PvaSizes, window: int, spec: ModelSpec) -> None:
        self.sizes, self._spec, self.forests = sizes, spec, nn.ModuleList()
        self.trees: dict[str, bytes] = {}
        self.learned: dict[str, Any] = {}
        layers = sizes.d_model, sizes.n_heads, sizes.n_layers, sizes.d_ff, sizes.dropout
        super().__init__(lambda: PvaEncoder(spec.shape[0], window, *layers), window, spec)

    def fit(self, data: TrainingSet) -> Fit:
        windows, returns = Windows(data.features, self.window, self.device), data.labels[:, 0]
        (rows, held_out, _), schedule = data.split, schedule_of(cast(TorchForecaster, self.sizes), data)
        self.fit_encoder(windows, returns, rows, held_out, schedule, data.weights)
        if data.weights is not None:
            rows, held_out = (by_weight(some, data.weights, len(some)) for some in (rows, held_out))
        self.fit_trees(windows, returns, rows, held_out, data.progress)
        return Fit(self.learned, {})

    def forward(self, windows: Tensor) -> Tensor:
        return self.heads(self.network(windows)) if self.trees else self.network(windows)

    def accelerated(self) -> Callable[[Tensor], Tensor]:
        embed = self.embedder(self.sizes.precision)
        return lambda windows: self.heads(embed(windows))

    def forecast(self, outputs: Array) -> Forecast:
        rises, sizes = outputs.T
        return Forecast((2 * rises - 1) * sizes, rises, sizes)

    def diagnose(self, features: Array, rows: Array, diagnostics: dict[str, Any]) -> dict[str, Any]:
        return diagnostics | {
            "forecasts": diagnostics["forecasts"] | {"encoder_loss": self.learned["encoder_loss"]}
        }

    def modules(self) -> list[nn.Module]:
        return [self.network, self.forests]

    def portable(self) -> Self:
        own = super().portable()
        own._plant()
        return own

    def files(self) -> dict[str, bytes]:
        return super().files() | self.trees

    def restore(self, files: Mapping[str, bytes], fit: Fit) -> None:
        super().restore(files, fit)
        self.trees, self.learned = {name: files[name] for name in _HEADS}, fit.learned
        self._plant()

    def fit_encoder(
        self,
        windows: Samples,
        returns: Array,
        rows: Array,
        held_out: Array,
        schedule: Schedule,
        weights: Array | None = None,
    ) -> History:
        require_xgboost()
        sizes, self.trees = self.sizes, {}
        reconstructs = sizes.objective == "reconstruction"
        with seeded(self._spec.seed):
            head = (
                nn.Linear(sizes.d_model, self._spec.shape[0])
                if reconstructs
                else at_zero(nn.Linear(2 * sizes.d_model, 1))
            )
        network = nn.ModuleList([self.network, head]).to(self.device)
        # Squashed, or a few busy hours would be all that it learns.
        squashed = np.tanh(2 * returns / _unit(returns[rows]))
        targets = torch.tensor(squashed, dtype=torch.float32, device=self.device)

        def loss(rows: Array) -> Tensor:
            batch = windows[rows]
            outputs = head(in_mixed_precision(self.network.tokens if reconstructs else self.network, batch))
            return F.mse_loss(outputs, batch if reconstructs else targets[upload(rows, self.device), None])

        history = train_on_rows(network, loss, rows, held_out, replace(schedule, name="Encoder"), weights)
        self.learned = {"history": history, "encoder_loss": min(epoch["validation"] for epoch in history)}
        return history

    def fit_trees(
        self, windows: Samples, returns: Array, rows: Array, held_out: Array, progress: Progress
    ) -> dict[str, float]:
        unit = _unit(returns[rows])
        seen, unseen = (
            infer(self.embedder("float32"), windows, some, progress).numpy() for some in (rows, held_out)
        )
        params = {name: getattr(self.sizes, name) for name in _TREE_PARAMS}
        params |= {
            "eta": self.sizes.tree_learning_rate,
            "seed": self._spec.seed,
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
            self.trees[name] = boost(
                taught, judged, params | {"objective": objective}, self.sizes.n_estimators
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

    def embedder(self, precision: str) -> Callable[[Tensor], Tensor]:
        values_each = self.window * self.sizes.d_model
        exact = partial(in_slices, fast_encoder(self.network, torch.float32), values_each=values_each)
        if precision == "float32":
            return exact
        rough, direction = fast_encoder(self.network, torch.bfloat16), cast(Forest, self.forests[0])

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

    def _plant(self) -> None:
        self.forests = nn.ModuleList(Forest(self.trees[name]) for name in _HEADS).to(self.device)


def _unit(returns: Array) -> float:
    return float(np.sqrt(np.mean(returns**2))) or 1.0
