"""Multitask-Stockformer (Ma, Xue, Lu and Chen, arXiv 2401.06139). Tensors are [batch, nodes, time, width]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.blocks import Centre, at_zero

STEPS = 2  # periods forecast
Map = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Graphs:
    """What is fixed before training."""

    bands: Tensor  # [2, filters, window, window]
    nodes: Tensor  # [nodes, size]
    slots: Tensor  # [slots, size]
    following: Tensor  # [slots], the slot one period later


def two_layers(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(inplace=True), nn.Linear(width, outputs))


class Attention(nn.Module):
    """One head over the last axis but one, and then a feed-forward layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.value, self.output = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)  # the softmax would cancel one
        self.feed_forward = two_layers(width, width, width)

    def forward(self, x: Tensor, context: Tensor, allowed: Tensor) -> Tensor:
        x = F.layer_norm(x + self.read(x, context, allowed), x.shape[-1:])
        return F.layer_norm(x + self.feed_forward(x), x.shape[-1:])

    def read(self, x: Tensor, context: Tensor, allowed: Tensor) -> Tensor:
        ask, tell = (partial(F.linear, weight=weight, bias=bias) for weight, bias in self.folded())
        return read_through(ask, tell, x, context, allowed)

    def folded(self) -> list[tuple[Tensor, Tensor]]:
        """With one head, query times key and output times value are each one layer, which halves the work."""
        return [
            (self.key.weight.T @ self.query.weight, self.key.weight.T @ self.query.bias),
            (self.output.weight @ self.value.weight, self.output(self.value.bias)),
        ]


def read_through(ask: Map, tell: Map, x: Tensor, context: Tensor, allowed: Tensor) -> Tensor:
    return tell(F.scaled_dot_product_attention(ask(x), context, context, allowed))


class CausalConvolution(nn.Module):
    """Each bar with the one `dilation` before it."""

    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation, self.mix, self.dropout = dilation, nn.Linear(2 * width, width), nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        earlier = F.pad(x, (0, 0, self.dilation, 0))[:, :, : x.shape[2]]
        return self.dropout(self.mix(torch.cat([earlier, x], -1)).relu_())


