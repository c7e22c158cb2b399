"""Terms that belong to the symbol: margin rate, financing, tick size, and the end of its bars."""

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run
from tests.scenes import FREE, UNIT, candles, outcomes, play, statuses

OWN_SWAP = {"swap_long": None, "swap_short": None}


def unit(**terms):
    return {"X": UNIT["X"] | {"max_lots": 10_000} | terms}


def weekdays(count, price=100.0):
    return candles(*[price] * count, times=list(pd.bdate_range("2024-01-02", periods=count)))


@pytest.mark.parametrize(
    ("leverage", "lots", "status"), [(100, 500, "done"), (100, 501, "no_money"), (2, 201, "no_money")]
)
def test_margin_is_the_symbols_rate_or_the_accounts_if_that_is_more(leverage, lots, status):
    terms = {"instruments": unit(margin_rate=0.2), "account": {"leverage": leverage}}
    assert statuses(play(candles(100, 100), lambda ctx: ctx.buy(lots), **terms)) == [status]


@pytest.mark.parametrize(("side", "swap"), [("buy", -(1 + 2)), ("sell", 0.5 + 1)])
def test_a_swap_in_percent_follows_the_price(side, swap):
    terms = unit(swap_long_percent=-36, swap_short_percent=18, calendar="crypto")
    bars = candles(100, 100, 200, 400, step="1D")
    result = play(bars, lambda ctx: getattr(ctx, side)(10), costs=OWN_SWAP, instruments=terms)
    assert result.trades["swap"].item() == swap


@pytest.mark.parametrize(("lots", "swap"), [(100, 0), (500, -40_000 * 0.09 / 360)])
def test_interest_is_paid_on_what_is_borrowed(lots, swap):
    terms = unit(interest_percent=9, triple_swap="Fri")
    result = play(weekdays(3), lambda ctx: ctx.buy(lots), costs=OWN_SWAP, instruments=terms)
    assert result.trades["swap"].item() == swap


@pytest.mark.parametrize(("day", "nights"), [("Wed", 4), ("Thu", 4), ("Fri", 2)])
def test_the_triple_swap_falls_on_the_symbols_day(day, nights):
    terms = unit(swap_long=-100, triple_swap=day)
    result = play(weekdays(4), lambda ctx: ctx.buy(1), costs=OWN_SWAP, instruments=terms)
    assert result.trades["swap"].item() == -nights


def test_a_flat_swap_replaces_every_kind_of_financing():
    terms = unit(interest_percent=9, swap_long_percent=-36)
    assert play(weekdays(3), lambda ctx: ctx.buy(500), instruments=terms).trades["swap"].item() == 0


def test_orders_and_fills_lie_on_ticks():
    bars = candles(100, (100, 100, 99, 99.5), (99.5, 102, 99.5, 102))
    result = play(bars, lambda ctx: ctx.buy(1, limit=99.4, tp_points=110), instruments=unit(tick_size=0.25))
    assert outcomes(result) == [(99.5, 100.5, "tp")]
    bars = candles(*[(100, 100.5, 99.5, 100)] * 5, (100, 100, 96.25, 97))
    costs = {"slippage": None}
    result = play(bars, lambda ctx: ctx.buy(1, sl=99.1), costs=costs, instruments=unit(tick_size=0.25))
    assert result.trades["exit_price"].item() in np.arange(96.25, 99, 0.25)


def test_a_symbol_is_closed_at_its_last_bar():
    class Hold(Strategy):
        def signals(self, bars):
            return Signals(lots=1)

    bars = {"EURUSD": weekdays(10, 1.1), "GBPUSD": weekdays(130, 1.27)}
    early, late = run(Hold, bars, costs=FREE | OWN_SWAP).trades.itertuples()
    assert (early.exit_time, early.exit_reason, early.swap) == (bars["EURUSD"].index[-1], "end", -84)
    assert late.exit_time == bars["GBPUSD"].index[-1]


@pytest.mark.parametrize("lots", [1.1, 0.07, 33.33, 99.99])
def test_a_size_that_went_through_float32_is_a_whole_number_of_steps(lots):
    rough = float(np.float32(lots))
    script = {0: lambda ctx: ctx.buy(rough), 1: lambda ctx: ctx.positions[0].close(rough)}
    result = play(candles(100, 100, 100), script)
    assert (statuses(result), result.trades["lots"].item()) == (["done", "done"], lots)
    assert statuses(play(candles(100, 100), lambda ctx: ctx.buy(lots + 0.001))) == ["invalid_volume"]


@pytest.mark.parametrize("currency", ["usd", "USDT", " usdc "])
def test_a_dollar_account_trades_a_coin_however_its_dollars_are_named(currency):
    bars = candles(40_000, 40_000, 40_500)
    result = play(bars, lambda ctx: ctx.buy(0.1), "BTCUSDT", account={"currency": currency})
    assert result.metrics["net_profit"] == 50
    assert result.description["settings"]["account"]["currency"] == currency.strip().upper()


@pytest.mark.parametrize(
    ("section", "key", "given", "meant"),
    [
        ("account", "mode", "Netting", "netting"),
        ("account", "mode", "Hedge", "hedging"),
        ("account", "leverage", "1 : 30", 30),
        ("account", "leverage", "2x", 2),
        ("rules", "daily_from", "Balance", "balance"),
        ("rules", "flat", "Wednesday 22:00 - THURS. 01:00", ["Wednesday 22:00 - THURS. 01:00"]),
    ],
)
def test_ordinary_spellings(section, key, given, meant):
    settings = play(candles(100, 100), {}, **{section: {key: given}}).description["settings"]
    assert settings[section][key] == meant


@pytest.mark.parametrize("absurd", [10**30, 1e300, 10**400, float("inf"), float("nan")])
@pytest.mark.parametrize(
    "key",
    [
        *(f"account.{key}" for key in ("deposit", "leverage", "stop_out")),
        *(f"costs.{key}" for key in (*FREE, "commission_percent", "spread.X", "swap_long.X")),
        *(f"rules.{key}" for key in ("daily_loss", "profit_target", "min_days", "max_spread")),
    ],
)
def test_an_absurd_number_is_refused_by_name(key, absurd):
    section, *path = key.split(".")
    for name in reversed(path):
        absurd = {name: absurd}
    with pytest.raises(InputError, match=f"{key}: should be"):
        play(candles(100, 100), {}, **{section: absurd})


def test_slippage_of_the_whole_price_is_refused():
    with pytest.raises(InputError, match="should be under 10,000"):
        play(candles(100, 100), {}, costs={"slippage": 10_000})
