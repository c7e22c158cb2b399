from concurrent.futures import ThreadPoolExecutor

import pytest

from backtest import optimise, run, simulate_bars, sweep, walk_forward
from backtest.data.clock import HOUR
from backtest.data.resample import resample
from backtest.research.variants import record_variants, variants_tried
from tests.reports.runs import CoinFlip
from tests.scenes import FREE


@pytest.fixture
def flip(fortnight):
    def call(seed=0, bars=None, **sections):
        return run(CoinFlip(seed=seed), bars or {"EURUSD": fortnight}, costs=FREE, check=False, **sections)

    return call


def test_every_unsaved_run_counts_once_and_deflates_the_sharpe_ratio(flip):
    first = flip()
    alone = first.luck()
    for seed in [*range(20)] * 2:
        flip(seed)
    luck = first.luck()
    assert (alone["variants"], luck["variants"]) == (1, 20)
    assert luck["deflated_sharpe"] < luck["probabilistic_sharpe"] == alone["deflated_sharpe"]
    assert luck["detectable_sharpe"] > alone["detectable_sharpe"]


@pytest.mark.parametrize(
    ("test", "count"),
    [({"start": "2024-03-05", "end": "2024-03-09"}, 4), ({}, 4), ({"start": "2024-03-08"}, 1)],
)
def test_variants_count_together_where_their_tests_mostly_overlap(flip, test, count):
    for seed in range(3):
        flip(seed, test={"end": "2024-03-09"})
    assert flip(test=test).luck()["variants"] == count


def test_a_market_is_known_by_its_name_and_prices_in_any_timeframe_or_company(flip, fortnight):
    flip(1)
    assert flip(2, bars={"GBPUSD": fortnight}).luck()["variants"] == 1
    other = simulate_bars(start="2024-03-04", end="2024-03-16", seed=1)
    assert flip(bars={"EURUSD": other}).luck()["variants"] == 1
    assert flip(bars={"EURUSD": resample(fortnight, HOUR, "fx")}).luck()["variants"] == 2
    assert flip(bars={"EURUSD": fortnight, "AUDUSD": other}).luck()["variants"] == 3


def test_one_strategy_tried_on_symbol_after_symbol_counts_each(flip, fortnight):
    symbols = {"EURUSD": fortnight, "GBPUSD": fortnight[::2], "AUDUSD": fortnight[::3]}
    assert [flip(bars={name: bars}).luck()["variants"] for name, bars in symbols.items()] == [1, 2, 3]


def test_a_sweep_of_symbols_counts_whole_for_each(flip, fortnight):
    bars = {"EURUSD": fortnight, "GBPUSD": fortnight[::2]}
    sweep(CoinFlip, bars, grid={"data.symbols": list(bars), "seed": [0, 1]}, costs=FREE, check=False)
    assert flip(bars={"GBPUSD": bars["GBPUSD"]}).luck()["variants"] == 4


def test_trials_count_on_the_bars_that_chose_and_not_against_the_winners_test(flip, fortnight):
    options = {"sweep": {"grid": {"seed": range(5)}}, "check": False}
    assert optimise(CoinFlip, {"EURUSD": fortnight}, **options).luck()["variants"] == 1
    assert flip().luck()["variants"] == 7


def test_a_walk_forward_is_one_variant_and_its_trials_count_against_plain_runs(flip, fortnight):
    def walk(*seeds):
        options = {"sweep": {"grid": {"seed": seeds}}, "walk_forward": {"folds": 2}, "check": False}
        return walk_forward(CoinFlip, {"EURUSD": fortnight}, **options)

    assert [walk(*seeds).luck()["variants"] for seeds in ((1, 2), (3, 4))] == [1, 2]
    assert flip().luck()["variants"] == 1 + 2 * (1 + 2 + 2 * 2)


def test_variants_survive_writers_at_once_and_a_torn_line(flip, workspace):
    result = flip()
    with next(workspace.glob("reports/.variants/*")).open("a") as record:
        record.write('\n[17, 18, {"EUR')
    outcomes = [[{"trades": 5, "net_profit": number, "sharpe": 1}] for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record_variants, [[result.run.testing]] * 200, outcomes))
    assert len(variants_tried(result.run.testing, result.metrics)) == 201


def test_a_workspace_that_takes_no_record_still_counts_and_loses_no_run(flip, workspace):
    (workspace / "reports").write_text("mine")
    results = [flip(seed) for seed in range(3)]
    assert results[0].luck()["variants"] == 3
    assert (results[0].save("elsewhere") / "run.json").exists()
