"""A whole DUET block as one operation for inference, with each window kept in the processor's cache."""

from functools import partial

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from backtest.accelerate.attention import attend, fused_attention, write_mask
from backtest.jit import Array, inner_kernel, parallel_kernel
from backtest.lanes import (
    LANES,
    aligned,
    exp,
    if_less,
    larger,
    load,
    product,
    sigmoid,
    softplus,
    splat,
    sqrt,
    store,
)
from backtest.nets.blocks import EPSILON, GELU_SLOPE, affine
from backtest.nets.duet_block import DuetBlock, masked_attention


def fuse_blocks(network: nn.Module) -> None:
    """Swap the fused operations into every DUET block of a network on the CPU. Its weights stay as they are."""
    for block in network.modules():
        if isinstance(block, DuetBlock):
            block.attention.attend = fused_attention
            block.forward = partial(_forward, block)  # type: ignore[method-assign]


def unfuse_blocks(network: nn.Module) -> None:
    for block in network.modules():
        if isinstance(block, DuetBlock):
            block.attention.attend = masked_attention
            vars(block).pop("forward", None)


def _forward(block: DuetBlock, x: Tensor) -> Tensor:
    if block.training or torch.is_grad_enabled():
        return DuetBlock.forward(block, x)
    experts = block.experts
    by_expert = (experts.count, block.length)
    second = torch.cat([experts.second.unflatten(1, by_expert), experts.second_bias[..., None]], -1)
    matrices = (  # each has its bias as the last column, so every tile that it multiplies ends in a row of ones
        block.basis,
        affine(experts.gate),
        affine(experts.first).unflatten(0, by_expert),
        second.transpose(0, 1),
        affine(experts.skip),
        *block.attention.folded(),
        *block.feed_forward.matrices(),
    )
    windows = x.reshape(len(x), block.length, -1).contiguous()
    out = torch.empty_like(windows)
    weights = tuple(matrix.contiguous().numpy() for matrix in matrices)
    _run(out.numpy(), windows.numpy(), experts.top, *weights)
    return out.view(x.shape)


@parallel_kernel
def _run(
    out: Array,
    windows: Array,
    top: int,
    basis: Array,
    gate: Array,
    first: Array,
    second: Array,
    skip: Array,
    to_query: Array,
    to_output: Array,
    expand: Array,
    contract: Array,
) -> None:
    for n in prange(len(windows)):
        x = _padded(windows[n])
        tokens = _experts(x, windows.shape[2], gate, first, second, skip, top)
        _fuse(out[n], tokens, _spectra(x, basis), to_query, to_output, expand, contract)


@inner_kernel
def _ending_in_ones(rows: int, columns: int) -> Array:
    tile = aligned(rows + 1, columns)
    for column in range(columns):
        tile[rows, column] = 1
    return tile


