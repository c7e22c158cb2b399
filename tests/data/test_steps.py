from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, load_bars, run
from backtest.data.check import PRICES
from backtest.data.importing import import_files
from backtest.data.parse.options import ReadOptions
from backtest.data.sources import Data, load_dataset
from tests.data.holder import Hold


def daily(closes, name="AAPL.csv"):
    days = pd.bdate_range("2024-01-30", periods=len(closes), name="time")
    (bars := pd.DataFrame(dict.fromkeys(PRICES, np.round(closes, 5)), days)).to_csv(name)
    return bars


def split(factor):
    walk = 500 * np.exp(np.random.default_rng(0).normal(0, 0.01, 40).cumsum())
    return daily(walk / np.repeat([1, factor], 20))


@pytest.mark.parametrize("factor", [1.5, 2, 4, 20, 1000, 0.5, 0.1])
def test_a_split_is_refused_with_its_date_from_a_file_and_a_frame(factor):
    bars = split(factor)
    with pytest.raises(InputError, match=r"AAPL\.csv, line 22: on 2024-02-27 the price steps"):
        load_bars("AAPL.csv")
    with pytest.raises(InputError, match="set `real_steps` to 2024-02-27 "):
        run(Hold, {"AAPL": bars})


def test_an_adjusted_close_mends_it():
    bars = split(4)
    adjusted = bars["close"] / np.repeat([4, 1], 20)
    result = run(Hold, {"AAPL": bars.assign(**{"Adj Close": adjusted})}, costs={"spread": 0})
    assert result.trades["entry_price"].item() == pytest.approx(adjusted.iloc[1], abs=0.01)


def test_a_step_is_confirmed_by_its_date_once_and_then_listed():
    split(4)
    with pytest.raises(InputError, match="2024-02-27,2024-02-26"):
        load_bars("AAPL.csv", real_steps="2024-02-26")
    assert run(Hold, {"AAPL": load_bars("AAPL.csv", real_steps=["2024-02-27"])}).metrics["net_profit"] < -300
    import_files([Path("AAPL.csv")], "AAPL", ReadOptions(real_steps="all"), Path("datasets"))
    findings = load_dataset(Data(symbols="AAPL", path="datasets")).findings("AAPL", "stocks", 0, 2**62)
    assert findings == [
        "Lasting steps in price that were taken as real: 1, the first at 2024-02-27 00:00 UTC."
    ]


@pytest.mark.parametrize(
    "closes",
    [[0.8, 0.9, 2, 5, 12, 30, 80, 200, 500, *[1200] * 9], [100] * 9 + [70] * 9, [100] * 9 + [45] + [100] * 9],
    ids=["a boom", "a bad night", "one that comes back"],
)
def test_other_moves_pass(closes):
    daily(closes)
    assert load_bars("AAPL.csv")["close"].tolist() == closes


def test_a_change_of_units_within_a_day_is_refused(bars):
    with pytest.raises(InputError, match="on 2024-01-16 the price steps"):
        run(Hold, {"EURUSD": pd.concat([bars[:100], bars[100:] * 100])})


def test_the_real_stocks_have_no_step(real_folder):
    assert len(load_dataset(Data(symbols="all", path=real_folder / "STOCKS_D1.parquet")).bars) == 88
