import numpy as np
import pytest
import torch
from torch import nn

from backtest.accelerate.recorder import Unrecordable, record
from backtest.engine.tape import play

torch.manual_seed(0)
LAYERS = nn.Sequential(nn.Linear(6, 37), nn.LeakyReLU(), nn.Linear(37, 5), nn.Tanh())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: LAYERS(x),
        lambda x, y: (x[:, None] * y).softmax(-1).sum(0).sqrt(),
        lambda x, y: torch.where((x > 0) & (y <= 0.5), x.exp(), y.abs().clamp(0.1, 0.9) / 3),
        lambda x, y: nn.functional.layer_norm(torch.stack([x, y.flip(0)]), [6]).T @ y[:2],
        lambda x, y: torch.cat([(7 * x % 3).cos(), y.sign(), torch.minimum(x, y).sigmoid().log()]),
    ],
)
def test_a_tape_gives_torchs_numbers_on_other_inputs(function):
    tape = record(lambda x, y: [function(x, y)], torch.rand(6), torch.rand(6))
    for x, y in torch.randn(20, 2, 6):
        memory = tape.memory.copy()
        memory[:12] = torch.cat([x, y]).numpy()
        play(tape, memory)
        assert np.allclose(memory[tape.outputs], function(x, y).detach().flatten().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: x * x.tolist()[0],
        lambda x: torch.tensor([x[0], 1]),
        lambda x: x + torch.randn(3),
        lambda x: x.cumsum(0),
        lambda x: x[x.argmax()],
        lambda x: x.clone().add_(1),
    ],
)
def test_what_a_tape_would_get_wrong_is_refused(function):
    with pytest.raises(Unrecordable):
        record(lambda x: [function(x)], torch.rand(3))
