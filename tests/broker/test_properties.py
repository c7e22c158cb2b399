"""What must hold for any orders on any bars."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from backtest import Signals, Strategy, run, simulate_bars
from tests.scenes import play

WEEK = simulate_bars(start="2024-03-04", end="2024-03-12", seed=3).iloc[::20]  # thinned, so that it gaps
LENGTH = 150

markets = st.integers(0, len(WEEK) - LENGTH).map(lambda start: WEEK.iloc[start : start + LENGTH])
distances = st.none() | st.integers(1, 120)
orders = st.fixed_dictionaries(
    {
        "action": st.sampled_from(["buy", "sell", "buy", "sell", "part", "close", "cancel", "move", "legs"]),
        "lots": st.sampled_from([0.01, 0.37, 1, 4]),
        "limit": st.none() | st.integers(-60, 60),
        "stop": st.none() | st.integers(-60, 60),
        "options": st.fixed_dictionaries(
            dict.fromkeys(["sl_points", "tp_points", "trail_points", "max_bars", "good_for"], distances)
            | {
                "break_even": distances,
                "take": st.lists(st.tuples(st.integers(1, 120), st.sampled_from([0.1, 1 / 3])), max_size=3),
                "oco": st.sampled_from([None, "a", "b"]),
            }
        ),
    }
)
scripts = st.dictionaries(st.integers(0, LENGTH - 1), st.lists(orders, max_size=3), min_size=5, max_size=25)
terms = st.fixed_dictionaries(
    {
        "account": st.fixed_dictionaries(
            {
                "mode": st.sampled_from(["hedging", "netting"]),
                "deposit": st.sampled_from([1500, 50_000]),
                "leverage": st.just(500),
                "currency": st.sampled_from(["USD", "EUR"]),
            }
        ),
        "rules": st.sampled_from([{}, {"daily_loss": 300}, {"flat": ["20:00 - 23:00"], "total_loss": 900}]),
        "fills": st.sampled_from(["worst", "best", "mt5"]),
    }
)
costs = st.fixed_dictionaries(
    {
        "spread": st.integers(0, 20),
        "commission": st.sampled_from([0, 3.33]),
        "swap_long": st.just(-7.1),
        "swap_short": st.just(1.9),
        "slippage": st.none() | st.integers(0, 3),
    }
)


def trade(bars, script, costs, terms):
    def act(ctx, order):
        prices = {
            name: ctx.close + order[name] * ctx.point for name in ("limit", "stop") if order[name] is not None
        }
        if order["action"] in ("buy", "sell"):
            getattr(ctx, order["action"])(order["lots"], **prices, **order["options"])
        elif order["action"] == "legs":
            with ctx.all_or_none():
                ctx.buy(order["lots"], take=order["options"]["take"])
                ctx.sell(1, sl_points=order["options"]["sl_points"])
        elif order["action"] == "close":
            ctx.close_all()
        elif order["action"] == "cancel":
            ctx.cancel_all()
        elif ctx.positions and order["action"] == "part":
            ctx.positions[-1].close(order["lots"])
        elif ctx.positions:
            ctx.positions[0].modify(sl=prices.get("limit"), tp=prices.get("stop"))

    steps = {row: lambda ctx, some=some: [act(ctx, order) for order in some] for row, some in script.items()}
    return play(bars, steps, "EURUSD", costs, **terms)


def cents(money):
    return np.rint(np.asarray(money) * 100).astype(int)


@given(markets, scripts, costs, terms)
def test_money_is_conserved_to_the_cent(bars, script, costs, terms):
    result = trade(bars, script, costs, terms)
    deals, equity, deposit = result.deals, result.equity, 100 * terms["account"]["deposit"]
    assert (
        cents(result.trades["profit"]).sum()
        == cents(equity["balance"])[-1] - deposit
        == cents(result.metrics["net_profit"])
    )
    moved = (
        pd.Series(cents(deals["profit"] + deals["swap"] - deals["commission"]), deals["time"])
        .groupby("time")
        .sum()
    )
    assert (deposit + moved.reindex(equity.index, fill_value=0).cumsum() == cents(equity["balance"])).all()
    assert equity["equity"].iloc[-1] == equity["balance"].iloc[-1]
    assert (equity["equity_low"] <= equity["equity"]).all()
    assert cents(deals["lots"][deals["direction"] == "in"]).sum() == cents(result.trades["lots"]).sum()


@given(markets, scripts, costs, terms.filter(lambda terms: terms["fills"] != "mt5"))
def test_fills_lie_within_the_bar(bars, script, costs, terms):
    result = trade(bars, script, costs | {"slippage": None if costs["slippage"] is None else 0}, terms)
    deals = result.deals
    bid = deals["price"].to_numpy() - 1e-5 * costs["spread"] * (deals["action"] == "buy").to_numpy()
    assert (bid >= bars["low"][deals["time"]].to_numpy() - 1e-9).all()
    assert (bid <= bars["high"][deals["time"]].to_numpy() + 1e-9).all()
    assert (result.trades["exit_time"] >= result.trades["entry_time"]).all()


@given(markets, scripts, costs, terms, st.integers(10, LENGTH - 1))
def test_later_bars_never_change_earlier_deals(bars, script, costs, terms, kept):
    whole, cut = (trade(some, script, costs, terms) for some in (bars, bars.iloc[:kept]))
    last = bars.index[kept - 1]
    pd.testing.assert_frame_equal(
        whole.deals[whole.deals["time"] < last], cut.deals[cut.deals["time"] < last]
    )
    pd.testing.assert_frame_equal(whole.equity.iloc[: kept - 1], cut.equity.iloc[: kept - 1])


@given(
    markets,
    st.dictionaries(st.integers(0, LENGTH - 2), st.sampled_from([-0.5, 0.2, 1.0]), min_size=3),
    st.integers(30, 200),
    st.integers(30, 200),
    costs,
    terms,
)
def test_the_same_orders_give_the_same_trades_through_every_interface(
    bars, wishes, stop, target, costs, terms
):
    rows = sorted(wishes)
    lots = pd.Series(
        {row: abs(wishes[row]) * (-1) ** number for number, row in enumerate(rows)}
    )  # each one reverses
    wanted = pd.Series(lots.to_numpy(), bars.index[rows]).reindex(bars.index)
    sl, tp = ((bars["close"] + points * 1e-5 * np.sign(wanted)).round(5) for points in (-stop, target))

    class Vectorised(Strategy):
        def signals(self, some):
            return Signals(lots=wanted[some.index], sl=sl[some.index], tp=tp[some.index])

    class Stepping(Strategy):
        def on_bar(self, ctx):
            if ctx.index in lots:
                ctx.close_all()
                (ctx.buy if lots[ctx.index] > 0 else ctx.sell)(
                    abs(lots[ctx.index]), sl=sl.iloc[ctx.index], tp=tp.iloc[ctx.index]
                )

    with open("orders.csv", "w") as file:  # noqa: PTH123
        print("time,action,lots,sl,tp", file=file)
        for row in rows:
            time, action = bars.index[row + 1], "buy" if lots[row] > 0 else "sell"
            print(
                f"{time},close,,,\n{time},{action},{abs(lots[row])},{sl.iloc[row]},{tp.iloc[row]}", file=file
            )
    market, sections = {"EURUSD": bars}, {"costs": costs, **terms}
    expected = run(Vectorised, market, check=False, **sections)
    for result in (
        run(Stepping, market, **sections),
        run("replay", market, params={"orders": "orders.csv"}, **sections),
    ):
        pd.testing.assert_frame_equal(result.trades, expected.trades)
        pd.testing.assert_frame_equal(result.equity, expected.equity)
