"""Relative cross-attention, with its heads merged by learned pooling."""

import torch
from torch import Tensor, nn

from backtest.nets.blocks import affine, uniform, with_one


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
        self.output = nn.Sequential(
            nn.Linear(key_width, 4 * width), nn.LeakyReLU(), nn.Linear(4 * width, width)
        )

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
