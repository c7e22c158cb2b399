"""Markets that keep other hours, and strategies that reach across them."""

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run, simulate_bars
from backtest.engine.stage import Stage
from backtest.live.dealer import Guards
from tests.live.fake_terminal import FakeTerminal
from tests.live.sessions import MAGIC, at_one_price, closed, replay, trade

MINUTES = at_one_price(simulate_bars(start="2024-03-05", end="2024-03-06").iloc[600:700])
TWO = {"GBPUSD": MINUTES, "EURUSD": MINUTES}
DATA = {"symbols": list(TWO), "timeframe": "M1"}


def hourly(seed, price, kind, start="2024-02-26", end="2024-03-16"):
    times = pd.date_range(start, end, freq="h", tz="UTC", inclusive="left")
    local = times.tz_convert("America/New_York")
    if kind == "pair":
        times = times[(local + pd.Timedelta(hours=7)).day_of_week < 5]
    elif kind == "stock":
        times = times[(local.day_of_week < 5) & (local.hour >= 9) & (local.hour < 16)]
    prices = (price * np.exp(np.random.default_rng(seed).normal(0, 2e-3, len(times)).cumsum())).round(2)
    return pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], prices) | {"volume": 1.0}, times)


MIXED = {
    "XAUUSD": hourly(0, 2000, "pair"),
    "BTCUSD": hourly(1, 60_000, "coin"),
    "AAPL": hourly(2, 180, "stock"),
}
START = pd.Timestamp("2024-03-06 15:00", tz="UTC")
DAILY = {"data": {"symbols": list(MIXED), "timeframe": "D1"}, "test": {"start": START}}
DAILY |= {"account": {"mode": "netting", "deposit": 100_000}}


class Ranking(Strategy):
    def weights(self, panel):
        return (panel.close.pct_change().rank(axis=1) - 1.7) / len(panel.symbols) / 2


def test_a_panel_of_three_calendars_trades_once_its_row_is_known():
    backtest = run(Ranking, MIXED, **DAILY)
    pd.testing.assert_frame_equal(replay(Ranking, MIXED, **DAILY).trades, backtest.trades)
    fake = FakeTerminal(MIXED, START, pace=3600, account=DAILY["account"])
    live = trade(fake, Ranking, guards=Guards(MAGIC, max_lots=1e6), **DAILY)[0]
    assert closed(backtest)["symbol"].nunique() == 3
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


def test_the_first_few_bars_of_a_replay_are_not_taken_for_daily_ones():
    class Holding(Strategy):
        def weights(self, panel):
            return panel.close * 0 + 0.5

    bars = {"XAUUSD": MIXED["XAUUSD"]}
    sections = DAILY | {"data": {"timeframe": "D1"}, "test": {"start": "2024-03-07"}}
    sections |= {"rules": {"wait_out_rollover": True}}
    backtest = run(Holding, bars, **sections)
    assert len(backtest.trades)
    pd.testing.assert_frame_equal(replay(Holding, bars, **sections).trades, backtest.trades)


def test_symbols_that_list_late_or_end_early_are_in_the_panel_throughout():
    bars = MIXED | {"AAPL": MIXED["AAPL"]["2024-03-11":], "XAUUSD": MIXED["XAUUSD"][:"2024-03-12"]}
    pd.testing.assert_frame_equal(replay(Ranking, bars, **DAILY).trades, run(Ranking, bars, **DAILY).trades)


def test_orders_for_a_market_that_is_closed_all_wait_for_it():
    class Overnight(Strategy):
        def on_bar(self, ctx):
            if ctx.symbol == "BTCUSD":
                ctx.buy(1, symbol="AAPL", max_bars=1, sl=100.0)

    bars = {symbol: MIXED[symbol] for symbol in ("BTCUSD", "AAPL")}
    sections = {"data": {"symbols": list(bars), "timeframe": "D1"}, "test": {"start": START}}
    live, backtest = trade(FakeTerminal(bars, START, pace=3600), Overnight, **sections)
    assert closed(backtest)["entry_time"].duplicated().any()  # those of a weekend
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


def test_listed_orders_are_sent_at_their_own_bars_and_not_before_a_listing():
    bars = {"XAUUSD": MIXED["XAUUSD"].iloc[::4], "AAPL": MIXED["AAPL"]["2024-03-11":]}
    times = pd.date_range(START, periods=24, freq="7h")
    orders = pd.DataFrame(
        {"time": times, "symbol": ["XAUUSD", "AAPL"] * 12, "action": "buy", "lots": [0.01, 1] * 12}
    )
    orders.to_csv("orders.csv", index=False)
    sections = {"params": {"orders": "orders.csv"}, "test": {"start": START}}
    backtest = run("replay", bars, **sections)
    assert backtest.trades["symbol"].nunique() == 2
    pd.testing.assert_frame_equal(replay("replay", bars, **sections).trades, backtest.trades)


