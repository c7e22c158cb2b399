"""One model on symbols whose days begin at different hours."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, run
from tests.learning.small import STOCKFORMER

TEST = {"test": {"start": "2021-06-01"}}
PANEL = STOCKFORMER | {"epochs": 1, "epoch_size": 60, "validation_size": 24, "top_k": 1, "drop": 1}


def hours(changed_from=None):
    """Hourly bars of two pairs and two coins. From that moment on, their moves are others."""
    times = pd.date_range("2020-06-01", "2021-09-01", freq="h", tz="UTC", inclusive="left")
    local = times.tz_convert("America/New_York").tz_localize(None) + pd.Timedelta(hours=7)
    bars = {}
    for seed, (name, price) in enumerate({"EURUSD": 1, "GBPUSD": 1, "BTCUSD": 9000, "ETHUSD": 900}.items()):
        moves = np.random.default_rng(seed).normal(0, 0.002, len(times))
        moves *= np.where(times >= changed_from, -3, 1) if changed_from else 1
        close = pd.Series(price * np.exp(moves.cumsum()), times).round(5 if price == 1 else 2)
        ends = pd.DataFrame({"open": close.shift().fillna(price), "close": close})
        ends = ends.assign(high=ends.max(axis=1), low=ends.min(axis=1))
        bars[name] = ends[local.day_of_week < 5] if price == 1 else ends
    return bars


def ranked(bars, timeframe="D1"):
    return run("stockformer-panel", bars, params=PANEL, data={"timeframe": timeframe}, **TEST)


def test_a_day_of_pairs_and_coins_is_one_row_and_fills_once_it_is_over():
    result = ranked(hours())
    symbols = result.predictions.groupby("time")["symbol"].count().iloc[:-1]
    assert set(symbols[symbols.index.day_of_week < 5]) == {4}
    assert result.trades["symbol"].nunique() > 1
    on_weekdays = result.trades["entry_time"].dt.day_of_week.isin([1, 2, 3])
    assert set(result.trades["entry_time"][on_weekdays].dt.hour) == {0}  # the pairs' day ends at 21:00


@pytest.mark.parametrize("timeframe", ["D1", "H4"])
def test_later_prices_change_no_order_of_a_panel(timeframe):
    moment = pd.Timestamp("2021-07-14 21:00", tz="UTC")
    real, other = (ranked(bars, timeframe).orders for bars in (hours(), hours(moment)))
    earlier = [orders.loc[orders["time"] <= moment, ["time", "symbol"]] for orders in (real, other)]
    assert len(earlier[0]) > 3
    assert earlier[0].astype(str).equals(earlier[1].astype(str))


def test_a_shared_model_learns_from_no_bar_that_is_open_as_the_held_out_bars_begin():
    class Shared(EstimatorStrategy):
        shared: bool = True
        horizon: int = 2

        def estimator(self):
            return Ridge()

    def fitted(bars):
        return run(Shared, bars, data={"timeframe": "D1"}, **TEST)

    real = fitted(hours())
    since = min(pd.Timestamp(one["validation"]["first_bar"]) for one in real.description["models"].values())
    assert np.array_equal(
        fitted(hours(since)).models["EURUSD"].estimator.coef_, real.models["EURUSD"].estimator.coef_
    )
