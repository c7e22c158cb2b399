from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
import yaml
from torch import nn

from backtest import Forecast, InputError, NeuralStrategy, OnnxStrategy, run, simulate_bars, sweep
from backtest.learning.features import candle_features
from tests.learning.small import PVA, Mine, market, trending

TEST = {"test": {"start": "2024-03-07", "end": "2024-03-07 12:00"}}
SAME = ["symbol", "side", "lots", "entry_time", "exit_time"]


def summing():
    network = nn.Sequential(nn.Flatten(), nn.Linear(10 * 4, 1, bias=False))
    network[1].weight.data = torch.tensor([[0.5, 0, 0, 0] * 10])
    return network


class Frozen(NeuralStrategy):
    window: int = 10
    epochs: int = 0

    def network(self, features):
        return summing()


def outsiders():
    torch.onnx.export(summing().eval(), (torch.zeros(1, 10, 4),), "sum.onnx", verbose=False)
    expected = candle_features(trending(4))["return"].rolling(10).sum() / 2
    expected.rename("expected").to_csv("sum.csv")
    given = {"onnx": {"file": "sum.onnx"}, "predictions": {"file": "sum.csv"}}
    return expected, {Frozen: {}} | given


@pytest.mark.filterwarnings("ignore")
def test_one_model_given_three_ways_forecasts_as_it_was_made_to_and_keeps_to_its_date():
    expected, ways = outsiders()
    for strategy, params in ways.items():
        result = run(strategy, market(4), params=params | {"trained_until": "2024-03-07"}, **TEST)
        scores = result.predictions.set_index("time")["score"]
        assert np.allclose(scores, expected[scores.index], atol=1e-9)
        assert result.metrics["baseline_rank_ic"] is not None and len(result.trades)
        with pytest.raises(InputError, match="trained until 2024-03-08"):
            run(strategy, market(4), params=params | {"trained_until": "2024-03-08"}, **TEST)
        with pytest.raises(InputError, match="trained_until"):
            run(strategy, market(4), params=params, **TEST)
        late = run(strategy, market(4), params=params | {"trained_until": "2024-03-07 22:00"})
        assert late.description["test"]["first_bar"].startswith("2024-03-07T22:00")
        only_the_test = {"SYNTH": trending(4).loc["2024-03-07":]}
        alone = run(strategy, only_the_test, params=params | {"trained_until": "2024-03-07"}, **TEST)
        assert alone.metrics["baseline_rank_ic"] is None and len(alone.predictions) > 700


