import shutil

import numpy as np
import pandas as pd
import pytest

from backtest import Signals, run, simulate_bars, walk_forward
from backtest.comparison.compare import compare
from backtest.comparison.differences import differing_keys, dotted, telling_names
from backtest.comparison.page import correlations
from tests.reports.runs import CoinFlip, Momentum
from tests.reports.tester import report_rows, write_report
from tests.scenes import FREE


@pytest.fixture(scope="module")
def trending():
    return {"SYNTH": simulate_bars(start="2024-01-01", end="2024-02-15", edge=0.1)}


def test_a_real_edge_beats_the_rest_and_a_near_copy_of_it_is_not_beaten(trending):
    edge, near, flip = (run(own, trending) for own in (Momentum, Momentum(lookback=61), CoinFlip))
    comparison = compare(flip, edge)
    assert comparison.table.index.tolist() == ["Momentum", "CoinFlip"]
    assert comparison.table["sharpe"].tolist() == [edge.metrics["sharpe"], flip.metrics["sharpe"]]
    assert "simulated market" in comparison.findings[0]
    assert "beats the rest" in comparison.findings[1]
    comparison = compare(flip, edge, near)
    assert (comparison.table["p_value"] > 0.05).tolist() == [False, True, False]
    assert "could be luck" in comparison.findings[1]


def test_other_periods_symbols_and_prices_are_not_comparable(fortnight):
    longer = pd.concat([simulate_bars(start="2024-02-26", end="2024-03-02"), fortnight])
    results = [
        run(CoinFlip, {"EURUSD": fortnight}),
        run(CoinFlip(every=5), {"EURUSD": longer}, test={"start": "2024-03-04"}, data={"timeframe": "M5"}),
        run(CoinFlip, {"EURUSD": fortnight}, test={"end": "2024-03-09"}),
        run(CoinFlip, {"GBPUSD": fortnight}),
        run(CoinFlip, {"EURUSD": fortnight + 0.01}),
    ]
    comparison = compare(*results[::-1])
    assert [row.mismatch for row in comparison.rows] == [
        *("", ""),
        "tested on other bars of the same period",
        "tested on GBPUSD, 2024-03-04 to 2024-03-15",
        "tested on EURUSD, 2024-03-04 to 2024-03-08",
    ]
    assert comparison.table["p_value"].notna().tolist() == [False, True, False, False, False]


def test_runs_that_differ_only_by_seed_are_one_row(fortnight):
    def seeded(seed, flips):
        class Net(Momentum):
            def signals(self, bars):
                return CoinFlip(seed=flips).signals(bars)

        return run(Net, {"EURUSD": fortnight}, seed=seed)

    seeds, edited = [seeded(seed, seed) for seed in range(3)], seeded(0, 9)
    comparison = compare(*seeds, edited)
    row = comparison.table.loc["Net, 3 seeds"]
    assert (row["runs"], row["verdict"], len(comparison.table)) == (3, "0 of 3 favourable", 2)
    assert row["net_profit"] == pytest.approx(np.mean([own.metrics["net_profit"] for own in seeds]))
    assert sorted(map(str, comparison.table["seed"])) == ["0", "0, 1, 2"]


def test_correlation_and_differing_settings(fortnight):
    one, other = (run(CoinFlip(seed=seed), {"EURUSD": fortnight}, costs=FREE) for seed in (0, 1))
    rows = (comparison := compare(one, other)).rows
    assert correlations(rows).iloc[0, 1] == pytest.approx(one.daily["return"].corr(other.daily["return"]))
    assert comparison.settings == {"params.seed": "seed"}


def test_a_robot_stands_beside_a_run_on_its_period(fortnight, workspace):
    robot = write_report(workspace / "robot.xlsx", report_rows())
    comparison = compare(run(CoinFlip, {"EURUSD": fortnight}), robot)
    assert comparison.rows[1].mismatch == "tested on other bars of the same period"
    assert comparison.table.loc["Robot (MetaTrader)", "net_profit"] == 1485.5
    assert correlations(comparison.rows).notna().all(axis=None)


