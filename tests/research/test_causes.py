from dataclasses import replace

import numpy as np
import pytest

from backtest import Signals, Strategy, run, simulate_bars
from backtest.broker.records import Fills
from backtest.reports.wording import cautions
from backtest.research.sharpe import luckiest_sharpe
from benchmarks.verdict import (
    FAMILIES,
    Coin,
    Grid,
    HedgedGrid,
    Martingale,
    Straddle,
    count_favourable,
    martingale,
)
from tests.reports.runs import CoinFlip, Momentum
from tests.scenes import FREE, candles, play


@pytest.fixture(scope="module")
def trending():
    return {"SYNTH": simulate_bars(start="2024-01-01", end="2024-02-01", edge=0.1)}


def verdict_of(result):
    return result.luck()["verdict"]


@pytest.mark.parametrize("family", [name for name in FAMILIES if "true" not in name])
def test_no_family_without_an_edge_is_often_believed(family):
    tests, most = (1, 0) if "best of" in family else (8, 1)
    assert count_favourable(FAMILIES[family], range(tests), FREE) <= most


def test_a_true_sharpe_of_2_is_believed_about_half_of_the_time():
    assert 6 <= count_favourable(FAMILIES["true Sharpe of 2 for a year"], range(24), FREE) <= 18


@pytest.mark.parametrize(
    ("strategy", "mode", "grows"),
    [
        (Grid(), "hedging", True),
        (Grid(step=50, growth=1), "netting", True),
        (HedgedGrid(), "hedging", True),
        (Martingale(), "netting", True),
        (Martingale(growth=1), "hedging", False),
    ],
)
def test_size_that_grows_with_losses_is_said(strategy, grows, mode):
    result = run(strategy, {"EURUSD": martingale(0, minutes=15)}, costs=FREE, account={"mode": mode})
    luck = result.luck()
    said = " ".join([luck["verdict"]["reason"], *cautions(result.record())])
    assert (said.count("size grows with losses"), luck["verdict"]["favourable"]) == (grows, False)


def test_sizes_that_vary_for_other_reasons_are_not_taken_for_a_martingale():
    class Varying(Strategy):
        how: str = "at random"

        def signals(self, bars):
            calm = 1e-3 / bars.close.diff().abs().rolling(50).mean()
            sizes = {"at random": np.random.default_rng(0).integers(1, 9, len(bars)), "by volatility": calm}
            sizes["with the trend"] = (bars.close.diff(200) * 1e3).round()
            return Signals(lots=0.1 * sizes[self.how])

    for how in ("at random", "by volatility", "with the trend"):
        luck = run(Varying(how=how), {"EURUSD": martingale(0)}, check=False).luck()
        assert not luck["hidden_risk"]["size_grows_with_losses"]


def test_tiny_profits_beside_large_open_losses_are_not_believed():
    result = run(Coin(every=144, hold=0, target=15), {"EURUSD": martingale(13)}, costs=FREE)
    verdict = verdict_of(result)
    assert result.metrics["win_rate"] > 0.95
    assert not verdict["favourable"]
    assert "small profits and lets losses run" in verdict["reason"]


def test_a_real_edge_is_believed_with_a_near_take_profit_or_with_martingale_sizes(trending):
    class Near(Momentum):
        def signals(self, bars):
            entries = np.sign(bars.close.diff(60)) * (np.arange(len(bars)) % 30 == 0)
            return Signals(entries=entries, lots=0.1, tp_points=30, sl_points=90)

    class Doubling(Strategy):
        def on_bar(self, ctx):
            if ctx.index % 30 == 0 and ctx.index > 60:
                lots, self.before = 0.2 if ctx.balance < getattr(self, "before", 0) else 0.1, ctx.balance
                (ctx.buy if ctx.close > ctx.bars.close[-61] else ctx.sell)(lots, max_bars=28)

    near, doubling = (run(strategy, trending, costs=FREE) for strategy in (Near, Doubling))
    assert near.metrics["win_rate"] > 0.75
    assert doubling.luck()["hidden_risk"]["size_grows_with_losses"]
    assert verdict_of(near)["grade"] == verdict_of(doubling)["grade"] == "edge"


