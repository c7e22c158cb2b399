from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, load_bars
from backtest.data.check import holds_ticks
from backtest.data.parse import long_ticks
from benchmarks.loading import write_ticks

TRADES = [(1704067201, 42000.1, 0.25), (1704067230, 42001.0, 1.5), (1704067265, 41999.5, 0.01)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{},{},{}"),
        ("", "{}.25,{},{}"),
        ("time,price,size\n", "{},{},{}"),
        ("id;Price;Qty;Timestamp\n", "7;{1};{2};{0}000"),
        ("", "3344556677,{1},{2},1.5,{0}000,True,True"),
        ("", "33445566,{1},{2},3344556677,3344556678,{0}000,False,True"),
    ],
)
def test_trades_are_ticks(header, row):
    Path("a.csv").write_text(header + "\n".join(row.format(*trade) for trade in TRADES))
    assert holds_ticks(load_bars("a.csv"))
    minutes = load_bars("a.csv", timeframe="M1")
    assert minutes.iloc[0, :5].tolist() == [42000.1, 42001, 42000.1, 42001, 1.75]
    assert minutes.index[1] == pd.Timestamp("2024-01-01 00:01Z")


def test_daily_prices_are_not_trades():
    Path("a.csv").write_text("date,price,volume\n2024-01-02,10.5,100\n2024-01-03,10.6,200\n")
    with pytest.raises(InputError, match="one price a day"):
        load_bars("a.csv")


@pytest.fixture
def export():
    write_ticks(path := Path("EURUSD.csv"), 20_000)
    return path


@pytest.mark.parametrize("block", [50_000, 200_003])
def test_a_long_file_read_in_blocks_gives_the_same_ticks(export, block, monkeypatch):
    whole = load_bars(export, timezone="NY+7")
    monkeypatch.setattr(long_ticks, "BLOCK", block)
    monkeypatch.setattr("backtest.data.read.unpack", None)
    pd.testing.assert_frame_equal(load_bars(export, timezone="NY+7"), whole)


@pytest.mark.parametrize(
    ("cells", "message"), [("1.1x\t1.2", "bid '1.1x' is not"), ("1.2\t1.1", "the tick at")]
)
def test_damage_in_a_late_block_is_refused_with_its_line(export, cells, message, monkeypatch):
    lines = export.read_text().splitlines()
    lines[15_000] = f"{lines[15_000][:23]}\t{cells}\t\t\t6"
    export.write_text("\n".join(lines))
    monkeypatch.setattr(long_ticks, "BLOCK", 200_000)
    with pytest.raises(InputError, match=f"line 15001: {message}"):
        load_bars(export, timezone="NY+7")


def test_a_tick_holds_one_price_in_memory_and_can_still_be_changed(export):
    ticks = load_bars(export, timezone="NY+7")
    assert all(np.shares_memory(ticks[name], ticks["bid"]) for name in ("open", "high", "low", "close"))
    ticks.loc[ticks.index[0], ["open", "volume"]] = 5.0
    assert (ticks["volume"].iloc[:2].tolist(), ticks["close"].iloc[0] < 2) == ([5, 1], True)
