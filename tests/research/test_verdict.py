import shutil
from statistics import NormalDist

import numpy as np
import pytest

from backtest import run, simulate_bars
from backtest.research.bootstrap import leads_of_first, resampled_means, sharpe_interval, trade_intervals
from backtest.research.sharpe import luckiest_sharpe, probabilistic_sharpe
from tests.reports.runs import CoinFlip, Momentum
from tests.scenes import FREE, candles, play


def test_coin_flips_are_seldom_believed_and_rank_anywhere(fortnight):
    bars = {"EURUSD": fortnight}
    lucks = []
    for seed in range(200):
        lucks.append(run(CoinFlip(seed=seed, every=120), bars, costs=FREE, check=False).luck())
        shutil.rmtree("reports")  # so that each is the first variant
    assert all(luck["verdict"]["checks"] for luck in lucks)
    assert sum(luck["verdict"]["favourable"] for luck in lucks) <= 10
    ranks = [luck["random_entries"]["beaten"] for luck in lucks]
    assert np.quantile(ranks, [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.12)


@pytest.mark.parametrize(("edge", "costs"), [(0.05, FREE), (0.15, {})])
def test_a_planted_edge_that_pays_its_costs_is_believed(edge, costs):
    bars = simulate_bars(start="2024-01-01", end="2024-03-01", edge=edge)
    luck = run(Momentum, {"SYNTH": bars}, costs=costs).luck()
    assert (luck["verdict"]["grade"], luck["verdict"]["favourable"]) == ("edge", True)
    assert luck["spread"]["break_even_points"] > 0


def test_buying_a_rising_market_at_any_time_is_no_skill():
    prices = 100 * np.exp(np.random.default_rng(0).normal(0.002, 0.002, 1000).cumsum())
    script = dict.fromkeys(range(0, 990, 10), lambda ctx: ctx.buy(1, max_bars=5))
    luck = play(candles(*prices.round(2), step="1h"), script).luck()
    assert luck["verdict"]["grade"] == "luck"
    assert [name for name, passed in luck["verdict"]["checks"].items() if not passed] == ["random_entries"]
    assert luck["buy_and_hold"]["total_return"] == pytest.approx(prices[-1] / prices[0] - 1, abs=0.001)


def test_a_profit_that_needs_the_best_fills_is_not_believed():
    script = dict.fromkeys(range(0, 800, 2), lambda ctx: ctx.buy(1, sl=99, tp=101))
    luck = play(candles(*[100, (100, 102, 98, 100)] * 400, step="1h"), script, fills="best").luck()
    assert (luck["verdict"]["grade"], luck["fills"]) == ("fragile", {"worst": -400, "best": 400})


@pytest.mark.parametrize(
    ("trades", "step", "side", "grade", "words"),
    [
        (29, "1D", 1, "too_few", "too few trades (29)"),
        (40, "1min", 1, "too_few", "too few days (1)"),
        (5, "1D", -1, "loss", "too few trades (5)"),
        (0, "1D", 1, "no_trades", "No trade"),
    ],
)
def test_too_little_to_judge_is_said(trades, step, side, grade, words):
    script = dict.fromkeys(range(trades), lambda ctx: ctx.buy(1, max_bars=1))
    verdict = play(candles(*range(100, 100 + 50 * side, side), step=step), script).luck()["verdict"]
    assert (verdict["grade"], verdict["favourable"]) == (grade, False)
    assert words in verdict["reason"]


def test_probabilistic_sharpe_by_hand():
    returns = np.array([3.0, -1.0] * 8)  # no skew, and a kurtosis of 1
    sharpe = 1 / returns.std(ddof=1)
    assert probabilistic_sharpe(returns, 0.1) == pytest.approx(NormalDist().cdf((sharpe - 0.1) * 15**0.5))
    assert probabilistic_sharpe(np.zeros(20)) is None


def test_the_luckiest_sharpe_is_that_of_simulated_variants_and_ignores_hopeless_ones():
    sharpes = np.random.default_rng(0).normal(0, 0.05, (2000, 100))
    assert luckiest_sharpe(sharpes[0], 101) == pytest.approx(sharpes.max(axis=1).mean(), rel=0.1)
    assert luckiest_sharpe(np.append(sharpes[0, 1:], -20), 101) == pytest.approx(0.253, abs=0.001)
    assert luckiest_sharpe(sharpes[0, :1], 101) == 0


def test_intervals_cover_the_truth_about_as_often_as_they_say():
    samples = np.random.default_rng(0).standard_normal((150, 250))
    intervals = [trade_intervals(row, 1) | {"sharpe": sharpe_interval(row, 260)} for row in samples]
    for name, truth in (("profit_factor", 1), ("win_rate", 0.5), ("sharpe", 0)):
        assert 0.88 < np.mean([own[name][0] <= truth <= own[name][1] for own in intervals]) < 0.99


def test_trades_that_are_copies_of_each_other_add_no_certainty(fortnight):
    def width(symbols):
        result = run(CoinFlip(lots=0.01), dict.fromkeys(symbols, fortnight), costs=FREE)
        return np.ptp(result.luck()["intervals"]["win_rate"])

    assert width([f"EURUSD.{number}" for number in range(20)]) > 0.75 * width(["EURUSD"])


def test_a_resample_has_as_many_rows_as_the_sample():
    assert (resampled_means(np.ones((103, 1))) == 1).all()


def test_the_best_of_equals_seldom_beats_any_and_a_better_one_beats_all():
    def p_values(returns):
        order = np.argsort(-returns.mean(axis=0) / returns.std(axis=0))
        return leads_of_first(returns, order[:, None])

    trials = np.random.default_rng(0).standard_normal((100, 120, 8))
    assert np.mean([p_values(returns).min() <= 0.05 for returns in trials]) <= 0.12
    assert p_values(trials[0] + np.eye(8)[3]).max() < 0.01
    assert p_values(trials[0][:, [0, 0]]).tolist() == [1]
