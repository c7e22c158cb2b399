import pandas as pd
import pytest

from backtest import simulate_bars
from backtest.data.clock import micros, stamps
from backtest.data.holes import describe_clock, find_gaps


def holes(gaps):
    return [f"{time:%m-%d %H:%M}" for time in stamps(gaps.starts)]


def test_weekends_holidays_and_quiet_minutes_are_not_holes():
    times = simulate_bars(start="2024-12-16", end="2024-12-31").index.to_series()
    for first, last in [
        ("24 19:00", "25 22:59"),
        ("17 10:00", "17 11:59"),
        ("18 10:00", "18 10:04"),
        ("18 22:00", "18 22:59"),
    ]:
        times = times.drop(times[f"2024-12-{first}" : f"2024-12-{last}"])
    gaps = find_gaps(micros(times.index), "fx")
    assert (holes(gaps), gaps.weekends, gaps.holidays) == (["12-17 10:00"], 2, 1)


@pytest.mark.parametrize(("calendar", "count"), [("stocks", 1), ("crypto", 5)])
def test_a_missing_day(calendar, count):
    days = pd.bdate_range("2024-07-01", "2024-07-25", tz="UTC").drop(["2024-07-04", "2024-07-17"])
    found = holes(find_gaps(micros(days), calendar))
    assert "07-17 00:00" in found
    assert len(found) == count


def test_a_stock_exchanges_nights_are_not_holes():
    times = pd.date_range("2024-03-04", "2024-03-16", freq="5min", tz="America/New_York").to_series()
    times = times[times.index.day_of_week < 5].between_time("09:30", "15:55")
    assert holes(find_gaps(micros(times.index), "stocks")) == []


def test_a_wrong_clock_shows_in_the_weekends():
    times = simulate_bars(start="2024-03-04", end="2024-03-20").index
    assert describe_clock(micros(times), "fx") == []
    assert "Check `timezone`" in describe_clock(micros(times + pd.Timedelta(hours=2)), "fx")[0]
