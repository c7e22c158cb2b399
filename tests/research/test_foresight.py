import numpy as np
import pytest

from backtest import Signals, Strategy, run, simulate_bars
from backtest.research.foresight import suspected_leak


def screen(rule, bars, symbol="SYNTH", **sections):
    class Rule(Strategy):
        def signals(self, bars):
            return Signals(lots=np.sign(rule(bars)) * 0.1)

    result = run(Rule, {symbol: bars}, account={"deposit": 1e6}, **sections)
    return suspected_leak(result._ledger, result._testing)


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
