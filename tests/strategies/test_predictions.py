from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, run
from tests.scenes import FREE

ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "Europe/Athens", "Australia/Sydney"]


@cache
def walk(step, start="2024-02-20", end="2024-04-20", zone="UTC"):
    """Most clocks change in these months."""
    times = pd.date_range(start, end, freq=step, tz=zone, name="time")
    prices = (100 + np.random.default_rng(0).normal(0, 0.1, len(times)).cumsum()).round(2)
    return pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], prices), times)


def traded(table, bars, data=(), **params):
    if isinstance(table, str):
        Path("table.csv").write_text(table, "utf-8")
    else:
        pd.DataFrame({"expected": 0.01} | table).to_csv("table.csv", index=False)
    params = {"file": "table.csv", "trained_until": "2020-01-01", "threshold": 1, "horizon": 1} | params
    bars = bars if isinstance(bars, dict) else {"BTCUSD": bars}
    start = min(own.index[30] for own in bars.values())
    return run(
        "predictions", bars, params=params, costs=FREE, data=dict(data), test={"start": start}, check=False
    )


def entries(*arguments, **params):
    return traded(*arguments, **params).trades["entry_time"].tolist()


def forecasts(result):
    return result.predictions.dropna(subset="expected_move").set_index("time")["expected_move"]


def some(times, share=0.4):
    return times[np.random.default_rng(1).random(len(times)) < share]


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [
        ("expected (%)", "0.12", "-1.5"),
        ("Expected %", "0.12%", "-1.5"),
        ("expected (‰)", "1.2", "-15"),
        ("expected_bps", "12", "-150"),
        ("Forecast [bp]", "12", "-150"),
        ("expected", "0.12 %", "-150bp"),
        ("expected", "0.0012", "\u22120.015"),
        ("expected_return", "0.0012", "-0.015"),
    ],
)
def test_a_unit_in_the_heading_or_the_cells_is_converted(heading, first, second):
    text = f"timestamp,{heading}\n2024-03-05 10:00,{first}\n2024-03-05 11:00,{second}\n"
    assert forecasts(traded(text, walk("1h"))).tolist() == pytest.approx([0.0012, -0.015])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"expected": ["1%", "0.5"]}, "line 3: expected '0.5' has no unit"),
        ({"expected_pct": 1}, "both 'expected' and 'expected_pct'"),
        ({"expected": [12, -15]}, "line 3: expected '-15' is a fall of over 100%"),
        ({"horizon": 4}, "unknown column 'horizon'.*ignore_columns"),
        ({"threshold": 4}, "unknown column 'threshold'"),
        ({"expected (pips)": 4}, "unknown column"),
        ({"ticker": ["BTCUSD", ""]}, "line 3: ticker '' is empty"),
        ({"ticker": "ETHUSD"}, "for BTCUSD, has no predictions"),
    ],
)
def test_what_would_be_ignored_or_misread_is_refused(more, message):
    with pytest.raises(InputError, match=message):
        traded({"time": walk("1h").index[100:102]} | more, walk("1h"))


def test_only_the_symbols_own_rows_are_traded():
    times = walk("1h").index[100:104]
    table = {
        "date": times.date,
        "time": times.time,
        "ticker": ["BTC/USD"] * 2 + ["ETH/USD"] * 2,
        "model": "a",
    }
    assert forecasts(traded(table, walk("1h"), ignore_columns=["model"])).index.equals(times[:2])


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(("step", "name", "count"), [("1D", "D1", 99), ("1D", "D1", 1), ("4h", "H4", 99)])
def test_sparse_rows_of_longer_bars_are_refused_or_wait_for_their_close(zone, step, name, count):
    walls = some(pd.date_range("2024-02-23", "2024-04-18", freq=step))[:count]
    times, closes = ((walls + pd.Timedelta(ahead)).tz_localize(zone) for ahead in (0, step))
    bars = walk("30min" if zone == "Asia/Kolkata" else "1h")
    with pytest.raises(InputError, match=r"Set `params\.timeframe`"):
        traded({"time": times}, bars, {"timeframe": "M30" if zone == "Asia/Kolkata" else "H1"})
    waited = forecasts(traded({"time": times}, bars, timeframe=name)).index + bars.index.freq
    late = waited - closes
    assert pd.Timedelta(0) == late.min() == late.median() and late.max() <= pd.Timedelta(
        "1h" if name == "H4" else 0
    )


