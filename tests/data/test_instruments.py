import re

import numpy as np
import pandas as pd
import pytest
import yaml

from backtest import InputError, Signals, Strategy, run
from backtest.data.identify import identify
from backtest.data.instruments import USERS_FILE, find_instrument, pairs_between
from backtest.data.search import files_for
from backtest.data.symbols import BUILT_IN, names_symbol, other_names, root_name, same_symbol
from tests.scenes import FREE, candles

US_HOLIDAYS = ["2024-01-15", "2024-02-19", "2024-03-29", "2024-05-27"]
WEEKDAYS = pd.bdate_range("2024-01-02", "2024-06-14")
US_DAYS = WEEKDAYS.drop(US_HOLIDAYS)
MOSCOW_DAYS = WEEKDAYS.drop(["2024-02-23", "2024-03-08", "2024-05-01", "2024-05-09"])
EVERY_DAY = pd.date_range("2024-01-01", "2024-06-14")
AMPLE = {"deposit": 1e6}


class Hold(Strategy):
    lots: float = 1

    def signals(self, bars):
        return Signals(lots=self.lots)


def rising(times, first, last=None, digits=2):
    prices = np.linspace(first, last or first * 1.01, len(times)).round(digits)
    return candles(*prices, times=list(times))


def hours(days, first, last, zone):
    times = [day + pd.Timedelta(hours=hour) for day in days for hour in np.arange(first, last)]
    return pd.DatetimeIndex(times).tz_localize(zone)


def terms_of(symbol, bars, **given):
    return identify({symbol: bars}, [symbol], given)[symbol]


def suggestion(bars, **sections):
    with pytest.raises(InputError) as asked:
        run(Hold, bars, **sections)
    return yaml.safe_load(re.search(r"`([^`]+: \{[^`]+\})`", str(asked.value))[1])


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("EURUSD", "eur/usd.r EURUSDm EUR_USD EURUSD=X EURUSD# EURUSD-ECN EURUSD.pro EURUSDmicro"),
        ("XAUUSD", "GOLD gold GOLDm GOLD.r GOLD# GOLDmicro XAU/USD XAUUSD.a"),
        ("US500", "SPX500 US500.cash US500Cash US500m ^GSPC SPX500_USD USA500IDXUSD .US500 US_500"),
        ("DE40", "DAX GER40.cash DE30_EUR GER30 DEUIDXEUR"),
        ("USOIL", "WTI XTIUSD USOIL.cash WTICO_USD USOILm"),
        ("ES", "ES=F ES1! /ES ESH24 ESZ5 es.f"),
        ("BTCUSD", "BTC BTCUSDT BTC-USD btc_usdt BTCFDUSD XBTUSD BTCUSD.r"),
        ("AAPL", "aapl.us #AAPL AAPL.O AAPL.r"),
        ("BRK.B", "BRK-B BRK/B brk-b.us"),
    ],
)
def test_one_rule_gives_a_name_its_terms_and_its_entry(name, spellings):
    for spelling in spellings.split():
        assert root_name(spelling) == name, spelling
        assert find_instrument(spelling) == find_instrument(name), spelling
        assert find_instrument(spelling, {name: {"commission": 9}}).commission == 9, spelling


def test_other_things_keep_their_own_names():
    names = ["GOLD.US", "SOL.AX", "AV.L", "X_1", "X_2", "ESS", "BRK-A", "BRK-B", "SOL", "GOLD"]
    assert len(set(map(root_name, names))) == len(names)


def test_files_and_tables_follow_the_same_rule():
    assert names_symbol("US500m_H1.csv", "US500.cash")
    assert names_symbol("EUR_USD_H1.csv", "EURUSD.r")
    assert not names_symbol("ESS.csv", "ES")
    assert {"XAUUSD", "GOLD"} <= set(other_names("GOLD.r"))
    assert same_symbol("GER40.cash", "DAX")
    assert same_symbol("XAUUSD", "GOLD")
    assert not same_symbol("DOW", "US30")


def test_a_file_is_found_under_another_name_unless_one_has_the_symbols_own(tmp_path):
    (tmp_path / "GOLD_D1.csv").touch()
    assert files_for(tmp_path, "XAUUSD") == [tmp_path / "GOLD_D1.csv"]
    (tmp_path / "XAUUSD_D1.csv").touch()
    assert files_for(tmp_path, "XAUUSD") == [tmp_path / "XAUUSD_D1.csv"]


def test_every_built_in_symbol_has_costs_and_whole_ticks():
    for name in [name for own in BUILT_IN["symbols"].values() for name in own]:
        terms = find_instrument(name)
        assert terms.spread or terms.spread_percent, name
        assert terms.tick_points * terms.point == pytest.approx(terms.tick_size or terms.point), name
        assert terms.spread % terms.tick_points == 0, name


