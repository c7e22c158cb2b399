import numpy as np
import pandas as pd
import pytest

from backtest import InputError
from tests.scenes import UNIT, candles, outcomes, play, statuses


def buy(ctx):
    ctx.buy(1)


def test_commission_is_charged_on_both_sides():
    result = play(candles(1.1, 1.1, 1.1), lambda ctx: ctx.buy(0.3), "EURUSD", {"commission": 2})
    assert result.trades[["commission", "profit"]].to_numpy().tolist() == [[1.2, -1.2]]
    assert result.equity["balance"].tolist() == [10_000, 9_999.4, 9_998.8]


def test_fees_can_turn_a_gain_into_a_losing_trade():
    metrics = play(candles(1.1, 1.1, 1.10005), buy, "EURUSD", {"commission": 3.5}).metrics
    assert (metrics["net_profit"], metrics["win_rate"], metrics["profit_factor"]) == (-2, 0, 0)


def test_percentage_commission():
    assert (
        play(candles(100, 100, 200), lambda ctx: ctx.buy(10), costs={"commission_percent": 0.1}).trades[
            "commission"
        ][0]
        == 3
    )


def test_the_spread_is_paid_once():
    trades = play(candles(1.1, 1.1, 1.1), buy, "EURUSD", {"spread": 10}).trades
    assert trades[["entry_price", "exit_price", "spread", "profit"]].to_numpy().tolist() == [
        [1.1001, 1.1, 10, -10]
    ]


def test_precision():
    assert play(candles(1.08012, 1.08012, 1.08047), buy, "EURUSD").metrics["net_profit"] == 35
    coin = {"X": {"currency": "USD", "point": 1e-8, "contract": 1e8, "spread": 0}}
    result = play(candles(0.00001234, 0.00001234, 0.00001235), buy, instruments=coin)
    assert (outcomes(result), result.metrics["net_profit"]) == ([(0.00001234, 0.00001235, "end")], 1)


def test_prices_that_the_point_would_ruin_are_refused():
    with pytest.raises(InputError, match=r"instruments\.X\.point"):
        play(candles(0.1234, 0.1234), buy)


@pytest.mark.parametrize(
    ("days", "swap"),
    [(["04", "04", "05", "06", "07"], -35), (["08", "08", "11"], -7), (["04", "04", "11"], -49)],
)
def test_swap_is_triple_on_wednesday_and_skips_the_weekend(days, swap):
    times = [f"2024-03-{day} 12:0{row}" for row, day in enumerate(days)]
    result = play(candles(*[1.1] * len(days), times=times), buy, "EURUSD", {"swap_long": -7})
    assert (result.trades["swap"][0], result.metrics["net_profit"]) == (swap, swap)


@pytest.mark.parametrize(("day", "hour"), [("2024-01-09", 22), ("2024-07-09", 21)])
def test_the_rollover_follows_new_york(day, hour):
    result = play(candles(1.1, 1.1, 1.1, 1.1, start=f"{day} {hour - 1}:58"), buy, "EURUSD", {"swap_long": -7})
    assert result.equity["equity"].tolist() == [10_000, 10_000, 9_993, 9_993]


@pytest.mark.parametrize(("mode", "positions"), [("hedging", 2), ("netting", 0)])
def test_buying_and_selling_one_lot(mode, positions):
    seen = []
    script = {0: buy, 1: lambda ctx: ctx.sell(1), 2: lambda ctx: seen.extend(ctx.positions)}
    play(candles(100, 100, 100, 100), script, account={"mode": mode})
    assert len(seen) == positions


def test_netting_averages_replaces_stops_and_reverses():
    script = {
        0: lambda ctx: ctx.buy(1, tp=104),
        1: lambda ctx: ctx.buy(2),
        2: lambda ctx: ctx.sell(1),
        3: lambda ctx: ctx.sell(5),
    }
    result = play(candles(100, 100, 103, 105, 106, 104), script, account={"mode": "netting"})
    assert outcomes(result) == [(102, 105, "signal"), (102, 106, "signal"), (106, 104, "end")]
    assert result.trades[["lots", "profit"]].to_numpy().tolist() == [[1, 3], [2, 8], [3, 6]]


def test_a_partial_close_takes_its_share_of_the_entrys_commission():
    script = {0: buy, 1: lambda ctx: ctx.positions[0].close(0.3)}
    trades = play(candles(1.1, 1.1, 1.101, 1.102), script, "EURUSD", {"commission": 5}).trades
    assert trades[["lots", "commission", "profit"]].to_numpy().tolist() == [[0.3, 3, 27], [0.7, 7, 133]]


def test_a_pair_converts_its_own_profit():
    assert play(candles(150, 150, 151), buy, "USDJPY").metrics["net_profit"] == 662.25


