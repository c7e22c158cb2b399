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
    assert found.loc[4, ["action", "symbol", "type", "lots", "sl"]].tolist() == [
        "buy",
        "",
        "limit",
        0.2,
        1.03,
    ]
    assert found.loc[6, "type"] == "market"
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
        ("close,,", "close,,stop", "line 3: price '' is needed"),
        ("15:30", "25:30", "line 3: time '2025-01-17 25:30' should be written"),
        (",,,,", ",,,,,7", "line 3: more cells"),
        (",sl", ",Stop Loss", "unknown column 'Stop Loss'. Did you mean 'sl'"),
        (",sl", ",SL (pips)", "unknown column"),
        (",sl", ",lots", "two columns named lots"),
        ("action", "side", "needs a header line"),
    ],
)
def test_faults_are_named(old, new, message):
    with pytest.raises(InputError, match=message):
        orders(CLEAN.replace(old, new))


def test_a_date_that_reads_two_ways_is_refused():
    with pytest.raises(InputError, match="could be 01 February 2025 or 02 January 2025"):
        orders("time,action,lots\n01/02/2025 08:00,buy,1\n")
