"""DUET with its risk manager."""

from dataclasses import asdict
from typing import Any, Literal

from torch import nn

from backtest.accelerate.duet_block import fuse_blocks
from backtest.errors import InputError, suggest
from backtest.learning.account_features import ACCOUNT_SIZE
from backtest.learning.actor import ActorStrategy
from backtest.nets.duet import PHASES, DuetNet, DuetSizes

PRESETS = {
    "article": DuetSizes(),
    "small": DuetSizes(experts=4, top_experts=2, heads=2, key_width=32, hidden=64, risk_key_width=16),
}


class Duet(ActorStrategy):
    preset: Literal["article", "small"] = "article"
    sizes: dict[str, int] = {}  # noqa: RUF012 - changes to the preset; parameters are copied for each instance
    norm_actions: bool = True

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if self.window % PHASES[-1] or self.window == PHASES[-1]:
            raise InputError(
                f"params.window: should be a multiple of {PHASES[-1]} from 30, not {self.window}."
            )
        sizes = asdict(PRESETS[self.preset])
        for name, size in self.sizes.items():
            if name not in sizes:
                raise InputError(f"params.sizes: unknown key '{name}'. {suggest(name, sizes)}")
            if size < 1:
                raise InputError(f"params.sizes.{name}: should be at least 1, not {size}.")
        self._sizes = DuetSizes(**sizes | self.sizes)
        if self._sizes.top_experts > self._sizes.experts:
            raise InputError("params.sizes: `top_experts` cannot be more than `experts`.")

    def network(self, features: int) -> nn.Module:
        network = DuetNet(self.window, features, ACCOUNT_SIZE, self._sizes, self.norm_actions)
        if self._device.type == "cpu":
            fuse_blocks(network)
        return network