def test_runs_are_named_by_what_differs_which_is_a_column(fortnight):
    bars = {"EURUSD": fortnight}
    results = [
        run(CoinFlip(every=every), bars, fills=fills)
        for every, fills in [(30, "worst"), (90, "worst"), (90, "best")]
    ]
    table = compare(*results, run(Momentum, bars)).table
    assert table.loc["CoinFlip every=90 fills=best", ["every", "fills"]].tolist() == [90, "best"]
    assert table.loc["CoinFlip every=30 fills=worst", "net_profit"] == results[0].metrics["net_profit"]
    assert table.loc["Momentum", "strategy"].endswith("Momentum")
    assert "lookback" not in table


def test_names_take_no_more_settings_than_it_takes():
    rows = [
        {"strategy": "s", "seed": 0, **{f"params.{name}": value for name in "abcde"}} for value in (1, 2.5)
    ]
    assert telling_names(["s", "s"], rows) == ["s a=1 b=1 c=1", "s a=2.5 b=2.5 c=2.5"]
    assert telling_names(["mine", "yours"], rows) == ["mine", "yours"]


def test_settings_within_settings_are_told_apart():
    one = {"strategies": [{"params": {"fast": 5}}, {"params": {"fast": 9}}], "costs": {"spread": None}}
    other = {"strategies": [{"params": {"fast": 5}}, {"params": {"fast": 7}}], "costs": {"spread": {"X": 2}}}
    keys = differing_keys([dotted(one), dotted(other)])
    assert keys == ["strategies.2.params.fast", "costs.spread", "costs.spread.X"]


def test_portfolios_are_named_by_the_member_that_differs(fortnight):
    results = [run([Momentum(), CoinFlip(every=every)], {"EURUSD": fortnight}) for every in (30, 90)]
    table = compare(*results).table
    assert table.loc["Momentum + CoinFlip CoinFlip.every=90", "CoinFlip.every"] == 90


def test_a_parameter_with_the_name_of_a_column_keeps_both(fortnight):
    class Odd(CoinFlip):
        sharpe: int = 0

    results = [run(Odd(sharpe=value, every=60 + value), {"EURUSD": fortnight}) for value in (1, 2)]
    table = compare(*results).table.sort_values("params.sharpe")
    assert table["sharpe"].tolist() == [result.metrics["sharpe"] for result in results]


def test_a_walk_forward_shows_no_parameter_that_it_did_not_use(fortnight):
    bars, sweep = {"EURUSD": fortnight}, {"grid": {"every": [30, 90]}}
    folds = walk_forward(CoinFlip, bars, sweep=sweep, walk_forward={"folds": 2}, workers=1)
    assert sorted(map(str, compare(folds, run(CoinFlip, bars)).table["every"])) == ["60", "by fold"]


def test_a_run_is_never_tested_against_itself(fortnight, workspace):
    folder = run(CoinFlip, {"EURUSD": fortnight}).save(workspace / "one")
    comparison = compare("one", folder, "one/../one", "one/report.html")
    assert comparison.table.index.tolist() == ["one"]
    comparison = compare("one", shutil.copytree(folder, workspace / "copy"))
    assert comparison.findings == ["one has the same results, day for day, as copy."]
    assert comparison.table["p_value"].isna().all()


def test_a_seed_without_trades_counts_in_every_mean(fortnight):
    def seeded(seed):
        class Net(Momentum):
            def signals(self, bars):
                return CoinFlip().signals(bars) if seed else Signals(lots=bars.close * 0)

        return run(Net, {"EURUSD": fortnight}, seed=seed)

    idle, busy = seeded(0), seeded(1)
    row = compare(idle, busy).table.loc["Net, 2 seeds"]
    for name in ("net_profit", "trades", "sharpe", "sortino", "max_drawdown"):
        assert row[name] == pytest.approx(busy.metrics[name] / 2)
    assert row[["profit_factor", "win_rate"]].isna().all()
