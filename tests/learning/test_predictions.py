import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from backtest import Signals, Strategy, run, simulate_bars, walk_forward
from backtest.reports.wording import model_sentences
from tests.learning.small import Mine, market, trending


def test_predictions_give_the_metrics_and_are_saved():
    result = run(Mine(epochs=2), market())
    table, closes = result.predictions, trending()["close"]
    assert (
        " ".join(table.columns)
        == "time symbol score move baseline expected_move conviction threshold output_0"
    )
    assert table["time"].tolist() == result.equity.index.tolist()
    assert np.allclose(table["move"], (closes.shift(-12) / closes - 1)[table["time"]], equal_nan=True)
    known = table.dropna()
    for column, name in (("score", "rank_ic"), ("baseline", "baseline_rank_ic")):
        assert result.metrics[name] == pytest.approx(known[column].corr(known["move"], method="spearman"))
    moved = known[known["move"] != 0]
    assert result.metrics["baseline_accuracy"] == np.mean(moved["baseline"] * moved["move"] > 0)
    folder = result.save("run")
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "predictions.parquet"), table)
    assert "The model beat the linear baseline" in (folder / "report.html").read_text("utf-8")


def test_a_rule_has_no_predictions():
    class Hold(Strategy):
        def signals(self, bars):
            return Signals(lots=0.1)

    result = run(Hold, market(2))
    assert result.predictions.empty
    assert not (result.save("run") / "predictions.parquet").exists()


def test_a_walk_forward_numbers_its_folds_and_narrows_their_intervals():
    result = walk_forward(Mine(epochs=1), market(), walk_forward={"folds": 3})
    assert result.predictions["fold"].unique().tolist() == [1, 2, 3]
    assert result.predictions["time"].tolist() == result.equity.index.tolist()
    widths = [
        figures["rank_ic_high"] - figures["rank_ic_low"]
        for figures in (result.metrics, *(fold["metrics"] for fold in result.description["folds"]))
    ]
    assert widths[0] == pytest.approx(np.linalg.norm(widths[1:]) / 3)


def test_a_model_trades_its_most_confident_bars_when_no_forecast_beats_the_cost_and_says_so():
    bars = {"SYNTH": simulate_bars(end="2024-02-01", random_walk=True)}
    result = run(Mine(epochs=2, window=4), bars, costs={"spread": 90})
    skill, wishes, cost = model_sentences(result.description, result.metrics)
    threshold = result.description["models"]["SYNTH"]["threshold"]
    closes = bars["SYNTH"]["close"][result.predictions["time"]].to_numpy()
    wanted = np.sum(result.predictions["score"].abs() * closes > threshold * 90e-5)
    assert result.metrics["trades"] > 50
    assert skill.startswith("The model learned nothing")
    assert wishes.startswith(
        f"Of {len(closes):,} bars, {wanted:,} wanted a trade and {len(closes) - wanted:,} fell"
    )
    assert f"{result.metrics['trades']} opened a position" in wishes
    assert cost.startswith("No forecast was as large as the cost of a trade, so it traded")


def test_bars_that_pass_the_threshold_with_too_small_a_size_are_counted_apart():
    params = {
        "preset": "small",
        "epochs": 1,
        "epoch_size": 2000,
        "threshold": 0,
        "lots": 0.01,
        "full_confidence": 1,
    }
    result = run("recurrent", market(4), params=params)
    assert f"0 wanted a trade and {len(result.equity):,} had too small a size" in " ".join(
        model_sentences(result.description, result.metrics)
    )


@pytest.mark.parametrize(
    ("low", "lead", "finding"),
    [
        (None, (None, None), "too short to tell"),
        (-0.01, (0.01, 0.02), "learned nothing"),
        (0.01, (-0.01, 0.02), "matched the linear baseline"),
        (0.01, (0.01, 0.02), "beat the linear baseline"),
        (0.01, (-0.02, -0.01), "learned less than the linear baseline"),
    ],
)
def test_the_sentence_on_skill(low, lead, finding):
    metrics = {"rank_ic": 0.03, "rank_ic_low": low, "rank_ic_high": 0.05, "baseline_rank_ic": 0.02}
    metrics |= {"rank_ic_lead_low": lead[0], "rank_ic_lead_high": lead[1]}
    (sentence,) = model_sentences({"folds": [], "diagnostics": {}}, metrics)
    assert finding in sentence


def test_the_stand_in_says_its_edge_first_and_a_rule_that_knows_it_earns_all_of_it(command):
    Path("knows.py").write_text("""
import numpy as np
from backtest import Signals, Strategy
class Knows(Strategy):
    def signals(self, bars):
        return Signals(lots=0.3 * np.sign(bars.close.diff(60)).replace(0, np.nan))
""")
    data = {"symbols": ["EURUSD"], "stand_in": "SYNTH", "synth": {"edge": 0.1, "end": "2024-02-01"}}
    Path("job.yaml").write_text(yaml.safe_dump({"strategy": "knows.py:Knows", "data": data}))
    _, output, errors = command("run", "job.yaml", "--out", "run")
    assert "with a planted edge" in errors.splitlines()[0]
    assert "with a planted edge" in output.splitlines()[1]
    assert "this run earned 100% of that" in output
    profit = json.loads(Path("run/run.json").read_text())["planted"]["rule_profit"]
    assert profit == json.loads(Path("run/metrics.json").read_text())["net_profit"] > 0
