import pandas as pd
import pytest

from backtest import run, simulate_bars
from backtest.data.clock import DAY
from backtest.data.resample import resample
from backtest.reports.wording import cautions
from tests.data.holder import Hold, Idle
from tests.data.test_resample import sessions


def test_a_run_on_extended_hours_has_a_day_for_each_session():
    bars, dates = sessions("America/New_York", 4, 19, "2024-01-22"), pd.bdate_range("2024-01-22", periods=10)
    assert resample(bars, DAY, "stocks").index.date.tolist() == dates.date.tolist()
    assert run(Idle, {"AAPL": bars}).daily.index.date.tolist() == dates.date.tolist()


def test_trades_pay_the_usual_spread(bars):
    trades = pd.DataFrame({"price": bars["close"], "size": 2.0})[180:]
    assert run(Hold, {"EURUSD": trades}).trades["spread"].item() == pytest.approx(12)


HOURS = simulate_bars(start="2024-01-08", end="2024-02-17").asfreq("h").dropna()


@pytest.mark.parametrize(
    ("rows", "finding"),
    [
        (HOURS.index < "2024-01-10", "Its bars end at 2024-01-09 23:00 UTC, before the run does."),
        (HOURS.index < "2024-02-01", "Its bars end at 2024-01-31 23:00 UTC, before the run does."),
        (HOURS.index >= "2024-01-30", "Its bars start at 2024-01-30 00:00 UTC, after the run does."),
        (HOURS.index.day < 10, "No bars from 2024-01-15 00:00 UTC to 2024-02-01 00:00 UTC."),
        (HOURS.index.day > 0, None),
    ],
)
def test_a_context_symbols_absence_is_a_finding_and_a_caution(rows, finding):
    bars = {"EURUSD": HOURS, "GBPUSD": HOURS[rows]}
    result = run(Idle, bars, data={"context": ["GBPUSD"]}, test={"start": "2024-01-15"})
    told = " ".join(one for one in cautions(result.record()) if "GBPUSD" in one)
    found = result.description["data"]["GBPUSD"]["findings"]
    assert (finding in found and finding in told) if finding else not (found or told)
