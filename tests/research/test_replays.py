import numpy as np
import pytest

from backtest import Strategy, run
from backtest.data.clock import DAY
from backtest.data.resample import resample
from backtest.research.replays import RecordedOrders
from tests.reports.runs import CoinFlip, Momentum
from tests.scenes import FREE, candles, play


class Restless(Strategy):
    """Uses every kind of order."""

    seed: int = 0

    def on_bar(self, ctx):
        if ctx.index % 20:
            return
        random = np.random.default_rng([self.seed, ctx.index])
        side, choice = random.choice([-1, 1]), random.integers(10)
        order = ctx.buy if side > 0 else ctx.sell
        if choice == 0:
            order(0.2, sl_points=150, tp_points=150)
        elif choice == 1:
            order(0.2, trail_points=90)
        elif choice == 2:
            order(0.2, limit=ctx.close - side * 0.0003, sl_points=200, max_bars=90)
        elif choice == 3:
            order(0.2, stop=ctx.close + side * 0.0005, tp_points=100)
        elif choice == 4 and ctx.positions:
            ctx.positions[-1].close(0.1)
        elif choice == 5 and ctx.positions:
            ctx.positions[0].modify(trail_points=70)
        elif choice == 6 and ctx.orders:
            waiting = ctx.orders[-1]
            level = "limit" if waiting.limit else "stop"
            waiting.modify(**{level: getattr(waiting, level) + side * 0.0001})
        elif choice == 8:
            order(0.2, sl_points=150, take=[(30, 0.5), (80, 0.25)], break_even=40)
        elif choice == 9:
            plan = {"oco": ctx.index, "sl_points": 90, "take": [(20, 0.5)], "break_even": 20, "good_for": 50}
            ctx.buy(0.2, stop=ctx.close + 0.0003, **plan)
            ctx.sell(0.2, stop=ctx.close - 0.0002, **plan)
        elif ctx.index % 100 == 0:
            ctx.close_all()


@pytest.mark.parametrize("mode", ["hedging", "netting"])
@pytest.mark.parametrize("fills", ["worst", "best", "mt5"])
def test_a_replay_on_the_runs_terms_makes_the_same_profit(fortnight, mode, fills):
    bars = {"EURUSD": fortnight, "GBPUSD": fortnight.iloc[np.arange(len(fortnight)) % 7 > 0]}
    result = run(Restless, bars, account={"mode": mode}, fills=fills, costs={"commission": 3, "slippage": 1})
    assert {"open", "close", "modify", "amend"} <= set(result.orders.query("status == 'done'")["kind"])
    assert RecordedOrders(result.run.ledger, result.run.testing).error == pytest.approx(0, abs=0.005)


def test_replayed_fills_are_those_of_true_reruns(fortnight):
    reruns = {
        fills: run(CoinFlip(stop=8), {"EURUSD": fortnight}, costs=FREE, fills=fills)
        for fills in ("worst", "best")
    }
    profits = {fills: result.metrics["net_profit"] for fills, result in reruns.items()}
    assert profits["worst"] < profits["best"]
    assert [result.luck()["fills"] for result in reruns.values()] == [profits, profits]


def test_replayed_spreads_are_those_of_true_reruns(fortnight):
    def at(spread):
        return run(Momentum, {"EURUSD": fortnight}, costs={"spread": spread})

    for point in at(10).luck()["spread"]["curve"]:
        assert point["profit"] == at(round(point["points"])).metrics["net_profit"]


@pytest.mark.parametrize("spread", [0, 10, 100])
def test_the_break_even_spread_is_the_move_that_was_caught(spread):
    result = play(candles(100, 100, 100.4), lambda ctx: ctx.buy(10), costs={"spread": spread})
    assert result.luck()["spread"]["break_even_points"] == pytest.approx(40)


def test_a_position_that_survives_its_stop_in_a_replay_is_closed_at_the_next_open():
    bars = candles(100, 100, (100, 100.95, 100, 100.5), 100.5, 90, 90)
    result = play(bars, lambda ctx: ctx.sell(1, sl=101), costs={"spread": 10})
    assert (result.metrics["net_profit"], result.luck()["spread"]["curve"][0]["profit"]) == (-1, -0.5)


def test_the_spread_is_the_one_that_daily_bars_open_with(fortnight):
    class Daily(Strategy):
        def on_bar(self, ctx):
            ctx.target(0.1 * (-1) ** ctx.index)

    result = run(Daily, {"EURUSD": resample(fortnight, DAY, "fx")})
    paid = next(point for point in result.luck()["spread"]["curve"] if point["multiple"] == 1)
    assert paid["points"] == pytest.approx(result.trades["spread"].mean() * 10) and paid["points"] > 60
