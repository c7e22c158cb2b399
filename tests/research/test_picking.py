import numpy as np
import pandas as pd
import pytest

from backtest import Strategy, run
from backtest.research.foresight import suspected_leak


def universe(drift=0.0):
    """Ten stocks that move with one market, each with a lasting drift of its own."""
    random = np.random.default_rng(0)
    moves = (
        random.normal(0, 0.01, (500, 10)) + random.normal(0, 0.01, (500, 1)) + np.linspace(-drift, drift, 10)
    )
    days = pd.bdate_range("2022-01-03", periods=500, tz="UTC")
    return pd.DataFrame(100 * np.exp(moves.cumsum(0)), days, [f"S{n}" for n in range(10)]).round(2)


def screen(closes, scores):
    class Top(Strategy):
        rebalance: str = "1M"

        def weights(self, panel):
            return (scores.reindex(panel.index).rank(axis=1) > 7) / 3

    prices = ["open", "high", "low", "close"]
    bars = {name: pd.DataFrame(dict.fromkeys(prices, closes[name])) for name in closes}
    result = run(Top, bars, instruments={"*": {"like": "stock"}})
    return suspected_leak(result.run.ledger, result.run.testing)


def test_a_table_of_next_months_returns_shows_in_the_choice_of_symbols():
    closes = universe()
    assert "picks the symbols that do best over the next 2" in screen(closes, closes.shift(-21) / closes)


@pytest.mark.parametrize("drift", [0, 0.002, 0.005])
def test_momentum_passes_however_well_it_picks(drift):
    closes = universe(drift)
    assert screen(closes, closes.pct_change(40)) is None


def test_a_very_good_forecast_passes():
    closes = universe()
    later = closes.shift(-21) / closes
    assert screen(closes, later + np.random.default_rng(1).normal(0, 0.15, later.shape)) is None
