"""Relative attention, with its heads merged by learned pooling."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backtest.nets.blocks import Pool, affine, gelu, uniform, with_one


def _output_layers(key_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(key_width, 4 * width), nn.LeakyReLU(), nn.Linear(4 * width, width))


class RelativeSelfAttention(nn.Module):
    """Scores are as in `RelativeCrossAttention`, but a GELU on queries and keys rules out its folding."""

    def __init__(self, tokens: int, width: int, heads: int, key_width: int) -> None:
        super().__init__()
        self.heads, self.key_width, inner = heads, key_width, heads * key_width
        self.project, self.relations = nn.Linear(width, 3 * inner), nn.Linear(tokens, 2 * width)
        self.key_bias, self.value_bias = nn.Linear(width, inner), nn.Linear(width, inner)
        self.u, self.v = (uniform(tokens, heads, key_width, fan_in=key_width) for _ in range(2))
        self.pool, self.output = Pool(heads, key_width, width), _output_layers(key_width, width)

    def forward(self, x: Tensor) -> Tensor:  # [batch, n, width]; the caller normalises the result
        by_head = (self.heads, self.key_width)
        query, key, value = self.project(x).unflatten(-1, (3, *by_head)).unbind(2)
        query, key = gelu(query), gelu(key)
        # The likeness of tokens, x xᵀ, is never formed: x (xᵀ W) is the same.
        of_keys, of_values = (x @ (x.mT @ self.relations.weight.T) + self.relations.bias).tanh().chunk(2, -1)
        key_bias, value_bias = (
            self.key_bias(of_keys).unflatten(-1, by_head),
            self.value_bias(of_values).unflatten(-1, by_head),
        )
        # All three terms of the score as one product, so that attention is one fused operation.
        queries = F.pad(torch.cat([query + self.u, query + self.v], -1), (0, 1), value=1.0)
        keys = torch.cat([key, key_bias, (key * key_bias).sum(-1, keepdim=True)], -1)
        # On a GPU, that needs a width that is a multiple of eight. Zeros change no score.
        if not x.is_cpu:
            queries, keys = (F.pad(part, (0, -part.shape[-1] % 8)) for part in (queries, keys))
        values = F.pad(value + value_bias, (0, keys.shape[-1] - self.key_width))
        read = F.scaled_dot_product_attention(
            queries.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2), scale=self.key_width**-0.5
        )
        return x + self.output(self.pool(read[..., : self.key_width].transpose(1, 2)))


class RelativeCrossAttention(nn.Module):
    """`tokens` queries of `width` read a context. The caller normalises the result.

    Per head, score_ij = ((q_i + u_i)·k_j + (q_i + v_i)·b_j + k_j·b_j) / √key_width, where the bias b_j comes
    from how alike context token j is to the queries. Keys, values and biases are linear in vectors far
    narrower than a head, so their projections are applied to the few queries and results, not to the context.
    """

    def __init__(self, tokens: int, width: int, heads: int, key_width: int) -> None:
        super().__init__()
        self.heads, self.key_width = heads, key_width
        inner = heads * key_width
        self.context = nn.Linear(width, width)
        self.key_relation, self.value_relation = (nn.Linear(tokens, width) for _ in range(2))
        self.query, self.key, self.value, self.key_bias, self.value_bias = (
            nn.Linear(width, inner) for _ in range(5)
        )
        self.u, self.v = (uniform(tokens, heads, key_width, fan_in=key_width) for _ in range(2))
        self.pool_hidden, self.pool_scores = nn.Linear(inner, 4 * key_width), nn.Linear(4 * key_width, heads)
        self.output = _output_layers(key_width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:  # [batch, n, width], [batch, m, width]
        context = self.context(context)
        likeness = context @ x.mT  # [batch, m, n]
        attention = self._scores(x, with_one(context), with_one(self.key_relation(likeness).tanh())).softmax(
            -1
        )
        sources = torch.cat([with_one(context), with_one(self.value_relation(likeness).tanh())], -1)
        read = torch.einsum("bnhm,bmf->bnhf", attention, sources)
        return x + self.output(self._pool(read))

    def _per_head(self, layer: nn.Linear) -> Tensor:
        return affine(layer).unflatten(0, (self.heads, self.key_width))  # [heads, key_width, width + 1]

    def _scores(self, x: Tensor, context: Tensor, relation: Tensor) -> Tensor:
        key, key_bias = self._per_head(self.key), self._per_head(self.key_bias)
        query = self.query(x).unflatten(-1, (self.heads, self.key_width))
        to_context = torch.einsum("bnhk,hkf->bnhf", query + self.u, key)
        to_relation = torch.einsum("bnhk,hkf->bnhf", query + self.v, key_bias)
        to_both = torch.cat([to_context, to_relation], -1)
        scores = torch.einsum("bnhf,bmf->bnhm", to_both, torch.cat([context, relation], -1))
        paired = torch.einsum("bmf,hfg->bmhg", context, key.mT @ key_bias)
        return (scores + torch.einsum("bmhg,bmg->bhm", paired, relation)[:, None]) * self.key_width**-0.5

    def _pool(self, read: Tensor) -> Tensor:  # [batch, n, heads, sources] -> [batch, n, key_width]
        value = torch.cat([self._per_head(self.value), self._per_head(self.value_bias)], -1)
        to_hidden = torch.einsum("ohk,hkf->hfo", self.pool_hidden.weight.unflatten(1, value.shape[:2]), value)
        hidden = read.flatten(2) @ to_hidden.flatten(0, 1) + self.pool_hidden.bias
        shares = self.pool_scores(hidden.tanh()).softmax(-1)
        return (shares[..., None] * read).flatten(2) @ value.mT.flatten(0, 1)