@pytest.mark.parametrize(
    ("symbol", "first", "last", "profit"),
    [
        ("ES", 4800, 4801, 50),
        ("MES", 4800, 4801, 5),
        ("NQH25", 17000, 17001, 20),
        ("USOIL", 75, 75.01, 10),
        ("US30.cash", 38000, 38001, 1),
        ("6E", 1.1076, 1.10765, 6.25),
    ],
)
def test_a_move_earns_what_the_contract_says(symbol, first, last, profit):
    result = run(Hold, {symbol: candles(first, first, last)}, costs=FREE, account=AMPLE)
    assert result.metrics["net_profit"] == profit


@pytest.mark.parametrize(("symbol", "price"), [("XRP", 1.2043), ("BTC", 1.2043), ("WIFUSDT", 0.00001234)])
def test_a_coins_digits_come_from_its_prices(symbol, price):
    result = run(Hold, {symbol: candles(price, price, price)}, costs=FREE)
    assert result.trades["entry_price"].item() == price


@pytest.mark.parametrize(
    ("times", "why"),
    [(US_DAYS, "sessions"), (hours(US_DAYS[:3], 9.5, 16, "America/New_York"), "sessions")],
)
def test_a_ticker_is_a_stock_if_its_bars_keep_new_yorks_sessions(times, why):
    found = terms_of("QWRT", rising(times, 50))
    assert why in found.taken_for
    assert (found.instrument.calendar, found.instrument.margin_rate) == ("stocks", 0.2)


@pytest.mark.parametrize(
    ("symbol", "times"),
    [
        ("SBER", MOSCOW_DAYS),
        ("SBER", hours(WEEKDAYS[:5], 10, 19, "Europe/Moscow")),
        ("SBER", WEEKDAYS),
        ("SBER", pd.date_range("2024-01-09 15:00", periods=4, freq="min")),
        ("CORN", US_DAYS),
        ("KAS", EVERY_DAY),
        ("ON", WEEKDAYS),
        ("7203", WEEKDAYS),
        ("MYCFD50", hours(WEEKDAYS[:9], 0, 24, "UTC")),
    ],
)
def test_what_cannot_be_known_is_asked_and_the_suggestion_is_right(symbol, times):
    bars = {symbol: rising(times, 0.8123, digits=4)}
    trade = run(Hold(lots=1000), bars, instruments=suggestion(bars)).trades.iloc[0]
    assert trade["exit_price"] == bars[symbol]["close"].iloc[-1]
    assert 0 < trade["spread"] / (1000 * trade["entry_price"]) < 0.003


def test_a_suffix_gives_a_stocks_currency_but_london_is_asked():
    assert terms_of("SAP.DE", rising(WEEKDAYS, 170)).instrument.currency == "EUR"
    bars, account = {"AV.L": candles(450, 450, 460)}, {"currency": "GBP"}
    given = suggestion(bars, account=account)
    assert (
        run(Hold(lots=100), bars, instruments=given, account=account, costs=FREE).metrics["net_profit"] == 10
    )


def test_one_entry_describes_a_foreign_universe():
    bars = {name: rising(MOSCOW_DAYS, 270) for name in ("SBER", "GAZP", "LKOH")}
    with pytest.raises(InputError, match=r"named '\*'"):
        identify(bars, bars, {})
    found = identify(bars, bars, {"*": {"like": "stock", "currency": "RUB"}, "LKOH": {"spread": 50}})
    assert [(one.instrument.currency, one.instrument.spread) for one in found.values()][1:] == [
        ("RUB", 0),
        ("RUB", 50),
    ]


def test_a_stock_called_gold_is_asked_about():
    bars = {"GOLD": rising(US_DAYS, 16, 18), "XAUUSD": rising(WEEKDAYS, 2000)}
    found = identify(bars, bars, suggestion(bars))
    assert [one.instrument.contract for one in found.values()] == [1, 100]
    assert terms_of("GOLD", bars["XAUUSD"]).instrument.contract == 100
    whole = {"currency": "USD", "point": 0.01, "contract": 1, "spread": 2}
    assert terms_of("GOLD", bars["GOLD"], GOLD=whole).instrument.swap_long == 0


def test_among_stocks_a_name_is_a_stock_unless_its_bars_could_be_either():
    prices = {"AAPL": 180, "QWRT": 30, "ES": 60, "BCH": 22}
    bars = {name: rising(US_DAYS, price) for name, price in prices.items()}
    assert {one.instrument.calendar for one in identify(bars, bars, {}).values()} == {"stocks"}
    assert suggestion(bars | {"CL": rising(US_DAYS, 80)}) == {"CL": {"like": "stock"}}


