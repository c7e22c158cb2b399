"""Stockformer as a trading policy, after Dmitriy Gizlyk's articles on it. Tokens are [batch, n, filters]."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.actor_head import ActorNet
from backtest.nets.blocks import MultiHeadFeedForward, Residual, gelu, norm, uniform, window_norm
from backtest.nets.relative_attention import RelativeCrossAttention, RelativeSelfAttention
from backtest.nets.size import Size
from backtest.nets.stockformer import SegmentShuffleStitch
from backtest.nets.wavelets import legendre_filters

_STRIDE, _RADII, _KEPT = 2, 4, 3


@dataclass(eq=False, repr=False)
class StockformerSizes:
    filters: Size = 10
    taps: Size = 24  # bars that a filter spans
    layers: Size = 3
    heads: Size = 4
    key_width: Size = 32
    hidden: Size = 256

    def positions(self, window: int) -> int:
        return (window - self.taps) // _STRIDE + 1


class PerFeature(nn.Module):
    """A linear layer for each feature, on [batch, features, positions, inputs]."""

    def __init__(self, features: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = uniform(features, inputs, outputs, fan_in=inputs)
        self.bias = uniform(features, 1, outputs, fan_in=inputs)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class Halving(nn.Module):
    """A layer of the high band: a learned shuffle of the positions, and then each pair becomes one."""

    def __init__(self, features: int, positions: int, width: int) -> None:
        super().__init__()
        self.shuffle, self.merge = SegmentShuffleStitch(positions), PerFeature(features, 2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        pairs = x.shape[2] // 2
        return gelu(self.merge(self.shuffle(x)[:, :, : 2 * pairs].reshape(*x.shape[:2], pairs, -1)))


class Smoothing(nn.Module):
    """Adds a learned position to each token, and mixes it with its neighbours as far as they resemble it (NAFS)."""

    means: Tensor

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.zeros(tokens, width))
        near = (torch.arange(tokens)[:, None] - torch.arange(tokens)).abs() <= torch.arange(_RADII)[
            :, None, None
        ]
        self.register_buffer("means", near / near.sum(-1, keepdim=True), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.places.sigmoid()
        means = torch.einsum("rnm,bmw->rbnw", self.means, x)
        return ((means * x).sum(-1, keepdim=True).softmax(0) * means).sum(0)


class Layer(nn.Module):
    """Self-attention; then attention to the high band, if it `crosses`; then `last`."""

    def __init__(self, tokens: int, sizes: StockformerSizes, last: nn.Module, crosses: bool = False) -> None:
        super().__init__()
        shape = tokens, sizes.filters, sizes.heads, sizes.key_width
        self.among, self.last = RelativeSelfAttention(*shape), last
        self.across = RelativeCrossAttention(*shape) if crosses else None

    def forward(self, x: Tensor, high: Tensor) -> Tensor:
        x = norm(self.among(x))
        return norm(self.last(norm(self.across(x, high)) if self.across else x))


class StockformerActorNet(ActorNet):
    bank: Tensor

    def __init__(self, window: int, features: int, account_size: int, sizes: StockformerSizes) -> None:
        super().__init__()
        positions, width, depth = sizes.positions(window), sizes.filters, range(sizes.layers)
        tokens, low = features * positions, legendre_filters(width, sizes.taps, constant=True)
        self.register_buffer(
            "bank", torch.cat([low, low * (-1.0) ** torch.arange(sizes.taps)]), persistent=False
        )
        self.normalise = window_norm(window, features)
        self.low_layers = nn.ModuleList(Layer(tokens, sizes, Residual(tokens, width)) for _ in depth)
        self.high_layers = nn.Sequential(*(Halving(features, positions >> done, width) for done in depth))
        self.smooth_low = Smoothing(tokens, width)
        self.smooth_high = Smoothing(features * (positions >> sizes.layers), width)
        self.alone, self.fused = (
            nn.ModuleList(
                Layer(tokens, sizes, MultiHeadFeedForward(width, sizes.heads), crosses) for _ in depth
            )
            for crosses in (False, True)
        )
        self.narrow = PerFeature(features, width, _KEPT)
        self.add_actor(tokens * _KEPT, sizes.hidden, account_size)

    def encode(self, windows: Tensor) -> Tensor:  # [batch, window, features] -> [batch, 2 + hidden]
        x = self.normalise(windows.flip(1)).mT
        low, high = F.linear(x.unfold(-1, self.bank.shape[1], _STRIDE), self.bank).chunk(2, -1)
        low, high = low.flatten(1, 2), self.smooth_high(self.high_layers(high).flatten(1, 2))
        for layer in self.low_layers:
            low = layer(low, high)
        alone = fused = self.smooth_low(low)
        for own, crossing in zip(self.alone, self.fused, strict=True):
            alone, fused = own(alone, high), crossing(fused, high)
        return self.latent(self.narrow(norm(alone + fused).unflatten(1, (x.shape[1], -1))).flatten(1))
