"""A run folder, run again, is the run as it was or a refusal."""

import json
from pathlib import Path

import pytest

from backtest import InputError, load_run, run, simulate_bars

RULE = """
from pathlib import Path
from backtest import Signals, Strategy

class Rule(Strategy):
    def signals(self, bars):
        from helper import LENGTH
        return Signals(lots=(bars.close.diff(LENGTH) > 0) * float(Path("lots.txt").read_text()))
"""


@pytest.fixture(autouse=True)
def files():
    Path("jobs").mkdir()
    simulate_bars(end="2024-01-04").to_parquet("jobs/EURUSD.parquet")
    for name, text in {
        "jobs/rule.py": RULE,
        "jobs/helper.py": "LENGTH = 20\n",
        "jobs/rule.yaml": "strategy: rule.py:Rule\ndata: {symbols: [EURUSD], path: EURUSD.parquet}\n",
        "jobs/both.yaml": "strategies: [rule.yaml, rule.yaml]\n",
        "lots.txt": "0.1",
    }.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(("job", "name"), [("rule", "jobs/rule.py"), ("both", "jobs/helper.py")])
def test_edited_code_is_refused_until_it_is_put_back(job, name):
    result, text = run(f"jobs/{job}.yaml"), Path(name).read_text()
    Path(name).write_text(text.replace("> 0", "< 0").replace("20", "30"))
    assert run(f"jobs/{job}.yaml").metrics != result.metrics
    result.save("first")
    with pytest.raises(InputError, match=f"{name} has changed since the run in first.*name the run file"):
        run("first", costs={"spread": 1})
    Path(name).write_text(text)
    assert run("first").metrics == result.metrics


def test_other_bars_under_the_same_path_are_refused_unless_they_are_named(command):
    run("jobs/rule.yaml").save("first")
    simulate_bars(end="2024-01-04", seed=1).to_parquet("jobs/EURUSD.parquet")
    status, _, errors = command("run", "first", "--set", "costs.spread=1", "--out", "again")
    assert (status, "The bars have changed" in errors, Path("again").exists()) == (2, True, False)
    assert command("run", "first", "--data", "jobs/EURUSD.parquet")[0] == 0


def test_another_result_is_refused_whatever_the_cause_or_of_an_earlier_release_noted(capsys):
    profit = load_run(run("jobs/rule.yaml").save("first")).metrics["net_profit"]
    Path("lots.txt").write_text("0.2")
    with pytest.raises(InputError, match=f"The run in first made {profit:,.2f}"):
        run("first")
    description = json.loads(Path("first/run.json").read_text())
    del description["sources"]
    Path("first/run.json").write_text(json.dumps(description))
    assert run("first").metrics["net_profit"] == pytest.approx(2 * profit, abs=1)
    assert "It was made by release" in capsys.readouterr().err


OF_TWO = """
from sklearn.linear_model import Ridge
from backtest import EstimatorStrategy, Strategy

class Linear(EstimatorStrategy):
    def estimator(self):
        return Ridge()

class Even(Strategy):
    def weights(self, panel):
        return panel.close.notna() / len(panel.symbols)
"""


@pytest.mark.parametrize(
    ("strategy", "pounds"), [("Linear", slice("2024-01-02 23:55", None)), ("Even", slice("2024-01-02"))]
)
def test_a_symbol_with_too_few_bars_to_learn_from_or_none_to_trade_is_kept(strategy, pounds):
    simulate_bars(end="2024-01-04", seed=1)[pounds].to_parquet("jobs/GBPUSD.parquet")
    Path("jobs/two.py").write_text(OF_TWO)
    Path("jobs/two.yaml").write_text(
        f"strategy: two.py:{strategy}\ntest: {{start: 2024-01-03}}\n"
        "data: {symbols: [EURUSD, GBPUSD], path: {EURUSD: EURUSD.parquet, GBPUSD: GBPUSD.parquet}}\n"
    )
    result = run("jobs/two.yaml")
    assert set(result.trades["symbol"]) == {"EURUSD"}
    assert run(result.save("first")).metrics == result.metrics
