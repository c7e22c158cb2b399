from pathlib import Path

import pandas as pd
import pytest

from backtest import run


def replay(bars, *lines, **sections):
    Path("orders.csv").write_text("\n".join(["time,action,lots", *lines]))
    params = {"orders": "orders.csv"} | sections.pop("params", {})
    return run("replay", {"EURUSD": bars[180:]}, params=params, **sections)


@pytest.mark.parametrize("rules", [{}, {"wait_out_rollover": True}])
def test_orders_outside_the_bars_are_rejected(bars, rules):
    times = ["2023-05-01 10:00", "2024-01-17 00:59", "2024-01-17 01:00", "2024-01-18 00:00"]
    result = replay(bars, *(f"{time},buy,0.1" for time in times), rules=rules)
    statuses = result.orders["status"].tolist()
    assert (statuses[:3], statuses[-1]) == (["before_first_bar"] * 2 + ["done"], "after_last_bar")
    assert result.trades["lots"].tolist() == [0.1]


def test_its_times_may_be_on_any_clock_that_bars_may(bars):
    result = replay(bars, "2024-01-17 03:30,buy,0.1", params={"timezone": "UTC+2"})
    assert result.trades["entry_time"].item() == pd.Timestamp("2024-01-17 01:30Z")
