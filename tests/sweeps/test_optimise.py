from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, optimise, run, simulate_bars, sweep, walk_forward
from backtest.learning.neural.model import TorchModel
from backtest.research.overfitting import block_moments, neighbourhood, overfitting_probability
from tests.learning.small import Mine, market

TEST = {"start": "2024-03-14"}
GRID = {"lag": [2, 5, 20, 90], "costs.spread": [1, 30]}


def momentum(seen=None, failing=(), killing=()):
    class Momentum(Strategy):
        lag: int = 1

        def signals(self, bars):
            if seen is not None:
                seen.append((self.lag, bars.index[-1]))
            if self.lag in killing:
                killing.clear()  # or the list would count as a change to the strategy
                raise KeyboardInterrupt
            return Signals(lots=0.1 * np.sign(bars.close.diff(self.lag // (self.lag not in failing))))

    return Momentum


def test_it_chooses_on_training_bars_and_only_the_winner_sees_the_test():
    seen = []
    result = optimise(momentum(seen), market(), sweep={"grid": GRID}, test=TEST, check=False)
    summary, trials = result.description["sweep"], result.trials
    best = int(trials["lag"][trials["sharpe"][trials["costs.spread"] == 30].idxmax()])
    assert summary["winner"] == {"lag": best, "costs.spread": 30}
    assert [lag for lag, last in seen if last >= pd.Timestamp(TEST["start"], tz="UTC")] == [best]
    assert result.metrics == run(momentum()(lag=best), market(), test=TEST, costs={"spread": 30}).metrics
    trained_on = run(momentum()(lag=5), market(), test={"end": TEST["start"]}, costs={"spread": 30})
    assert trials.loc[3, ["lag", "costs.spread", "net_profit"]].tolist() == [
        5,
        30,
        trained_on.metrics["net_profit"],
    ]


def test_the_report_has_the_sweep(command):
    command("init")
    short = "data.synth={start: 2024-12-01, end: 2025-01-08}"
    status, output, _ = command(
        "sweep", "strategies/cross.yaml", "--set", short, "check=false", "--out", "run"
    )
    assert (status, "best of 60 trials" in output) == (0, True)
    assert len(pd.read_csv("run/trials.csv")) == 60
    page = Path("run/report.html").read_text("utf-8")
    assert all(
        words in page
        for words in ("fast and slow", "probability of overfitting", "neighbours", "deflated Sharpe")
    )
    assert command("run", "strategies/cross.yaml", "--set", short, "--out", "run")[0] == 0
    assert not Path("run/trials.csv").exists()


def test_a_failing_trial_is_recorded_and_one_with_too_few_trades_cannot_win():
    plan = {"grid": {"lag": [5, 20, 2000, "x"]}, "objective": "win_rate", "min_trades": 100}
    result = optimise(momentum(failing=[20]), market(), sweep=plan, test=TEST, check=False)
    assert result.description["sweep"]["winner"] == {"lag": 5}
    assert result.trials["error"].str[:10].fillna("").tolist() == ["", "ZeroDivisi", "", "params.lag"]


@pytest.mark.parametrize(
    "plan", [{"grid": {"lag": [2, 5, 20, 7, 90]}}, {"search": {"lag": {"low": 2, "high": 40}}, "trials": 20}]
)
def test_a_killed_sweep_resumes_to_the_same_result(plan):
    seen, killing, options = [], [], {"sweep": plan, "test": TEST, "check": False, "workers": 1}
    strategy = momentum(seen, killing=killing)
    whole = optimise(strategy, market(), **options)
    lags = list(dict.fromkeys(lag for lag, _ in seen))
    killing.append(lags[-2])
    with pytest.raises(KeyboardInterrupt):
        optimise(strategy, market(), **options)
    seen.clear()
    pd.testing.assert_frame_equal(optimise(strategy, market(), **options).trials, whole.trials)
    assert {lag for lag, _ in seen} == {*lags[-2:], whole.description["sweep"]["winner"]["lag"]}
    assert not list(Path("reports/.sweeps").iterdir())


def test_rule_settings_and_costs_share_one_network_and_one_pass(monkeypatch):
    passes, predict = [], TorchModel.predict

    def counted(model, features, rows, progress):
        passes.extend([len(rows)] * (len(rows) > 64))  # the look-ahead check tries a few windows
        return predict(model, features, rows, progress)

    monkeypatch.setattr(TorchModel, "predict", counted)
    run(Mine(epochs=1), market())
    passes.clear()
    table = sweep(
        Mine(epochs=1), market(), grid={"threshold": [1, 2, 3], "hold": [3, 12], "costs.spread": [2, 20]}
    )
    assert (len(passes), len(list(Path("nets").rglob("model.json"))), table["net_profit"].nunique()) == (
        1,
        1,
        12,
    )
    alone = run(Mine(epochs=1, threshold=3, hold=12), market(), costs={"spread": 20}).metrics
    assert table.iloc[-1].dropna().iloc[3:].to_dict() == {
        name: x for name, x in alone.items() if x is not None
    }


def test_a_network_is_chosen_on_its_held_out_bars_and_seeds_and_symbols_can_vary():
    bars = market() | {"EURUSD": simulate_bars(start="2024-03-04", end="2024-03-16")}
    grid = {"seed": [0, 1], "data.symbols": ["EURUSD", "SYNTH"], "threshold": [1, 2]}
    result = optimise(Mine(epochs=1), bars, sweep={"grid": grid, "min_trades": 5}, test=TEST)
    summary = result.description["sweep"]
    assert (
        summary["chosen_on"]["first_bar"] == result.description["models"]["SYNTH"]["validation"]["first_bar"]
    )
    assert set(result.trades["symbol"]) == {"SYNTH"}
    assert len(list(Path("nets").rglob("model.json"))) == 4


def test_a_run_of_the_winning_rule_repeats_its_test():
    winner = optimise(Mine(epochs=1), market(), sweep={"grid": {"hold": [1, 2]}}, test=TEST)
    alone = run(Mine(epochs=1, **winner.description["sweep"]["winner"]), market(), test=TEST)
    assert winner.description["models"] == alone.description["models"]
    assert winner.metrics == alone.metrics


def test_a_walk_forward_chooses_anew_in_each_fold():
    result = walk_forward(
        momentum(), market(), sweep={"grid": {"lag": [2, 20]}}, walk_forward={"folds": 3}, check=False
    )
    folds = result.description["folds"]
    assert all(fold["sweep"]["chosen_on"]["last_bar"] < fold["test"]["first_bar"] for fold in folds)
    assert len({fold["sweep"]["metrics"]["trades"] for fold in folds}) == 3
    assert "lag 20" in (result.save("run") / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({}, "give a `grid` or a `search`"),
        ({"grid": {"lagg": [1]}}, "Did you mean 'lag'"),
        ({"grid": {"costs.sprad": [1]}}, "Did you mean 'spread'"),
        ({"grid": {"test.start": ["2024-03-05"]}}, "cannot be swept"),
        ({"grid": {"lag": {"low": 1, "high": 10**9}}}, "more than 1,000,000"),
        ({"grid": {"lag": [5]}, "min_trades": 10**6}, "no trial had"),
    ],
)
def test_an_unusable_sweep(plan, message):
    with pytest.raises(InputError, match=message):
        optimise(momentum(), market(), sweep=plan)


def test_the_probability_of_overfitting_is_about_half_for_noise_and_low_for_an_edge():
    random = np.random.default_rng(0)

    def probability(edges):
        return overfitting_probability(
            np.array([block_moments(random.normal(edge, 1, 240)) for edge in edges])
        )

    assert 0.4 < np.mean([probability(np.zeros(30)) for _ in range(40)]) < 0.6
    assert probability(np.linspace(0, 0.6, 30)) < 0.05


def test_the_neighbourhood_is_one_step_along_each_axis():
    axes = pd.DataFrame([(a, b) for a in (1, 5, 9, 99) for b in "xyz"], columns=["a", "b"])
    scores = np.arange(12.0)
    assert neighbourhood(axes, scores, scores - 2, 0) == {
        "trials": 3,
        "excluded": 0,
        "edges": {"a": "low"},
        "profitable": 2 / 3,
        "median": 3,
        "worst": 1,
    }
