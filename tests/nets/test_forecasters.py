from copy import deepcopy

import numpy as np
import pytest
import pywt
import torch

from backtest.nets.pva import PvaEncoder
from backtest.nets.stockformer import CausalConvolution, Graphs, StockformerNet, multitask_loss
from backtest.nets.wavelets import legendre_bands, legendre_filters, sym2_bands
from benchmarks.plain_forecasters import plain_pva, plain_stockformer
from tests.learning.small import awake


@pytest.mark.parametrize("length", [2, 7, 20])
def test_the_bands_are_pywavelets_own(length):
    series = np.random.default_rng(0).standard_normal(length)
    slow, fast = pywt.dwt(series, "sym2")
    expected = [pywt.idwt(slow, None, "sym2")[:length], pywt.idwt(None, fast, "sym2")[:length]]
    assert np.allclose(sym2_bands(length)[:, 0].numpy() @ series, expected, atol=1e-6)


def test_legendre_filters_are_tame_and_look_only_back():
    filters = legendre_filters(10, 24, constant=True)
    assert torch.allclose(filters.norm(dim=1), torch.ones(10))
    assert (filters @ filters.T - torch.eye(10)).abs().max() < 0.3  # a grid of 24 is too coarse for less
    assert not legendre_bands(30, 10, constant=False).triu(1).any()


def test_the_convolution_is_causal_and_dilated():
    x = torch.randn(1, 1, 8, 16, requires_grad=True)
    CausalConvolution(16, 2, 0)(x)[0, 0, 5].sum().backward()
    assert x.grad[0, 0].any(1).nonzero().flatten().tolist() == [3, 5]


def stockformer(bands, shuffle):
    torch.manual_seed(0)
    graphs = Graphs(bands, torch.randn(5, 8), torch.randn(4, 8), torch.tensor([1, 2, 3, 0]))
    inputs = torch.randn(3, 5, 10, 3), torch.randint(4, (3, 10)), torch.tensor([[True] * 4 + [False]] * 3)
    return awake(StockformerNet(2, 8, 2, 0.2, shuffle, graphs)), inputs


@pytest.mark.parametrize(
    ("bands", "shuffle"), [(sym2_bands(10), False), (legendre_bands(10, 4, False), True)]
)
def test_stockformer_equals_its_plain_form_and_trains_every_part(bands, shuffle):
    network, inputs = stockformer(bands, shuffle)
    torch.testing.assert_close(network.eval()(*inputs), plain_stockformer(deepcopy(network))(*inputs))
    returns = torch.randn(3, 5, 2).index_fill(1, torch.tensor([4]), torch.nan)
    multitask_loss(network.train()(*inputs), returns, returns.sign(), sym2_bands(2)[0, 0]).backward()
    assert [
        name
        for name, weights in network.named_parameters()
        if weights.grad is None or not weights.grad.abs().sum() > 0
    ] == []


def test_skipping_the_other_nodes_changes_nothing():
    network, inputs = stockformer(sym2_bands(10), False)
    every = network.eval()(*inputs)
    network.forecast_nodes = 1
    torch.testing.assert_close(network(*inputs), every[:, :1])


def test_only_a_symbol_that_is_present_influences_the_others():
    network, (x, slots, present) = stockformer(sym2_bands(10), False)
    before = network.eval()(x, slots, present)[:, 0]
    absent, there = (
        network(x.index_fill(1, torch.tensor([node]), 3.0), slots, present)[:, 0] for node in (4, 3)
    )
    assert torch.equal(before, absent)
    assert not torch.allclose(before, there)


def test_pvas_encoder_is_torchs_transformer_at_the_specifications_size():
    encoder = PvaEncoder(13, 100, 256, 8, 4, 1024, 0.1).eval()
    windows = torch.randn(2, 100, 13)
    assert round(sum(weights.numel() for weights in encoder.parameters()), -4) == 3_160_000
    with torch.no_grad():
        torch.testing.assert_close(encoder(windows), plain_pva(encoder)(windows), atol=1e-4, rtol=0)
