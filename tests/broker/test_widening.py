"""The widening inside long bars, and orders that wait for it to end. In January, 17:00 New York is 22:00 UTC."""

import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, challenge, run
from tests.scenes import candles, outcomes, play, statuses

WAIT = {"wait_out_rollover": True}


def day(bar, action, start="2024-01-08 22:00"):
    return play(candles(1.1, bar, start=start, step="1D"), action, "EURUSD", {"spread": None})


def test_a_daily_bar_pays_the_rollovers_spread_at_its_open_alone():
    assert outcomes(day(1.1, lambda ctx: ctx.buy(1))) == [(1.10072, 1.1, "end")]
    rise = (1.1, 1.1015, 1.1, 1.101)
    assert outcomes(day(rise, lambda ctx: ctx.sell(1, sl=1.102))) == [(1.1, 1.10112, "end")]
    stopped = day(rise, lambda ctx: ctx.sell(1, sl=1.1012))
    assert outcomes(stopped) == [(1.1, 1.1012, "sl")]
    assert stopped.deals["spread"].tolist() == [36, 6]


@pytest.mark.parametrize(
    ("bar", "start", "filled"),
    [
        ((1.1, 1.102, 1.0996, 1.101), "2024-01-08 22:00", False),
        ((1.1, 1.102, 1.098, 1.101), "2024-01-08 22:00", True),
        ((1.1, 1.102, 1.0996, 1.1), "2024-01-09 00:00", False),
        ((1.1, 1.102, 1.0996, 1.101), "2024-01-09 00:00", True),
    ],
    ids=["near the open", "far from it", "near the close of a UTC day", "far from that"],
)
def test_the_ask_does_not_follow_a_low_that_may_be_the_dip(bar, start, filled):
    bought = day(bar, lambda ctx: ctx.buy(1, limit=1.0998), start)
    assert bought.trades["entry_price"].tolist() == [1.0998] * filled
    covered = day(bar, lambda ctx: ctx.sell(1, tp=1.0998), start)
    assert covered.trades["exit_reason"].tolist() == ["tp" if filled else "end"]


def test_a_limit_that_the_narrowing_spread_passes_fills_at_its_own_price():
    result = day((1.1, 1.1, 1.098, 1.099), lambda ctx: ctx.sell(1, tp=1.1004))
    assert outcomes(result) == [(1.1, 1.1004, "tp")]


@pytest.mark.parametrize("timeframe", ["H4", "D1"])
def test_orders_and_time_exits_wait_until_the_spread_is_back(timeframe):
    class Daily(Strategy):
        def signals(self, bars):
            return Signals(entries=1, lots=0.1, max_bars=1)

    bars = {"EURUSD": candles(*[1.1] * 864, start="2024-01-08 22:00", step="5min")}
    hasty, patient = (run(Daily, bars, data={"timeframe": timeframe}, rules=rules) for rules in ({}, WAIT))
    assert hasty.trades["entry_price"].max() == 1.10072
    assert patient.trades["entry_price"].tolist() == [1.10012] * len(hasty.trades)
    assert (patient.deals["time"] == hasty.deals["time"].replace(_rollovers(), _rollovers("23:30"))).all()


def _rollovers(time="22:00"):
    return list(pd.date_range(f"2024-01-09 {time}", periods=2, tz="UTC"))


def test_a_later_decision_replaces_an_order_that_still_waits():
    bars = candles(*[1.1] * 5, start="2024-01-09 21:30", step="30min")
    script = dict.fromkeys(range(4), lambda ctx: ctx.position or ctx.buy(1))
    result = play(bars, script, "EURUSD", rules=WAIT)
    assert statuses(result) == ["cancelled"] * 3 + ["done"]
    assert result.trades["entry_time"].tolist() == [bars.index[4]]


def test_coins_do_not_wait_and_daily_bars_cannot():
    bars = candles(100, 100, 100, start="2024-01-09 21:59")
    assert (
        play(bars, lambda ctx: ctx.buy(1), "ETHUSD", rules=WAIT).trades["entry_time"].item() == bars.index[1]
    )
    with pytest.raises(InputError, match="Give finer bars"):
        play(candles(1.1, 1.1, start="2024-01-08 22:00", step="1D"), {}, "EURUSD", rules=WAIT)


def test_hourly_bars_that_lie_days_apart_are_not_taken_for_daily_ones():
    friday = pd.date_range("2024-01-12 12:00", periods=10, freq="h", tz="UTC")
    later = pd.to_datetime(["2024-01-14 22:00", "2024-01-16 03:00"], utc=True)
    bars = candles(*[1.1] * 12, times=[*friday, *later])
    result = run(Buying, {"EURUSD": bars}, rules=WAIT, test={"start": friday[-1]})
    assert result.trades["entry_time"].tolist() == [later[1]]


class Buying(Strategy):
    def signals(self, bars):
        return Signals(entries=1, lots=0.1, max_bars=1, take=[(5000, 0.5)])


def _evenings():
    return {
        symbol: candles(*[price] * 150, start="2024-01-08 12:00", step="30min")
        for symbol, price in (("AUDUSD", 0.7), ("ETHUSD", 100))
    }


def test_a_coins_orders_do_not_wait_behind_a_pairs():
    both, alone = (
        run(Buying, _evenings(), data={"symbols": symbols}, rules=WAIT).trades.query("symbol == 'ETHUSD'")
        for symbols in (["AUDUSD", "ETHUSD"], ["ETHUSD"])
    )
    assert both["entry_time"].tolist() == alone["entry_time"].tolist()
    assert (both["entry_time"].dt.strftime("%H:%M") == "22:30").any()


def test_a_coin_waits_with_the_pair_whose_block_it_is_in():
    def send(ctx):
        with ctx.all_or_none():
            ctx.buy(0.1, symbol="AUDUSD")
            ctx.buy(0.2)
        ctx.buy(0.3)

    trades = play(_evenings(), {19: send}, "ETHUSD", rules=WAIT).trades
    opened = dict(zip(trades["lots"], trades["entry_time"].dt.strftime("%H:%M"), strict=True))
    assert opened == {0.3: "22:00", 0.1: "23:30", 0.2: "23:30"}


def test_each_start_of_a_challenge_has_the_orders_in_their_first_order():
    rules = WAIT | {"profit_target": "50%"}
    for _, attempt in challenge(Buying, _evenings(), every="1D", rules=rules).table.iterrows():
        single = run(Buying, _evenings(), rules=rules, test={"start": attempt["start"]})
        assert attempt["trades"] == single.metrics["trades"]
