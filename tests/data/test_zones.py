import numpy as np
import pandas as pd
import pytest

from backtest import InputError
from backtest.broker.rules import Rules
from backtest.data.clock import micros, stamps
from backtest.data.zones import to_utc


@pytest.mark.parametrize(
    ("zone", "local", "utc"),
    [
        ("America/New_York", "2024-01-10 17:00", "2024-01-10 22:00"),
        ("America/New_York", "2024-07-10 17:00", "2024-07-10 21:00"),
        ("NY+7", "2024-03-20 00:00", "2024-03-19 21:00"),
        ("HistData", "2024-06-07 08:30", "2024-06-07 12:30"),
        ("HistData", "2024-11-01 07:30", "2024-11-01 12:30"),
        ("HistData", "2018-03-11 17:00", "2018-03-11 21:00"),
        ("HistData", "2019-03-10 16:00", "2019-03-10 21:00"),
        ("GMT+2", "2024-07-10 12:00", "2024-07-10 10:00"),
        ("-03:30", "2024-07-10 12:00", "2024-07-10 15:30"),
    ],
)
def test_clocks(zone, local, utc):
    assert stamps(to_utc(micros(pd.DatetimeIndex([local])), zone, "a"))[0] == pd.Timestamp(utc, tz="UTC")


@pytest.mark.parametrize("span", [("2024-03-01", "2024-04-15"), ("2024-10-01", "2024-11-15")])
def test_a_market_that_trades_through_a_change_of_clocks(span):
    times = pd.date_range(*span, freq="5min", tz="UTC")
    local = micros(times.tz_convert("Europe/Berlin").tz_localize(None))
    np.testing.assert_array_equal(to_utc(local, "Europe/Berlin", "a"), micros(times))


@pytest.mark.parametrize("local", ["2024-03-31 02:30", "2024-10-27 02:30"])
def test_a_skipped_or_repeated_time_is_refused(local):
    with pytest.raises(InputError, match=f"{local}:00 is in an hour"):
        to_utc(micros(pd.DatetimeIndex([local])), "Europe/Berlin", "a")


def test_histdatas_clock_changes_within_one_long_file():
    local = pd.date_range("2018-01-01 12:00", "2019-12-31 12:00", freq="D").repeat(20)
    utc = pd.Series(stamps(to_utc(micros(local), "HistData", "a")).hour, local).groupby(level=0).first()
    assert [utc[f"{day} 12:00"] for day in ("2018-03-20", "2018-10-30", "2019-03-20", "2019-10-30")] == [
        16,
        16,
        17,
        17,
    ]


@pytest.mark.parametrize(
    ("zone", "hour"), [("UTC+2", 22), ("-03:00", 3), ("ny+7", 21), ("europe/prague", 22)]
)
def test_rules_take_the_same_clocks_as_bars(zone, hour):
    times = pd.date_range("2024-07-10 01:00", periods=24, freq="h", tz="UTC")
    starts = Rules(timezone=zone, daily_loss="5%").day_starts(micros(times))
    assert starts.tolist() == [0, hour - 1, 24]


def test_an_unknown_zone_is_refused():
    with pytest.raises(InputError, match="'Mars' is not a time zone"):
        to_utc(np.array([1]), "Mars", "a")
