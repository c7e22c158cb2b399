from copy import deepcopy

import pytest
import torch

from backtest.accelerate.duet_block import fuse_blocks
from backtest.nets.duet_block import DuetBlock


def blocks(length, experts=16, top=4):
    torch.manual_seed(0)
    plain = DuetBlock(length, experts, top, 4, 64)
    fuse_blocks(fused := deepcopy(plain))
    return plain, fused


@pytest.mark.parametrize(
    ("length", "bars", "features", "experts"),
    [(24, 120, 9, 16), (8, 120, 9, 16), (2, 30, 9, 4), (6, 30, 1, 5)],
)
def test_the_fused_block_equals_the_plain_one(length, bars, features, experts):
    plain, fused = blocks(length, experts)
    x = torch.randn(9, bars, features)
    x[0], x[1, :, 0] = 0, 0  # all channels alike, and one feature empty
    with torch.no_grad():
        torch.testing.assert_close(
            fused.eval()(x)[1:], plain.eval()(x)[1:], atol=1e-4 if length > 2 else 1e-2, rtol=0
        )
        assert fused(x).isfinite().all()


@pytest.mark.parametrize("length", [24, 8])
def test_and_so_do_its_gradients(length):
    x, weights = torch.randn(2, 5, 120, 9)
    gradients = []
    for block in blocks(length):
        (block.eval()(x) * weights).sum().backward()
        gradients.append(
            torch.cat([one.grad.flatten() for one in block.parameters() if one.grad is not None])
        )
    torch.testing.assert_close(*gradients, atol=1e-4 * float(gradients[0].abs().max()), rtol=0)
