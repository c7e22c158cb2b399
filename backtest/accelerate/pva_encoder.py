"""PVA's encoder for inference: weights packed once, attention as one kernel, and products in any precision."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from backtest.accelerate.packed import pack_linears
from backtest.jit import Array, kernel
from backtest.lanes import LANES, aligned, exp, larger, load, product, splat, store
from backtest.nets.pva import PvaEncoder


def fast_encoder(encoder: PvaEncoder, precision: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Of the weights as they are now. Sums and norms stay in float32, which cuts bfloat16's error to a third."""
    fast: Any = deepcopy(encoder).requires_grad_(False)
    first, *rest = fast.layers
    # The first projection is linear in the features, which are far fewer than a token is wide.
    folded, offsets = (
        first.project.weight @ fast.embed.weight,
        first.project(fast.positions + fast.embed.bias),
    )
    pack_linears(fast.layers, precision)
    for layer in fast.layers if offsets.is_cpu else ():
        layer.attend = partial(_attend, layer.heads)

    def encode(windows: Tensor) -> Tensor:
        tokens = first.mix(fast.embed(windows) + fast.positions, F.linear(windows, folded).add_(offsets))
        for layer in rest:
            tokens = layer(tokens)
        return fast.pool(tokens)

    return encode


def _attend(heads: int, projected: Tensor) -> Tensor:
    parts = projected.float().unflatten(-1, (3, heads, -1))
    read = parts.new_empty(parts[:, :, 0].shape)
    _attend_all(read.numpy(), parts.numpy())
    return read.flatten(2)


@kernel
def _attend_all(read: Array, parts: Array) -> None:
    """`parts` is [windows, length, query key value, heads, width]. Queries go along the lanes."""
    windows, length, _, heads, width = parts.shape
    keys, values = aligned(length, width), aligned(length, width)
    queries, weights, sums = aligned(width, LANES), aligned(length, LANES), aligned(width, LANES)
    queries[:], scale = 0, np.float32(width**-0.5)
    for window in range(windows):
        for head in range(heads):
            for row in range(length):  # in place they would lie 3 KB apart, and evict each other
                for column in range(width):
                    keys[row, column] = parts[window, row, 1, head, column] * scale
                    values[row, column] = parts[window, row, 2, head, column]
            for start in range(0, length, LANES):
                for lane in range(min(LANES, length - start)):
                    for column in range(width):
                        queries[column, lane] = parts[window, start + lane, 0, head, column]
                product(weights, keys, queries)
                highest, total = splat(-1e30), splat(0.0)
                for row in range(length):
                    highest = larger(highest, load(weights, row))
                for row in range(length):
                    weight = exp(load(weights, row) - highest)
                    total += weight
                    store(weights, row, weight)
                product(sums, values.T, weights)
                share = 1.0 / total
                for column in range(width):
                    store(sums, column, load(sums, column) * share)
                for lane in range(min(LANES, length - start)):
                    for column in range(width):
                        read[window, start + lane, head, column] = sums[column, lane]
