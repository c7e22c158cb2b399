"""A forecast is a return, whatever the units of the labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch.nn import functional as F

from backtest import Labels, Signals, run, simulate_bars
from backtest.api.run import load_job_bars, make_job
from backtest.deploy.export import export_models
from tests.learning.small import market
from tests.learning.test_hooks import HOOKS, Linear, Small, calm_and_wild, wrapped

UNITS = {
    "volatility": lambda move, bars: move / bars.close.pct_change().rolling(200).std(),
    "basis points": lambda move, bars: 1e4 * move,
    "signs": lambda move, bars: np.sign(move),
    "rises": lambda move, bars: (move > 0).astype(float).where(move.notna()),
    "falls": lambda move, bars: -move,
    "ratios": lambda move, bars: 100 + 100 * move,
}


def labelled(base, units):
    class Labelled(base):
        def labels(self, bars):
            move, end = super().labels(bars)
            return Labels(UNITS[units](move, bars), end)

    return Labelled


@pytest.mark.parametrize("units", UNITS)
def test_other_units_forecast_about_the_returns_that_plain_labels_do(units):
    plain, own = (run(cls(threshold=1), market(4)) for cls in (Linear, labelled(Linear, units)))
    assert list(own.predictions) == list(plain.predictions)
    assert own.metrics.keys() == plain.metrics.keys()
    ours, theirs = own.predictions["expected_move"], plain.predictions["expected_move"]
    assert np.sqrt(np.mean((ours - theirs) ** 2)) < 0.5 * theirs.std()


def test_no_forecast_of_a_random_walk_beats_the_cost():
    bars = {"SYNTH": simulate_bars(end="2024-01-20", random_walk=True)}
    result = run(labelled(Linear, "volatility")(window=1, threshold=1), bars, costs={"spread": 10})
    assert result.metrics["trades"] == 0
    assert result.description["diagnostics"]["SYNTH"]["forecasts"]["beat_cost"] == 0


def test_basis_points_make_the_same_trades_when_stored():
    strategy = labelled(Small, "basis points")(threshold=0.3)
    plain, own, again = (run(one, market(4)) for one in (Small(threshold=0.3), strategy, strategy))
    assert again.description["models"]["SYNTH"]["reused"] and len(plain.trades)
    pd.testing.assert_frame_equal(own.trades, plain.trades)
    pd.testing.assert_frame_equal(again.trades, plain.trades)


def test_a_shared_model_is_calibrated_for_each_symbol():
    table = run(labelled(Linear, "volatility")(shared=True), calm_and_wild()).predictions
    calm, wild = (table["expected_move"] / table["output_0"]).groupby(table["symbol"]).median()
    assert 3 < wild / calm < 5


def test_logits_keep_their_side():
    class Logits(labelled(Small, "rises")):
        def loss(self, outputs, labels):
            return F.binary_cross_entropy_with_logits(outputs, labels)

    table = run(Logits(epochs=3, learning_rate=0.01), market(4)).predictions
    assert np.array_equal(table["expected_move"] > 0, table["output_0"] > 0)
    assert 0.5 < np.polyfit(table["expected_move"][:-12], table["move"][:-12], 1)[0] < 2


def test_labels_of_no_direction_give_no_score():
    class Sizes(Linear):
        def labels(self, bars):
            move, end = super().labels(bars)
            return Labels(move.abs(), end)

        def decide(self, outputs, bars):
            return Signals(entries=outputs[:, 0] > 0, lots=0.1, max_bars=12)

    assert run(Sizes, market(4)).predictions["score"].isna().all()


@pytest.mark.parametrize("strategy", [Small, wrapped(labelled(Small, "basis points"), HOOKS)])
def test_an_export_of_a_shared_model_forecasts_the_same_returns(strategy):
    bars, sections = calm_and_wild(), {"test": {"start": "2024-01-04 18:00"}}
    original = run(strategy(shared=True), bars, **sections)
    instance, job = make_job(strategy(shared=True), sections)
    export_models(job, instance, load_job_bars(job, bars), Path("out"))
    exported = run("onnx", bars, params={"file": "out"}, **sections)
    for name in "expected_move", "threshold":
        assert np.allclose(exported.predictions[name], original.predictions[name], rtol=1e-3, atol=1e-8)
