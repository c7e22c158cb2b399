"""Small parts that the networks share."""

from typing import Annotated, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

Layer = TypeVar("Layer", bound=nn.Module)
Dropout = Annotated[float, Field(ge=0, lt=1)]
EPSILON = 1e-5
GELU_SLOPE = 1.702
_SHORTCUT_GAIN = 10  # Adam moves a weight by about the learning rate a step, and these have far to go
_HALF_GAIN_AGE = 2  # bars


def norm(x: Tensor) -> Tensor:
    """Standardise each token, with no learned scale or shift."""
    return F.layer_norm(x, x.shape[-1:], eps=EPSILON)


def gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(GELU_SLOPE * x)


def with_one(x: Tensor) -> Tensor:
    """Append a constant 1 to each token, so that a bias becomes a column of a matrix."""
    return torch.cat([x, x.new_ones(*x.shape[:-1], 1)], -1)


def affine(layer: nn.Linear) -> Tensor:
    """The layer as one matrix [outputs, inputs + 1], for tokens `with_one`."""
    return torch.cat([layer.weight, layer.bias[:, None]], 1)


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """Initial weights as `nn.Linear` draws them."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def top_shares(logits: Tensor, top: int) -> Tensor:
    """A softmax over the `top` logits of each row, and zero for the rest."""
    best, chosen = logits.topk(top, sorted=False)
    shares = best.softmax(-1)  # which autocast may widen
    return shares.new_zeros(logits.shape).scatter(-1, chosen, shares)


def action_layer() -> nn.Linear:
    """To the logits of a side's volume, target and stop. Adam would need 10,000 steps to find their usual level."""
    layer = nn.Linear(3, 3)
    with torch.no_grad():
        layer.bias.copy_(torch.tensor([0.8, 0.02, 0.02]).logit())
    return layer


class Pool(nn.Module):
    """Merges several views of a token by learned weights."""

    def __init__(self, views: int, width: int, hidden: int) -> None:
        super().__init__()
        self.scores = nn.Sequential(nn.Linear(views * width, hidden), nn.Tanh(), nn.Linear(hidden, views))

    def forward(self, x: Tensor) -> Tensor:  # [..., views, width] -> [..., width]
        return (self.scores(x.flatten(-2)).softmax(-1)[..., None] * x).sum(-2)


class RunningNorm(nn.Module):
    """Batch normalisation by running statistics, in training too, and frozen in evaluation.

    A batch's own statistics would let the later bars of a sequence reach the earlier ones.
    """

    mean: Tensor
    variance: Tensor
    seen: Tensor

    def __init__(self, *shape: int, span: int = 10_000) -> None:
        super().__init__()
        self.span = span
        self.scale, self.shift = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self._learn(x.detach().reshape(-1, *self.mean.shape).to(self.mean.dtype))
        gain = self.scale * torch.rsqrt(self.variance + EPSILON)
        return (x - self.mean) * gain + self.shift

    def _learn(self, samples: Tensor) -> None:
        self.seen += len(samples)
        rate = (len(samples) / self.seen.clamp(max=self.span)).clamp(max=1)
        self.mean.lerp_(samples.mean(0), rate)
        self.variance.lerp_((samples - self.mean).square().mean(0), rate)


class Centre(nn.Module):
    """Subtracts a running mean. What all windows share would otherwise saturate the layers that follow."""

    mean: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self.get_buffer("batches").add_(1)
            mean = x.detach().flatten(0, -2).to(self.mean.dtype).mean(0)  # autocast leaves `lerp_` alone
            self.mean.lerp_(mean, (1 / self.get_buffer("batches")).clamp(min=0.02))
        return x - self.mean


class Shortcut(nn.Linear):
    """From the account straight to the action's logits. Through the layers between, it is learned only by luck."""

    def __init__(self, account_size: int) -> None:
        super().__init__(account_size, 6, bias=False)
        at_zero(self)

    def forward(self, account: Tensor) -> Tensor:
        return _SHORTCUT_GAIN * super().forward(account)


def window_norm(window: int, features: int) -> RunningNorm:
    """For windows with the newest bar first. Its gains start out fading with age, and are then learned.

    With equal gains, a weak signal in the newest bars is lost among a thousand inputs of noise.
    """
    layer = RunningNorm(window, features)
    with torch.no_grad():
        layer.scale.div_(1 + torch.arange(window)[:, None] / _HALF_GAIN_AGE)
    return layer


def at_zero(layer: Layer) -> Layer:
    """A last layer that starts with no opinion. A random one would be larger than any that prices can teach."""
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


class Residual(nn.Module):
    """Two normalised layers beside a normalised linear skip, for `tokens` tokens of `width`."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.first, self.second, self.skip = (
            nn.Sequential(nn.Linear(width, width), RunningNorm(tokens, width)) for _ in range(3)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.second(gelu(self.first(x))) + self.skip(x)


class MultiHeadFeedForward(nn.Module):
    """A feed-forward layer in which each head sees only its own slice of the token."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        slices = [len(part) for part in torch.arange(width).chunk(heads)]
        self.expand = nn.ModuleList(nn.Linear(size, 4 * size) for size in slices)
        self.contract = nn.ModuleList(nn.Linear(4 * size, size) for size in slices)

    def matrices(self) -> tuple[Tensor, Tensor]:
        """Both layers as block-diagonal `affine` matrices: one product is faster than one for each head."""
        return _block_diagonal(self.expand), _block_diagonal(self.contract)

    def forward(self, x: Tensor) -> Tensor:
        expand, contract = self.matrices()
        hidden = gelu(F.linear(x, expand[:, :-1], expand[:, -1]))
        return norm(x + F.linear(hidden, contract[:, :-1], contract[:, -1]))


def _block_diagonal(layers: nn.ModuleList) -> Tensor:
    weights = torch.block_diag(*(layer.get_parameter("weight") for layer in layers))
    return torch.cat([weights, torch.cat([layer.get_parameter("bias") for layer in layers])[:, None]], 1)
