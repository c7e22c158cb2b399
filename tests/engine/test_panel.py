"""Symbols of several calendars in one panel."""

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run
from tests.scenes import FREE

HOURS = pd.date_range("2024-01-08", "2024-02-03", freq="h", tz="UTC", inclusive="left")
FX_HOURS = HOURS[(HOURS.tz_convert("America/New_York") + pd.Timedelta(hours=7)).day_of_week < 5]
DATES = pd.bdate_range("2024-03-04", "2024-04-26")


def rising(times, first, step):
    closes = first + step * np.arange(1, len(times) + 1)
    return pd.DataFrame({"open": closes - step, "high": closes, "low": closes - step, "close": closes}, times)


def pair_and_coin():
    return {"EURUSD": rising(FX_HOURS, 1.1, 0.00001), "BTCUSD": rising(HOURS, 40_000, 1)}


def seen_panel(bars, **sections):
    seen = []

    class Looking(Strategy):
        def weights(self, panel):
            seen.append(panel)
            return panel.close * 0

    run(Looking, bars, check=False, **sections)
    return seen[0]


def first_fills(bars, day, **sections):
    class OnThatDay(Strategy):
        def weights(self, panel):
            return (panel.close * 0 + 0.2).loc[day:day]

    deals = run(OnThatDay, bars, account={"deposit": 100_000}, **sections).deals
    return deals.groupby("symbol")["time"].first().dt.strftime("%d %H:%M").to_dict()


@pytest.mark.parametrize(
    ("starts", "ends", "hour"), [("W-MON", "W-FRI", 0), ("W-MON", "W-FRI", 21), ("MS", "BME", 0)]
)
def test_weeks_and_months_share_a_row_whichever_end_dates_them(starts, ends, hour):
    firsts, lasts = (pd.date_range("2024-01-01", periods=14, freq=one, tz="UTC") for one in (starts, ends))
    bars = {"AAPL": rising(firsts, 100, 1), "MSFT": rising(lasts + pd.Timedelta(hours=hour), 100, 1)}
    closes = seen_panel(bars).close
    assert list(closes.index) == list(firsts)
    assert closes["AAPL"].tolist() == closes["MSFT"].tolist()


@pytest.mark.parametrize(
    ("symbol", "opening"), [("EURUSD", "2024-03-03 22:00Z"), ("US500", "2024-03-04 00:00Z")]
)
def test_a_day_that_is_stamped_at_its_close_does_not_open_then(symbol, opening):
    closes = (DATES + pd.Timedelta(hours=17)).tz_localize("America/New_York")
    bars = rising(closes, *((1.1, 0.00001) if symbol == "EURUSD" else (5000, 1)))
    assert seen_panel({symbol: bars}).index[0] == pd.Timestamp(opening)


