from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, run
from tests.scenes import FREE, candles


def replay(bars, *lines, **sections):
    Path("orders.csv").write_text("\n".join(["time,action,lots", *lines]))
    params = {"orders": "orders.csv"} | sections.pop("params", {})
    return run("replay", {"EURUSD": bars[180:]}, params=params, **sections)


@pytest.mark.parametrize("rules", [{}, {"wait_out_rollover": True}])
def test_orders_outside_the_bars_are_rejected(bars, rules):
    times = ["2023-05-01 10:00", "2024-01-17 00:59", "2024-01-17 01:00", "2024-01-18 00:00"]
    result = replay(bars, *(f"{time},buy,0.1" for time in times), rules=rules)
    statuses = result.orders["status"].tolist()
    assert (statuses[:3], statuses[-1]) == (["before_first_bar"] * 2 + ["done"], "after_last_bar")
    assert result.trades["lots"].tolist() == [0.1]


def test_its_times_may_be_on_any_clock_that_bars_may(bars):
    result = replay(bars, "2024-01-17 03:30,buy,0.1", params={"timezone": "UTC+2"})
    assert result.trades["entry_time"].item() == pd.Timestamp("2024-01-17 01:30Z")


DAYS = pd.bdate_range("2023-03-01", "2023-03-31")  # New York's clocks change on the 12th


def daily(zone="UTC"):
    return candles(*range(100, 100 + len(DAYS)), times=list(DAYS.tz_localize(zone).tz_convert("UTC")))


def replay_table(text, bars, params=(), **sections):
    Path("orders.csv").write_text(text)
    return run("replay", bars, params={"orders": "orders.csv", **dict(params)}, costs=FREE, **sections)


def test_a_ticker_is_the_symbol_and_another_is_not_traded_in_its_place():
    text = "date,ticker,action,shares\n2023-03-02,aapl,buy,10\n2023-03-03,IBM,sell,20\n"
    trades = replay_table(text, {"AAPL": daily(), "IBM": daily()}).trades
    assert trades[["symbol", "side", "lots"]].to_numpy().tolist() == [
        ["AAPL", "long", 10],
        ["IBM", "short", 20],
    ]
    for data in ({}, {"context": ["IBM"]}):
        with pytest.raises(InputError, match="line 3: IBM is not traded here"):
            replay_table(text, dict.fromkeys(["AAPL", *data.get("context", ())], daily()), data=data)


def test_every_column_has_its_effect_or_is_left_out_by_name(bars):
    text = "time,pair,action,lots,SL (points),comment,pnl\n2024-01-17 01:00,EUR/USD,buy,0.1,1000,first,7\n"
    with pytest.raises(InputError, match="unknown column 'pnl'"):
        replay_table(text, {"EURUSD": bars})
    entry = replay_table(text, {"EURUSD": bars}, {"ignore_columns": "pnl"}).deals.iloc[0]
    assert (entry["tag"], entry["price"] - entry["sl"]) == ("first", pytest.approx(0.01))


def test_a_quantity_is_not_taken_for_lots_of_many_units(bars):
    with pytest.raises(InputError, match="'qty' could count lots or units"):
        replay_table("time,action,qty\n2024-01-17 01:00,buy,10\n", {"EURUSD": bars})


@pytest.mark.parametrize("symbols", [("AAPL", "IBM"), ("IBM", "AAPL")])
def test_orders_of_one_bar_keep_the_lists_order(symbols):
    text = "time,symbol,action,lots\n2023-03-02,IBM,buy,1\n2023-03-02,AAPL,buy,1\n"
    assert replay_table(text, dict.fromkeys(symbols, daily())).orders["symbol"].tolist()[:2] == [
        "IBM",
        "AAPL",
    ]


@pytest.mark.parametrize(("symbol", "zone"), [("AAPL", "America/New_York"), ("0005.HK", "Asia/Hong_Kong")])
def test_an_order_at_a_daily_bars_own_stamp_fills_in_that_bar(symbol, zone):
    days = DAYS[[0, 6, 12]]
    account = {"currency": "USD" if symbol == "AAPL" else "HKD"}
    local = days.tz_localize(zone)
    for times, params in ((days, {}), (days, {"timezone": zone}), (local, {}), (local.tz_convert("UTC"), {})):
        text = pd.DataFrame({"time": times, "action": "buy", "lots": 1}).to_csv()
        trades = replay_table(text, {symbol: daily(zone)}, params, account=account).trades
        assert trades["entry_price"].tolist() == [100, 106, 112]


def test_a_comment_on_a_close_is_the_tag_of_its_order():
    text = "time,action,lots,comment\n2023-03-02,buy,1,in\n2023-03-03,close,,out\n"
    result = replay_table(text, {"AAPL": daily()})
    assert (result.orders["tag"].tolist(), result.trades["tag"].tolist()) == (["in", "out"], ["in"])
