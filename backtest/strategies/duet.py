"""DUET with its risk manager."""

from dataclasses import fields
from typing import Any, Self

import torch
from torch import nn

from backtest.accelerate.duet_block import fuse_blocks, unfuse_blocks
from backtest.errors import InputError
from backtest.learning.account_features import ACCOUNT_SIZE
from backtest.learning.actor import ActorStrategy
from backtest.learning.samples import evenly_spaced
from backtest.learning.windows import Windows
from backtest.nets.duet import PHASES, DuetNet, DuetSizes

_SIZES = [size.name for size in fields(DuetSizes)]
_INSPECTED = 128  # windows from which the report shows the experts' use and the mask


class Duet(ActorStrategy):
    preset: str = "article"
    experts: int = DuetSizes.experts
    top_experts: int = DuetSizes.top_experts
    heads: int = DuetSizes.heads
    key_width: int = DuetSizes.key_width
    hidden: int = DuetSizes.hidden
    memory_depth: int = DuetSizes.memory_depth
    account_views: int = DuetSizes.account_views
    risk_key_width: int = DuetSizes.risk_key_width
    norm_actions: bool = True

    _PRESETS = "duet"
    _POSITIVE = (*ActorStrategy._POSITIVE, *_SIZES)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.window % PHASES[-1] or self.window == PHASES[-1]:
            raise InputError(
                f"params.window: should be a multiple of {PHASES[-1]} from 30, not {self.window}."
            )
        if self.top_experts > self.experts:
            raise InputError("params.top_experts: cannot be more than `experts`.")

    def network(self, features: int) -> nn.Module:
        sizes = DuetSizes(**{name: getattr(self, name) for name in _SIZES})
        network = DuetNet(self.window, features, ACCOUNT_SIZE, sizes, self.norm_actions)
        if self._device.type == "cpu":
            fuse_blocks(network)
        return network

    def _portable(self) -> Self:
        own = super()._portable()
        unfuse_blocks(own._network)
        return own

    def _diagnostics(self) -> dict[str, Any]:
        features, rows = self._scaled
        with torch.no_grad():
            windows = Windows(features, self.window, self._device)[evenly_spaced(rows, _INSPECTED)]
            shares, masks = zip(*self._network.to(self._device).workings(windows), strict=True)
        rounded = {"experts": shares, "mask": masks}
        return super()._diagnostics() | {
            name: [x.cpu().double().round(decimals=3).tolist() for x in some]
            for name, some in rounded.items()
        }
