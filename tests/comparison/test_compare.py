import numpy as np
import pandas as pd
import pytest

from backtest import run, simulate_bars
from backtest.comparison.compare import compare
from backtest.comparison.page import correlations, differing_settings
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
    assert sorted(differing_settings(comparison.rows)["seed"]) == ["0", "0, 1, 2"]


def test_correlation_and_differing_settings(fortnight):
    one, other = (run(CoinFlip(seed=seed), {"EURUSD": fortnight}, costs=FREE) for seed in (0, 1))
    rows = compare(one, other).rows
    assert correlations(rows).iloc[0, 1] == pytest.approx(one.daily["return"].corr(other.daily["return"]))
    assert list(differing_settings(rows)) == ["params.seed"]


def test_a_robot_stands_beside_a_run_on_its_period(fortnight, workspace):
    robot = write_report(workspace / "robot.xlsx", report_rows())
    comparison = compare(run(CoinFlip, {"EURUSD": fortnight}), robot)
    assert comparison.rows[1].mismatch == "tested on other bars of the same period"
    assert comparison.table.loc["Robot (MetaTrader)", "net_profit"] == 1485.5
    assert correlations(comparison.rows).notna().all(axis=None)
