"""AMCT (Atom-Motif Contrastive Transformer) as a trading policy. Bars are its atoms, and short runs its motifs."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.actor_head import ActorNet
from backtest.nets.blocks import (
    Pool,
    Residual,
    norm,
    uniform,
    window_norm,
)
from backtest.nets.relative_attention import RelativeCrossAttention, RelativeSelfAttention
from backtest.nets.size import Size

_TEMPERATURE = 0.1


@dataclass(eq=False, repr=False)
class AmctSizes:
    layers: Size = 5
    heads: Size = 4
    key_width: Size = 16
    properties: Size = 100
    hidden: Size = 256


class Layer(nn.Module):
    """Self-attention; then, for properties, attention to the motifs; then a residual block."""

    def __init__(self, tokens: int, width: int, sizes: AmctSizes, crosses: bool) -> None:
        super().__init__()
        self.among = RelativeSelfAttention(tokens, width, sizes.heads, sizes.key_width)
        self.across = RelativeCrossAttention(tokens, width, sizes.heads, sizes.key_width) if crosses else None
        self.residual = Residual(tokens, width)

    def forward(self, x: Tensor, motifs: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        """Also returns the tokens that the contrastive loss keeps apart."""
        x, contrasted = norm(self.among(x)), []
        if self.across and motifs is not None:
            contrasted = [x, norm(self.across(x.expand(len(motifs), -1, -1), motifs))]
            x = contrasted[1]
        return norm(self.residual(x)), contrasted


class Projection(nn.Module):
    """Each feature has its own linear map from one number of tokens to another."""

    def __init__(self, tokens: int, to: int, width: int) -> None:
        super().__init__()
        self.weight, self.bias = uniform(width, tokens, to, fan_in=tokens), uniform(to, width, fan_in=tokens)

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum("btf,ftu->buf", x, self.weight) + self.bias


class AmctNet(ActorNet):
    def __init__(
        self,
        window: int,
        features: int,
        account_size: int,
        sizes: AmctSizes,
        weights: tuple[float, float],
        as_paper: bool,
    ) -> None:
        """`weights` are those of the alignment and the contrastive loss."""
        super().__init__()
        self.weights, self.as_paper, self.kernel = weights, as_paper, 3 if window > 10 else 2
        motifs, hidden = 2 * window - 3 * (self.kernel - 1), sizes.hidden
        self.normalise = window_norm(window, features)
        self.short, self.long = (nn.Conv1d(features, features, self.kernel) for _ in range(2))
        self.properties = nn.Parameter(torch.randn(1, sizes.properties, features))
        self.atom_layers, self.motif_layers, self.property_layers = (
            nn.ModuleList(Layer(tokens, features, sizes, crosses) for _ in range(sizes.layers))
            for tokens, crosses in ((window, False), (motifs, False), (sizes.properties, True))
        )
        self.from_motifs, self.from_properties = (
            Projection(n, window, features) for n in (motifs, sizes.properties)
        )
        self.pool = Pool(3, features, 4 * features)
        self.add_actor(window * features, hidden, account_size)

    def encode(self, windows: Tensor) -> Tensor:  # [batch, window, features] -> [batch, 2 + hidden]
        atoms = x = self.normalise(windows.flip(1))
        short = self.short(x.mT).sigmoid()
        motifs, properties, contrasted = torch.cat([short, self.long(short)], -1).mT, self.properties, []
        for atom_layer, motif_layer in zip(self.atom_layers, self.motif_layers, strict=True):
            atoms, motifs = atom_layer(atoms)[0], motif_layer(motifs)[0]
        for layer in self.property_layers:
            properties, tokens = layer(properties, motifs)
            contrasted += tokens
        views = [atoms, self.from_motifs(motifs), self.from_properties(properties)]
        if self.training:
            if self.as_paper:
                patterns = x[:, : self.kernel, 0] > 0
                alignment, contrast = _divergence(*views[:2]), _same_patterns_together(motifs[:, 0], patterns)
            else:
                alignment, contrast = (
                    F.mse_loss(views[0], views[1]) / 2,
                    sum(map(_crowding, contrasted), x.new_zeros(())),
                )
            self.penalty = self.weights[0] * alignment + self.weights[1] * contrast
        return self.latent(self.pool(torch.stack(views, 2)).flatten(1))


def _crowding(tokens: Tensor) -> Tensor:
    """The mean over tokens of exp(-mean squared distance to the others)."""
    centred = (tokens - tokens.mean(1, keepdim=True)).square().mean(-1)
    count = tokens.shape[1]
    return (-(centred + centred.mean(1, keepdim=True)) * count / max(count - 1, 1)).exp().mean()


def _divergence(one: Tensor, other: Tensor) -> Tensor:
    """Symmetric Kullback-Leibler, between softmaxes over the features."""
    p, q = one.log_softmax(-1), other.log_softmax(-1)
    return ((p.exp() - q.exp()) * (p - q)).sum(-1).mean() / 2


def _same_patterns_together(motifs: Tensor, patterns: Tensor) -> Tensor:
    """Supervised InfoNCE across the batch, on each window's newest motif and its up and down candles."""
    others = ~torch.eye(len(motifs), dtype=torch.bool, device=motifs.device)
    alike, unit = (patterns[:, None] == patterns).all(-1) & others, F.normalize(motifs, dim=-1)
    chances = (unit @ unit.T / _TEMPERATURE).masked_fill(~others, -1e4).log_softmax(-1)
    return -((chances * alike).sum(1) / alike.sum(1).clamp(min=1)).mean()
