import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from backtest import Signals, Strategy, run, simulate_bars
from backtest.research.foresight import suspected_leak


def screen(rule, bars, symbol="SYNTH", **sections):
    class Rule(Strategy):
        def signals(self, bars):
            return Signals(lots=np.sign(rule(bars)) * 0.1)

    result = run(Rule, {symbol: bars}, account={"deposit": 1e6}, **sections)
    return suspected_leak(result.run.ledger, result.run.testing)


def test_a_column_made_from_later_bars_is_named(fortnight):
    hourly = fortnight.close.resample("1h").last().reindex(fortnight.index, method="ffill")
    assert "The column 'hourly'" in screen(
        lambda bars: bars.hourly - bars.close, fortnight.assign(hourly=hourly)
    )


def test_a_table_from_elsewhere_shows_in_the_positions(fortnight):
    table = fortnight.close.shift(-1) - fortnight.close
    assert "The strategy calls the direction of the next bar" in screen(
        lambda bars: table[bars.index], fortnight
    )


@pytest.mark.parametrize("timeframe", ["M1", "M15"])
@pytest.mark.parametrize("edge", [0, 0.03, 0.15, 0.4, -0.3])
def test_a_planted_edge_passes(edge, timeframe):
    bars = simulate_bars(end="2024-02-01", edge=edge)
    bars["momentum"] = bars.close.diff(60) * np.sign(edge or 1)
    assert screen(lambda bars: bars.momentum, bars, data={"timeframe": timeframe}) is None


def test_a_next_bar_column_is_named_even_beside_a_planted_edge():
    bars = simulate_bars(end="2024-01-13", edge=0.15)
    bars["target"] = bars.close.shift(-1)
    assert "The column 'target'" in screen(lambda bars: bars.target - bars.close, bars)


def test_a_rare_leak_shows_in_the_entries():
    bars = simulate_bars(end="2024-03-01")
    once_a_day = (bars.index.hour == 9) & (bars.index.minute == 0)
    table = (bars.close.shift(-30) - bars.close).where(once_a_day).ffill(limit=200).fillna(0)
    assert "the next 30 bars right 100% of the time" in screen(lambda bars: table[bars.index], bars)


def days(seed, length, sharpe=0.0, persistence=0.0):
    """Daily bars whose `signal` earns this annual Sharpe ratio."""
    random = np.random.default_rng(seed)
    signal = lfilter([1], [1, -persistence], random.normal(size=length))
    moves = random.normal(size=length) + np.sign(np.roll(signal, 1)) * sharpe / 260**0.5
    closes = np.exp(0.003 * moves.cumsum()).round(5)
    opens = np.append(1.0, closes[:-1])
    prices = {
        "open": opens,
        "high": np.maximum(opens, closes),
        "low": np.minimum(opens, closes),
        "close": closes,
    }
    return pd.DataFrame(prices | {"signal": signal}, pd.bdate_range("2010-01-04", periods=length, tz="UTC"))


@pytest.mark.parametrize("length", [300, 2500])
@pytest.mark.parametrize("persistence", [0, 0.9, 0.98])
def test_real_signals_pass(length, persistence):
    for seed, sharpe in enumerate((2, 3, 5, 5)):
        assert screen(lambda bars: bars.signal, days(seed, length, sharpe, persistence), "EURUSD") is None


WEAK_LEAKS = {
    "follows later prices": lambda close: close.rolling(41, center=True).mean(),
    "the rest of the month": lambda close: close.resample("MS").transform("last"),
}


@pytest.mark.parametrize("finding", WEAK_LEAKS)
@pytest.mark.parametrize("as_column", [True, False])
def test_a_leak_that_earns_no_more_than_a_real_signal_shows_in_its_shape(finding, as_column):
    bars = days(0, 2500)
    table = WEAK_LEAKS[finding](bars.close)
    found = screen(
        lambda bars: table[bars.index] - bars.close,
        bars.assign(signal=table) if as_column else bars,
        "EURUSD",
    )
    assert found.startswith("The column 'signal'" if as_column else "The strategy") and finding in found


@pytest.mark.parametrize("as_column", [True, False])
def test_a_score_within_each_month_shows_in_how_it_sides_with_the_months_mean(as_column):
    bars = days(0, 780)
    months = bars.close.resample("MS")
    score = (months.transform("mean") - bars.close) / months.transform("std")
    table = score * (score.abs() > 1)
    found = screen(lambda bars: table[bars.index], bars.assign(signal=table) if as_column else bars, "EURUSD")
    assert "the middle of the month's prices" in found and ("'signal'" in found) == as_column


@pytest.mark.parametrize("side", [1, -1])
def test_the_months_mean_so_far_passes(side):
    bars = days(0, 2500)
    months = bars.close.groupby([bars.index.year, bars.index.month])
    bars["signal"] = side * (months.cumsum() / (months.cumcount() + 1) - bars.close)
    assert screen(lambda bars: bars.signal, bars, "EURUSD") is None


@pytest.mark.parametrize(("price", "whole", "so_far"), [("low", "min", "cummin"), ("high", "max", "cummax")])
def test_a_column_may_hold_a_months_extreme_only_once_it_is_known(price, whole, so_far):
    bars = days(0, 260)
    months = bars[price].groupby([bars.index.year, bars.index.month])
    leaky, running, last_months = (
        screen(lambda bars: bars.signal, bars.assign(level=level), "EURUSD")
        for level in (months.transform(whole), months.transform(so_far), months.transform(whole).shift(23))
    )
    assert f"The column 'level' holds the {price} of the month" in leaky
    assert running is last_months is None


def test_the_rollover_dip_is_not_called_a_leak():
    bars = simulate_bars(end="2024-04-01")
    minute = (local := bars.index.tz_convert("America/New_York")).hour * 60 + local.minute
    bars[["open", "high", "low", "close"]] -= 5e-4 * np.c_[minute // 20 == 17 * 3]
    short = pd.Series(-1.0 * (minute >= 16 * 60 + 55) * (minute < 17 * 60 + 5), bars.index)
    assert screen(lambda bars: short[bars.index], bars, "EURUSD") is None


def test_a_leak_withholds_the_verdict_until_the_data_is_trusted():
    bars = simulate_bars(end="2024-02-01")
    bars["later"] = bars.close.shift(-60)

    class Peeks(Strategy):
        def signals(self, bars):
            return Signals(entries=np.sign(bars.later - bars.close), lots=0.1, max_bars=60)

    verdict = run(Peeks, {"SYNTH": bars}).luck()["verdict"]
    assert not verdict["favourable"] and "The column 'later'" in verdict["reason"]
    assert run(Peeks, {"SYNTH": bars}, trust_data=True).luck()["verdict"]["favourable"]
