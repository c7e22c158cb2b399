import pandas as pd
import pytest

from backtest import InputError
from backtest.data.check import check_bars
from backtest.data.notes import sentences


def test_equal_rows_are_merged_and_said(bars):
    merged, notes = check_bars(pd.concat([bars, bars[5:7]]), "a")
    assert merged.equals(bars)
    assert sentences(notes)[0].endswith("kept: 2, the first at 2024-01-16 22:05 UTC.")


def test_a_hair_is_widened_and_more_is_refused(bars):
    bent, time = bars.copy(), bars.index[9]
    bent.loc[time, "close"] = close = bars["high"][time] + 0.00001
    widened, notes = check_bars(bent, "a")
    assert (widened["high"][time], bent["high"][time]) == (close, bars["high"][time])
    assert "widened to hold the open and close: 1," in sentences(notes)[0]
    bent.loc[time, "close"] += 0.003
    with pytest.raises(InputError, match="22:09 UTC is impossible"):
        check_bars(bent, "a")


def test_swapped_columns_are_not_taken_for_hairs(bars):
    with pytest.raises(InputError, match="another order"):
        check_bars(bars.rename(columns={"high": "close", "close": "high"}), "a")


def test_a_real_crash_can_be_allowed(bars):
    split = bars.copy()
    split.loc[bars.index[50], "low"] /= 20
    with pytest.raises(InputError, match="max_jump"):
        check_bars(split, "a")
    assert check_bars(split, "a", max_jump=50).bars.equals(split)


def test_a_crossed_tick_is_refused(bars):
    with pytest.raises(InputError, match="22:01 UTC lacks a price, or has its ask below"):
        check_bars(pd.DataFrame({"bid": 1.1, "ask": [1.1, 1.0]}, bars.index[:2]), "a")
