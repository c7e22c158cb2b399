"""Tickets, tags, shares and the log, as a strategy meets them."""

import numpy as np
import pandas as pd
import pytest
from mypy import api

import backtest
from backtest import InputError, Signals, Strategy, run
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.engine.drive import drive
from backtest.engine.runtime import Runtime
from backtest.engine.shared_stage import SharedStage
from tests.scenes import FREE, UNIT, candles, play


def signalled(bars, **fields):
    class Given(Strategy):
        def signals(self, _):
            return Signals(**fields)

    return run(Given, {"X": bars}, instruments=UNIT, costs=FREE, check=False)


def test_a_ticket_and_a_tag_follow_an_order_everywhere():
    tickets, seen = [], []

    class Follower(Strategy):
        def on_bar(self, ctx):
            if ctx.index == 0:
                tickets.extend([ctx.buy(1, limit=99, tag="=dip"), ctx.sell(1)])
            seen.extend(
                (type(one).__name__[-4:], one.ticket, one.tag) for one in [*ctx.orders, *ctx.positions]
            )

        def on_fill(self, ctx, fill):
            seen.append(("Fill", fill.ticket, fill.tag))

    result = run(Follower, {"X": candles(100, 100, 99, 99)}, instruments=UNIT)
    dip, short = tickets
    assert {(kind, dip, "=dip") for kind in ("rder", "Held", "Fill")} <= set(seen)
    for table in (result.trades, result.positions, result.orders, result.deals):
        assert set(zip(table["ticket"], table["tag"], strict=True)) == {(dip, "=dip"), (short, "")}


def test_strategies_on_one_account_share_no_ticket_or_group():
    class Dip(Strategy):
        price: float = 99

        def on_bar(self, ctx):
            if ctx.index == 0:
                ctx.buy(1, limit=self.price, oco="same")

    class Hold(Strategy):
        def signals(self, bars):
            return Signals(lots=1, tag="held")

    members = [Dip(), Hold(), Dip(price=98)]
    job = make_job(Hold, {"instruments": UNIT})[1]
    test = Backtest(job, members[0], load_job_bars(job, dict.fromkeys("X", candles(100, 100, 99, 98, 98))))
    stages = SharedStage(dict.fromkeys("abc", test.testing)).parts
    decisions = [
        test.fit(one).traders[0].decisions(own, Runtime()) for one, own in zip(members, stages, strict=True)
    ]
    assert drive(decisions, stages[0]).trades["ticket"].nunique() == 3


def test_a_share_is_rounded_down_to_the_lot_step():
    script = {
        0: lambda ctx: ctx.buy(7 * ctx.instrument.lot_step),
        1: lambda ctx: ctx.positions[0].close(share=0.5),
    }
    assert play(candles(100, 100, 100, 100), script).trades["lots"].tolist() == [0.03, 0.04]
    with pytest.raises(InputError, match="at most 1"):
        play(candles(100, 100, 100), script | {1: lambda ctx: ctx.positions[0].close(share=50)})


def test_an_order_sized_by_risk_has_lots_only_once_it_fills():
    def script(ctx):
        for limit in (99, 50):
            ctx.buy(risk=0.01, limit=limit, sl_points=1000)

    assert np.array_equal(play(candles(100, 100, 99), script).orders["lots"], [10, np.nan], equal_nan=True)


def test_lots_that_wobble_do_not_reopen_a_stopped_position():
    bars = candles(100, 100, 90, 80, 70, 60, 50, 40)
    assert len(signalled(bars, lots=1 + 1e-9 * np.arange(8), sl_points=100).trades) == 1


def test_signals_take_partials_and_tags_bar_by_bar():
    bars = candles(100, 100, 101, 100, 100, 103, 103)
    take = [(pd.Series([100, np.nan], bars.index[[0, 3]]), 0.5), (300, 0.25)]
    tags = ["first", None, None, "second", None, None, None]
    trades = signalled(
        bars, entries=[1, 0, 0, 1, 0, 0, 0], lots=4, take=take, break_even=100, tag=tags
    ).trades
    assert trades[["tag", "lots", "exit_price"]].to_numpy().tolist() == [
        ["first", 2, 101],
        ["first", 2, 100],
        ["second", 1, 103],
        ["second", 3, 103],
    ]
    with pytest.raises(InputError, match="at most 1"):
        signalled(bars, lots=1, take=[(100, 0.7), (200, 0.7)])


def test_tags_and_plots_pass_the_look_ahead_check(fortnight):
    class Named(Strategy):
        def signals(self, bars):
            up = bars.close > bars.close.rolling(50).mean()
            plot = {"later": bars.close.shift(-1), "mood": np.where(up, "glad", "sad")}
            return Signals(lots=(up - 0.5) / 5, tag=np.where(up, "up", "down"), plot=plot)

    result = run(Named, {"EURUSD": fortnight.iloc[:1000]})
    assert set(zip(result.trades["side"], result.trades["tag"], strict=True)) == {
        ("long", "up"),
        ("short", "down"),
    }
    assert result.run.ledger.log["name"].value_counts().to_dict() == {"mood": 1000, "later": 999}


def test_the_log_has_what_was_prepared_and_what_was_logged():
    class Talker(Strategy):
        def prepare(self, bars):
            return {"mean": bars.close.rolling(3).mean()}

        def on_bar(self, ctx):
            if ctx.index == 1:
                ctx.log(why="dip", size=2, nothing=None)

    bars = candles(100, 101, 102)
    assert run(Talker, {"X": bars}, instruments=UNIT).run.ledger.log.to_numpy().tolist() == [
        [bars.index[1], "X", "why", "dip"],
        [bars.index[1], "X", "size", 2],
        [bars.index[2], "X", "mean", 101],
    ]


def test_ctx_is_typed(workspace, monkeypatch):
    monkeypatch.setenv("MYPYPATH", backtest.__path__[0] + "/..")
    source = "from backtest.engine.context import Context\nctx: Context\n"
    source += "reveal_type(ctx.close)\nctx.buy(1, sl_pints=5)"
    report = api.run(
        ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports", "-c", source]
    )[0]
    assert 'float"' in report and 'Unexpected keyword argument "sl_pints"' in report