class Legs(Strategy):
    """On every tenth bar its block goes wrong, and on those between it does not."""

    fault: str = "size"

    def on_bar(self, ctx):
        if ctx.symbol != "EURUSD" or ctx.time.minute % 5:
            return
        ctx.buy(0.03, max_bars=1)
        try:
            with ctx.all_or_none():
                ctx.buy(0.1, max_bars=2, take=[(900, 0.5)])
                ctx.sell(0.1, max_bars=2, symbol="GBPUSD")
                if ctx.time.minute % 10:
                    getattr(self, self.fault)(ctx)
        except (InputError, ZeroDivisionError):
            ctx.sell(0.02, max_bars=1)

    def size(self, ctx):
        ctx.sell(np.nan, symbol="GBPUSD")

    def nested(self, ctx):
        with ctx.all_or_none():
            ctx.buy(0.1)

    def own(self, ctx):
        raise ZeroDivisionError


@pytest.mark.parametrize("fault", ["size", "nested", "own"])
def test_a_block_that_raises_sends_no_leg(fault):
    live, backtest = trade(FakeTerminal(TWO, MINUTES.index[70]), Legs(fault=fault), data=DATA)
    assert set(closed(live)["lots"]) == {0.1, 0.03, 0.02}
    assert not (live.trades.query("lots == 0.1")["entry_time"].dt.minute % 10 == 6).any()
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


class Remembering(Strategy):
    def prepare(self, bars):
        self.slower = None

    def on_bar(self, ctx):
        if self.slower is None:
            self.slower = ctx.other(timeframe="M5")
        ctx.target(0.1 * np.sign(ctx.close - self.slower.close[-1]))


class Drawing(Strategy):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def signals(self, bars):
        return Signals(lots=(self.random.random(len(bars)) > 0.5) * 0.1, sl_points=100 + bars.index.minute)


@pytest.mark.parametrize("strategy", [Remembering, Drawing])
def test_what_a_strategy_keeps_means_what_it_does_in_a_backtest(strategy):
    sections = {"test": {"start": MINUTES.index[60]}, "check": False}
    live, backtest = (one(strategy, TWO, **sections) for one in (replay, run))
    assert len(backtest.trades) > 5
    pd.testing.assert_frame_equal(live.orders, backtest.orders)


def test_a_journal_keeps_the_order_of_symbols_that_it_began_with(monkeypatch):
    """Earlier releases numbered them as they were given."""

    class Counting(Strategy):
        count: int = 0

        def on_bar(self, ctx):
            self.count += 1 + (ctx.symbol == "GBPUSD")
            if self.count % 7 == 1 + (ctx.symbol == "GBPUSD") * 3:
                ctx.buy(0.01 * self.count, max_bars=9)

    fake, by_name = FakeTerminal(TWO, MINUTES.index[60]), Stage._listings
    with monkeypatch.context() as patch:
        patch.setattr(Stage, "_listings", lambda self, owner: by_name(self, owner)[::-1])
        trade(fake, Counting, until=65, data=DATA)
    live, backtest = trade(fake, Counting, data=DATA)
    assert len(closed(backtest)) > 5
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


def test_a_size_is_converted_at_the_newest_quote():
    class Risking(Strategy):
        def on_bar(self, ctx):
            ctx.buy(risk=0.01, sl_points=500, max_bars=1)

    market, account = {"EURGBP": MINUTES, "GBPUSD": MINUTES}, {"deposit": 10**6}
    fake, data = FakeTerminal(market, MINUTES.index[80], account=account), DATA | {"symbols": ["EURGBP"]}
    live, backtest = trade(fake, Risking, data=data, guards=Guards(MAGIC, max_lots=100), account=account)
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


def test_a_market_that_closes_before_a_flat_window_is_left_flat():
    class Long(Strategy):
        def on_bar(self, ctx):
            ctx.target(1)

    bars = {"AAPL": hourly(2, 180, "stock", "2024-02-01", "2024-02-21")}
    sections = {"data": {"symbols": ["AAPL"], "timeframe": "D1"}, "rules": {"flat": "Fri 23:00 - Sun 23:00"}}
    live, backtest = trade(FakeTerminal(bars, bars["AAPL"].index[-42], pace=3600), Long, **sections)
    assert closed(live)["exit_reason"].tolist() == ["rule"]
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