@pytest.mark.parametrize(
    ("low", "grade"), [(-0.01, "withheld"), (0, "withheld"), (0.01, "edge"), (None, "edge")]
)
def test_a_profit_from_forecasts_without_skill_is_withheld(trending, low, grade):
    result = run(Momentum, trending, costs=FREE)
    verdict = verdict_of(replace(result, metrics=result.metrics | {"rank_ic_low": low}))
    assert (verdict["grade"], "its forecasts show no skill" in verdict["reason"]) == (grade, grade != "edge")


def test_a_leaky_column_is_named_on_the_page_unless_the_data_is_trusted(fortnight):
    class Informed(Strategy):
        def signals(self, bars):
            return Signals(entries=np.sign(bars.tip - bars.close), lots=0.1, max_bars=10)

    bars = {"EURUSD": fortnight.assign(tip=fortnight.close.shift(-10))}
    page = (run(Informed, bars).save("run") / "report.html").read_text("utf-8")
    assert "Verdict withheld." in page
    assert "The column" in page
    assert verdict_of(run(Informed, bars, trust_data=True))["favourable"]


def test_a_skipped_look_ahead_check_is_made_up_before_a_favourable_verdict(trending):
    class Peeking(Momentum):
        def signals(self, bars):
            entries = np.sign(bars.close.shift(-30) - bars.close)
            return Signals(entries=entries, lots=0.1, max_bars=29)

    honest, peeking = (
        run(own, trending, costs=FREE, check=False, trust_data=True) for own in (Momentum, Peeking)
    )
    assert verdict_of(honest)["favourable"]
    assert verdict_of(peeking)["grade"] == "withheld"
    assert "look-ahead check was off, and it does not pass" in verdict_of(peeking)["reason"]


@pytest.mark.parametrize("terms", [{"costs": FREE}, {"costs": {"slippage": 2}}, {"fills": "mt5"}])
def test_a_profit_from_stops_that_never_overshoot_is_not_believed(terms):
    result = run(Straddle, {"EURUSD": martingale(0, days=63, news=400)}, check=False, **terms)
    verdict = verdict_of(result)
    assert verdict["checks"]["deflated_sharpe"]
    assert (verdict["favourable"], "better than ticks" in verdict["reason"]) == (False, True)


def test_a_test_that_precedes_its_training_is_not_favourable(trending):
    class Fitted(Momentum):
        def fit(self, bars):
            self.lookback = 60

    periods = {"train": {"start": "2024-01-25"}, "test": {"start": "2024-01-01", "end": "2024-01-25"}}
    assert verdict_of(run(Fitted, trending, costs=FREE, **periods))["grade"] == "withheld"


def test_a_replay_that_does_not_reproduce_its_run_is_not_corrected():
    script = dict.fromkeys(range(0, 800, 2), lambda ctx: ctx.buy(1, sl=99, tp=101))
    result = play(candles(*[100, (100, 102, 98, 100)] * 400, step="1h"), script, fills="best")
    result.run.testing.terms = replace(result.run.testing.terms, fills=Fills.WORST)
    luck = result.luck()
    assert (luck["fills"]["worst"], luck["replay_error"], luck["verdict"]["favourable"]) == (
        -400,
        -800,
        False,
    )
    assert "do not reproduce it" in luck["verdict"]["reason"]


def test_could_be_luck_says_what_the_test_could_detect():
    luck = run(CoinFlip(seed=1, every=12), {"EURUSD": martingale(0)}, costs=FREE).luck()
    assert luck["detectable_sharpe"] == pytest.approx(1.96 * (260 / 41) ** 0.5, abs=0.001)
    assert luck["verdict"]["reason"].endswith("could detect is about 4.9.")


def test_near_copies_of_the_winner_do_not_lower_the_hurdle():
    sharpes = np.random.default_rng(0).normal(0, 0.1, 100)
    tuned = np.append(sharpes, np.full(5000, sharpes.max()))
    assert luckiest_sharpe(tuned, 101) > 0.85 * luckiest_sharpe(sharpes, 101)


def test_a_stop_order_that_slips_past_its_own_stop_loss_is_replayed():
    bars = candles(100, 100, (100, 100, 100, 100), (103, 103, 101, 101), 101)
    result = play(bars, lambda ctx: ctx.buy(100, stop=101, sl_points=50))
    assert result.metrics["net_profit"] == -50
    assert result.luck()["replay_error"] == 0
