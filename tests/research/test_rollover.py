import numpy as np
import pandas as pd
import pytest

from backtest import Signals, Strategy, run
from backtest.research.rollover import rollover_cause, rollover_cost_note


def minutes_of(bars):
    local = bars.index.tz_convert("America/New_York")
    return np.asarray(local.hour * 60 + local.minute)


def market(dip=25, drift=0.0):
    """Eight weeks of M5 bars of a random walk, whose bid is `dip` points lower from 17:00 to 18:00 New York."""
    times = pd.date_range("2024-01-07 22:00", "2024-03-01 22:00", freq="5min", tz="UTC", inclusive="left")
    bars = pd.DataFrame(index=times[(times + pd.Timedelta(hours=2)).day_of_week < 5])
    walk = 110_000 + np.random.default_rng(0).normal(drift, 2, len(bars) + 1).cumsum().round()
    opens, closes = (
        1e-5 * (prices - dip * (minutes_of(bars) // 60 == 17)) for prices in (walk[:-1], walk[1:])
    )
    return bars.assign(
        open=opens, high=np.maximum(opens, closes), low=np.minimum(opens, closes), close=closes
    )


def clock_trade(bars, start, side, held, symbol="EURUSD", **sections):
    """Enters at `start` o'clock in New York each day, for `held` bars."""
    step = bars.index.to_series().diff().median()

    class Clock(Strategy):
        def signals(self, bars):
            due = minutes_of(bars.shift(freq=step)) == round(60 * start)
            return Signals(entries=side * due, lots=1, max_bars=held)

    return run(Clock, {symbol: bars}, check=False, **sections)


def cause(result):
    return rollover_cause(result._ledger, result._testing)


def note(result):
    return rollover_cost_note(result._ledger, result._testing)


@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize(
    ("start", "side", "held"), [(16.75, -1, 4), (17.5, 1, 12), (17.5, 1, 100), (9, -1, 100)]
)
def test_a_dip_that_is_bought_under_a_flat_spread_is_the_cause(start, side, held, spread):
    result = clock_trade(market(), start, side, held, costs={"spread": spread})
    assert result.metrics["net_profit"] > 0
    assert "rollover" in cause(result)


@pytest.mark.parametrize(("start", "held"), [(9, 24), (17.5, 280), (9, 200)])
def test_a_profit_made_at_other_hours_is_not_the_rollovers(start, held):
    result = clock_trade(market(dip=0, drift=0.3), start, 1, held, costs={"spread": 2})
    assert result.metrics["net_profit"] > 0
    assert cause(result) is None


@pytest.mark.parametrize(("start", "noted"), [(17, True), (9, False)])
def test_the_cost_of_trading_at_the_rollover_is_named(start, noted):
    assert bool(note(clock_trade(market(), start, 1, 48))) == noted
