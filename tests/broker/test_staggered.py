"""Symbols whose bars open inside each other's: nobody learns the end of a bar that is still open."""

import numpy as np
import pandas as pd
import pytest

from backtest import Signals, Strategy, challenge, run
from tests.scenes import FREE, UNIT, candles, outcomes, play, statuses

# Each symbol's first bar, and the length of its bars.
MARKETS = {
    "pair and coin": {"GBPUSD": ("2024-01-01 22:00", "24h"), "BTCUSD": ("2024-01-02", "24h")},
    "days and hours": {"SAP.DE": ("2024-01-02", "24h"), "BTCUSD": ("2024-01-02", "4h")},
    "half past": {"AAPL": ("2024-01-02 00:30", "1h"), "GBPUSD": ("2024-01-02", "1h")},
}
PRICES = {"GBPUSD": (1.3, 5), "EURUSD": (1.1, 5), "BTCUSD": (40_000, 2), "AAPL": (200, 2), "SAP.DE": (150, 2)}
LOTS = {"GBPUSD": 0.2, "BTCUSD": 0.4, "AAPL": 100, "SAP.DE": 100}
BOTH = UNIT | {"Y": UNIT["X"]}


def walk(symbol, start, step, random, count=150):
    times = pd.date_range(start, periods=count, freq=step, tz="UTC")
    if symbol == "AAPL":
        times = times[(times.hour >= 14) & (times.hour < 21)]
    if symbol != "BTCUSD":
        times = times[(times + pd.Timedelta("2h")).day_of_week < 5]
    price, digits = PRICES[symbol]
    paths = price * np.exp(random.normal(0, 0.004, 5 * len(times)).cumsum()).reshape(-1, 5)
    columns = {"open": paths[:, 0], "high": paths.max(1), "low": paths.min(1), "close": paths[:, -1]}
    return pd.DataFrame(columns, times).round(digits)


def market(name, seed):
    random = np.random.default_rng(seed)
    bars = {symbol: walk(symbol, *clock, random) for symbol, clock in MARKETS[name].items()}
    return bars | ({"EURUSD": walk("EURUSD", "2024-01-01", "6h", random, 700)} if "SAP.DE" in bars else {})


class Busy(Strategy):
    by_risk: bool = False

    def on_bar(self, ctx):
        random, close = np.random.default_rng([ctx.index, len(ctx.symbol)]), ctx.bars.close[-1]
        side, far = random.choice([1, -1]), round(0.006 * close / self.point)
        size = {"risk": 0.01} if self.by_risk else {"lots": LOTS[ctx.symbol]}
        price = close + side * far * self.point / 2
        how = [
            {"max_bars": 3},
            {"trail_points": far},
            {"take": [(far // 2, 0.5)], "break_even": far // 2},
            {"stop": price, "good_for": 2},
            {"limit": 2 * close - price, "good_for": 1},
        ][random.integers(5)]
        (ctx.buy if side > 0 else ctx.sell)(**size, sl_points=2 * far, tp_points=3 * far, **how)
        ctx.log(seen=sum(one.entry_time.hour + one.profit for one in ctx.positions))


def members(name, **params):
    return [{"name": one, "strategy": Busy(**params), "data": {"symbols": [one]}} for one in MARKETS[name]]


@pytest.mark.parametrize("fills", ["worst", "mt5"])
@pytest.mark.parametrize("name", MARKETS)
def test_a_member_makes_the_trades_that_it_makes_alone(name, fills):
    bars, sections = market(name, 0), {"account": {"deposit": 1e7}, "fills": fills}
    together = run(members(name), bars, **sections)
    assert together.deals["time"].is_monotonic_increasing
    error = 0
    for symbol in MARKETS[name]:
        alone = run(Busy, bars, data={"symbols": [symbol]}, **sections)
        error += alone.luck()["replay_error"]
        for table, rows in (
            ("trades", slice(None)),
            ("log", slice(-1)),
        ):  # one that ends first is closed first
            ours = getattr(together, table).query("strategy == @symbol").reset_index(drop=True)
            theirs = getattr(alone, table).drop(columns="ticket", errors="ignore")
            pd.testing.assert_frame_equal(ours[theirs.columns][rows], theirs[rows], check_exact=True)
    assert together.luck()["replay_error"] == pytest.approx(error)


@pytest.mark.parametrize("coin_opens", ["00:00", "00:30"])
def test_a_foreign_shares_swap_keeps_the_rate_of_its_last_bar(coin_opens):
    hours = pd.date_range("2024-01-02", periods=48, freq="h", tz="UTC")
    session = hours[(hours.hour >= 8) & (hours.hour < 17)]
    bars = {
        "SAP.DE": candles(*[150] * len(session), times=list(session)),
        "BTCUSD": candles(*[40_000] * 48, start=f"2024-01-02 {coin_opens}", step="1h"),
        "EURUSD": candles(*[1.1] * 18, *[1.2] * 31, start="2024-01-02", step="1h"),
    }

    class Short(Strategy):
        def signals(self, bars):
            return Signals(lots=-1)

    terms = {"costs": {"swap_short": -1000}, "account": {"deposit": 1e6}}
    for symbols in (["SAP.DE"], ["SAP.DE", "BTCUSD"]):
        trades = run(Short, bars, data={"symbols": symbols}, **terms).trades.set_index("symbol")
        assert trades.loc["SAP.DE", "swap"] == -11  # ten euros at 1.1


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"rules": {"daily_loss": "2%", "trailing_loss": "30%"}},
        {"account": {"leverage": 6, "stop_out": 100}},
    ],
)
@pytest.mark.parametrize("name", MARKETS)
def test_later_prices_change_nothing_earlier(name, sections):
    bars, other = market(name, 1), market(name, 2)
    steps = {symbol: own.index.diff().min() for symbol, own in bars.items()}
    first = run(members(name, by_risk=True), bars, **sections)
    closings = (first.deals["time"] + first.deals["symbol"].map(steps)).drop_duplicates()
    for moment in closings.iloc[3:40:4]:
        changed = {}
        for symbol, own in bars.items():
            new = own.mask(pd.Series(own.index + steps[symbol] > moment, own.index), other[symbol], axis=0)
            new["open"] = new["open"].mask(own.index <= moment, own["open"])
            changed[symbol] = new.assign(high=new.max(axis=1), low=new.min(axis=1))
        known = []
        for result in (first, run(members(name, by_risk=True), changed, **sections)):
            deals, orders = (
                result.deals,
                result.orders.query("time <= @moment and limit != limit and stop != stop"),
            )
            deals = deals[deals["time"] + deals["symbol"].map(steps) <= moment]
            known.append([table.reset_index(drop=True) for table in (deals, orders)])
        for before, after in zip(*known, strict=True):
            pd.testing.assert_frame_equal(before, after)


