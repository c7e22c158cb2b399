"""The articles' Stockformer, with an actor that learns from rewards."""

from typing import Annotated, Any

from torch import Tensor, nn

from backtest.accelerate.slices import in_slices
from backtest.errors import InputError
from backtest.learning.actor.account_features import ACCOUNT_SIZE
from backtest.learning.actor.strategy import ActorModel, ActorStrategy, Training
from backtest.learning.model import Model, ModelSpec
from backtest.nets.stockformer_actor import StockformerActorNet, StockformerSizes
from backtest.strategies.presets import presets_of


class StockformerActor(ActorStrategy, StockformerSizes):
    preset: Annotated[str, presets_of("stockformer-actor")] = "full"
    training: Training = "reward"

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.positions(self.window) < 2**self.layers:
            least = self.taps + 2 * (2**self.layers - 1)
            raise InputError(f"params.window: should be at least {least} for these `taps` and `layers`.")
        if not 3 <= self.filters <= self.taps:
            raise InputError(f"params.filters: should be from 3 to `taps`, not {self.filters}.")

    def network(self, features: int) -> nn.Module:
        return StockformerActorNet(self.window, features, ACCOUNT_SIZE, self)

    def make_model(self, spec: ModelSpec) -> Model:
        return StockformerActorModel(self, spec)


class StockformerActorModel(ActorModel):
    strategy: StockformerActor

    def forward(self, windows: Tensor) -> Tensor:
        tokens = windows.shape[2] * self.strategy.positions(self.window)
        return in_slices(self.network.encode, windows, self.strategy.heads * tokens**2)
