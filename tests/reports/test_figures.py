import warnings

import numpy as np
import pytest

from backtest import run, simulate_bars
from backtest.reports.breakdowns import breakdowns, costs
from backtest.reports.packing import extreme_rows
from backtest.reports.wording import cautions
from tests.reports.runs import CoinFlip
from tests.scenes import FREE, UNIT, candles, play


def test_sharpe_sortino_and_drawdown_agree_with_quantstats():
    with warnings.catch_warnings(action="ignore"):
        from quantstats import stats
    result = run(
        CoinFlip(lots=1), {"EURUSD": simulate_bars(start="2024-01-01", end="2024-04-01")}, costs=FREE
    )
    returns, growth = result.daily["return"], result.statistics["growth"]
    assert result.metrics["sharpe"] == pytest.approx(stats.sharpe(returns, periods=260))
    assert result.metrics["sortino"] == pytest.approx(stats.sortino(returns, periods=260))
    assert growth["daily_drawdown"] == pytest.approx(-stats.max_drawdown(returns))
    assert growth["volatility"] == pytest.approx(stats.volatility(returns, periods=260))
    assert growth["daily_drawdown"] < result.metrics["max_drawdown"]


@pytest.mark.parametrize(("calendar", "step"), [("fx", "1h"), ("fx", "1D"), ("crypto", "4h")])
def test_a_fifth_in_a_year_is_that_growth_at_any_bar_size(calendar, step):
    bars = candles(*[100] * 9000, start="2025-01-01", step=step).loc[:"2025-12-31 20:00"]
    if calendar == "fx":
        open_now = bars.index.tz_convert("America/New_York") + np.timedelta64(7, "h")
        bars = bars[open_now.day_of_week < 5].loc["2025-01-02":]
    bars.iloc[-1] = 120
    result = play(bars, lambda ctx: ctx.buy(100), instruments={"X": UNIT["X"] | {"calendar": calendar}})
    assert result.statistics["growth"]["cagr"] == pytest.approx(0.2, abs=0.001)


def test_costs_lead_from_the_move_in_price_to_the_net_profit():
    paid = {"spread": 10, "commission": 0.5, "slippage": 2, "swap_long": -30}
    bars = candles(100, 100, 103, times=["2024-03-04 12:00", "2024-03-04 13:00", "2024-03-05 12:00"])
    result = play(bars, lambda ctx: ctx.buy(10), costs=paid)
    steps = {"Before costs": 30, "Spread": -1, "Commission": -10, "Slippage": -0.4, "Swap": -3}
    assert costs(result.luck()["costs"], result.metrics["net_profit"]) == steps
    assert result.metrics["net_profit"] == pytest.approx(sum(steps.values()))


def test_every_breakdown_adds_up(fortnight):
    result = run(CoinFlip(stop=80), {"EURUSD": fortnight, "GBPUSD": fortnight})
    for rows in breakdowns(result.trades).values():
        assert sum(row["positions"] for row in rows) == result.metrics["positions"]
        assert sum(row["net_profit"] for row in rows) == pytest.approx(result.metrics["net_profit"])


def test_a_million_bars_become_a_few_thousand_with_the_extremes():
    values = np.random.default_rng(0).standard_normal(1_000_003).cumsum()
    rows = extreme_rows(values)
    assert len(rows) < 2100
    assert {0, len(values) - 1, values.argmin(), values.argmax()} <= set(rows)


@pytest.mark.parametrize(("start", "warned"), [("2024-03-04 22:09", True), ("2024-03-04 12:00", False)])
def test_profit_from_the_rollover_under_a_flat_spread_is_flagged(start, warned):
    result = play(candles(1.1, 1.1, 1.101, start=start), lambda ctx: ctx.buy(0.01), "EURUSD", {"spread": 1})
    assert ("17:00 New York" in result.luck()["verdict"]["reason"]) == warned


def test_spread_paid_at_the_rollover_is_a_caution():
    bars = candles(*[1.1] * 600, start="2024-03-04 22:00")
    result = play(bars, lambda ctx: ctx.buy(1), "EURUSD", {"spread": None})
    notes = cautions(result.record())
    assert any("widen at the rollover" in note for note in notes)