def classifier_graph(weight):
    """As converters from scikit-learn write one: the class, and then the probabilities. Its weights lie beside it."""
    nodes = "z = MatMul(x, w) p = Softmax(z) label = ArgMax<axis = 1, keepdims = 0>(p)"
    graph = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 18]> g (float[N, 8] x) => (int64[N] label, float[N, 2] p) {{{nodes}}}'
    )
    weights = np.array([[0, weight], *[[0, 0]] * 3] * 2, np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    Path("weights.data").unlink(missing_ok=True)
    onnx.save(graph, "classifier.onnx", save_as_external_data=True, location="weights.data", size_threshold=0)
    return {"file": "classifier.onnx", "trained_until": "2024-01-01"}


def test_a_classifier_from_elsewhere_needs_its_classes_explained_and_new_weights_count():
    class Explained(OnnxStrategy):
        def forecast(self, outputs):
            return Forecast(1e-3 * (outputs[:, 1] - outputs[:, 0]), outputs[:, 1])

    with pytest.raises(InputError, match="probabilities of classes"):
        run("onnx", market(4), params=classifier_graph(1000), **TEST)
    right, wrong = (run(Explained, market(4), params=classifier_graph(one), **TEST) for one in (1000, -1000))
    assert right.metrics["rank_ic"] > 0.1 > -0.1 > wrong.metrics["rank_ic"]
    assert not wrong.description["models"]["SYNTH"]["reused"]


def test_an_export_of_a_shared_ensemble_trades_as_the_original_does(command):
    name, params = "tests.learning.small:Mine", {"epochs": 1, "ensemble": 2, "shared": True, "hold": 5}
    trending(4).to_parquet("bars.parquet")
    sections = {"data": {"symbols": ["SYNTH"], "path": "bars.parquet"}} | TEST
    Path("job.yaml").write_text(yaml.safe_dump(sections | {"strategy": name, "params": params}))
    assert command("export", "job.yaml", "--out", "exported")[0] == 0
    original, again = run("job.yaml").trades, run("onnx", params={"file": "exported"}, **sections).trades
    assert len(original) > 5 and original[SAME].equals(again[SAME])
    with pytest.raises(InputError, match="trained until"):
        run("onnx", params={"file": "exported/model.onnx"}, **sections | {"test": {"start": "2024-03-06"}})


def test_an_export_asks_for_the_code_that_it_cannot_hold(command):
    Path("own.py").write_text(
        "from tests.learning.small import Mine\n\n\n"
        "class Own(Mine):\n    def features(self, bars):\n        return {'trend': bars.close.pct_change(20)}\n"
    )
    trending(4).to_parquet("bars.parquet")
    sections = {"data": {"symbols": ["SYNTH"], "path": "bars.parquet"}} | TEST
    Path("job.yaml").write_text(
        yaml.safe_dump(sections | {"strategy": "own.py:Own", "params": {"epochs": 1}})
    )
    command("export", "job.yaml", "--out", "exported")
    with pytest.raises(InputError, match="Own had its own `features`"):
        run("onnx", params={"file": "exported"}, **sections)

    class Again(OnnxStrategy):
        def features(self, bars):
            return {"trend": bars.close.pct_change(20)}

    assert run(Again(file="exported"), **sections).trades[SAME].equals(run("job.yaml").trades[SAME])


@pytest.mark.parametrize(
    ("strategy", "params"),
    [
        (Mine, {"epochs": 1, "horizon": 6, "sl_points": 30, "shared": True}),
        ("pva", PVA | {"full_confidence": 0.9}),
    ],
)
def test_a_runs_own_predictions_trade_as_it_did(strategy, params):
    bars = {"GBPUSD": trending(4).iloc[100:], "EURUSD": trending(4)}
    original = run(strategy, bars, params=params, **TEST)
    given = {"file": original.save("saved"), "trained_until": "2024-03-07"}
    again = run("predictions", bars, params=given, **TEST)
    assert len(original.trades) > 5 and again.trades.equals(original.trades)
    assert again.metrics["rank_ic"] == pytest.approx(original.metrics["rank_ic"], abs=1e-4)
    with pytest.raises(InputError, match="forecasts M1 bars"):
        run("predictions", bars, params=given, data={"timeframe": "M5"}, **TEST)


def test_a_table_from_a_spreadsheet():
    rows = "Time;Expected\n2024-03-07 10:00;0,002\n;\n2024-03-07 11:00;\n2024-03-07 12:00;-0,002\n\n"
    Path("table.csv").write_text(rows)
    params = {
        "file": "table.csv",
        "trained_until": "2024-03-07",
        "timezone": "Europe/Berlin",
        "timeframe": "M1",
    }
    trades = run("predictions", market(4), params=params, **TEST).trades
    assert (trades["side"] + trades["entry_time"].dt.strftime(" %H:%M")).tolist() == [
        "long 09:01",
        "short 11:01",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(time=table["time"] + pd.Timedelta(seconds=30)), "no bar opens"),
        (lambda table: pd.concat([table, table.tail(1)]), "two predictions"),
        (lambda table: table.assign(symbol="GBPUSD"), "has no predictions"),
        (lambda table: table.assign(expected="up"), "should be a number"),
        (lambda table: table.assign(expected=np.inf), "should be"),
        (lambda table: table.assign(probability=55), "from 0 to 1"),
        (lambda table: table.assign(expected=trending(4)["close"].to_numpy()), "holds prices"),
        (lambda table: table.head(100), "no forecast for any bar"),
        (lambda table: table.rename(columns={"expected": "y"}), "columns time and expected"),
    ],
)
def test_a_table_that_does_not_fit_says_why(change, message):
    change(trending(4)["close"].pct_change().rename("expected").reset_index()).to_csv(
        "table.csv", index=False
    )
    with pytest.raises(InputError, match=message):
        run("predictions", market(4), params={"file": "table.csv", "trained_until": "2024-01-01"}, **TEST)