def test_nothing_is_asked_about_a_context_symbol():
    bars = {"EURUSD": rising(WEEKDAYS, 1.1, digits=5), "VIX": rising(US_DAYS, 14)}
    assert list(run(Hold, bars, data={"context": ["VIX"]}).description["terms"]) == ["EURUSD"]


@pytest.mark.parametrize("given", [{}, {"point": 0.00001}, {"point": 0.00001, "swap_long_percent": -20}])
def test_a_coin_that_starts_cheap_keeps_its_digits_and_its_costs(given):
    bars = candles(0.79969, *(closes := np.geomspace(0.79969, 1200, 30).round(5)), step="1D")
    trade = run(Hold, {"ETHUSD": bars}, instruments={"ETHUSD": given}).trades.iloc[0]
    assert trade["entry_price"] == 0.79969 + 0.00064
    assert (trade["spread"], trade["swap"]) == (0.48, pytest.approx(-closes[:-1].sum() * 0.2 / 360, abs=0.05))


def test_a_stock_keeps_its_cents_unless_it_costs_under_a_dollar():
    odd = candles(2.5, 2.51, 2.515, 2.52)
    adjusted, cheap = odd * 0.987654321, odd * 0.123456789
    points = [terms_of("AAPL", bars).instrument.point for bars in (odd, adjusted, cheap)]
    assert points == [0.01, 0.01, 0.000001]


def test_costs_in_points_keep_their_value_under_another_point():
    terms = find_instrument("XAUUSD", {"GOLD": {"point": 0.001}})
    assert (terms.spread, terms.swap_long) == (250, -450)


def test_a_point_that_would_round_the_prices_is_corrected():
    bars = {"FUT": candles(1.1076, 1.1076, 1.1077)}
    given = {"FUT": {"currency": "USD", "point": 0.01, "contract": 1000, "spread": 1}}
    assert suggestion(bars, instruments=given) == {"FUT": given["FUT"] | {"point": 0.0001, "spread": 100}}
    del given["FUT"]["point"]
    assert run(Hold, bars, instruments=given).trades["entry_price"].item() == 1.1077


@pytest.mark.parametrize(
    ("times", "calendar"),
    [
        (EVERY_DAY, "crypto"),
        (hours(EVERY_DAY[:20], 0, 24, "UTC"), "crypto"),
        (hours(WEEKDAYS[:20], 0, 21, "UTC"), "fx"),
        (hours(US_DAYS[:20], 4, 20, "America/New_York"), "stocks"),
    ],
)
def test_a_new_symbols_calendar_comes_from_its_bars(times, calendar):
    found = terms_of(
        "NEW1", rising(times, 50), NEW1={"currency": "USD", "point": 0.01, "contract": 1, "spread": 5}
    )
    assert (found.instrument.calendar, found.sources["calendar"]) == (calendar, "bars")


@pytest.mark.parametrize("symbol", ["BTCUSD", "AAPL", "US500"])
def test_costs_are_the_same_share_at_any_price(symbol):
    def shares(price):
        held = Hold(lots=-round(30_000 / price, 2))
        trade = run(held, {symbol: rising(WEEKDAYS, price)}).trades.iloc[0]
        return (trade[["spread", "commission", "swap"]] / 30_000).tolist()

    assert shares(300) == pytest.approx(shares(3000), rel=0.15)
    assert -0.04 < shares(300)[2] < 0


@pytest.mark.parametrize(
    ("symbol", "price", "spread", "swap"), [("USDTRY", 32, 0.0015, -0.5), ("USDZAR", 18, 0.0006, -0.06)]
)
def test_exotic_pairs_cost_what_they_do(symbol, price, spread, swap):
    trade = run(Hold, {symbol: rising(WEEKDAYS, price, price)}, account=AMPLE).trades.iloc[0]
    assert trade["spread"] / 100_000 == pytest.approx(spread, rel=0.01)
    assert trade["swap"] / 100_000 == pytest.approx(swap * 163 / 360, rel=0.02)


@pytest.mark.parametrize("symbol", ["AAPL", "BTCUSD"])
def test_stocks_and_coins_do_not_get_the_leverage_of_fx(symbol):
    bars = {symbol: rising(US_DAYS if symbol == "AAPL" else EVERY_DAY, 100, 120)}
    assert run(Hold(lots=600), bars).orders["status"].tolist() == ["no_money"]
    assert run(Hold(lots=480), bars).trades["swap"].item() < -1000


