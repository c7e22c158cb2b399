"""Stockformer for inference: its attention's matrices folded once, and its layers packed."""

from copy import deepcopy
from functools import partial

from backtest.accelerate.packed import Packed, pack_linears
from backtest.nets.stockformer import Attention, StockformerNet, read_through


def fast_stockformer(network: StockformerNet) -> StockformerNet:
    """Of the weights as they are now."""
    fast = deepcopy(network).requires_grad_(False)
    for module in fast.layers.modules():
        if isinstance(module, Attention):
            ask, tell = (Packed(*layer) for layer in module.folded())
            vars(module)["read"] = partial(read_through, ask, tell)
    for part in (fast.layers, fast.embed_low, fast.embed_high):
        pack_linears(part)
    return fast
