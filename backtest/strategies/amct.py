"""AMCT, trained as DUET is."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor, nn

from backtest.accelerate.slices import in_slices
from backtest.learning.actor.account_features import ACCOUNT_SIZE
from backtest.learning.actor.strategy import ActorModel, ActorStrategy
from backtest.learning.model import Model, ModelSpec
from backtest.nets.amct import AmctNet, AmctSizes
from backtest.strategies.presets import presets_of


class Amct(ActorStrategy, AmctSizes):
    preset: Annotated[str, presets_of("amct")] = "full"
    window: Annotated[int, Field(ge=3)] = 120  # a motif is three bars
    losses: Literal["article", "paper"] = "article"
    alignment: float = 0.01  # the weights of those two losses. At 1 it is cheapest to ignore the bars
    contrast: float = 0.0001

    def network(self, features: int) -> nn.Module:
        weights = self.alignment, self.contrast
        return AmctNet(self.window, features, ACCOUNT_SIZE, self, weights, self.losses == "paper")

    def make_model(self, spec: ModelSpec) -> Model:
        return AmctModel(self, spec)


class AmctModel(ActorModel):
    strategy: Amct

    def forward(self, windows: Tensor) -> Tensor:
        return in_slices(self.network.encode, windows, self.strategy.heads * self.window**2)
