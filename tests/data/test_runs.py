import pandas as pd
import pytest

from backtest import run
from backtest.data.clock import DAY
from backtest.data.resample import resample
from tests.data.holder import Hold, Idle
from tests.data.test_resample import sessions


def test_a_run_on_extended_hours_has_a_day_for_each_session():
    bars, dates = sessions("America/New_York", 4, 19, "2024-01-22"), pd.bdate_range("2024-01-22", periods=10)
    assert resample(bars, DAY, "stocks").index.date.tolist() == dates.date.tolist()
    assert run(Idle, {"AAPL": bars}).daily.index.date.tolist() == dates.date.tolist()


def test_trades_pay_the_usual_spread(bars):
    trades = pd.DataFrame({"price": bars["close"], "size": 2.0})[180:]
    assert run(Hold, {"EURUSD": trades}).trades["spread"].item() == pytest.approx(12)
