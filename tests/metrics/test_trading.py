from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import Signals, Strategy, load_bars, run
from tests.scenes import FREE, UNIT, candles, play


def test_the_figures_of_three_trades():
    script = dict.fromkeys(range(3), lambda ctx: ctx.buy(10, max_bars=1))
    metrics = play(candles(100, 100, 110, (110, 110, 88, 99), 99), script).metrics
    returns = np.array([0.1, -0.1, 0])
    assert (metrics["trades"], metrics["net_profit"], metrics["win_rate"]) == (3, -10, 1 / 3)
    assert metrics["profit_factor"] == pytest.approx(100 / 110)
    assert metrics["sharpe_proxy"] == pytest.approx(returns.mean() / returns.std(ddof=1))
    assert metrics["max_drawdown"] == pytest.approx(220 / 10_100)


@pytest.mark.parametrize(("calendar", "days"), [("fx", 260), ("crypto", 365), ("stocks", 252)])
@pytest.mark.parametrize("repeat", [1, 2])
def test_sharpe_is_annualised_from_days_at_any_bar_size(calendar, days, repeat):
    prices = [100, 100, 103, 102, 106]
    times = [f"2024-03-0{4 + day} 1{hour}:00" for day in range(5) for hour in range(repeat)]
    bars = candles(*np.repeat(prices, repeat), times=times)
    metrics = play(
        bars, lambda ctx: ctx.buy(100), instruments={"X": UNIT["X"] | {"calendar": calendar}}
    ).metrics
    daily = np.diff([100, *prices]) / [100, *prices[:-1]]
    assert metrics["sharpe"] == pytest.approx(daily.mean() / daily.std(ddof=1) * days**0.5)


def test_what_is_undefined_is_none():
    metrics = play(candles(100, 100), {}).metrics
    assert [name for name, value in metrics.items() if value is None] == [
        "profit_factor",
        "win_rate",
        "sharpe_proxy",
        "sharpe",
        "sortino",
    ]


def test_a_position_counts_once_however_it_is_closed():
    script = {
        0: lambda ctx: ctx.buy(10),
        1: lambda ctx: ctx.positions[0].close(5),
        2: lambda ctx: ctx.close_all(),
    }
    script |= {3: lambda ctx: ctx.buy(10, max_bars=1)}
    result = play(candles(100, 100, 102, 90, 100, 101, 101), script)
    metrics, returns = result.metrics, np.array([-0.04, 0.01])
    assert (metrics["trades"], metrics["positions"], metrics["win_rate"]) == (3, 2, 0.5)
    assert metrics["profit_factor"] == pytest.approx(10 / 40)
    assert metrics["sharpe_proxy"] == pytest.approx(returns.mean() / returns.std(ddof=1))
    columns = ["lots", "entry_price", "exit_price", "profit", "exits"]
    assert result.positions[columns].to_numpy().tolist() == [[10, 100, 96, -40, 2], [10, 100, 101, 10, 1]]
    assert result.statistics["metatrader"]["trades"] == 3
    assert play(candles(100, 100), {}).positions.empty


class Hold(Strategy):
    def signals(self, bars):
        return Signals(lots=100)


def test_weekly_bars_have_52_returns_a_year():
    bars = load_bars(Path(__file__).with_name("SPY_weekly.csv"), timezone="UTC")
    result = run(Hold, {"X": bars}, costs=FREE, instruments={"X": UNIT["X"] | {"calendar": "stocks"}})
    assert result.description["settings"]["data"]["timeframe"] == "W1"
    assert result.statistics["growth"]["cagr"] == pytest.approx(0.10, abs=0.001)
    sharpes = [result.metrics["sharpe"], result.luck()["buy_and_hold"]["sharpe"]]
    assert sharpes == pytest.approx([1.37, 1.37], abs=0.01)


@pytest.mark.parametrize("step", ["MS", "BMS", "ME"])
def test_monthly_bars_have_12_returns_a_year(step):
    bars = candles(100, *np.geomspace(100, 133.1, 35).round(2), start="2021-01-01", step=step)
    result = run(Hold, {"X": bars}, costs=FREE, instruments=UNIT, data={"timeframe": "MN1"})
    assert result.statistics["growth"]["cagr"] == pytest.approx(0.10)


@pytest.mark.parametrize(("timeframe", "entry"), [("W1", "2024-01-08"), ("MN1", "2024-02-01")])
def test_long_decisions_on_daily_bars_are_still_measured_by_the_day(timeframe, entry):
    bars = candles(*range(100, 230), start="2024-01-01", step="B")
    result = run(Hold, {"X": bars}, costs=FREE, instruments=UNIT, data={"timeframe": timeframe})
    assert result.trades["entry_time"][0] == pd.Timestamp(entry, tz="UTC")
    daily = result.daily["return"]
    assert result.metrics["sharpe"] == pytest.approx(daily.mean() / daily.std() * 252**0.5)


@pytest.mark.parametrize(("timeframe", "row", "close"), [("W1", 4, 104), ("MN1", 22, 122)])
def test_a_week_or_month_is_seen_once_its_last_day_has_closed(timeframe, row, close):
    seen = []
    script = dict.fromkeys(
        [row - 1, row], lambda ctx: seen.append(list(ctx.other(timeframe=timeframe).close))
    )
    bars = candles(*range(100, 130), start="2024-01-01 22:00", step="B").shift(-1, "D")  # from 17:00 New York
    play(bars, script)
    assert seen == [[], [close]]
