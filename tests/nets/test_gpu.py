"""No GPU is needed. A tensor on the meta device has no values, so anything that would wait for a GPU's fails."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from backtest.learning.neural.device import in_mixed_precision, seeded
from backtest.nets.recurrent import AdaptiveComputation
from backtest.nets.relative_attention import RelativeSelfAttention
from backtest.nets.stockformer import multitask_loss


def test_a_card_with_too_old_a_driver_is_left_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with seeded(3):
        drawn = torch.rand(2)
    assert torch.equal(drawn, torch.rand(2, generator=torch.Generator().manual_seed(3)))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_stay_in_float32_under_mixed_precision(monkeypatch, kind):
    embed, cells, seen = nn.Linear(3, 4), kind(4, 4, batch_first=True), []

    def forward(x):
        seen.append(x := embed(x))
        seen.append(x := cells(x)[0])
        return x

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cuda", True)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
        patch.setattr(cells, "flatten_parameters", lambda: None)
        in_mixed_precision(forward, torch.randn(2, 5, 3)).sum().backward()
    assert seen[0].dtype == torch.bfloat16
    assert torch.equal(seen[1], cells(seen[0].float())[0])
    assert embed.weight.grad.any()


def test_nothing_waits_for_a_value():
    with torch.device("meta"):
        returns = torch.zeros(5, 2)
        assert multitask_loss(torch.zeros(5, 2, 2, 3), returns, returns, torch.zeros(2, 2)).shape == ()
        assert AdaptiveComputation(3, 4, 3, 0.01)(torch.zeros(2, 2, 3)).shape == (2, 4)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_unknown_returns_add_nothing_to_the_loss(monkeypatch, on_cpu):
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu)
    with seeded(0):
        outputs, returns, band = torch.randn(5, 2, 2, 3, requires_grad=True), torch.randn(5, 2), torch.eye(2)
    returns[3:, 1] = torch.nan
    loss = multitask_loss(outputs, returns, returns.tanh(), band)
    assert torch.allclose(loss, multitask_loss(outputs[:3], returns[:3], returns[:3].tanh(), band))
    loss.backward()
    assert outputs.grad[:3].isfinite().all() and not outputs.grad[3:].any()


def test_the_gpus_paths_give_what_the_cpus_do(monkeypatch):
    with seeded(0):
        networks = RelativeSelfAttention(6, 5, 4, 16), AdaptiveComputation(5, 4, 6, 0.01)
        x = torch.randn(3, 6, 5)
    expected, widths, attend = [network(x) for network in networks], set(), F.scaled_dot_product_attention

    def measured(*parts, **options):
        widths.update(part.shape[-1] for part in parts)
        return attend(*parts, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", measured)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    for network, outputs in zip(networks, expected, strict=True):
        assert torch.allclose(network(x), outputs, atol=1e-6)
    assert widths == {40}