def test_a_symbol_that_lists_on_a_friday_has_daily_bars_from_its_first():
    class Following(Strategy):
        def signals(self, bars):
            return Signals(lots=self.other(bars, "MSFT", then=lambda days: days.close.diff() > 0) * 10)

    days = pd.bdate_range("2024-03-04", periods=12, tz="UTC")
    rising = pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], np.arange(100.0, 112)), days)
    trades = replay(Following, {"AAPL": rising, "MSFT": rising[4:]}, test={"start": days[3]}).trades
    assert trades["entry_time"].tolist() == [days[6]] * 2


@pytest.mark.parametrize("first", [0, 1])
def test_members_are_served_in_their_order_whenever_each_sent_its_order(first):
    class Early(Strategy):
        def on_bar(self, ctx):
            if ctx.symbol == "BTCUSD":  # at midnight, for New York's open
                ctx.buy(400, symbol="AAPL", sl=100.0, max_bars=1)

    class AtTheOpen(Strategy):
        def signals(self, bars):
            return Signals(entries=1, lots=400, sl=100.0, max_bars=1)

    bars = {symbol: MIXED[symbol] for symbol in ("BTCUSD", "AAPL")}
    members = [Early, {"strategy": AtTheOpen, "data": {"symbols": ["AAPL"]}}]
    members = [members[first], members[1 - first]]
    sections = {"data": {"symbols": list(bars), "timeframe": "D1"}, "test": {"start": START}}
    sections["account"] = {"deposit": 100_000, "leverage": 1}  # which pays for one of them
    fake = FakeTerminal(bars, START, pace=3600, account=sections["account"])
    live, _ = trade(fake, members, guards=Guards(MAGIC, max_lots=1e6), **sections)
    for result in (run(members, bars, **sections), replay(members, bars, **sections), live):
        on_friday = result.trades[result.trades["entry_time"] == pd.Timestamp("2024-03-08 14:00", tz="UTC")]
        assert list(on_friday["strategy"]) == [["Early", "AtTheOpen"][first]]


def test_a_position_that_waits_for_its_market_to_be_closed_still_counts_towards_equity():
    class Half(Strategy):
        def weights(self, panel):
            return panel.close.notna() * 0.5

    stock, coin = (MIXED[symbol].copy() for symbol in ("AAPL", "BTCUSD"))
    stock.loc["2024-03-12 18:00":, ["open", "high", "low", "close"]] += 20
    coin.loc["2024-03-12 22:00":, ["open", "high", "low", "close"]] -= 20_000  # after New York's close
    bars = {"AAPL": stock, "BTCUSD": coin}
    sections = DAILY | {"data": {"symbols": list(bars), "timeframe": "D1"}, "rules": {"daily_loss": "5%"}}
    sections["costs"] = {"swap_long": 0}
    fake = FakeTerminal(bars, START, pace=3600, account=DAILY["account"], costs=sections["costs"])
    live, backtest = trade(fake, Half, guards=Guards(MAGIC, max_lots=1e6), **sections)
    assert list(closed(backtest).query("exit_reason == 'rule'")["symbol"][:2]) == ["BTCUSD", "AAPL"]
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(("pound", "lots", "positions"), [(1.5, 1.45, 2), (1.0, 2.4, 1)])
def test_a_cross_pairs_margin_stays_at_the_rate_of_its_entry(pound, lots, positions, dry_run):
    """The first lot ties up 3,542 of 10,000. The second order needs 6,163 at 1.5, and 6,800 at 1.0."""

    class Twice(Strategy):
        def on_bar(self, ctx):
            size = {MINUTES.index[70]: 1, MINUTES.index[80]: lots}.get(ctx.time)
            if size and ctx.symbol == "EURGBP":
                ctx.buy(size, sl_points=5000, max_bars=15)

    prices = {"EURGBP": 0.85, "GBPUSD": np.where(np.arange(len(MINUTES)) < 75, 1.25, pound)}
    bars = {symbol: at_one_price(MINUTES.assign(open=price)) for symbol, price in prices.items()}
    terms = {"account": {"deposit": 10_000, "leverage": 30}, "costs": {"spread": 2}}
    fake = FakeTerminal(bars, MINUTES.index[60], **terms)
    data = {"symbols": list(bars), "timeframe": "M1"}
    live, backtest = trade(fake, Twice, dry_run=dry_run, data=data, **terms)
    assert len(closed(backtest)) == positions
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


