import pytest
import torch
from torch import nn
from torch.nn import functional as F

from backtest.learning.neural.trainer import Schedule, train
from backtest.nets.amct import AmctNet, AmctSizes
from backtest.nets.blocks import gelu
from backtest.nets.duet_paper import MahalanobisMask, PaperDuet, PaperSizes, Router
from backtest.nets.ntm import NeuralTuringMachine
from backtest.nets.recurrent import AdaptiveComputation, Distribution
from backtest.nets.relative_attention import RelativeSelfAttention


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def teach(network, loss, draw, steps, rate=0.01):
    train(network, loss, lambda *_: [draw() for _ in range(steps)], [draw()], Schedule("Test", 1, rate, 1))


def test_act_takes_fewer_steps_as_pondering_costs_more():
    def steps_at(cost):
        torch.manual_seed(0)
        network = Distribution(AdaptiveComputation(4, 16, 5, cost), 16)
        teach(
            network,
            lambda x: F.mse_loss(network(x)[:, 0], x[:, -1].prod(-1).sign()),
            lambda: torch.randn(64, 2, 4),
            150,
            0.02,
        )
        return float(network.reader.ponder(torch.randn(256, 2, 4))[1].mean().detach())

    free, dear = steps_at(0), steps_at(0.3)
    assert dear == pytest.approx(1, abs=0.1)
    assert free > dear + 0.8


def test_the_ntm_learns_to_copy_through_its_memory():
    """Its controller is too small to hold the 18 bits."""
    machine = NeuralTuringMachine(7, 12, slots=8, width=8)
    network = nn.ModuleList([machine, head := nn.Linear(12, 6)])

    def copy(bits):
        shown = torch.cat([F.pad(2 * bits - 1, (0, 1)), F.pad(torch.zeros_like(bits), (0, 1), value=1.0)], 1)
        return head(machine.outputs(shown))[:, 3:]

    def draw():
        return torch.randint(2, (64, 3, 6)).float()

    def accuracy(bits):
        return float(((copy(bits) > 0) == bits).float().mean())

    teach(network, lambda bits: F.binary_cross_entropy_with_logits(copy(bits), bits), draw, 400, 0.02)
    assert accuracy(draw()) > 0.97
    nn.init.zeros_(machine.edit.weight)
    assert accuracy(draw()) < 0.8


@pytest.mark.parametrize("as_paper", [False, True])
def test_amcts_alignment_loss_falls(as_paper):
    network = AmctNet(12, 9, 12, AmctSizes(1, 2, 4, 5, 8), (1, 0), as_paper)

    def alignment():
        network.train().encode(torch.randn(64, 12, 9))
        return float(vars(network).pop("penalty").detach())

    before = alignment()
    teach(network, lambda x: 0 * network.encode(x).sum(), lambda: torch.randn(32, 12, 9), 40)
    assert alignment() < before / 2


def test_relative_self_attention_is_its_formula():
    layer, x = RelativeSelfAttention(7, 5, 2, 3), torch.randn(1, 7, 5)
    query, key, value = layer.project(x[0]).view(7, 3, 2, 3).unbind(1)
    of_keys, of_values = layer.relations(x[0] @ x[0].T).tanh().chunk(2, -1)
    q, k, b = gelu(query), gelu(key), layer.key_bias(of_keys).view(7, 2, 3)
    scores = (
        torch.einsum("ihk,jhk->hij", q + layer.u, k)
        + torch.einsum("ihk,jhk->hij", q + layer.v, b)
        + torch.einsum("jhk,jhk->hj", k, b)[:, None]
    )
    read = torch.einsum(
        "hij,jhk->ihk", (scores / 3**0.5).softmax(-1), value + layer.value_bias(of_values).view(7, 2, 3)
    )
    torch.testing.assert_close(layer(x)[0], x[0] + layer.output(layer.pool(read)))


@pytest.mark.parametrize(
    ("network", "millions"),
    [
        (lambda: AmctNet(120, 9, 12, AmctSizes(), (1, 0.01), False), 1.50),
        (lambda: PaperDuet(512, 96, 7, PaperSizes()), 3.01),
    ],
)
def test_full_sizes(network, millions):
    assert round(sum(weights.numel() for weights in network().parameters()) / 1e6, 2) == millions


def test_the_balancing_loss_spreads_the_work():
    router = Router(8, PaperSizes(experts=4, top_experts=2, router_width=16))

    def draw():
        return torch.randn(256, 8) + 10

    before = router.eval()(draw()).mean(0).min()
    teach(router, lambda x: 0 * router(x).sum(), draw, 100)
    assert router.train()(draw()).mean(0).min() > 0.15 > before


def test_the_mask_keeps_each_channels_nearest_and_revin_undoes_itself():
    series = torch.randn(1, 2, 32)
    mask = MahalanobisMask(32, always_sampled=False).eval()(
        torch.cat([series, series + 0.01 * torch.randn(1, 2, 32)], 1)
    )
    assert mask[0].tolist() == [[1, 0, 1, 0], [0, 1, 0, 1]] * 2
    network, x = PaperDuet(32, 4, 1, PaperSizes(16, 16, experts=1)).eval(), torch.randn(3, 32, 1)
    torch.testing.assert_close(network(5 * x + 100), 5 * network(x) + 100, atol=1e-3, rtol=0)
