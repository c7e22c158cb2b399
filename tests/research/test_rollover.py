import numpy as np
import pandas as pd
import pytest

from backtest import Signals, Strategy, run
from backtest.data.clock import DAY, HOUR
from backtest.data.resample import resample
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


def clock_trade(bars, start, side, held, take=0, symbol="EURUSD", **sections):
    """Enters at `start` o'clock in New York each day, for `held` bars."""
    step = bars.index.to_series().diff().median()

    class Clock(Strategy):
        def signals(self, bars):
            due = minutes_of(bars.shift(freq=step)) == round(60 * start)
            return Signals(entries=side * due, lots=1, max_bars=held, tp_points=take)

    return run(Clock, {symbol: bars}, check=False, **sections)


def cause(result):
    return rollover_cause(result.run.ledger, result.run.testing)


def note(result):
    return rollover_cost_note(result.run.ledger, result.run.testing)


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


@pytest.mark.parametrize("length", [4 * HOUR, DAY])
def test_long_bars_hide_the_dip_that_they_open_in(length):
    bars = resample(market().assign(volume=0.0), length, "fx")
    assert "rollover" in cause(clock_trade(bars, 17, 1, 1, take=20, costs={"spread": 0}))


def test_so_do_daily_bars_that_give_only_their_dates():
    bars = resample(market().assign(volume=0.0), DAY, "fx")

    class Daily(Strategy):
        def signals(self, bars):
            return Signals(entries=1, lots=1, max_bars=1, tp_points=10)

    assert "rollover" in cause(run(Daily, {"EURUSD": bars.set_axis(bars.index.ceil("D"))}, check=False))


def test_deciding_at_the_rollover_is_noted_until_orders_wait_it_out():
    class Flip(Strategy):
        def signals(self, bars):
            return Signals(lots=0.1 * (-1) ** np.arange(len(bars)))

    def noted(bars, **sections):
        return note(run(Flip, {"EURUSD": bars}, data={"timeframe": "D1"}, check=False, **sections))

    assert ": set `rules.wait_out_rollover: true`" in noted(market())
    assert "give finer bars" in noted(resample(market().assign(volume=0.0), DAY, "fx"))
    assert noted(market(), rules={"wait_out_rollover": True}) is None
    assert noted(market(), costs={"spread": 12}) is None


@pytest.mark.parametrize("symbol", ["EURUSD", "GBPUSD"])
def test_a_short_into_the_real_dip_loses_on_a_raw_account_and_is_withheld_on_a_flat_spread(real_bars, symbol):
    trade = real_bars(symbol).loc["2024"], 16 + 55 / 60, -1, 7, 0, symbol
    raw = clock_trade(*trade, instruments={symbol: {"spread": 2, "commission": 3.5}})
    assert raw.metrics["net_profit"] < 0
    assert "rollover" in cause(clock_trade(*trade, costs={"spread": 2}))
