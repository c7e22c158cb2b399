from typing import get_args

import numpy as np
import pytest

from backtest import InputError, run
from backtest.learning.model import ModelSpec
from backtest.strategies.recurrent import Cell, Recurrent
from tests.learning.small import market

QUICK = {
    "preset": "small",
    "window": 8,
    "epochs": 1,
    "epoch_size": 6000,
    "validation_size": 256,
    "learning_rate": 0.02,
}


@pytest.mark.parametrize("cell", get_args(Cell))
def test_each_cell_learns_a_planted_edge(cell):
    size = {} if cell.endswith("neural_gpu") else {"hidden": 8}
    metrics = run("recurrent", market(), params=QUICK | size | {"cell": cell}, check=False).metrics
    assert metrics["direction_accuracy"] > 0.7
    assert metrics["profit_factor"] > 2


def test_the_forecast_is_the_normal_distributions():
    draws = np.random.default_rng(0).normal(1, 2, 400_000)
    forecast = Recurrent().make_model(ModelSpec((4,))).forecast(np.array([[1.0, 2.0]]))
    assert np.ravel(forecast) == pytest.approx([1, np.mean(draws > 0), np.abs(draws).mean()], abs=0.01)


def test_trades_can_be_sized_by_the_distribution():
    lots = run("recurrent", market(), params=QUICK | {"lots": 1, "full_confidence": 0.95}).trades["lots"]
    assert lots.nunique() > 10
    assert lots.max() <= 1


def test_the_papers_duet_learns_a_planted_edge():
    params = {"preset": "small", "window": 24, "epochs": 2, "validation_size": 256}
    metrics = run("duet-forecast", market(), params=params).metrics
    assert metrics["direction_accuracy"] > 0.7
    assert metrics["profit_factor"] > 2


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("lstm", "memory_slots"),
        ("ntm", "channels"),
        ("gru", "max_steps"),
        ("ntm", "layers"),
        ("act", "layers"),
        ("neural_gpu", "hidden"),
    ],
)
def test_a_parameter_of_another_cell_is_refused(cell, name):
    with pytest.raises(InputError, match=f"params.{name} would have no effect"):
        run(Recurrent(cell=cell, **{name: 3}), market(4))


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("recurrent", "hidden"),
        ("duet", "key_width"),
        ("amct", "layers"),
        ("pva", "d_ff"),
        ("stockformer", "width"),
    ],
)
def test_an_absurd_size_is_refused(name, size):
    with pytest.raises(InputError, match=f"params.{size}: .* 8192"):
        run(name, market(4), params={size: 10**7})
