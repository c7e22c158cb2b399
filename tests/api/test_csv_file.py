import numpy as np
import pandas as pd
import pytest

from backtest import run
from backtest.api import csv_file
from backtest.api.csv_file import write_csv
from tests.reports.runs import CoinFlip


@pytest.mark.parametrize("rows", [0, 1, None])
def test_trades_are_written_as_pandas_writes_them(fortnight, workspace, monkeypatch, rows):
    monkeypatch.setattr(csv_file, "_ROWS_AT_ONCE", 100)
    trades = run(CoinFlip(stop=80), {"EURUSD": fortnight}).trades[:rows]
    write_csv(trades, workspace / "trades.csv")
    assert (workspace / "trades.csv").read_bytes() == trades.to_csv(index=False).encode()


def test_text_comes_back_as_text_and_what_is_missing_as_missing(workspace):
    texts = ['a,"b"\nc', "=1+1", "Ж", None]
    table = pd.DataFrame({"tag": pd.array(texts, "str"), "=setting": [[1, 2], "-x", -1, None]})
    table["time"] = pd.to_datetime([0, 1500, None, 3000], unit="ms", utc=True).as_unit("us")
    write_csv(table.assign(profit=[1.0, np.nan, -1e-9, 2.5]), workspace / "table.csv")
    read = pd.read_csv(workspace / "table.csv", parse_dates=["time"])
    assert read["tag"].fillna("").tolist() == [texts[0], "'=1+1", "Ж", ""]
    assert read["'=setting"].fillna("").tolist() == ["[1, 2]", "'-x", "-1", ""]
    assert read["time"].equals(table["time"])
    np.testing.assert_equal(read["profit"].to_numpy(), [1.0, np.nan, -1e-9, 2.5])