@inner_kernel
def _padded(window: Array) -> Array:
    length, channels = window.shape
    x = _ending_in_ones(length, -(-channels // LANES) * LANES)
    for row in range(length):
        store(x[:, x.shape[1] - LANES :], row, splat(0.0))
        for channel in range(channels):
            x[row, channel] = window[row, channel]
    return x


@inner_kernel
def _spectra(x: Array, basis: Array) -> Array:
    bins = len(basis) // 2
    spectra, parts = aligned(bins, x.shape[1]), aligned(2 * bins, LANES)
    for start in range(0, x.shape[1], LANES):
        product(parts, basis, x[:, start:])
        for row in range(bins):
            real, imaginary = load(parts, row), load(parts, bins + row)
            store(spectra[:, start:], row, sqrt(real * real + imaginary * imaginary))
    return spectra


@inner_kernel
def _write_shares(shares: Array, logits: Array, top: int) -> None:
    """A softmax over the `top` logits, and zero for the rest."""
    highest, total = load(logits, 0), splat(0.0)
    for expert in range(len(logits)):
        highest = larger(highest, load(logits, expert))
    for expert in range(len(logits)):
        own, rank = load(logits, expert), splat(0.0)
        for other in range(len(logits)):
            rank = if_less(own, load(logits, other), rank + 1.0, rank)
        store(shares, expert, if_less(rank, top, exp(own - highest), 0.0))
        total += load(shares, expert)
    for expert in range(len(logits)):
        store(shares, expert, load(shares, expert) / total)


@inner_kernel
def _experts(
    x: Array, channels: int, gate: Array, first: Array, second: Array, skip: Array, top: int
) -> Array:
    """Each expert runs on only the channels that chose it, packed into full registers."""
    length, count = len(skip), len(gate)
    tokens, shares = _ending_in_ones(length, x.shape[1]), aligned(count, x.shape[1])
    logits = aligned(count, LANES)
    packed, hidden = _ending_in_ones(length, LANES), _ending_in_ones(length, LANES)
    result, mixed = aligned(length, LANES), aligned(length, x.shape[1])
    for start in range(0, channels, LANES):
        product(logits, gate, x[:, start:])
        _write_shares(shares[:, start:], logits, top)
        product(tokens[:, start:], skip, x[:, start:])
    mixed[:] = 0
    packed[:length] = 0
    chosen = np.empty(channels, np.uint32)
    for expert in range(count):
        size = 0
        for channel in range(channels):
            chosen[size] = channel
            size += shares[expert, channel] > 0
        for start in range(0, size, LANES):
            group = chosen[start : min(start + LANES, size)]
            for lane, channel in enumerate(group):
                for row in range(length):
                    packed[row, lane] = x[row, channel]
            product(hidden, first[expert], packed)
            for row in range(length):
                store(hidden, row, softplus(load(hidden, row)))
            product(result, second[expert], hidden)
            for lane, channel in enumerate(group):
                share = shares[expert, channel]
                for row in range(length):
                    mixed[row, channel] += share * result[row, lane]
    for start in range(0, channels, LANES):
        _add_and_norm(tokens[:, start:], mixed[:, start:], length)
    return tokens


@inner_kernel
def _add_and_norm(tile: Array, other: Array, length: int) -> None:
    mean, variance = splat(0.0), splat(0.0)
    for row in range(length):
        store(tile, row, load(tile, row) + load(other, row))
        mean += load(tile, row)
    mean = mean / length
    for row in range(length):
        centred = load(tile, row) - mean
        variance += centred * centred
    scale = 1.0 / sqrt(variance / length + EPSILON)
    for row in range(length):
        store(tile, row, (load(tile, row) - mean) * scale)


@inner_kernel
def _fuse(
    out: Array,
    tokens: Array,
    spectra: Array,
    to_query: Array,
    to_output: Array,
    expand: Array,
    contract: Array,
) -> None:
    """Masked attention, and then the feed-forward layer."""
    length, channels = out.shape
    mask, weights, queries = aligned(channels, LANES), aligned(channels, LANES), aligned(len(to_query), LANES)
    read, hidden = _ending_in_ones(to_output.shape[1] - 1, LANES), _ending_in_ones(len(expand), LANES)
    fused, result = _ending_in_ones(length, LANES), aligned(length, LANES)
    for start in range(0, channels, LANES):
        write_mask(mask, spectra, start)
        product(queries, to_query, tokens[:, start:])
        attend(read, queries, tokens, mask, weights)
        product(fused, to_output, read)
        _add_and_norm(fused, tokens[:, start:], length)
        product(hidden, expand, fused)
        for row in range(len(expand)):
            store(hidden, row, load(hidden, row) * sigmoid(GELU_SLOPE * load(hidden, row)))
        product(result, contract, hidden)
        _add_and_norm(result, fused, length)
        for row in range(length):
            for lane in range(min(LANES, channels - start)):
                out[row, start + lane] = result[row, lane]
