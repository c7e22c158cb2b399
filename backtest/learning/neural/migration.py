"""Weights that earlier releases stored, made to fit today's networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.blocks import Centre, Shortcut
from backtest.nets.duet import DuetNet
from backtest.nets.stockformer import StockformerNet


def from_format_1(weights: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """All that format 1 lacks is filled with zeros, which change no output. Later formats lack nothing."""
    for name, module in network.named_modules():
        if isinstance(module, Centre | Shortcut):
            weights = {
                f"{name}.{key}": torch.zeros_like(x) for key, x in module.state_dict().items()
            } | weights
    if isinstance(network, DuetNet):
        weights = {"bypass": torch.zeros(())} | weights
    if isinstance(network, StockformerNet) and network.forecast_nodes:  # its nodes had no factors
        for key in weights.keys() & {"embed_low.0.weight", "embed_high.0.weight"}:
            weights[key] = F.pad(
                weights[key], (0, network.get_parameter(key).shape[1] - weights[key].shape[1])
            )
    return weights
