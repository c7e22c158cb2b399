from pathlib import Path
from typing import get_args

import pytest
import torch
from torch import nn

from backtest import run
from backtest.contract import check_network
from backtest.strategies import BUILT_IN
from backtest.strategies.recurrent import Cell
from tests.learning.small import AMCT, DUET, PVA, REWARD, STOCKFORMER, STOCKFORMER_ACTOR, Mine, market, stocks

NETS = Path(__file__).parents[1] / "nets"
RECURRENT = {"preset": "small", "window": 6}
NETWORKS = {
    "duet": ("duet", DUET),
    "amct": ("amct", AMCT),
    "amct with the paper's losses": ("amct", AMCT | {"losses": "paper", "window": 8, "layers": 2}),
    "duet with rewards": ("duet", DUET | REWARD),
    "duet-forecast": ("duet-forecast", {"preset": "small"}),
    "pva": ("pva", PVA),
    "stockformer": ("stockformer", STOCKFORMER),
    "stockformer with the article's blocks": (
        "stockformer",
        STOCKFORMER | {"wavelet": "legendre", "fast_block": "s3"},
    ),
    "stockformer-actor": ("stockformer-actor", STOCKFORMER_ACTOR),
    "stockformer-panel": ("stockformer-panel", STOCKFORMER | {"top_k": 3}),
    **{
        cell: ("recurrent", RECURRENT | {"cell": cell} | ({} if cell in ("act", "ntm") else {"layers": 2}))
        for cell in get_args(Cell)
    },
    "example gru": (f"{NETS}/gru.py:Gru", {}),
    "example lstm": (f"{NETS}/lstm.py:Lstm", {}),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_keeps_the_contract(name):
    strategy, params = NETWORKS[name]
    check_network(strategy, stocks() if strategy.endswith("panel") else None, params=params)


def test_no_built_in_is_left_out():
    assert set(BUILT_IN) - {strategy for strategy, _ in NETWORKS.values()} == {
        "replay",
        "onnx",
        "predictions",
        "chronos",
    }


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("name", NETWORKS)
def test_a_model_trained_on_the_gpu_forecasts_the_same_on_the_cpu(name):
    strategy, params = NETWORKS[name]
    bars = stocks() if strategy.endswith("panel") else market(4)
    gpu, cpu = (
        run(strategy, bars, params=params | {"epochs": 1}, device=device) for device in ("cuda", "cpu")
    )
    assert gpu.description["device"] == "cuda"
    assert gpu.metrics["direction_accuracy"] == pytest.approx(cpu.metrics["direction_accuracy"], abs=0.01)


class Faulty(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.layer = fault, nn.Linear(4, 1)
        self.spare = nn.Linear(1, 1) if fault == "idle" else None
        self.offset = (
            torch.ones(1) if fault == "loose" else float(torch.rand(())) if fault == "unsaved" else 0
        )

    def forward(self, windows):
        outputs = self.layer(windows[:, -1]) + self.offset
        if self.fault == "later":
            return outputs.roll(-1, 0)
        if self.fault == "batch":
            return outputs.cumsum(0)
        return outputs + torch.ones(1) if self.fault == "device" else outputs


@pytest.mark.parametrize(
    ("fault", "breach"),
    [
        ("later", "later bar"),
        ("batch", "batch size"),
        ("idle", "spare.weight"),
        ("unsaved", "Saving and loading"),
        ("loose", "make it a buffer"),
        ("device", "wrong device"),
    ],
)
def test_each_kind_of_breach_is_found(fault, breach):
    class Breaching(Mine):
        def network(self, features):
            return Faulty(fault)

    with pytest.raises(AssertionError, match=breach):
        check_network(Breaching)
