"""Shares are worth what the market pays. A CFD's margin stays at its entry."""

import numpy as np
import pytest

from backtest import Strategy, run
from tests.scenes import FREE, UNIT, candles, outcomes, play, statuses

SHARE = {"like": "stock", "point": 0.01}
CFD = UNIT["X"] | {"margin_at": "entry"}
CASH = {"deposit": 10_000, "leverage": 1}


def days(*rows):
    return candles(*rows, start="2024-03-04", step="B")


def rebalanced(bars, shares, **sections):
    class Fixed(Strategy):
        def weights(self, panel):
            return panel.close * 0 + shares

    return run(Fixed, bars, costs=FREE, **{"account": CASH} | sections)


@pytest.mark.parametrize("stop_out", [50, 100])
@pytest.mark.parametrize("symbol", ["AAPL", "SOLUSD", "X"])
def test_what_is_paid_for_is_never_stopped_out(symbol, stop_out):
    bars, account = candles(100, 100, 40, (40, 40, 20, 30), 120), CASH | {"stop_out": stop_out}
    result = play(bars, lambda ctx: ctx.buy(100), symbol, account=account)
    assert outcomes(result) == [(100, 120, "end")]
    assert result.metrics["net_profit"] == 2000


@pytest.mark.parametrize("symbol", ["US500", "X"])
def test_a_cfd_keeps_the_margin_of_its_entry_at_any_leverage(symbol):
    bars = candles(1000, 1000, (1000, 1000, 400, 900))
    result = play(bars, lambda ctx: ctx.buy(10), symbol, account=CASH, instruments={"X": CFD})
    assert outcomes(result) == [(1000, 500, "stop_out")]


def test_gains_on_shares_are_not_cash():
    script = {0: lambda ctx: ctx.buy(90), 2: lambda ctx: (ctx.buy(5.01), ctx.buy(5))}
    assert statuses(play(candles(100, 100, 200, 200), script, account=CASH)) == ["done", "no_money", "done"]


def test_the_cash_of_a_sale_is_spent_to_the_cent_whatever_has_fallen():
    def swap(ctx):
        ctx.positions[0].close(50)
        ctx.buy(50)
        ctx.buy(49.91)

    costs, script = {"spread": 10}, {0: lambda ctx: ctx.buy(100), 2: swap}
    result = play(candles(99.9, 99.9, 60, 60), script, costs=costs, account=CASH)
    assert statuses(result) == ["done", "done", "no_money", "done"]


@pytest.mark.parametrize("currency", ["USD", "EUR"])
def test_a_full_portfolio_is_rebalanced_without_a_refusal(currency):
    walks = np.exp(np.random.default_rng(0).normal(-0.01, 0.05, (4, 60)).cumsum(axis=1))
    bars = {name: days(*(100 * walk).round(2)) for name, walk in zip("ABC", walks, strict=False)}
    result = rebalanced(
        bars | {"EURUSD": days(*(walks[3] ** 0.2).round(5))},
        1 / 3,
        instruments=dict.fromkeys(bars, SHARE | {"currency": currency}),
        data={"symbols": list(bars)},
    )
    assert set(statuses(result)) == {"done"}
    assert set(result.trades["exit_reason"]) == {"signal", "end"}
    assert result.statistics["metatrader"]["margin_level"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("leverage", "lots", "rows", "called_at"),
    [
        (2, 200, [70, (70, 70, 50, 60)], 66.66),  # equity is a quarter of the value
        (4, 400, [90, (90, 90, 80, 88)], 85.71),
        (2, -200, [115, (115, 130, 115, 116)], 120),
        (1, -100, [130, (130, 140, 130, 131)], 133.34),
    ],
)
def test_a_margin_account_is_called_on_the_market_value(leverage, lots, rows, called_at):
    bars, account = candles(100, 100, *[rows[0]] * 70, *rows, 100), CASH | {"leverage": leverage}
    result = play(bars, lambda ctx: ctx.target(lots), account=account, instruments={"X": SHARE})
    assert outcomes(result) == [(100, called_at, "stop_out")]


def test_shares_that_cannot_be_borrowed_on_neither_back_a_cfd_nor_drag_it_down():
    def trade(share, cfd):
        return play(
            {"X": candles(100, 100, *share), "Y": candles(100, 100, *cfd)},
            lambda ctx: (ctx.buy(90), ctx.buy(100, symbol="Y")),
            account={"leverage": 20},
            instruments={"X": SHARE | {"margin_rate": 1}, "Y": CFD},
        )

    assert outcomes(trade([70, 40], [100, 100])) == [(100, 40, "end"), (100, 100, "end")]
    assert outcomes(trade([70, 70], [(100, 100, 90, 95), 95])) == [(100, 92.5, "stop_out"), (100, 70, "end")]


def test_shares_back_a_short_on_an_account_without_leverage():
    bars = dict.fromkeys("XY", candles(100, 100, 180, 180))
    instruments = dict.fromkeys("XY", SHARE)
    result = play(
        bars, lambda ctx: (ctx.buy(50), ctx.sell(50, symbol="Y")), account=CASH, instruments=instruments
    )
    assert set(result.trades["exit_reason"]) == {"end"}


@pytest.mark.parametrize(
    ("symbol", "leverage", "stated", "pays"),
    [
        ("SOLUSD", 1, {}, False),
        ("SOLUSD", 2, {}, True),
        ("SOLUSD", 1, {"swap_long_percent": -5}, True),
        ("SOLUSD", 1, {"margin_at": "entry"}, True),
        ("AAPL", 1, {}, False),
    ],
)
def test_nothing_is_paid_for_a_loan_that_was_not_taken(symbol, leverage, stated, pays):
    bars = candles(100, 100, 60, 60, 60, step="1D")
    terms = {"account": CASH | {"leverage": leverage}, "instruments": {symbol: stated}}
    result = play(bars, lambda ctx: ctx.buy(100), symbol, {"swap_long": None}, **terms)
    assert (result.trades["swap"].item() < 0) == pays