@pytest.mark.filterwarnings("ignore")
def test_chronos_forecasts_as_its_own_pipeline_does_and_once_for_a_sweep(bolt, monkeypatch):
    sections = {"params": {"window": 64, "threshold": 0.1}} | TEST
    result, closes = run("chronos", market(4), **sections), trending(4)["close"]
    rows = closes.index.get_indexer(result.predictions["time"])[::50]
    windows = torch.tensor(np.array([closes.iloc[row - 63 : row + 1] for row in rows]), dtype=torch.float32)
    theirs = bolt.predict_quantiles(windows, 12)[0][:, -1].numpy() / closes.to_numpy()[rows, None] - 1
    ours = result.predictions.iloc[::50]
    assert np.allclose(ours.filter(like="output_"), theirs, atol=3e-7)
    assert np.array_equal(ours["score"] > 0, np.sort(theirs, 1)[:, 4] > 0)
    assert "released on 2024-11-26" in result._look_ahead_cause

    windows_read, predict = [], type(bolt).predict_quantiles
    monkeypatch.setattr(
        type(bolt),
        "predict_quantiles",
        lambda own, some, *a, **k: windows_read.append(len(some)) or predict(own, some, *a, **k),
    )
    assert len(sweep("chronos", market(4), grid={"hold": [3, 6], "costs.spread": [2, 20]}, **sections)) == 4
    assert (
        len(result.predictions) <= sum(windows_read) < 1.5 * len(result.predictions)
    )  # the check reads a few


@pytest.mark.filterwarnings("ignore")
def test_a_folder_of_unknown_age_gets_no_verdict_until_it_is_dated(bolt):
    bolt.inner_model.save_pretrained("tuned")
    params = {"model": "tuned", "window": 32, "threshold": 0}
    assert (
        run("chronos", market(4), params=params, **TEST).description["models"]["SYNTH"]["seen_until"]
        == "unknown"
    )
    dated = run("chronos", market(4), params=params | {"trained_until": "2024-01-01"}, **TEST)
    assert "seen_until" not in dated.description["models"]["SYNTH"]
    params |= {"model": "amazon/chronos-bolt-tiny", "trained_until": "2024-01-01"}
    released = run("chronos", market(4), params=params, test={"start": "2024-03-07 23:00"})
    assert released.description["models"]["SYNTH"]["seen_until"] == "2024-11-26"


def test_a_missing_model_or_extra_gets_one_message(monkeypatch):
    Path("empty").mkdir()
    with pytest.raises(
        InputError, match=r"params\.model: empty is no folder with a Chronos model|`pretrained` extra"
    ):
        run("chronos", market(4), params={"model": "empty"}, **TEST)
    monkeypatch.setattr("backtest.errors.find_spec", lambda _: None)
    with pytest.raises(InputError, match="`pretrained` extra"):
        run("chronos", market(4), params={"model": "absent/model"}, **TEST)


def test_a_table_of_longer_bars_is_not_traded_early():
    bars = {"SYNTH": simulate_bars(end="2024-01-04")}
    closes = bars["SYNTH"]["close"].resample("5min").last().dropna()
    closes.pct_change().rename("expected").reset_index().to_csv("five.csv", index=False)
    params = {"file": "five.csv", "trained_until": "2024-01-01"}
    with pytest.raises(InputError, match="openings of M5 bars, and the run's bars are M1"):
        run("predictions", bars, params=params)
    trades = run("predictions", bars, params=params, data={"timeframe": "M5"}).trades
    assert set(trades["entry_time"].dt.minute % 5) == {0}
