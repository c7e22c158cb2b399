"""The loop on the fake terminal: it trades as the backtest does, and stops with the cause when it is not safe."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, InputError, Signals, Strategy, simulate_bars
from backtest.data.clock import HOUR
from backtest.live.dealer import Guards
from backtest.live.journal import reading, writing
from tests.live.fake_terminal import FakeTerminal, Faults
from tests.live.faults import Busy, run_with_faults
from tests.live.sessions import MAGIC, at_one_price, closed, started, trade

BARS = simulate_bars(start="2024-03-05", end="2024-03-06").iloc[600:700]
DATA = {"symbols": ["EURUSD"], "timeframe": "M1"}


class Counting(Strategy):
    """Buys on every fifth bar that it has seen."""

    lots: float = 0.1
    hold: int = 3

    def prepare(self, bars):
        self.seen = 0

    def on_bar(self, ctx):
        self.seen += 1
        if self.seen % 5 == 0:
            ctx.buy(self.lots, sl_points=500, max_bars=self.hold, tag=f"bar {self.seen}")


class Flipping(Strategy):
    def signals(self, bars):
        return Signals(lots=(bars.index.minute % 6 < 3) * 2.0 - 1, sl_points=300, trail_points=200)


def terminal(bars=BARS, start=40, **options):
    return FakeTerminal({"EURUSD": bars}, bars.index[start], **options)


def assert_agree(live, backtest, at_least=5):
    assert len(closed(backtest)) >= at_least
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


@pytest.mark.parametrize(("mode", "dry_run"), [("hedging", False), ("netting", False), ("hedging", True)])
def test_every_kind_of_order_ends_as_in_the_backtest(mode, dry_run):
    sections = {"account": {"mode": mode}, "costs": {"commission": 3.5, "slippage": 0}}
    fake = terminal(BARS if dry_run else at_one_price(BARS), **sections)
    live, backtest = trade(fake, Busy(seed=5, until=90), dry_run=dry_run, data=DATA, **sections)
    assert_agree(live, backtest, 20)
    assert bool(fake.requests) != dry_run


def test_stops_trail_and_profits_convert_across_a_night_and_a_change_of_the_clocks():
    week = simulate_bars(start="2024-03-08", end="2024-03-12")
    bars = pd.concat([week[:"2024-03-09"].iloc[-60:], week["2024-03-10":].iloc[:30]])
    market = {"EURGBP": bars, "GBPUSD": bars}
    fake = FakeTerminal(market, bars.index[40])
    live, backtest = trade(fake, Flipping, data=DATA | {"symbols": ["EURGBP"]})
    assert_agree(live, backtest)
    assert live.trades["swap"].any()
    assert any(request["action"] == 6 for request in fake.requests)


@pytest.mark.parametrize(
    "rules",
    [
        {"daily_loss": 8},
        {"total_loss": 8},
        {"trailing_loss": 8},
        {"flat": ["10:55 - 11:10"]},
        {"profit_target": 3},
    ],
)
def test_the_loop_enforces_the_rules(rules):
    class Holding(Strategy):
        def on_bar(self, ctx):
            ctx.buy(0.5, sl_points=900, max_bars=9) if ctx.index % 10 == 0 else None

    live, backtest = trade(terminal(at_one_price(BARS)), Holding, data=DATA, rules=rules)
    assert_agree(live, backtest, 1)
    assert "rule" in live.trades["exit_reason"].tolist()
    assert live.description["rejections"] == backtest.description["rejections"] != {}
    assert len(live.breaches) == len(backtest.breaches)


class Pair(Strategy):
    def fit(self, bars):
        self.usual = bars.close.diff().abs().median()

    def on_bar(self, ctx):
        slower = ctx.other("GBPUSD", "M5").close
        if ctx.symbol == "EURUSD" and not ctx.positions and abs(ctx.close - slower[-1]) > self.usual:
            with ctx.all_or_none():
                ctx.buy(0.1, max_bars=2)
                ctx.sell(0.2, max_bars=1, symbol="GBPUSD")

    def on_fill(self, ctx, fill):
        if fill.exit and fill.profit < -3 and fill.tag != "again":
            ctx.buy(0.01, max_bars=1, tag="again")


def test_a_fitted_strategy_reads_other_bars_hears_its_fills_and_trades_legs():
    market = {"EURUSD": BARS, "GBPUSD": BARS.drop(BARS.index[[50, 63, 64]])}
    for symbol, bars in market.items():
        bars.to_parquet(f"{symbol}.parquet")
    data = {"symbols": list(market), "timeframe": "M1", "path": "."}
    live, backtest = trade(
        FakeTerminal(market, BARS.index[40]), Pair, data=data, test={"start": BARS.index[40]}
    )
    assert_agree(live, backtest, 20)
    assert "again" in live.trades["tag"].tolist()


def test_a_restart_carries_on_with_its_memory_and_positions_and_skips_what_it_missed():
    fake, strategy = terminal(), Counting(hold=12)
    trade(fake, strategy, until=48, data=DATA)
    assert len(fake.open_positions()) == 1
    for _ in range(20):
        fake.sleep(60)
    first, second, *_ = trade(fake, strategy, data=DATA)[0].trades.itertuples()
    assert (first.tag, first.entry_time, first.exit_time) == ("bar 5", BARS.index[45], BARS.index[68])
    assert (second.tag, second.entry_time) == ("bar 10", BARS.index[70])


def test_a_run_keeps_the_start_of_the_day_that_it_began_with():
    fake, rules = terminal(), {"daily_loss": "5%"}
    trade(fake, Counting, until=44, data=DATA, rules=rules | {"daily_from": "equity"})
    live, _ = trade(fake, Counting, until=48, data=DATA, rules=rules)
    assert live.description["settings"]["rules"]["daily_from"] == "equity"


@pytest.mark.parametrize("seed", [0, 43, 55, 868])
def test_under_faults_nothing_is_sent_twice_lost_or_unguarded(seed):
    counts = run_with_faults(seed)
    assert counts["deals"] > 5
    assert counts["requests"] > counts["answer 10009"]


@pytest.mark.parametrize("step", range(1, 9))
def test_nor_when_it_is_killed_at_any_step_of_an_order(step):
    counts = run_with_faults(2, chances={"kill_at": step}, busy=3)
    assert (counts["starts"], counts["deals"] > 1) == (2, True)


def test_a_wanted_position_is_not_opened_again_while_its_deal_is_yet_to_show():
    class Long(Strategy):
        def on_bar(self, ctx):
            ctx.target(0.1, sl_points=500)

    fake = terminal(pace=10, faults=Faults(lagging=1, lag=90))
    trade(fake, Long, until=46, data=DATA)
    assert [request["volume"] for request in fake.requests] == [0.1]


def test_an_order_that_arrives_after_it_was_given_up_on_is_undone():
    fake, said = terminal(pace=10, faults=Faults(late=1, lateness=45)), []
    fake.order_send = lambda request, send=fake.order_send: (
        send(request),
        setattr(fake, "faults", Faults()),
    )[0]
    trade(fake, Counting(hold=50), until=48, data=DATA, said=said)
    assert [position.volume for position in fake.open_positions()] == [0.1]
    assert any("came late" in line for line in said)


@pytest.mark.parametrize(("mask", "filling"), [(1, 0), (2, 1), (3, 0)])
def test_the_filling_is_one_that_the_symbol_allows(mask, filling):
    fake = terminal()
    fake.filling_mode = mask
    trade(fake, Counting, until=47, data=DATA)
    assert [request["type_filling"] for _, request in fake.executed] == [filling]


def setting(part, **values):
    return lambda fake: vars(getattr(fake, part) if part else fake).update(values)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (setting("account", trade_mode=2), "not a demo account"),
        (setting("account", trade_mode=1), "not a demo account"),
        (setting("account", login=2002), "switched from the account 1001"),
        (setting("terminal", trade_allowed=False), "Algo Trading"),
        (setting("", clock_error=-2 * HOUR), "--timezone"),
        (lambda fake: setattr(fake, "frozen_at", fake.now), "stale"),
        (lambda fake: fake.trade_as(MAGIC, "EURUSD"), "Another program"),
    ],
)
def test_what_goes_wrong_midway_stops_it_before_any_order(change, cause):
    fake = terminal()
    fake.on_bar = lambda: fake.bar == 43 and change(fake)
    with pytest.raises(InputError, match=cause):
        trade(fake, Counting, data=DATA)
    assert not fake.requests
    with reading(Path("live")) as journal:
        assert cause in journal.events("halt")[0]["cause"]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (setting("account", trade_mode=2), {}, "add --real"),
        (None, {"zone": "UTC"}, r"seems to be UTC\+2.0"),
        (None, {"zone": "Asia/Tokyo"}, r"seems to be UTC\+2.0"),
        (setting("account", currency="EUR"), {}, "account.currency: EUR"),
        (setting("account", margin_mode=0), {}, "account.mode: netting"),
        (lambda fake: fake.trade_as(MAGIC, "EURUSD"), {}, "already has a position"),
        (None, {"data": DATA | {"symbols": ["EURUSD.m"]}}, "has no symbol EURUSD.m"),
        (None, {"data": {"symbols": ["EURUSD"]}}, "data.timeframe"),
        (None, {"instruments": {"EURUSD": {"contract": 1000}}}, "data fetch EURUSD --source mt5"),
        (None, {"guards": Guards(MAGIC, max_lots=0.05)}, "--max-lots is 0.05"),
    ],
)
def test_it_does_not_begin(change, options, cause):
    fake = terminal()
    if change:
        change(fake)
    with pytest.raises(InputError, match=cause):
        trade(fake, Counting, **{"data": DATA} | options)
    assert not fake.requests


def test_real_money_is_traded_when_asked_for():
    fake = terminal()
    fake.account.trade_mode = 2
    trade(fake, Counting, until=47, data=DATA, guards=Guards(MAGIC, real=True))
    assert len(fake.open_positions()) == 1


def test_a_flood_of_orders_is_cut_off():
    class Flood(Strategy):
        def on_bar(self, ctx):
            for _ in range(9):
                ctx.buy(0.01)

    with pytest.raises(InputError, match="4 orders in a minute"):
        trade(fake := terminal(), Flood, data=DATA, guards=Guards(MAGIC, max_orders=4))
    assert len(fake.requests) == 4


def test_a_netting_account_shares_no_symbol():
    fake = terminal(account=(account := {"mode": "netting"}))
    with pytest.raises(InputError, match="Two strategies trade EURUSD"):
        trade(fake, [Counting, Flipping], data=DATA, account=account)
    fake.trade_as(1, "EURUSD")
    with pytest.raises(InputError, match="Someone else holds EURUSD"):
        trade(fake, Counting, data=DATA, account=account)
    assert not fake.requests


@pytest.mark.parametrize(("mode", "magic"), [("hedging", MAGIC), ("netting", 1)])
def test_it_carries_on_once_an_intruders_position_is_closed(mode, magic):
    options = {"data": DATA, "account": {"mode": mode}}
    fake = terminal(account=options["account"])
    fake.on_bar = lambda: fake.bar == 46 and fake.trade_as(magic, "EURUSD")
    for _ in range(2):
        with pytest.raises(InputError, match="carry on"):
            trade(fake, Counting, **options)
    fake.close_by_hand(last := fake.open_positions()[-1], last.volume)
    assert trade(fake, Counting, until=55, **options)[0].trades["lots"].tolist() == [0.1, 0.1]
    assert not fake.open_positions()


def test_a_folder_belongs_to_one_run():
    fake = terminal()
    trade(fake, Counting, until=44, data=DATA)
    for strategy, options, cause in (
        (Counting(lots=0.2), {}, "`params` has changed"),
        (Counting, {"guards": Guards(MAGIC + 1)}, "holds the run on 1001 at Fake-Demo"),
        (Counting, {"dry_run": True}, "holds the run on"),
    ):
        with pytest.raises(InputError, match=cause):
            trade(fake, strategy, data=DATA, **options)
    with writing(Path("live")), fake.installed(), pytest.raises(InputError, match="Another copy"):
        started(Counting, data=DATA).__enter__()
    with closing(sqlite3.connect("live/journal.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="is in format 2"):
        trade(fake, Counting, data=DATA)


def test_closings_that_fall_due_together_are_made_one_by_one_in_the_backtests_order():
    class BothSides(Strategy):
        def on_bar(self, ctx):
            if ctx.index % 3 == 0:
                ctx.sell(0.04, take=[(1, 0.5)])
                ctx.buy(0.04, take=[(1, 0.5)])
            else:
                ctx.close_all()

    costs = {"spread": 0, "slippage": 0}
    live, backtest = trade(terminal(at_one_price(BARS), costs=costs), BothSides, 60, data=DATA, costs=costs)
    columns = ["time", "lots", "reason", "profit"]
    assert "tp" in backtest.deals["reason"].tolist()
    pd.testing.assert_frame_equal(live.deals[columns][:20], backtest.deals[columns][:20])


def test_a_run_keeps_its_model_in_a_later_release(monkeypatch):
    class Linear(EstimatorStrategy):
        threshold: float | None = 0.001

        def estimator(self):
            return Ridge()

    simulate_bars(start="2024-02-28", end="2024-03-02", edge=0.3).to_parquet("EURUSD.parquet")
    fake, data = terminal(), DATA | {"path": "EURUSD.parquet"}
    first = trade(fake, Linear, until=60, data=data)[0].description["models"]["EURUSD"]["folder"]
    monkeypatch.setattr("backtest.learning.storage.fingerprint.__version__", "9.0")
    live, backtest = trade(fake, Linear, data=data)
    assert [str(one) for one in Path(first).parent.glob("[!.]*/")] == [first]
    assert live.trades["entry_time"].max() == backtest.trades["entry_time"].max() > BARS.index[60]


class Piling(Strategy):
    """It buys until the margin is used up, and then waits for a break either way."""

    has_waited: bool = False

    def on_bar(self, ctx):
        if len(ctx.positions) < 3:
            ctx.buy(0.85, sl_points=5000)
        elif not self.has_waited:
            self.has_waited = True
            ctx.buy(0.85, stop=ctx.close + 20 * ctx.point, sl_points=5000, oco="break")
            ctx.sell(0.85, stop=ctx.close - 20 * ctx.point, sl_points=5000, oco="break", max_bars=2)


def stepping(points):
    """Bars of one price, which is still at first."""
    prices = 1.1 + np.append(np.zeros(len(BARS) - len(points)), points) * 1e-5
    return BARS.assign(**dict.fromkeys(["open", "high", "low", "close"], prices))


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_order_that_finds_no_margin_leaves_the_rest_of_its_group(dry_run):
    sections = {"account": {"deposit": 10_000, "leverage": 30}, "costs": {"spread": 2}}
    fake = terminal(stepping([50] * 10 + [-50] * 10), **sections)
    live, backtest = trade(fake, Piling, dry_run=dry_run, data=DATA, **sections)
    assert_agree(live, backtest, 1)
    assert list(closed(live)["side"]) == ["short"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_the_stop_out_is_the_servers_or_in_a_dry_run_the_simulators(dry_run):
    sections = {"account": {"deposit": 10_000, "leverage": 30}, "costs": {"spread": 2}}
    fake = terminal(stepping([-2000] * 2), **sections)

    class Once(Strategy):
        def on_bar(self, ctx):
            if ctx.balance == 10_000 and not ctx.positions:
                ctx.buy(2.7, sl_points=5000)

    live, backtest = trade(fake, Once, dry_run=dry_run, data=DATA, **sections)
    assert_agree(live, backtest, 1)
    assert (list(closed(live)["exit_reason"]), len(fake.requests)) == (["stop_out"], not dry_run)
