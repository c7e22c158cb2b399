"""DUET as its paper has it (Qiu and others, arXiv 2412.10859): a forecaster of many channels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.blocks import EPSILON, Dropout, top_shares
from backtest.nets.size import Size

_TREND = 25  # points in the moving average
_MASKED = -23.03  # the score of a masked pair, before scaling


@dataclass(eq=False, repr=False)
class PaperSizes:
    width: Size = 512
    feed_forward: Size = 512
    layers: Size = 1
    heads: Size = 1
    experts: Size = 2
    top_experts: Size = 1
    router_width: Size = 256
    dropout: Dropout = 0.5
    head_dropout: Dropout = 0.1


class Router(nn.Module):
    """Picks experts for each series. In training, its penalty evens out both their weight and their load."""

    def __init__(self, length: int, sizes: PaperSizes) -> None:
        super().__init__()
        self.top = sizes.top_experts
        self.mean, self.spread = (
            nn.Sequential(
                nn.Linear(length, sizes.router_width, False),
                nn.ReLU(),
                nn.Linear(sizes.router_width, sizes.experts, False),
            )
            for _ in range(2)
        )
        self.mix = nn.Parameter(torch.eye(sizes.experts))

    def forward(self, series: Tensor) -> Tensor:  # [rows, length] -> [rows, experts]
        mean = self.mean(series).float()
        if not self.training:
            return top_shares(mean, self.top)
        spread = F.softplus(self.spread(series)) + 0.01
        noisy = mean + torch.randn_like(mean) * spread
        logits = (noisy @ self.mix).float()
        shares = top_shares(logits, self.top)
        self.penalty = _unevenness(shares.sum(0))
        if self.top < shares.shape[1]:
            last_in, first_out = logits.softmax(-1).topk(self.top + 1).values[:, -2:, None].unbind(1)
            threshold = torch.where(noisy > first_out, first_out, last_in)
            self.penalty = self.penalty + _unevenness(torch.special.ndtr((mean - threshold) / spread).sum(0))
        return shares


def _unevenness(totals: Tensor) -> Tensor:
    return totals.var(correction=int(len(totals) > 1)) / (totals.mean().square() + 1e-10)


class Expert(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.trend, self.season = nn.Linear(length, width), nn.Linear(length, width)
        for layer in (self.trend, self.season):
            nn.init.constant_(layer.weight, 1 / length)

    def forward(self, trend: Tensor, season: Tensor) -> Tensor:
        return self.trend(trend) + self.season(season)


class MahalanobisMask(nn.Module):
    """Which channels may attend to which, from a learned distance between their spectra."""

    def __init__(self, length: int, always_sampled: bool) -> None:
        super().__init__()
        self.always_sampled, self.metric = (
            always_sampled,
            nn.Parameter(torch.randn(length // 2 + 1, length // 2 + 1)),
        )

    def forward(self, series: Tensor) -> Tensor:  # [batch, channels, length] -> [batch, channels, channels]
        places = (torch.fft.rfft(series).abs() @ self.metric.T).float()
        own = torch.eye(series.shape[1], device=series.device)
        closeness = (1 - own) / ((places[:, :, None] - places[:, None]).square().sum(-1) + own + 1e-10)
        logits = (
            0.99 * (closeness / closeness.detach().amax(-1, keepdim=True).clamp(min=1e-30) + own)
        ).logit(1e-12)
        if not (self.training or self.always_sampled):
            return (logits > 0).float()
        return F.gumbel_softmax(torch.stack([logits, -logits], -1), hard=True)[..., 0]


class FusionLayer(nn.Module):
    def __init__(self, sizes: PaperSizes) -> None:
        super().__init__()
        self.heads, self.dropout, width = sizes.heads, nn.Dropout(sizes.dropout), sizes.width
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = (
            nn.Linear(width, sizes.feed_forward),
            nn.Linear(sizes.feed_forward, width),
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # [batch, channels, width]
        query, key, value = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = query @ key.mT * mask[:, None] + _MASKED * (mask[:, None] < 0.5)
        read = self.dropout((scores * query.shape[-1] ** -0.5).softmax(-1)) @ value
        x = self.first_norm(x + self.dropout(self.merge(read.transpose(1, 2).flatten(2))))
        return self.second_norm(x + self.dropout(self.contract(self.dropout(F.gelu(self.expand(x))))))


class PaperDuet(nn.Module):
    def __init__(
        self, length: int, horizon: int, channels: int, sizes: PaperSizes, always_sampled: bool = False
    ) -> None:
        """The paper samples its mask in evaluation too. Without `always_sampled`, that takes the likeliest."""
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(channels, 1)), nn.Parameter(torch.zeros(channels, 1))
        self.router, self.mask = Router(length, sizes), MahalanobisMask(length, always_sampled)
        self.experts = nn.ModuleList(Expert(length, sizes.width) for _ in range(sizes.experts))
        self.layers = nn.ModuleList(FusionLayer(sizes) for _ in range(sizes.layers))
        self.head = nn.Sequential(
            nn.LayerNorm(sizes.width), nn.Linear(sizes.width, horizon), nn.Dropout(sizes.head_dropout)
        )

    def forward(self, x: Tensor) -> Tensor:  # [batch, length, channels] -> [batch, horizon, channels]
        series = x.mT
        mean, deviation = (
            series.mean(-1, keepdim=True),
            (series.var(-1, correction=0, keepdim=True) + EPSILON).sqrt(),
        )
        normal = (series - mean) / deviation * self.scale + self.shift  # RevIN
        trend = F.avg_pool1d(F.pad(normal, (_TREND // 2, _TREND // 2), "replicate"), _TREND, 1)
        shares, mask = self.router(series.flatten(0, 1)).view(*series.shape[:2], -1, 1), self.mask(series)
        tokens = (torch.stack([expert(trend, normal - trend) for expert in self.experts], 2) * shares).sum(2)
        for layer in self.layers:
            tokens = layer(tokens, mask)
        return ((self.head(tokens) - self.shift) / (self.scale + EPSILON**2) * deviation + mean).mT
