"""Small forms of benchmarks/learning.py. The edges and seeds were fixed before any training."""

from functools import cache

import pytest

from backtest import run, simulate_bars
from tests.learning.small import AMCT, DUET, PVA, STOCKFORMER

ACTOR = {"epochs": 2, "epoch_size": 12_000, "batch_size": 64}
MODELS = {
    "duet": DUET | ACTOR | {"window": 60},
    "amct": AMCT | ACTOR,
    "pva": PVA | {"window": 8, "epoch_size": 12_000, "learning_rate": 0.003},
    "stockformer": STOCKFORMER | {"epoch_size": 12_000},
}
MARKETS = {
    "weak": {"edge": 0.06, "edge_bars": 20},
    "regime": {"edge": 0.2, "edge_bars": 20, "regime": (0.55, 0.95)},
    "walk": {"random_walk": True},
}


@cache
def bars(market):
    return {"SYNTH": simulate_bars(end="2024-03-15", **MARKETS[market])}


def metrics(model, market, **changes):
    params = MODELS[model] | {"horizon": 8} | changes
    return run(model, bars(market), params=params, test={"start": "2024-02-20"}, check=False).metrics


@pytest.mark.parametrize("model", MODELS)
def test_it_recovers_most_of_a_weak_linear_edge(model):
    found = metrics(model, "weak")
    assert 0.52 < found["baseline_accuracy"] < 0.57
    assert found["direction_accuracy"] - 0.5 > 0.75 * (found["baseline_accuracy"] - 0.5)
    assert found["trades"] >= 50


def test_so_does_duet_at_its_shortest_window():
    found = metrics("duet", "weak", window=30, epochs=1)
    assert found["rank_ic"] > 0.75 * found["baseline_rank_ic"] > 0


@pytest.mark.parametrize("model", ["duet", "pva", "stockformer"])
def test_it_finds_an_edge_that_the_linear_model_cannot(model):
    found = metrics(model, "regime")
    assert found["rank_ic_lead_low"] > 0
    assert found["direction_accuracy"] > found["baseline_accuracy"] + 0.01


@pytest.mark.parametrize("model", MODELS)
def test_it_finds_nothing_in_a_random_walk_and_still_trades(model):
    found = metrics(model, "walk", epochs=1, epoch_size=4000)
    assert abs(found["rank_ic"]) < (found["rank_ic_high"] - found["rank_ic"]) * 3.29 / 1.96  # 99.9%
    assert found["trades"] >= 30