class Scaling(Strategy):
    def on_bar(self, ctx):
        if ctx.time == pd.Timestamp("2024-03-06 19:00", tz="UTC"):
            ctx.buy(10, take=[(100, 0.5)]) if ctx.symbol == "AAPL" else ctx.buy(0.1)
            ctx.buy(1, symbol="AAPL", stop=195)


def overnight_gap():
    """The coin falls while the stock's market is closed, and the stock opens higher."""
    bars = {"AAPL": MIXED["AAPL"][:"2024-03-07"].copy(), "BTCUSD": MIXED["BTCUSD"][:"2024-03-07"].copy()}
    for symbol, before, after, when in (("AAPL", 180, 190, "14:00"), ("BTCUSD", 60_000, 50_000, "03:00")):
        prices = np.where(bars[symbol].index < f"2024-03-07 {when}", before, after)
        bars[symbol] = bars[symbol].assign(**dict.fromkeys(["open", "high", "low", "close"], prices))
    return bars


def test_a_position_that_a_rule_waits_to_close_goes_whole():
    bars = overnight_gap()
    sections = {"data": {"symbols": list(bars), "timeframe": "H1"}, "rules": {"daily_loss": 500}}
    fake, guards = FakeTerminal(bars, START, pace=3600), Guards(MAGIC, max_lots=20)
    live, backtest = trade(fake, Scaling, guards=guards, **sections)
    for trades in (backtest.trades, live.trades):
        assert trades.query("symbol == 'AAPL'")[["lots", "exit_reason"]].values.tolist() == [[10, "rule"]]
    # Its orders are withdrawn at once, and again while the market refuses.
    assert len([request for request in fake.requests if request["action"] == 8]) > 2


@pytest.mark.parametrize("rules", [{"daily_loss": 500}, {}])
def test_an_order_that_fills_after_it_was_withdrawn_is_undone(rules):
    class Overnight(Strategy):
        def on_bar(self, ctx):
            if ctx.time == pd.Timestamp("2024-03-06 19:00", tz="UTC"):
                expires = None if rules else ctx.time + pd.Timedelta(hours=5)
                ctx.buy(1, stop=185, expires=expires) if ctx.symbol == "AAPL" else ctx.buy(0.1)

    bars = overnight_gap()
    sections = {"data": {"symbols": list(bars), "timeframe": "H1"}, "rules": rules}
    live, backtest = trade(FakeTerminal(bars, START, pace=3600), Overnight, **sections)
    assert backtest.trades.query("symbol == 'AAPL'").empty
    times = live.trades.query("symbol == 'AAPL'")[["entry_time", "exit_time"]]
    assert times.values.tolist() == [2 * [pd.Timestamp("2024-03-07 14:00", tz="UTC")]]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("lots", [0.1, 0.2, 0.3])
def test_a_pending_order_that_reduces_a_netted_position_fills_once(lots, dry_run):
    class Opposed(Strategy):
        def on_bar(self, ctx):
            if ctx.time == MINUTES.index[70]:
                ctx.buy(0.2)
                ctx.sell(lots, stop=1.099)

    prices = np.where(np.arange(len(MINUTES)) < 80, 1.1, 1.098)
    account = {"mode": "netting"}
    fake = FakeTerminal(
        {"EURUSD": at_one_price(MINUTES.assign(open=prices))}, MINUTES.index[60], account=account
    )
    for result in trade(fake, Opposed, dry_run=dry_run, data=DATA | {"symbols": ["EURUSD"]}, account=account):
        sold = result.deals.query("action == 'sell' and reason == 'signal'")
        assert sold["lots"].sum() == pytest.approx(lots)


