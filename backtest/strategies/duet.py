"""DUET with its risk manager."""

from typing import Annotated, Any, Self

import torch
from torch import nn

from backtest.accelerate.duet_block import fuse_blocks, unfuse_blocks
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.actor.account_features import ACCOUNT_SIZE
from backtest.learning.actor.strategy import ActorModel, ActorStrategy
from backtest.learning.model import Model, ModelSpec
from backtest.learning.neural.windows import Windows
from backtest.learning.samples import evenly_spaced
from backtest.nets.duet import PHASES, DuetNet, DuetSizes
from backtest.strategies.presets import presets_of

_INSPECTED = 128  # windows from which the report shows the experts' use and the mask


class Duet(ActorStrategy, DuetSizes):
    preset: Annotated[str, presets_of("duet")] = "article"
    norm_actions: bool = True

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.window % PHASES[-1] or self.window == PHASES[-1]:
            raise InputError(
                f"params.window: should be a multiple of {PHASES[-1]} from 30, not {self.window}."
            )
        if self.top_experts > self.experts:
            raise InputError("params.top_experts: cannot be more than `experts`.")

    def network(self, features: int) -> nn.Module:
        return DuetNet(self.window, features, ACCOUNT_SIZE, self, self.norm_actions)

    def make_model(self, spec: ModelSpec) -> Model:
        model = DuetModel(self, spec)
        if model.device.type == "cpu":
            fuse_blocks(model.network)
        return model


class DuetModel(ActorModel):
    def portable(self) -> Self:
        own = super().portable()
        unfuse_blocks(own.network)
        return own

    def diagnose(self, features: Array, rows: Array, diagnostics: dict[str, Any]) -> dict[str, Any]:
        with torch.no_grad():
            windows = Windows(features, self.window, self.device)[evenly_spaced(rows, _INSPECTED)]
            shares, masks = zip(*self.network.to(self.device).workings(windows), strict=True)
        return diagnostics | {
            name: [x.cpu().double().round(decimals=3).tolist() for x in some]
            for name, some in (("experts", shares), ("mask", masks))
        }
