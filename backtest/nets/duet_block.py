"""One DUET block: experts cluster each channel in time, and a spectral mask clusters the channels."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.blocks import MultiHeadFeedForward, affine, norm, top_shares, uniform, with_one


class Experts(nn.Module):
    """Each channel goes through the `top` of `count` small networks that a noisy gate picks for it."""

    def __init__(self, length: int, count: int, top: int) -> None:
        super().__init__()
        self.count, self.top = count, top
        self.gate, self.noise = nn.Linear(length, count), nn.Linear(length, count)
        nn.init.constant_(self.noise.bias, -5)  # the usual start would route a weak signal at random
        self.first = nn.Linear(length, count * length)
        self.second = uniform(length, count * length, fan_in=length)
        self.second_bias = uniform(length, count, fan_in=length)
        self.skip = nn.Linear(length, length)

    def shares(self, x: Tensor) -> Tensor:  # [batch, channels, length] -> [batch, channels, count]
        logits = self.gate(x)
        if self.training:
            logits = logits + torch.randn_like(logits) * F.softplus(self.noise(x))
        return top_shares(logits, self.top)

    def forward(self, x: Tensor) -> Tensor:
        shares = self.shares(x)
        hidden = F.softplus(self.first(x)).unflatten(-1, (self.count, -1)) * shares[..., None]
        return norm(
            F.linear(hidden.flatten(-2), self.second) + F.linear(shares, self.second_bias) + self.skip(x)
        )


def fourier_basis(length: int) -> Tensor:
    """The real FFT of a series padded to a power of two, as a matrix [2 * bins, length]: real, imaginary.

    Interior bins stand for their mirror images too, so distances equal those between full spectra.
    """
    size = 1 << (length - 1).bit_length()
    basis = torch.fft.rfft(torch.eye(length, dtype=torch.float64), size).T
    basis[1:-1] *= math.sqrt(2)
    return torch.cat([basis.real, basis.imag]).float()


def channel_mask(spectra: Tensor) -> Tensor:  # [batch, channels, bins] -> [batch, channels, channels]
    """1 for a channel with the same amplitudes, falling to 0 for the most unlike."""
    distances = (spectra[:, :, None] - spectra[:, None]).square().sum(-1).sqrt()
    return 1 - distances / distances.amax(-1, keepdim=True).clamp(min=1e-30)


def masked_attention(queries: Tensor, tokens: Tensor, spectra: Tensor) -> Tensor:
    """queries [batch, channels, heads, length + 1] read tokens [batch, channels, length]."""
    mask = channel_mask(spectra)[:, :, None]
    scores = (queries.flatten(1, 2) @ with_one(tokens).mT).unflatten(1, queries.shape[1:3]) * mask
    attention = scores.masked_fill(mask == 0, -math.inf).softmax(-1)
    return (attention.flatten(1, 2) @ tokens).unflatten(1, queries.shape[1:3])


class ChannelAttention(nn.Module):
    """Masked attention across channels. Heads are far wider than tokens, so it runs on `folded` weights."""

    def __init__(self, length: int, heads: int, key_width: int) -> None:
        super().__init__()
        self.heads, self.key_width = heads, key_width
        self.query, self.key, self.value = (nn.Linear(length, heads * key_width) for _ in range(3))
        self.output = nn.Linear(heads * key_width, length)
        self.attend: Callable[[Tensor, Tensor, Tensor], Tensor] = masked_attention

    def folded(self) -> tuple[Tensor, Tensor]:
        """Query times key [heads * (length + 1), length + 1]; output times value [length, heads * length + 1]."""
        split = (self.heads, self.key_width)
        query, key = (affine(layer).unflatten(0, split) for layer in (self.query, self.key))
        values = torch.einsum(
            "ohk,hki->ohi", self.output.weight.unflatten(1, split), self.value.weight.unflatten(0, split)
        )
        to_output = torch.cat([values.flatten(1), self.output(self.value.bias)[:, None]], 1)
        return (key.mT @ query).flatten(0, 1) * self.key_width**-0.5, to_output

    def forward(self, tokens: Tensor, spectra: Tensor) -> Tensor:
        to_query, to_output = self.folded()
        queries = F.linear(tokens, to_query[:, :-1], to_query[:, -1]).unflatten(-1, (self.heads, -1))
        read = self.attend(queries, tokens, spectra).flatten(-2)
        return norm(tokens + F.linear(read, to_output[:, :-1], to_output[:, -1]))


class DuetBlock(nn.Module):
    """Folds a window into `length` rows, so that each (phase, feature) pair becomes one channel."""

    basis: Tensor

    def __init__(self, length: int, experts: int, top: int, heads: int, key_width: int) -> None:
        super().__init__()
        self.length = length
        self.experts = Experts(length, experts, top)
        self.attention = ChannelAttention(length, heads, key_width)
        self.feed_forward = MultiHeadFeedForward(length, heads)
        self.register_buffer("basis", fourier_basis(length), persistent=False)

    def channels(self, x: Tensor) -> Tensor:  # [batch, bars, features] -> [batch, channels, length]
        return x.reshape(len(x), self.length, -1).mT.contiguous()

    def spectra(self, channels: Tensor) -> Tensor:
        real, imaginary = F.linear(channels.detach(), self.basis).chunk(2, -1)
        return (real.square() + imaginary.square()).sqrt()

    def forward(self, x: Tensor) -> Tensor:  # [batch, bars, features], and the same out
        channels = self.channels(x)
        fused = self.attention(self.experts(channels), self.spectra(channels))
        return self.feed_forward(fused).mT.reshape(x.shape)