def test_a_column_may_have_gaps_and_may_not_be_text():
    members = pd.array([True, None] * (len(DATES) // 2), "boolean")
    panel = seen_panel(
        {"AAPL": rising(DATES.tz_localize("UTC"), 100, 1).assign(member=members, sector="tech")}
    )
    assert panel.member["AAPL"].fillna(-1).tolist()[:2] == [1, -1]
    with pytest.raises(InputError, match="'sector'"):
        panel["sector"]


def test_a_days_closes_share_a_row_and_stand_over_the_weekend():
    bars = pair_and_coin()
    panel = seen_panel(bars, data={"timeframe": "D1"})
    assert list(panel.index) == list(pd.date_range("2024-01-08", "2024-02-02", tz="UTC"))
    friday = {"EURUSD": "2024-01-12 21:00", "BTCUSD": "2024-01-12 23:00"}
    assert panel.close.loc["2024-01-12"].to_dict() == {one: bars[one].close[at] for one, at in friday.items()}
    sunday = [
        table.loc["2024-01-14", "EURUSD"] for table in (panel.open, panel.low, panel.close, panel.volume)
    ]
    assert sunday == [panel.close.loc["2024-01-12", "EURUSD"]] * 3 + [0]


def test_a_symbol_without_a_bar_while_its_own_market_trades_is_nan():
    bars = pair_and_coin() | {"GBPUSD": rising(FX_HOURS[FX_HOURS < "2024-01-17 22:00Z"], 1.3, 0.00001)}
    closes = seen_panel(bars, data={"timeframe": "D1"}).close["GBPUSD"]
    assert closes.last_valid_index() == pd.Timestamp("2024-01-17", tz="UTC")


def test_a_row_fills_once_its_last_bar_has_closed():
    fills = first_fills(pair_and_coin(), "2024-01-10", data={"timeframe": "D1"})
    assert fills == {"BTCUSD": "11 00:00", "EURUSD": "11 00:00"}


def test_a_pair_with_only_daily_bars_waits_for_its_next_open():
    days = pd.bdate_range("2024-01-08", "2024-02-02", tz="UTC") - pd.Timedelta(hours=2)
    bars = {"EURUSD": rising(days, 1.1, 0.001), "BTCUSD": rising(HOURS[::24], 40_000, 1)}
    assert first_fills(bars, "2024-01-10") == {"BTCUSD": "11 00:00", "EURUSD": "11 22:00"}


@pytest.mark.parametrize(
    "written",
    [
        DATES.tz_localize("America/New_York"),
        DATES.tz_localize("Asia/Hong_Kong"),
        DATES.tz_localize("Asia/Tokyo").tz_convert("UTC"),
        DATES.tz_localize("Europe/London"),
        DATES.tz_localize("Pacific/Auckland"),
        (DATES + pd.Timedelta("9h30min")).tz_localize("America/New_York"),
        (DATES + pd.Timedelta("16h")).tz_localize("America/New_York"),
    ],
    ids=lambda times: str(times[0]),
)
def test_a_stocks_day_is_its_date_in_any_zone(written):
    class Half(Strategy):
        rebalance: str = "1W"

        def weights(self, panel):
            return panel.close * 0 + 0.4

    bars = {"AAPL": rising(DATES, 100, 1), "MSFT": rising(written, 300, 2)}
    result = run(Half, bars, costs=FREE)
    assert list(result.daily.index) == list(DATES)
    assert set(result.deals["time"].dt.day_name()[2:-2]) == {"Monday"}
    assert first_fills(bars, "2024-03-05") == {"AAPL": "06 00:00", "MSFT": "06 00:00"}


def test_another_symbol_is_missing_a_week_after_its_last_bar():
    class Columns(Strategy):
        def signals(self, bars):
            return Signals(lots=0, plot={"coin": self.other(bars, "BTCUSD").close})

    class Events(Strategy):
        def on_bar(self, ctx):
            ctx.log(coin=ctx.other("BTCUSD").close[-1])

    bars = pair_and_coin()
    bars["BTCUSD"] = bars["BTCUSD"].loc[:"2024-01-10 11:00"]
    for strategy in (Columns, Events):
        log = run(strategy, bars, data={"symbols": ["EURUSD"], "context": ["BTCUSD"]}).log
        assert log["time"].iloc[-1] == pd.Timestamp("2024-01-17 13:00Z")
        assert log["value"].iloc[-1] == bars["BTCUSD"].close.iloc[-1]


@pytest.mark.parametrize("rebalance", ["15m", "1m", "4h", "1000D", "9" * 20 + "M", 10**20])
def test_a_period_that_is_unclear_or_absurd_is_refused(rebalance):
    class Given(Strategy):
        rebalance: str | int

        def weights(self, panel):
            return panel.close * 0

    with pytest.raises(InputError, match="rebalance: should be up to 999 days"):
        run(Given(rebalance=rebalance), pair_and_coin())


def test_a_symbol_that_has_ended_or_is_yet_to_be_listed_keeps_its_column():
    bars = {
        "MSFT": rising(DATES[:10], 300, 1),
        "AAPL": rising(DATES, 100, 1),
        "XOM": rising(DATES[30:], 100, 1),
    }
    closes = seen_panel(bars, test={"start": DATES[15], "end": DATES[25]}).close
    assert closes.count().to_dict() == {"MSFT": 10, "AAPL": 25, "XOM": 0}
    assert list(closes) == list(bars)


def test_a_traded_pair_converts_from_the_first_day_of_training():
    class Fitted(Strategy):
        def fit(self, panel):
            self.first = panel.index[0]

        def weights(self, panel):
            assert self.first == DATES[5].tz_localize("UTC")
            return panel.close * 0 + 0.2

    days = DATES.tz_localize("UTC") - pd.Timedelta(hours=3)
    bars = {"SAP.DE": rising(DATES, 100, 1), "EURUSD": rising(days, 1.1, 0.001)}
    assert len(run(Fitted, bars, train={"start": DATES[5], "end": DATES[20]}).positions) == 2


def test_a_pairs_days_from_tokyos_midnight_keep_their_times_and_their_dates():
    class Weekly(Strategy):
        rebalance: str = "1W"

        def weights(self, panel):
            return panel.close * 0 + 1 + panel.index.isocalendar().week.to_numpy(float)[:, None] % 2

    result = run(Weekly, {"USDJPY": rising(DATES.tz_localize("Asia/Tokyo"), 150, 0.01)})
    assert list(result.daily.index) == list(DATES)
    assert set(result.deals["time"].dt.strftime("%a %H")[1:-1]) == {"Sun 15"}


def test_weeks_dated_on_sundays_must_say_whether_those_begin_or_end_them():
    class Watching(Strategy):
        def signals(self, bars):
            return Signals(lots=0, plot={"ahead": self.other(bars, "MSFT", "D1").close - bars.close})

    daily = rising(DATES, 100, 1)
    weekly = daily.resample("W").agg({"open": "first", "high": "max", "low": "min", "close": "last"})
    bars, data = {"AAPL": weekly, "MSFT": daily}, {"symbols": ["AAPL"], "context": ["MSFT"]}
    with pytest.raises(InputError, match="may begin or end each week"):
        run(Watching, bars, data=data)
    assert run(Watching, bars, data=data | {"stamp": {"AAPL": "close"}}).log["value"].tolist() == [0] * 8


def session_bars(month, zone, hours):
    days = pd.bdate_range(f"2024-{month}-08", periods=15)
    times = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in days for hour in hours], tz=zone)
    return rising(times.tz_convert("UTC"), 100, 0.01)


@pytest.mark.parametrize("month", ["01", "07"])
@pytest.mark.parametrize(
    "sessions",
    [
        {"MSFT": ("UTC", [0]), "AAPL": ("America/New_York", range(9, 16))},
        {"AAPL": ("Asia/Tokyo", [9, 13])},
        {"AAPL": ("America/New_York", range(4, 20))},
    ],
    ids=["dates beside hours", "Tokyo's four hours", "New York's evening"],
)
def test_a_stocks_bar_at_midnight_utc_counts_on_its_own_day(sessions, month):
    class Long(Strategy):
        def signals(self, bars):
            return Signals(lots=bars.close.notna() * 1.0)

    bars = {symbol: session_bars(month, *session) for symbol, session in sessions.items()}
    daily = run(Long, bars, data={"timeframe": "D1"}).daily
    assert list(daily.index) == list(pd.bdate_range(f"2024-{month}-08", periods=15))
