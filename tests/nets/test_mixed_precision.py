"""Every built-in network under CUDA's rules of mixed precision, acted out on the CPU."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from backtest.learning.model import ModelSpec
from backtest.learning.neural import device
from backtest.strategies import BUILT_IN, built_in
from tests.learning.small import PVA, awake
from tests.test_contract import NETWORKS

BUILT_INS = {name: one for name, one in NETWORKS.items() if one[0] in BUILT_IN}
# What ATen/autocast_mode.h lists for CUDA, of the operations that these networks could use.
WIDENED = {"exp", "expm1", "log", "log1p", "pow", "__pow__", "reciprocal", "rsqrt", "softplus", "layer_norm"}
WIDENED |= {"group_norm", "softmax", "log_softmax", "logsumexp", "sum", "prod", "cumsum", "cumprod", "norm"}
NARROWED = {"einsum", "mv", "lstm_cell", "gru_cell", "rnn_tanh_cell"}


class AsOnCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, given = getattr(function, "__name__", ""), (arguments, options or {})
        if name.startswith("fft_"):  # the CPU's autocast widens their input, and CUDA's does not
            assert arguments[0].dtype != torch.bfloat16
        if name in WIDENED | NARROWED and torch.is_autocast_enabled("cpu"):
            dtype = torch.float32 if name in WIDENED else torch.bfloat16
            given = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, given)
        return function(*given[0], **given[1])


def as_on_cuda(function, windows):
    with torch.autocast("cpu", torch.bfloat16), device._RecurrentInFloat32(), AsOnCuda():
        return function(windows).float()


@pytest.mark.parametrize("name", BUILT_INS)
def test_a_network_trains_and_forecasts_in_mixed_precision(name):
    kind, params = BUILT_INS[name]
    shape = (4, 9) if kind.endswith("panel") else (9,)
    with device.seeded(0):
        model = built_in(kind)(**params).make_model(ModelSpec(shape, 0, "cpu"))
        model = model.portable() if kind == "duet" else model  # its fused blocks are the CPU's alone
        network, features = awake(model.network), torch.rand(model.window + 3, *shape) / 2
        windows = features.unfold(0, model.window, 1).movedim(-1, 1)
        optimiser = torch.optim.Adam(network.train().parameters(), 1e-4)
        for _ in range(2):
            as_on_cuda(model.forward, windows).square().mean().backward()
            optimiser.step()
    state = [x for x in network.eval().state_dict().values() if x.is_floating_point()]
    assert all(x.dtype != torch.bfloat16 and not x.isnan().any() for x in state)
    with torch.no_grad():
        rough, exact = as_on_cuda(model.forward, windows), model.forward(windows)
    assert exact.dtype == torch.float32
    assert (rough - exact).abs().median() < 0.1 * exact.abs().mean()  # rounding may pick another expert


def test_pvas_encoder_reconstructs_in_mixed_precision():
    model = built_in("pva")(**PVA).make_model(ModelSpec((9,), 0, "cpu"))
    tokens = as_on_cuda(model.network.train().tokens, torch.ones(4, model.window, 9))
    tokens.square().sum().backward()
    assert tokens.isfinite().all()