@pytest.mark.parametrize("dry_run", [False, True])
def test_the_target_is_not_reached_at_the_price_of_a_closed_market(dry_run):
    class Again(Strategy):
        def on_bar(self, ctx):
            if ctx.time.hour == 19 and not ctx.positions:
                ctx.buy(100 if ctx.symbol == "AAPL" else 0.1, max_bars=20)

    bars = {"AAPL": MIXED["AAPL"][:"2024-03-08"], "BTCUSD": MIXED["BTCUSD"][:"2024-03-08"]}
    for symbol, before, after, when in (("AAPL", 180, 170, "14:00"), ("BTCUSD", 60_000, 70_000, "03:00")):
        prices = np.where(bars[symbol].index < f"2024-03-07 {when}", before, after).astype(float)
        bars[symbol] = at_one_price(bars[symbol].assign(open=prices))
    terms = {"account": {"deposit": 100_000}, "costs": {"spread": 2, "swap_long": 0}}
    sections = {"data": {"symbols": list(bars), "timeframe": "H1"}, "rules": {"profit_target": 500}}
    fake, guards = FakeTerminal(bars, START, pace=3600, **terms), Guards(MAGIC, max_lots=1e6)
    live, backtest = trade(fake, Again, dry_run=dry_run, guards=guards, **sections, **terms)
    assert list(closed(backtest)["exit_reason"]) == ["rule", "rule", "signal"]
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


def test_a_stop_loss_at_the_first_tick_of_a_day_counts_against_that_day():
    class Stopped(Strategy):
        def on_bar(self, ctx):
            if ctx.time in (
                pd.Timestamp(time, tz="UTC") for time in ("2024-03-06 19:00", "2024-03-07 03:00")
            ):
                ctx.buy(0.1, sl=55_000, max_bars=9)

    coin = MIXED["BTCUSD"][:"2024-03-07"]
    bars = {"BTCUSD": at_one_price(coin.assign(open=np.where(coin.index == "2024-03-07", 50_000, 60_000)))}
    sections = {"data": {"symbols": list(bars), "timeframe": "H1"}, "rules": {"daily_loss": 500}}
    for result in trade(FakeTerminal(bars, START, pace=3600), Stopped, **sections):
        assert list(result.trades["exit_reason"]) == ["sl"]
        assert list(result.breaches["time"]) == [pd.Timestamp("2024-03-07", tz="UTC")]


def test_an_addition_at_the_quote_that_reaches_the_target_is_not_left_open():
    class Adding(Strategy):
        def on_bar(self, ctx):
            if ctx.time.day == 6 and ctx.time.hour in (17, 19):
                ctx.buy(0.1)

    coin = MIXED["BTCUSD"][:"2024-03-06"]
    bars = {"BTCUSD": at_one_price(coin.assign(open=np.where(coin.index < "2024-03-06 20:00", 6e4, 7e4)))}
    sections = {"data": {"symbols": list(bars), "timeframe": "H1"}, "rules": {"profit_target": 500}}
    account = {"mode": "netting", "deposit": 100_000}
    fake = FakeTerminal(bars, START, pace=3600, account=account)
    for result in trade(fake, Adding, account=account, **sections):
        assert list(result.trades["exit_time"]) == [pd.Timestamp("2024-03-06 20:00", tz="UTC")]


def test_a_refused_close_is_listed_as_a_close():
    class Late(Strategy):
        def on_bar(self, ctx):
            if ctx.time == MINUTES.index[70]:
                ctx.buy(0.01, max_bars=1)
            elif ctx.positions:
                self.gone = ctx.positions[0]
            elif ctx.time == MINUTES.index[80]:
                self.gone.close()

    fake = FakeTerminal({"EURUSD": MINUTES}, MINUTES.index[60])
    for result in trade(fake, Late, data=DATA | {"symbols": ["EURUSD"]}):
        assert result.orders.query("rejected")[["kind", "status"]].values.tolist() == [
            ["close", "no_position"]
        ]


def test_equity_is_rounded_once_however_many_positions_are_open():
    class Watching(Strategy):
        def on_bar(self, ctx):
            ctx.buy(0.01, max_bars=9, tag=str(ctx.equity))

    bars = {"USDJPY": at_one_price(MINUTES.assign(open=(140 * MINUTES["open"]).round(3)))}
    data = {"symbols": list(bars), "timeframe": "M1"}
    live, backtest = trade(FakeTerminal(bars, MINUTES.index[60]), Watching, data=data)
    assert len(backtest.trades) > 30
    assert list(live.trades["tag"][:25]) == list(backtest.trades["tag"][:25])


def test_a_run_that_ends_before_its_first_forecast_is_reconciled():
    times = MINUTES.index[[*range(50, 60), -1]]
    pd.DataFrame({"time": times, "expected": 0.01}).to_csv("table.csv", index=False)
    fake = FakeTerminal({"EURUSD": MINUTES.iloc[:90]}, MINUTES.index[70])
    params = {"file": "table.csv", "trained_until": "2024-03-01"}
    live, backtest = trade(fake, "predictions", params=params, data=DATA | {"symbols": ["EURUSD"]})
    assert live.trades.empty and backtest.trades.empty
