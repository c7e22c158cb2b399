from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from torch import nn

from backtest import InputError, NeuralStrategy, OnnxStrategy, run, sweep
from backtest.learning.features import candle_features
from tests.learning.small import DUET, PVA, STOCKFORMER, Mine, market, trending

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
    given = {"onnx": {"file": "sum.onnx", "window": 10}, "predictions": {"file": "sum.csv"}}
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


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("tests.learning.small:Mine", {"epochs": 1, "ensemble": 2, "shared": True, "hold": 5}),
        ("pva", PVA),
        ("stockformer", STOCKFORMER),
        ("duet", DUET),
    ],
)
def test_an_export_trades_as_the_original_does(command, name, params):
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
    ("strategy", "params"), [(Mine, {"epochs": 1}), ("recurrent", {"preset": "small", "epochs": 1})]
)
def test_a_runs_own_predictions_trade_as_it_did(strategy, params):
    bars = {"EURUSD": trending(4), "GBPUSD": trending(4).iloc[100:]}
    original = run(strategy, bars, params=params, **TEST)
    given = {"file": original.save("saved"), "trained_until": "2024-03-07"}
    assert len(original.trades) > 5 and run("predictions", bars, params=given, **TEST).trades.equals(
        original.trades
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(time=table["time"] + pd.Timedelta(seconds=30)), "no bar opens"),
        (lambda table: pd.concat([table, table.tail(1)]), "two predictions"),
        (lambda table: table.assign(symbol="GBPUSD"), "has no predictions"),
        (lambda table: table.assign(expected="up"), "should be a number"),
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
    assert sum(windows_read) == len(result.predictions)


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


def test_a_missing_model_or_extra_gets_one_message(monkeypatch):
    Path("empty").mkdir()
    with pytest.raises(
        InputError, match=r"params\.model: empty is no folder with a Chronos model|`pretrained` extra"
    ):
        run("chronos", market(4), params={"model": "empty"}, **TEST)
    monkeypatch.setattr("backtest.errors.find_spec", lambda _: None)
    with pytest.raises(InputError, match="`pretrained` extra"):
        run("chronos", market(4), params={"model": "absent/model"}, **TEST)
