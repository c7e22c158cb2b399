import itertools
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run
from backtest.broker.costs import default_spreads
from backtest.data.instruments import find_instrument
from tests.scenes import candles

EURUSD = find_instrument("EURUSD")


def spreads(*times, own=None):
    bars = candles(*[1.1] * len(times), times=list(times))
    return default_spreads(bars if own is None else bars.assign(spread=own), EURUSD).opening.tolist()


def test_the_default_spread_widens_at_the_rollover_and_more_as_the_week_opens():
    sunday, noon, winter, summer = spreads(
        "2024-01-07 22:00", "2024-01-09 12:00", "2024-01-09 22:00", "2024-07-09 21:00"
    )
    assert sunday > winter == summer > noon == 12


def test_the_bars_own_spread_is_used_unless_missing_or_under_the_widening():
    times = "2024-01-09 12:00", "2024-01-09 12:01", "2024-01-09 22:00"
    assert spreads(*times, own=[0.00003, 0, 0.00003]) == [3, 12, spreads(times[2])[0]]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"spread": 2, "commission": 3.5}, [2, 72]),
        ({"spread": 0, "calendar": "crypto"}, [0, 72]),
        ({"spread": 20, "point": 1e-6}, [20, 720]),
        ({"spread": 20}, [20, 120]),
    ],
)
def test_the_widening_is_a_floor_whatever_the_usual_spread(terms, expected):
    bars = candles(1.1, 1.1, times=["2024-01-09 12:00", "2024-01-09 22:00"])
    assert (
        default_spreads(bars, find_instrument("EURUSD.r", {"EURUSD.r": terms})).opening.tolist() == expected
    )


def test_a_spread_in_points_is_not_taken_for_a_price():
    with pytest.raises(InputError, match="looks like points"):
        spreads("2024-01-09 12:00", own=[12.0])


@pytest.mark.parametrize("symbol", ["EURUSD", "GBPJPY.r", "XAUUSD", "BTCUSD", "ETHUSD", "AAPL", "SYNTH"])
def test_default_costs_are_never_zero(symbol):
    assert find_instrument(symbol).usual_spreads(np.array([1.0])) > 0


def rollover_scores(bars, symbol, **sections):
    """The t statistic of every clock-time trade from 16:30 to 19:00 New York: on all days, weeknights and Sundays."""
    local = bars.index.tz_convert("America/New_York")
    minute, sunday = np.asarray(local.hour * 60 + local.minute), np.asarray(local.day_of_week == 6)
    near = (minute >= 16 * 60 + 20) & (minute <= 19 * 60 + 30)
    bars, minute, sunday = bars[near], minute[near], sunday[near]
    scores = {}
    for (start, end), side in itertools.product(itertools.combinations(range(990, 1141, 10), 2), (1, -1)):
        held = np.append((minute[1:] >= start) & (minute[1:] < end), False)

        class Clock(Strategy):
            def signals(self, bars, lots=side * 0.01 * held):
                return Signals(lots=lots)

        trades = run(Clock, {symbol: bars}, check=False, **sections).trades
        on_sunday = pd.DatetimeIndex(trades["entry_time"]).tz_convert("America/New_York").day_of_week == 6
        for days, profits in (
            ("all", trades["profit"]),
            ("weeknights", trades["profit"][~on_sunday]),
            ("sundays", trades["profit"][on_sunday]),
        ):
            if len(profits) >= 20:
                scores[start, end, side, days] = profits.mean() / profits.sem()
    return pd.Series(scores)


@pytest.mark.parametrize("symbol", ["EURUSD", "GBPUSD", "USDJPY"])
@pytest.mark.parametrize("year", ["2024", "2025"])
def test_no_clock_time_trade_around_the_rollover_earns_anything(real_bars, symbol, year):
    scores = rollover_scores(real_bars(symbol).loc[year], symbol)
    assert len(scores) > 600
    assert scores.max() < NormalDist().inv_cdf(0.975), scores.nlargest(3)


def test_a_flat_spread_would_have_paid_for_it(real_bars):
    assert rollover_scores(real_bars("USDJPY").loc["2024"], "USDJPY", costs={"spread": 10}).max() > 4
