from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError
from backtest.data.parse.order_file import read_orders

CLEAN = (
    "time,action,lots,type,price,sl\n2025-01-16 08:00,buy,0.2,limit,1.0325,1.03\n2025-01-17 15:30,close,,,,\n"
)


def orders(text, timezone="UTC", encoding="utf-8"):
    Path("orders.csv").write_bytes(text.encode(encoding))
    return read_orders(Path("orders.csv"), timezone)


def test_orders_are_indexed_by_line_with_every_column():
    found = orders("My orders\n\n" + CLEAN.replace("\n2025-01-17", "\n\n2025-01-17"))
    assert found.index.tolist() == [4, 6]
    assert found.loc[4, ["action", "symbol", "limit", "lots", "sl"]].tolist() == [
        "buy",
        "",
        1.0325,
        0.2,
        1.03,
    ]
    assert found.loc[6, ["limit", "stop"]].isna().all()
    assert found["tp"].isna().all()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.upper().replace(",", ", "), "utf-8"),
        (CLEAN.replace("close,,,,", "close"), "utf-8"),
        (CLEAN.replace("2025-01-16", "16.01.2025").replace("2025-01-17", "17.01.2025"), "utf-8"),
    ],
)
def test_as_people_save_it(text, encoding):
    pd.testing.assert_frame_equal(orders(text, encoding=encoding), orders(CLEAN))


@pytest.mark.parametrize(
    "text",
    [
        "Date,Side,Volume,Order Type,Price,Stop Loss\n{0} {1},Long,0.2,LMT,1.0325,1.03\n{2} {3},exit,,,,",
        "timestamp,action,lots,limit,sl_price\n{0}T{1}Z,buy,0.2,1.0325,1.03\n{2}T{3}Z,close,,0,0",
        "Date,Time,Type,Lots,Price,S / L,unused\n{0},{1},buy limit,0.2,1.0325,1.03,\n{2},{3},close,,,,",
        ",datetime,action,lots,limit_price,sl\n0,{0} {1},buy,0.2,1.0325,1.03\n1,{2} {3},close,nan,nan,nan",
        ",action,lots,limit,sl\n{0} {1},buy,0.2,1.0325,1.03\n{2} {3},close,,,",
    ],
)
def test_under_other_headings(text):
    found = orders(text.format("2025-01-16", "08:00", "2025-01-17", "15:30"))
    pd.testing.assert_frame_equal(found, orders(CLEAN))


@pytest.mark.parametrize("more", ["type,stop\n{},stop,1.04", "stop,sl\n{},1.04,", "stop_entry\n{},1.04"])
def test_stop_is_an_entry_where_it_cannot_be_a_stop_loss(more):
    found = orders("time,action,lots," + more.format("2025-01-16,buy,1"))
    assert (found["stop"].item(), found["sl"].isna().item()) == (1.04, True)


def test_a_heading_may_say_that_times_are_utc():
    assert orders(CLEAN.replace("time", "Time (UTC)"), "Asia/Tokyo")["time"].dt.hour.tolist() == [8, 15]


def test_the_zone_is_for_times_without_an_offset():
    found = orders("time,action,lots\n2025-01-16 08:00,buy,1\n2025-01-16T08:00+01:00,buy,1\n", "NY+7")
    assert found["time"].dt.hour.tolist() == [6, 7]


def test_a_file_may_hold_no_orders():
    assert orders("time,action,lots\n").empty


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("buy", "hold", "line 2: action 'hold' should be one of"),
        ("0.2", "0", "line 2: lots '0' should be above zero"),
        ("0.2", "-1", "line 2: lots '-1' should be a number"),
        ("0.2", '"1,000"', "line 2: lots '1,000' could have a decimal comma"),
        ("1.0325", "", "line 2: price '' is needed"),
        ("close,,", "close,,stop", "line 3: type 'stop' cannot close"),
        ("15:30", "25:30", "line 3: time '2025-01-17 25:30' should be written"),
        (",,,,", ",,,,,7", "line 3: more cells"),
        (",sl", ",stop", "line 2: stop '1.03' could be a stop-loss or the price of a stop order"),
        (",sl", ",stop_entry", "stop_entry '1.03' has no effect on an order of this type"),
        (",sl", ",limit", "price '1.0325' has no effect beside another price"),
        (",sl", ",trailing", "unknown column 'trailing'.*add 'trailing' to `params.ignore_columns`"),
        (",sl", ",", "unknown column 'column 6'"),
        (",sl", ",SL %", "unknown column"),
        (",sl", ",SL ($)", "unknown column"),
        (",sl", ",qty", "both 'lots' and 'qty'"),
        (",sl", ",side", "both 'action' and 'side'"),
        ("time,", "time (EST),", r"unknown column 'time \(EST\)'"),
        ("limit", "", "line 2: price '1.0325' has no effect on a market order"),
        ("limit", "sell limit", "contradicts its action"),
        ("close,,,,", "close,,,,1.04", "line 3: sl '1.04' has no effect on a `close`"),
        ("close,,,,", "close,,,1.04,", "line 3: price '1.04' has no effect on a `close`"),
        (",sl", ",SL (pips)", "unknown column"),
        (",sl", ",lots", "two columns named lots"),
        ("time", "when", "needs a header line"),
        ("action", "what", "unknown column 'what'"),
    ],
)
def test_faults_are_named(old, new, message):
    with pytest.raises(InputError, match=message):
        orders(CLEAN.replace(old, new))


def test_a_date_that_reads_two_ways_is_refused():
    with pytest.raises(InputError, match="could be 01 February 2025 or 02 January 2025"):
        orders("time,action,lots\n01/02/2025 08:00,buy,1\n")
