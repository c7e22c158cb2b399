import numpy as np
import pytest

from tests.scenes import UNIT, candles, play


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