def two_hours_apart(x, y):
    return {
        "X": candles(*x, start="2024-03-04", step="4h"),
        "Y": candles(*y, start="2024-03-04 02:00", step="4h"),
    }


def test_risk_is_sized_on_the_open_of_a_bar_that_has_not_closed():
    class Both(Strategy):
        def signals(self, bars):
            entries = np.arange(len(bars)) == 0
            return Signals(entries=entries, risk=0.1, sl_points=1000)

    bars = two_hours_apart([100, (100, 150, 100, 150), 150], [100, 100, 100])
    result = run(Both, bars, instruments=BOTH, costs=FREE)
    assert result.trades["lots"].tolist() == [100, 100]
    assert result.equity["equity"].tolist() == [10_000, 10_000, 10_000, 15_000, 15_000, 15_000]


def test_a_loss_limit_does_not_close_at_the_open_of_a_bar_that_is_underway():
    bars = two_hours_apart([100, 100, (100, 100, 95, 96), 94], [100, (100, 100, 80, 80), 80, 80])
    script = {0: lambda ctx: (ctx.buy(10), ctx.buy(100, symbol="Y"))}
    result = play(bars, script, instruments=BOTH, rules={"total_loss": 1000})
    assert outcomes(result) == [(100, 90, "rule"), (100, 94, "rule")]


@pytest.mark.parametrize(("next_open", "outcome"), [(99, "passed"), (90, "unfinished")])
def test_the_profit_target_counts_once_it_is_in_the_balance(next_open, outcome):
    class Hold(Strategy):
        def signals(self, bars):
            return Signals(lots=100)

    x = [100, 100, (100, 100, next_open, next_open), next_open, next_open]
    bars = two_hours_apart(x, [100, (100, 112, 100, 112), 112, 112, 112])
    sections = {"instruments": BOTH, "costs": FREE, "rules": {"profit_target": 1000}}
    attempt, result = challenge(Hold, bars, **sections).table.iloc[0], run(Hold, bars, **sections)
    assert outcomes(result) == [(100, 112, "rule"), (100, next_open, "rule")]
    assert (attempt["outcome"], attempt["profit"]) == (outcome, result.metrics["net_profit"])
    assert (result.description["target_reached"] is not None) == (outcome == "passed")


def test_legs_fill_at_their_first_opens_and_meet_the_rest_of_those_bars():
    def pair(ctx):
        with ctx.all_or_none():
            ctx.buy(1, sl=95)
            ctx.sell(1, symbol="Y")

    result = play(two_hours_apart([100, (101, 101, 90, 92), 92], [50, 51, 52]), pair, instruments=BOTH)
    assert statuses(result) == ["done", "done"]
    assert outcomes(result) == [(101, 95, "sl"), (51, 52, "end")]
    assert result.luck()["replay_error"] == 0


def test_an_order_that_expires_inside_a_bar_sees_that_bar_as_it_does_alone():
    bars = two_hours_apart([100, (100, 100, 90, 92), 92], [50, 51, 52])
    result = play(bars, lambda ctx: ctx.buy(1, limit=95, expires="2024-03-04 05:00"), instruments=BOTH)
    assert outcomes(result) == [(95, 92, "end")]


def test_the_bars_of_a_run_are_described_whole():
    def digest(high):
        bars = two_hours_apart([(100, high, 99, 101)] * 3, [50] * 3)
        return play(bars, {}, instruments=BOTH).description["test_sha256"]

    assert digest(102) != digest(103)
