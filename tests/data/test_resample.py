import pandas as pd
import pytest

from backtest.data.clock import DAY, MINUTE, MONTH, WEEK, micros, stamps
from backtest.data.resample import bar_openings, closing_times, resample
from tests.scenes import candles


def test_a_coarser_bar_holds_its_finer_ones(bars):
    five, first = resample(bars, 5 * MINUTE, "fx"), bars[:5]
    expected = [
        first.open.iloc[0],
        first.high.max(),
        first.low.min(),
        first.close.iloc[-1],
        first.volume.sum(),
    ]
    assert five.iloc[0].tolist() == expected
    assert five.index.equals(bars.index[::5])


@pytest.mark.parametrize(("calendar", "hours"), [("fx", [22] * 5 + [21] * 5), ("crypto", [0] * 11)])
def test_fx_days_end_at_five_in_new_york_and_weekends_get_no_bar(calendar, hours, fortnight):
    assert resample(fortnight, DAY, calendar).index.hour.tolist() == hours


@pytest.mark.parametrize(
    ("length", "calendar", "openings", "closings"),
    [
        (WEEK, "fx", ["10-27 21", "11-03 22"], ["11-01 21", "11-08 22"]),  # the clocks change on the 3rd
        (WEEK, "crypto", ["10-28 00", "11-04 00"], ["11-04 00", "11-11 00"]),
        (MONTH, "fx", ["09-30 21", "10-31 21"], ["10-31 21", "11-29 22"]),
        (MONTH, "crypto", ["10-01 00", "11-01 00"], ["11-01 00", "12-01 00"]),
    ],
)
def test_weeks_and_months_follow_the_calendar(length, calendar, openings, closings):
    long = resample(candles(*range(100, 110), start="2024-10-28 12:00", step="B"), length, calendar)
    assert long.index.strftime("%m-%d %H").tolist() == openings
    assert (
        stamps(closing_times(micros(long.index), length, calendar)).strftime("%m-%d %H").tolist() == closings
    )
    assert long["close"].tolist() == [104 if length == WEEK else 103, 109]


def sessions(zone, first, last, start):
    """Ten days of hourly bars, from the hour `first` to `last` on the market's clock."""
    hours = pd.date_range(start, periods=12 * 24, freq="h", tz=zone)
    hours = hours[(hours.day_of_week < 5) & (hours.hour >= first) & (hours.hour <= last)]
    return candles(*[100] * len(hours)).set_axis(hours.tz_convert("UTC").as_unit("us")).assign(volume=1.0)


@pytest.mark.parametrize("start", ["2024-01-22", "2024-03-04", "2024-07-08"])
@pytest.mark.parametrize(
    ("zone", "first", "last"),
    [
        ("America/New_York", 4, 19),
        ("Europe/Berlin", 8, 21),
        ("Asia/Tokyo", 9, 14),
        ("Australia/Sydney", 10, 15),
    ],
)
def test_a_stocks_session_is_one_day(zone, first, last, start):
    bars = sessions(zone, first, last, start)
    assert resample(bars, DAY, "stocks")["volume"].tolist() == [last - first + 1] * 10
    assert resample(bars, WEEK, "stocks")["volume"].tolist() == [5 * (last - first + 1)] * 2


@pytest.mark.parametrize("length", [5 * MINUTE, DAY, WEEK])
def test_columns_of_any_type_are_combined_as_pandas_would(length, fortnight):
    rows = pd.Series(range(len(fortnight)), fortnight.index)
    bars = fortnight.assign(
        count=rows,
        rare=rows.where(rows % 13 == 0),
        word=rows.where(rows % 7 == 0).astype("str"),
        flag=rows > 99,
    )
    rules = {"open": "first", "high": "max", "low": "min", "volume": "sum"}
    groups = bars.groupby(stamps(bar_openings(micros(bars.index), length, "fx")))
    expected = groups.agg({name: rules.get(name, "last") for name in bars})
    pd.testing.assert_frame_equal(resample(bars, length, "fx"), expected)