@pytest.mark.parametrize(
    ("symbol", "key"), [("EURUSD.r", "EURUSD"), ("EURUSDm", "EURUSD"), ("EURUSD", "EUR/USD")]
)
def test_entries_and_costs_apply_under_any_spelling(symbol, key):
    bars = {symbol: candles(1.1, 1.1, 1.1)}
    entry = {key: {"spread": 2, "commission": 3.5}}
    costs = {"spread": {key: 2}, "commission": {key: 3.5}}
    assert run(Hold, bars, instruments=entry).metrics["net_profit"] == -9
    assert run(Hold, bars, costs=costs).metrics["net_profit"] == -9
    assert run(Hold, bars, rules={"max_spread": {key: 5}}).orders["status"].item() == "spread_too_wide"


def test_given_terms_go_over_the_users_file_and_that_over_ours():
    USERS_FILE.parent.mkdir()
    USERS_FILE.write_text("EURUSD: {spread: 3, commission: 2}")
    terms = find_instrument("EURUSD", {"eurusd": {"spread": 1}})
    assert (terms.spread, terms.commission, terms.contract) == (1, 2, 100_000)


def test_a_run_shows_its_terms_and_their_sources(tmp_path, capsys):
    from backtest.cli.summary import print_summary

    USERS_FILE.parent.mkdir()
    USERS_FILE.write_text("XRP: {commission_percent: 0.1}")
    bars = {"XRPUSDT": rising(EVERY_DAY, 0.5123, digits=4)}
    result = run(Hold, bars, instruments={"XRPUSD": {"margin_rate": 0.5}}, costs={"swap_long": 0})
    sources = result.description["terms"]["XRPUSDT"]["sources"]
    keys = ["contract", "point", "commission_percent", "margin_rate", "swap_long"]
    assert [sources[key] for key in keys] == [
        "built-in",
        "bars",
        "datasets/instruments.yaml",
        "instruments",
        "costs",
    ]
    print_summary(result, folder := result.save(tmp_path / "run"))
    for text in (capsys.readouterr().out, (folder / "report.html").read_text("utf-8")):
        assert all(words in text for words in ("the coin XRPUSD", "commission 0.1%", "margin at least 50%"))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"like": "stok"}, "no built-in symbol or kind"),
        ({"sprad": 1}, "unknown key 'sprad'"),
        ({"point": 0}, "greater than 0"),
        (5, "expected `key: value`"),
        ({"like": "future"}, "needs `currency`, `contract`"),
    ],
)
def test_a_bad_entry_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        run(Hold, {"NEW1": candles(1, 1)}, instruments={"NEW1": entry})


def test_a_currency_converts_directly_or_through_the_dollar():
    assert pairs_between("JPY", "USD") == ["JPYUSD", "USDJPY"]
    assert {"EURJPY", "USDJPY", "EURUSD"} <= set(pairs_between("JPY", "EUR"))


@pytest.mark.parametrize("currency", ["usd", "USDT", "usdc"])
def test_a_currency_may_be_in_any_case_and_a_stablecoin_is_the_dollar(currency):
    bars, terms = {"BTCUSDT": rising(EVERY_DAY, 100, 150)}, {"costs": FREE, "account": AMPLE}
    stated = run(Hold, bars, instruments={"BTCUSDT": {"currency": currency}}, **terms)
    assert stated.metrics["net_profit"] == run(Hold, bars, **terms).metrics["net_profit"] > 49
    assert pairs_between("JPY", currency) == ["JPYUSD", "USDJPY"]


def test_pence_are_not_taken_for_pounds():
    with pytest.raises(InputError, match="GBp is a hundredth of GBP"):
        find_instrument("BP.L", {"BP.L": {"like": "Stock", "currency": "GBp"}})


def test_an_entrys_words_may_be_written_out():
    terms = find_instrument("ABC", {"ABC": {"like": "Stock", "triple_swap": "Wednesday", "calendar": "FX"}})
    assert (terms.contract, terms.triple_swap, terms.calendar) == (1, "Wed", "fx")


@pytest.mark.parametrize(
    "entry", [{"spread": 10**20}, {"contract": 1e300}, {"lot_step": 1e-300}, {"swap_long": 1e30}]
)
def test_terms_that_the_broker_cannot_hold_are_refused(entry):
    with pytest.raises(InputError, match=next(iter(entry))):
        find_instrument("EURUSD", {"EURUSD": entry})


def test_a_coin_may_be_traded_in_satoshis():
    terms = {"BTCUSD": {"lot_step": 1e-8, "min_lots": 1e-8}}
    result = run(Hold(lots=0.12345678), {"BTCUSD": rising(EVERY_DAY, 40_000)}, instruments=terms)
    assert result.trades["lots"].item() == pytest.approx(0.12345678, abs=1e-9)
