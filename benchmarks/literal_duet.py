"""DUET ported word for word, with no algebraic shortcut, on the weights of a `DuetNet`.

It is the baseline for speed, and the tests' independent statement of what the network computes.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.blocks import gelu, norm
from backtest.nets.duet_block import DuetBlock
from backtest.nets.relative_attention import RelativeCrossAttention


def make_literal(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if isinstance(module, DuetBlock):
            module.forward = partial(duet_block, module)
        elif isinstance(module, RelativeCrossAttention):
            module.forward = partial(relative_cross_attention, module)
    return network


def duet_block(block: DuetBlock, window: Tensor) -> Tensor:
    experts, attention, length = block.experts, block.attention, block.length
    x = window.reshape(len(window), length, -1).mT

    logits = experts.gate(x)
    if block.training:
        logits = logits + torch.randn_like(logits) * F.softplus(experts.noise(x))
    best, chosen = logits.topk(experts.top)
    gates = torch.zeros_like(logits).scatter(-1, chosen, best.softmax(-1))
    hidden = F.softplus(experts.first(x)).unflatten(-1, (experts.count, length))
    second = experts.second.unflatten(1, (experts.count, length))
    outputs = torch.einsum("bcei,oei->bceo", hidden, second) + experts.second_bias.T
    tokens = norm((gates[..., None] * outputs).sum(2) + experts.skip(x))

    amplitudes = torch.fft.fft(x.detach(), 2 ** math.ceil(math.log2(length))).abs()
    distances = torch.cdist(amplitudes, amplitudes, compute_mode="donot_use_mm_for_euclid_dist")
    mask = (1 - distances / distances.amax(-1, keepdim=True).clamp(min=1e-30))[:, None]

    query, key, value = (
        layer(tokens).unflatten(-1, (attention.heads, -1)).transpose(1, 2)
        for layer in (attention.query, attention.key, attention.value)
    )
    scores = (mask * (query @ key.mT) / math.sqrt(attention.key_width)).masked_fill(mask == 0, -math.inf)
    fused = norm(tokens + attention.output((scores.softmax(-1) @ value).transpose(1, 2).flatten(2)))

    layers = block.feed_forward
    heads = zip(fused.chunk(attention.heads, -1), layers.expand, layers.contract, strict=True)
    fed = torch.cat([contract(gelu(expand(part))) for part, expand, contract in heads], -1)
    return norm(fused + fed).mT.reshape(window.shape)


def relative_cross_attention(layer: RelativeCrossAttention, x: Tensor, context: Tensor) -> Tensor:
    def heads(tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (layer.heads, -1)).transpose(1, 2)

    context = layer.context(context)
    likeness = context @ x.mT
    query, key, value = heads(layer.query(x)), heads(layer.key(context)), heads(layer.value(context))
    key_bias = heads(layer.key_bias(layer.key_relation(likeness).tanh()))
    value_bias = heads(layer.value_bias(layer.value_relation(likeness).tanh()))
    u, v = layer.u.transpose(0, 1), layer.v.transpose(0, 1)
    scores = (query + u) @ key.mT + (query + v) @ key_bias.mT + (key * key_bias).sum(-1)[:, :, None]
    outputs = ((scores / math.sqrt(layer.key_width)).softmax(-1) @ (value + value_bias)).transpose(1, 2)
    shares = layer.pool_scores(layer.pool_hidden(outputs.flatten(2)).tanh()).softmax(-1)
    return x + layer.output((shares[..., None] * outputs).sum(2))