@pytest.mark.parametrize(("period", "name"), [("W", "W1"), ("M", "MN1")])
def test_weekly_and_monthly_rows_on_daily_bars(period, name):
    bars = walk("B", "2021-01-04", "2023-12-29").drop(
        pd.DatetimeIndex(["2022-07-04", "2022-09-05"], tz="UTC")
    )
    firsts = bars.index[~bars.index.tz_localize(None).to_period(period).duplicated()]
    rows = some(np.arange(8, len(firsts) - 1))
    with pytest.raises(InputError, match=f"openings of {name} bars"):
        traded({"time": firsts[rows]}, {"AAPL": bars})
    filled = pd.DatetimeIndex(entries({"time": firsts[rows]}, {"AAPL": bars}, timeframe=name, lots=1))
    assert (filled >= firsts[rows + 1]).all() and (filled == firsts[rows + 1]).mean() > 0.9


def test_a_bar_that_closes_in_a_pause_is_known_at_the_next_close():
    hours = walk("1h")
    bars = {"AAPL": hours[(hours.index.day_of_week < 5) & hours.index.hour.isin(range(15, 20))]}
    found = forecasts(traded({"date": ["2024-03-05", "2024-03-08"]}, bars, timeframe="D1", lots=1))
    assert found.index.strftime("%d %H:%M").tolist() == ["06 15:00", "11 15:00"]


def test_one_symbols_daily_rows_are_not_hidden_by_anothers_hourly_ones():
    hours = walk("1h").index[100:]
    times = [hours, some(hours[hours.hour == 0])]
    table = {
        "time": times[0].append(times[1]),
        "symbol": np.repeat(["BTCUSD", "ETHUSD"], list(map(len, times))),
    }
    with pytest.raises(InputError, match="rows of ETHUSD lie at the openings of D1"):
        traded(table, dict.fromkeys(["BTCUSD", "ETHUSD"], walk("1h")))


@pytest.mark.parametrize("step", ["5min", "1h", "1D"])
def test_a_sparse_table_of_the_runs_own_bars_is_traded_at_once(step):
    bars = walk(step, end={"5min": "2024-02-23", "1h": "2024-03-20", "1D": "2026-01-01"}[step])
    rows = some(np.arange(40, len(bars) - 3, 1), 0.03)
    assert forecasts(traded({"time": bars.index[rows]}, bars)).index.equals(bars.index[rows])


def test_rows_on_a_grid_may_be_stated_to_be_of_the_runs_own_bars():
    times = pd.date_range("2024-03-01", periods=5, tz="UTC")
    assert entries({"time": times}, walk("1h"), timeframe="H1") == list(times + pd.Timedelta(hours=1))
    with pytest.raises(InputError, match="M5 is shorter than the run's H1"):
        traded({"time": times}, walk("1h"), timeframe="M5")


def test_one_row_inside_a_bar_is_not_dropped():
    times = walk("1h").index[100:200].insert(0, pd.Timestamp("2024-03-01 10:20Z"))
    with pytest.raises(InputError, match="no bar opens, such as 2024-03-01 10:20"):
        traded({"time": times}, walk("1h"))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Hong_Kong", "Europe/London", "Australia/Sydney"])
def test_a_daily_bars_own_stamp_names_that_bar(zone):
    bars = walk("B", "2024-01-02", "2024-05-31", zone)
    times = bars.index[[41, 42, 77]]
    for written in (times, times.tz_convert("UTC"), times.date):
        found = forecasts(traded({"time": written}, {"AAPL": bars}, lots=1)).index
        assert found.date.tolist() == times.date.tolist()


@pytest.mark.parametrize("listed", [slice(0, 25), slice(20, 23), slice(55, 60)])
@pytest.mark.parametrize("training_bars", [0, 2, 30])
def test_a_symbol_without_bars_in_the_test_changes_nothing(listed, training_bars):
    bars = walk("1D")
    rows = [(time, symbol, 0.01) for time in bars.index for symbol in ("BTCUSD", "ETHUSD")]
    pd.DataFrame(rows, columns=["time", "symbol", "expected"]).to_csv("table.csv", index=False)
    params = {"file": "table.csv", "trained_until": "2020-01-01", "threshold": 1, "horizon": 1}
    periods = {"test": {"start": bars.index[30], "end": bars.index[50]}}
    periods["train"] = {"start": bars.index[30 - training_bars] - pd.Timedelta("1h")}
    alone = run("predictions", {"BTCUSD": bars}, params=params, **periods)
    beside = run("predictions", {"BTCUSD": bars, "ETHUSD": bars[listed]}, params=params, **periods)
    assert len(alone.trades)
    assert beside.trades["profit"].tolist() == alone.trades["profit"].tolist()
