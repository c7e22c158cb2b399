"""PVA's encoder and Stockformer as plain eager PyTorch would have them, on the weights of ours.

They are the baselines for speed, and the tests' independent statement of what the networks compute.
"""

import math
from copy import deepcopy
from functools import partial

from torch import nn

from backtest.nets.stockformer import Attention

_TORCH_NAMES = {
    "project.": "self_attn.in_proj_",
    "merge.": "self_attn.out_proj.",
    "expand.": "linear1.",
    "contract.": "linear2.",
    "first_norm.": "norm1.",
    "second_norm.": "norm2.",
}


def plain_pva(encoder):
    plain, first = deepcopy(encoder), encoder.layers[0]
    layer = nn.TransformerEncoderLayer(
        first.merge.in_features, first.heads, first.expand.out_features, batch_first=True
    )
    plain.layers = nn.TransformerEncoder(layer, len(encoder.layers), enable_nested_tensor=False)
    weights = encoder.layers.state_dict()
    plain.layers.layers.load_state_dict(
        {
            name.replace(ours, theirs): x
            for name, x in weights.items()
            for ours, theirs in _TORCH_NAMES.items()
            if ours in name
        }
    )
    return plain.eval()


def plain_stockformer(network):
    network.forecast_nodes = None
    for module in network.modules():
        if isinstance(module, Attention):
            module.read = partial(_read, module)
    return network.eval()


def _read(layer, x, context, allowed):
    scores = layer.query(x) @ layer.key(context).mT / math.sqrt(x.shape[-1])
    return layer.output(scores.masked_fill(~allowed, -math.inf).softmax(-1) @ layer.value(context))
