import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from backtest import Signals, Strategy, run
from backtest.cli.summary import print_summary
from backtest.reports.breakdowns import monthly_returns
from backtest.reports.indicators import indicators
from backtest.reports.labels import in_words, text_of
from backtest.reports.summary import alarms
from tests.scenes import FREE, UNIT, candles, play


def alarms_of(result):
    return alarms(result.description, result.equity, result.orders)


def test_a_fall_to_almost_nothing_is_said_even_beside_a_profit(capsys):
    prices = (100, 100, 95, 90.5, 100, 107)
    result = play(candles(*prices), lambda ctx: ctx.buy(100), account={"deposit": 1000, "stop_out": 0})
    told = "by 2024-03-04 12:03 UTC it had fallen 90% from its peak. It ended with 1,700.00 of its 1,000.00 deposit."
    assert alarms_of(result) == [f"The account was ruined: {told}"]
    print_summary(result, None)
    printed = capsys.readouterr().out
    assert printed.index(told) < printed.index("Net profit")


def test_running_out_of_margin_is_said_with_its_time():
    script = {0: lambda ctx: ctx.buy(9, max_bars=1), 3: lambda ctx: ctx.buy(11)}
    result = play(candles(100, 100, 90, 90, 90), script, account={"deposit": 1000, "leverage": 1})
    assert "ran out of margin on 2024-03-04 12:04 UTC" in alarms_of(result)[0]
    assert alarms_of(play(candles(100, 100, 99), lambda ctx: ctx.buy(1))) == []


def test_the_verdict_names_swap_when_swap_took_the_profit():
    bars = candles(100, 100, 101, times=["2024-03-04 12:00", "2024-03-04 13:00", "2024-03-05 12:00"])
    result = play(bars, lambda ctx: ctx.buy(10), costs={"spread": 10, "swap_long": -95})
    assert "it made +10.00; swap took 9.50, and other costs 1.00." in result.luck()["verdict"]["reason"]


def test_a_win_rate_without_a_loss_is_not_certain():
    result = play(candles(*range(100, 150)), dict.fromkeys(range(40), lambda ctx: ctx.buy(1, max_bars=1)))
    assert result.luck()["intervals"]["win_rate"] == pytest.approx([40 / (40 + 1.96**2), 1])


def test_months_compound_to_their_year():
    days = pd.to_datetime(["2023-12-29", "2024-01-15", "2024-01-31", "2024-03-01", "2024-04-01"])
    years = monthly_returns(pd.Series([110, 500, 121, -10, -10], days), 100)
    assert years[2023] == [*[None] * 11, pytest.approx(0.1), pytest.approx(0.1)]
    assert years[2024][:4] == [pytest.approx(0.1), None, pytest.approx(-131 / 121), None]
    assert years[2024][12] == pytest.approx(-120 / 110)


def test_what_rounds_to_zero_has_no_sign():
    shown = [
        text_of(value, name) for value, name in ((-1e-5, "rank_ic"), (0.0, "net_profit"), (-10, "net_profit"))
    ]
    assert shown == ["0.000", "0.00", "-10.00"]


def test_settings_are_shown_without_exponents_or_brackets():
    shown = in_words({"rate": 1.15e-06, "sizes": [64, 32], "cap": 1234567.5, "bias": True, "limit": None})
    assert shown == "rate 0.00000115, sizes 64, 32, cap 1234567.5, bias on, limit none"


@pytest.mark.parametrize("seed", range(4))
def test_averages_and_bands_go_among_the_prices_and_oscillators_below(seed):
    class Plotted(Strategy):
        def signals(self, bars):
            moves, mean = bars.close.diff(), bars.close.rolling(100).mean()
            rsi = 100 * moves.clip(lower=0).rolling(14).mean() / moves.abs().rolling(14).mean()
            lines = {"mean": mean, "band": 1.1 * mean, "rsi": rsi, "move": moves, "level": 0 * mean + 70}
            return Signals(lots=0, plot=lines)

    closes = (50 * np.exp(np.random.default_rng(seed).normal(0, 0.01, 600).cumsum())).round(2)
    result = run(Plotted, {"X": candles(*closes)}, instruments=UNIT, costs=FREE)
    lines = indicators(result._tables(), result._candles(), {"": 60_000_000})["X"]
    assert {line["name"] for line in lines if line["pane"] == "price"} == {"mean", "band"}


def test_saving_a_run_imports_no_chart_library():
    script = """
import sys
from backtest import Signals, Strategy, run, simulate_bars
class Hold(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1)
run(Hold, {"SYNTH": simulate_bars(start="2024-03-04", end="2024-03-05")}).save("run")
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
