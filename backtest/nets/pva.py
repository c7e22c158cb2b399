"""The encoder of PVA (Price Variation Attention)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def sinusoids(length: int, width: int) -> Tensor:
    angles = torch.arange(length)[:, None] * torch.exp(
        torch.arange(0, width, 2) * (-math.log(10_000) / width)
    )
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class EncoderLayer(nn.Module):
    """torch's `TransformerEncoderLayer`, but the attention weights have no dropout: it would prevent fusing."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:  # [batch, length, width]
        return self.mix(x, self.project(x))

    def attend(self, projected: Tensor) -> Tensor:
        query, key, value = projected.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)

    def mix(self, x: Tensor, projected: Tensor) -> Tensor:
        x = self.first_norm(x + self.dropout(self.merge(self.attend(projected))))
        return self.second_norm(x + self.dropout(self.contract(self.expand(x).relu_())))


class PvaEncoder(nn.Module):
    positions: Tensor

    def __init__(
        self, features: int, length: int, width: int, heads: int, layers: int, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.embed, self.dropout = nn.Linear(features, width), nn.Dropout(dropout)
        self.register_buffer("positions", sinusoids(length, width), persistent=False)
        self.layers = nn.Sequential(*(EncoderLayer(width, heads, hidden, dropout) for _ in range(layers)))

    def tokens(self, windows: Tensor) -> Tensor:  # [batch, length, features] -> [batch, length, width]
        return self.layers(self.dropout(self.embed(windows) + self.positions))

    def forward(self, windows: Tensor) -> Tensor:
        return self.pool(self.tokens(windows))

    @staticmethod
    def pool(tokens: Tensor) -> Tensor:  # -> [batch, 2 * width]: the mean token and the last
        return torch.cat([tokens.mean(1), tokens[:, -1]], -1)
