"""DUET's masked attention as one operation, with its gradient: no [channels, channels] tensor is stored.

Arrays here have channels as their last axis, padded to whole registers, and one register of queries is
handled at a time.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn import functional as F

from backtest.jit import Array, inner_kernel, parallel_kernel
from backtest.lanes import LANES, Lanes, aligned, exp, if_less, larger, load, product, splat, sqrt, store
from backtest.nets.blocks import with_one


@inner_kernel
def write_mask(mask: Array, spectra: Array, start: int) -> None:
    """`mask[j]` between channel j and the register of channels from `start`."""
    own, last = spectra[:, start:], len(mask) - 1
    farthest = splat(1e-30)
    for j0 in range(0, len(mask), 4):
        j1, j2, j3 = min(j0 + 1, last), min(j0 + 2, last), min(j0 + 3, last)
        s0 = s1 = s2 = s3 = splat(0.0)
        for row in range(len(spectra)):
            x = load(own, row)
            d0, d1 = x - spectra[row, j0], x - spectra[row, j1]
            d2, d3 = x - spectra[row, j2], x - spectra[row, j3]
            s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
        for j, distance in ((j0, sqrt(s0)), (j1, sqrt(s1)), (j2, sqrt(s2)), (j3, sqrt(s3))):
            farthest = larger(farthest, distance)
            store(mask, j, distance)
    scale = 1.0 / farthest
    for j in range(len(mask)):
        store(mask, j, (farthest - load(mask, j)) * scale)


@inner_kernel
def _write_weights(weights: Array, query: Array, tokens: Array, mask: Array) -> Lanes:
    """One head's attention, not yet normalised. Returns the factor that normalises it."""
    product(weights, tokens[:, : len(mask)].T, query)
    highest = splat(-1e30)
    for j in range(len(mask)):
        score = if_less(0.0, load(mask, j), load(weights, j) * load(mask, j), -1e30)
        highest = larger(highest, score)
        store(weights, j, score)
    total = splat(0.0)
    for j in range(len(mask)):
        weight = exp(load(weights, j) - highest)
        total += weight
        store(weights, j, weight)
    return 1.0 / total


@inner_kernel
def attend(read: Array, queries: Array, tokens: Array, mask: Array, weights: Array) -> None:
    """All heads for one register of queries. `tokens` ends in a row of ones, and `weights` is scratch."""
    length = len(tokens) - 1
    for head in range(len(queries) // (length + 1)):
        scale = _write_weights(weights, queries[head * (length + 1) :], tokens, mask)
        product(read[head * length :], tokens[:length, : len(mask)], weights)
        for row in range(head * length, (head + 1) * length):
            store(read, row, load(read, row) * scale)


@inner_kernel
def _forward_one(read: Array, queries: Array, tokens: Array, spectra: Array, channels: int) -> None:
    mask, weights = aligned(channels, LANES), aligned(channels, LANES)
    for start in range(0, channels, LANES):
        write_mask(mask, spectra, start)
        attend(read[:, start:], queries[:, start:], tokens, mask, weights)


@inner_kernel
def _backward_one(
    to_queries: Array, to_tokens: Array, to_read: Array, queries: Array, tokens: Array, spectra: Array
) -> None:
    channels, length = to_tokens.shape
    mask, weights, to_scores = aligned(channels, LANES), aligned(channels, LANES), aligned(channels, LANES)
    sums = aligned(channels * length, LANES)  # the tokens' gradient, still apart by query lane
    sums[:] = 0
    for start in range(0, channels, LANES):
        write_mask(mask, spectra, start)
        for head in range(len(queries) // (length + 1)):
            query, upstream = queries[head * (length + 1) :, start:], to_read[head * length :, start:]
            scale = _write_weights(weights, query, tokens, mask)
            product(to_scores, tokens[:length, :channels].T, upstream)
            mean = splat(0.0)
            for j in range(channels):
                store(weights, j, load(weights, j) * scale)
                mean += load(weights, j) * load(to_scores, j)
            for j in range(channels):
                weight = load(weights, j)
                to_score = weight * (load(to_scores, j) - mean) * load(mask, j)
                store(to_scores, j, to_score)
                for row in range(length):
                    cell = j * length + row
                    through_read = load(sums, cell) + weight * load(upstream, row)
                    store(sums, cell, through_read + to_score * load(query, row))
            product(to_queries[head * (length + 1) :, start:], tokens[:, :channels], to_scores)
    for j in range(channels):
        for row in range(length):
            total = np.float32(0)
            for lane in range(LANES):
                total += sums[j * length + row, lane]
            to_tokens[j, row] = total


@parallel_kernel
def _forward(read: Array, queries: Array, tokens: Array, spectra: Array, channels: int) -> None:
    for n in prange(len(read)):
        _forward_one(read[n], queries[n], tokens[n], spectra[n], channels)


@parallel_kernel
def _backward(
    to_queries: Array, to_tokens: Array, to_read: Array, queries: Array, tokens: Array, spectra: Array
) -> None:
    for n in prange(len(to_read)):
        _backward_one(to_queries[n], to_tokens[n], to_read[n], queries[n], tokens[n], spectra[n])


def _to_lanes(x: Tensor) -> Tensor:  # [batch, channels, ...] -> [batch, rows, padded channels]
    return F.pad(x.detach().flatten(2).mT, (0, -x.shape[1] % LANES)).contiguous()


def _from_lanes(x: Tensor, channels: int, heads: int) -> Tensor:
    return x[..., :channels].mT.unflatten(-1, (heads, -1))


class _MaskedAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, tokens: Tensor, spectra: Tensor) -> Tensor:
        batch, channels, heads, _ = queries.shape
        inputs = [_to_lanes(x) for x in (queries, with_one(tokens), spectra)]
        context.save_for_backward(*inputs)
        read = tokens.new_empty(batch, heads * tokens.shape[2], inputs[0].shape[2])
        _forward(read.numpy(), inputs[0].numpy(), inputs[1].numpy(), inputs[2].numpy(), channels)
        return _from_lanes(read, channels, heads)

    @staticmethod
    def backward(context: Any, *to_outputs: Tensor) -> tuple[Tensor, Tensor, None]:
        (to_read,), inputs = to_outputs, context.saved_tensors
        batch, channels, heads, length = to_read.shape
        to_queries = torch.empty_like(inputs[0])
        to_tokens = to_read.new_empty(batch, channels, length)
        _backward(*(x.numpy() for x in (to_queries, to_tokens, _to_lanes(to_read), *inputs)))
        return _from_lanes(to_queries, channels, heads), to_tokens, None


def fused_attention(queries: Tensor, tokens: Tensor, spectra: Tensor) -> Tensor:
    """Equal to `nets.duet_block.masked_attention`, for float32 on the CPU."""
    return _MaskedAttention.apply(queries, tokens, spectra)
