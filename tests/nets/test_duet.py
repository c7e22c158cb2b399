from copy import deepcopy

import pytest
import torch

from backtest.accelerate.duet_block import fuse_blocks
from backtest.nets.duet import DuetNet, DuetSizes
from benchmarks.literal_duet import make_literal
from tests.learning.small import awake


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return awake(DuetNet(120, 9, 12, DuetSizes())).eval()


def whole_pass(network, windows, account):
    latents, _ = network.scan(network.encode(windows)[None], windows.new_zeros(1, network.scan_size))
    return network.act(latents, account[None], windows.new_zeros(1, network.act_size))[0][0]


def test_it_has_the_articles_sizes(network):
    counts = [
        sum(weights.numel() for weights in part.parameters())
        for part in (*network.blocks, network.risk, network)
    ]
    assert [round(count, -3) for count in counts] == [123_000, 39_000, 423_000, 1_486_000]


def test_folding_changes_nothing(network):
    folded = deepcopy(network).double()
    windows, account = torch.randn(6, 120, 9, dtype=torch.float64), torch.randn(6, 12, dtype=torch.float64)
    literal = whole_pass(make_literal(deepcopy(folded)), windows, account)
    torch.testing.assert_close(whole_pass(folded, windows, account), literal, atol=1e-6, rtol=0)


def test_no_output_depends_on_a_later_bar(network):
    windows, account = torch.randn(20, 120, 9), torch.randn(20, 12)
    torch.testing.assert_close(
        whole_pass(network, windows, account)[:7],
        whole_pass(network, windows[:7], account[:7]),
        atol=1e-4,
        rtol=0,
    )


def test_a_different_account_history_changes_the_action(network):
    network = deepcopy(
        network
    ).double()  # before training it is a small change, and rounding must not pass for it
    windows, account = torch.randn(5, 120, 9).double(), torch.randn(5, 12).double()
    other = torch.cat([-account[:4], account[4:]])
    assert (
        whole_pass(network, windows, account)[4] - whole_pass(network, windows, other)[4]
    ).abs().max() > 1e-8


def test_every_parameter_gets_a_gradient(network):
    learner = deepcopy(network).train()
    whole_pass(learner, torch.randn(4, 120, 9), torch.randn(4, 12)).square().sum().backward()
    assert [
        name
        for name, weights in learner.named_parameters()
        if weights.grad is None or not weights.grad.isfinite().all()
    ] == []


def test_a_batch_that_is_computed_again_gets_the_same_gradients(monkeypatch):
    def gradients(kept):
        monkeypatch.setattr("backtest.nets.duet._KEPT", kept)
        torch.manual_seed(0)
        learner = DuetNet(30, 9, 12, DuetSizes(key_width=8, hidden=8)).train()
        fuse_blocks(learner)
        learner.encode(torch.randn(70, 30, 9)).square().sum().backward()
        return [weights.grad for weights in learner.blocks.parameters()]

    torch.testing.assert_close(gradients(kept=0), gradients(kept=70))
