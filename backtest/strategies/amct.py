"""AMCT, trained as DUET is."""

from dataclasses import fields
from typing import Any, Literal

from torch import Tensor, nn

from backtest.accelerate.slices import in_slices
from backtest.errors import InputError
from backtest.learning.account_features import ACCOUNT_SIZE
from backtest.learning.actor import ActorStrategy
from backtest.nets.amct import AmctNet, AmctSizes

_SIZES = [size.name for size in fields(AmctSizes)]


class Amct(ActorStrategy):
    preset: str = "full"
    layers: int = AmctSizes.layers
    heads: int = AmctSizes.heads
    key_width: int = AmctSizes.key_width
    properties: int = AmctSizes.properties
    hidden: int = AmctSizes.hidden
    losses: Literal["article", "paper"] = "article"
    alignment: float = 0.01  # the weights of those two losses. At 1 it is cheapest to ignore the bars
    contrast: float = 0.0001

    _PRESETS = "amct"
    _POSITIVE = (*ActorStrategy._POSITIVE, *_SIZES)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.window < 3:
            raise InputError(f"params.window: motifs need at least 3 bars, not {self.window}.")

    def network(self, features: int) -> nn.Module:
        sizes = AmctSizes(**{name: getattr(self, name) for name in _SIZES})
        return AmctNet(
            self.window,
            features,
            ACCOUNT_SIZE,
            sizes,
            (self.alignment, self.contrast),
            self.losses == "paper",
        )

    def _forward(self, windows: Tensor) -> Tensor:
        return in_slices(self._network.encode, windows, self.heads * self.window**2)