class SegmentShuffleStitch(nn.Module):
    """The article's stand-in for dilation: a learned order of the window's bars, mixed with their own."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self.scores, self.shares = nn.Parameter(torch.randn(window)), nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        scores, order = self.scores.softmax(0).sort()
        shuffled, own = self.shares.sigmoid()
        # Sorting has no gradient, so the scores get theirs through a factor of one.
        return shuffled * x[:, :, order] * (1 + scores - scores.detach())[:, None] + own * x


class Layer(nn.Module):
    def __init__(self, width: int, fast: nn.Module) -> None:
        super().__init__()
        self.over_time, self.fast = Attention(width), fast
        self.low_over_nodes, self.high_over_nodes = Attention(width), Attention(width)

    def forward(
        self,
        low: Tensor,
        high: Tensor,
        when: Tensor,
        where: Tensor,
        past: Tensor,
        present: Tensor,
        wanted: slice,
    ) -> tuple[Tensor, Tensor]:
        low = low + when
        low, high = self.over_time(low, low, past), self.fast(high)
        bands = []
        for band, over_nodes in ((low, self.low_over_nodes), (high, self.high_over_nodes)):
            placed = (band + where).transpose(1, 2).contiguous()
            bands.append(band[:, wanted] + over_nodes(placed[:, :, wanted], placed, present).transpose(1, 2))
        return bands[0], bands[1]


class StockformerNet(nn.Module):
    bands: Tensor
    nodes: Tensor
    slots: Tensor
    following: Tensor
    past: Tensor
    forecast_nodes: int | None = None  # if only the first few matter, the last layer skips the rest

    def __init__(
        self, factors: int, width: int, layers: int, dropout: float, shuffle: bool, graphs: Graphs
    ) -> None:
        """Each node has a series to split into bands, and `factors` more."""
        super().__init__()
        for name, table in vars(graphs).items():
            self.register_buffer(name, table)
        _, filters, window, _ = graphs.bands.shape
        self.register_buffer(
            "past",
            torch.ones(max(window, STEPS), max(window, STEPS), dtype=torch.bool).tril(),
            persistent=False,
        )
        self.embed_low, self.embed_high = (two_layers(filters + factors, width, width) for _ in range(2))
        self.embed_node, self.embed_slot = (
            two_layers(table.shape[1], width, width) for table in (graphs.nodes, graphs.slots)
        )
        self.layers = nn.ModuleList(
            Layer(
                width,
                nn.Sequential(SegmentShuffleStitch(window), CausalConvolution(width, 1, dropout))
                if shuffle
                else CausalConvolution(width, 2**depth, dropout),
            )
            for depth in range(layers)
        )
        self.low_ahead, self.high_ahead = nn.Linear(window, STEPS), nn.Linear(window, STEPS)
        self.centre_low, self.centre_high, self.fuse = Centre(width), Centre(width), Attention(width)
        self.returns, self.trend = two_layers(width, width, 1), two_layers(width, width, 2)
        for part in (self.embed_slot, self.returns, self.trend):
            at_zero(part[-1])
        with torch.no_grad():  # weights of random sign would cancel a trend
            recency = 1 / (1 + torch.arange(window).flip(0) / 4)
            for project in (self.low_ahead, self.high_ahead):
                at_zero(project).weight.add_(recency / recency.norm())

    def forward(self, x: Tensor, slots: Tensor, present: Tensor) -> Tensor:
        """x [batch, nodes, window, 1 + factors], slots [batch, window], present [batch, nodes].

        Returns [batch, nodes, STEPS, 2, 3]: from the fused and the low band, a return and logits of (fall, rise).
        """
        bands = torch.einsum("dkls,bns->dbnlk", self.bands, x[..., 0])
        low, high = (
            embed(torch.cat([band, x[..., 1:]], -1))
            for embed, band in zip((self.embed_low, self.embed_high), bands, strict=True)
        )
        when, where, window = (
            self.embed_slot(self.slots[slots])[:, None],
            self.embed_node(self.nodes)[:, None],
            x.shape[2],
        )
        visible = (present | ~present.any(1, keepdim=True))[:, None, None]
        for layer in self.layers:
            needed = slice(self.forecast_nodes if layer is self.layers[-1] else None)
            low, high = layer(low, high, when, where, self.past[:window, :window], visible, needed)
        ahead = [slots[:, -1]]
        for _ in range(STEPS):
            ahead.append(self.following[ahead[-1]])
        when = self.embed_slot(self.slots[torch.stack(ahead[1:], 1)])[:, None]
        low, high = (
            centre(project.weight @ band) + project.bias[:, None]
            for centre, project, band in (
                (self.centre_low, self.low_ahead, low),
                (self.centre_high, self.high_ahead, high),
            )
        )
        streams = torch.stack(
            [self.fuse(low + when, (high + when).relu(), self.past[:STEPS, :STEPS]), low], -2
        )
        return torch.cat([self.returns(streams), self.trend(streams)], -1)


def multitask_loss(outputs: Tensor, returns: Tensor, signs: Tensor, low_band: Tensor) -> Tensor:
    """outputs [..., STEPS, 2, 3]; `returns` and their `signs` [..., STEPS], NaN where unknown.

    `low_band` is a matrix over the steps. A sign may lie anywhere from -1 to 1.
    """
    known = returns.isfinite().all(-1, keepdim=True)
    # Picking out the known rows would make a GPU stop to count them, so there they are masked.
    if known.is_cpu:
        outputs, returns, signs, known = (part[known[..., 0]] for part in (outputs, returns, signs, known))
    returns, rises = returns.where(known, 0), (1 + signs.where(known, 0)[..., None]) / 2
    errors = (outputs[..., 0] - torch.stack([returns, returns @ low_band.T], -1)).abs()
    leans = outputs[..., 2] - outputs[..., 1]
    trends = F.binary_cross_entropy_with_logits(leans, rises.expand_as(leans), reduction="none")
    return (errors + trends).where(known[..., None], 0).sum() / (STEPS * known.sum()).clamp(min=1)