@pytest.mark.parametrize("rates", [{"EURJPY": 160}, {"EURUSD": 1.25, "USDJPY": 128}])
def test_other_pairs_convert_a_cross(rates):
    bars = {"GBPJPY": candles(190, 190, 191)} | {pair: candles(*[rate] * 3) for pair, rate in rates.items()}
    result = play(bars, buy, "GBPJPY", account={"currency": "EUR"}, data={"symbols": ["GBPJPY"]})
    assert result.metrics["net_profit"] == 625


def test_a_missing_rate_names_the_pair():
    with pytest.raises(InputError, match="EURJPY"):
        play(candles(190, 190, 191), buy, "GBPJPY", account={"currency": "EUR"})


def test_the_stop_out_comes_inside_the_bar_and_the_run_goes_on():
    bars = candles(1.1, 1.1, (1.1, 1.1, 1.08, 1.1), 1.1, 1.1)
    result = play(bars, {0: buy, 2: lambda ctx: ctx.buy(0.1)}, "EURUSD", account={"deposit": 2000})
    assert outcomes(result) == [(1.1, 1.0855, "stop_out"), (1.1, 1.1, "end")]
    assert result.equity["equity_low"].min() == 550


def test_the_stop_out_closes_the_worst_position_only():
    bars = candles(1.1, 1.1, 1.099, (1.099, 1.099, 1.0895, 1.09), 1.09)
    result = play(bars, {0: buy, 1: buy}, "EURUSD", account={"deposit": 3000})
    assert outcomes(result) == [(1.1, 1.08999, "stop_out"), (1.099, 1.09, "end")]


@pytest.mark.parametrize(
    ("order", "status"),
    [
        ({"lots": 0.001}, "invalid_volume"),
        ({"lots": 0.015}, "invalid_volume"),
        ({"lots": 101}, "invalid_volume"),
        ({"lots": 10}, "no_money"),
        ({"lots": 1, "sl": 1.2}, "invalid_stops"),
        ({"lots": 1, "tp": 1.0}, "invalid_stops"),
        ({"risk": 0.01}, "invalid_stops"),
    ],
)
def test_a_rejection_is_recorded_with_its_reason(order, status):
    result = play(candles(1.1, 1.1), lambda ctx: ctx.buy(**order), "EURUSD")
    assert (statuses(result), result.metrics["trades"], result.metrics["rejected_orders"]) == ([status], 0, 1)


def test_sizing_by_risk_rounds_down():
    trades = play(
        candles(1.1, 1.1, (1.1, 1.1, 1.0, 1.0)), lambda ctx: ctx.buy(risk=0.01, sl_points=300), "EURUSD"
    ).trades
    assert trades[["lots", "profit"]].to_numpy().tolist() == [[0.33, -99]]


def test_an_order_waits_for_its_own_market_to_open():
    bars = {"Y": candles(50, 50, 50, 50, 50)}
    bars["X"] = candles(100, 100, 110, 111, times=[f"2024-03-04 12:0{minute}" for minute in (0, 1, 3, 4)])
    result = play(bars, {1: lambda ctx: ctx.buy(1, symbol="X")}, "Y", instruments=UNIT | {"Y": UNIT["X"]})
    assert outcomes(result) == [(110, 111, "end")]


def test_ticks_fill_at_their_own_bid_and_ask():
    times = ["12:00:10", "12:00:50", "12:01:05", "12:01:05", "12:01:30", "12:02:00"]
    ticks = candles(*[0] * 6, times=[f"2024-03-04 {time}" for time in times])[[]]
    ticks = ticks.assign(
        bid=[100, 100, 100, 101.2, 90, 90], ask=np.array([100, 100, 100, 101.2, 90, 90]) + 0.07
    )
    result = play(ticks, lambda ctx: ctx.buy(1, sl=99, tp=101), costs={"spread": None})
    assert outcomes(result) == [(100.07, 101.2, "tp")]
    assert result.metrics["ambiguous_trades"] == 0


def test_the_stop_out_takes_the_worst_position_even_if_its_market_missed_that_minute():
    bars = {
        "X": candles(100, 100, 100, 98, 98),
        "Y": candles(100, 100, 91.5, 91.5, 91.5).drop(pd.Timestamp("2024-03-04 12:03Z")),
    }
    script = {0: lambda ctx: (ctx.buy(50), ctx.buy(50, symbol="Y"))}
    trades = play(
        bars, script, instruments=UNIT | {"Y": UNIT["X"]}, account={"deposit": 1000, "leverage": 10}
    ).trades
    assert trades[["symbol", "exit_reason"]].to_numpy().tolist() == [["Y", "stop_out"], ["X", "end"]]
