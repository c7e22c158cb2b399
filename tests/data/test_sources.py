from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, load_bars
from backtest.data.clock import micros
from backtest.data.sources import Data, given_dataset, load_dataset

SHORT = {"start": "2024-01-02", "end": "2024-01-03"}


def save(bars, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (bars.to_parquet if name.endswith(".parquet") else bars.to_csv)(name)


def stocks(bars):
    return pd.concat([bars.assign(symbol="D"), (bars * 2).assign(symbol="AAPL")])


def test_synth_stands_in_only_when_asked_and_nothing_is_named_or_found(bars):
    data = {"symbols": "EURUSD", "stand_in": "SYNTH", "synth": SHORT}
    dataset = load_dataset(Data(**data))
    assert (dataset.traded, dataset.stands_in_for) == (["SYNTH"], ["EURUSD"])
    for refused in ({"stand_in": None}, {"path": "gone.csv"}):
        with pytest.raises(InputError, match=r"There (are no bars|is no file)"):
            load_dataset(Data(**data | refused))
    save(bars, "datasets/eur_usd.csv")
    assert load_dataset(Data(**data)).traded == ["EURUSD"]
    with pytest.raises(InputError, match="no bars for GBPUSD"):
        load_dataset(Data(**data | {"symbols": "EURUSD, GBPUSD"}))


def test_the_environments_folder_comes_first(bars, monkeypatch):
    save(bars, "datasets/EURUSD.parquet")
    save(bars[:9], "elsewhere/EURUSD_M1.parquet")
    monkeypatch.setenv("BACKTEST_DATA", "elsewhere")
    assert len(load_dataset(Data(symbols=["EURUSD"])).bars["EURUSD"]) == 9


@pytest.mark.parametrize(
    "names", [("EURUSD_202401", "EURUSD_202402"), ("EURUSD/a1", "EURUSD/a2"), ("jan", "feb")]
)
def test_a_folder_of_monthly_files(names, bars):
    save(bars[:100], f"in/{names[0]}.csv")
    save(bars[100:], f"in/{names[1]}.csv")
    assert load_dataset(Data(symbols=["EURUSD"], path="in")).bars["EURUSD"].equals(bars)


def test_another_symbols_file_is_never_taken(bars):
    save(bars, "in/USDJPY_M1.csv")
    save(bars, "in/MAR_D1.csv")  # a ticker, though it reads like a month
    for path in ("in", "in/USDJPY_M1.csv"):
        with pytest.raises(InputError, match=r"no (bars for )?EURUSD"):
            load_dataset(Data(symbols=["EURUSD"], path=path))
    save(bars, "one.csv")
    with pytest.raises(InputError, match="cannot hold both"):
        load_dataset(Data(symbols=["EURUSD", "GBPUSD"], path="one.csv"))


def test_a_table_of_symbols_is_found_whatever_its_name(bars):
    save(stocks(bars), "datasets/STOCKS_D1.parquet")
    save(bars * 3, "datasets/SPX_D1.parquet")
    found = load_dataset(Data(symbols=["D", "AAPL"])).bars
    assert found["D"].equals(bars)
    assert found["AAPL"].equals(bars * 2)


@pytest.mark.parametrize("name", ["STOCKS.parquet", "STOCKS.csv"])
def test_all_symbols_of_a_table_named_without_its_folder(name, bars):
    save(stocks(bars), f"datasets/{name}")
    assert load_dataset(Data(symbols="all", path=name)).traded == ["AAPL", "D"]
    with pytest.raises(InputError, match=r"`all` needs a data\.path"):
        load_dataset(Data(symbols="all"))


def test_a_converting_pair_is_found_beside_the_traded_one(bars):
    save(bars, "in/EURGBP.csv")
    save(bars, "in/GBPUSD.csv")
    dataset = load_dataset(Data(symbols=["EURGBP"], path="in/EURGBP.csv"), ["GBPUSD", "USDGBP"])
    assert (list(dataset.bars), dataset.traded) == (["EURGBP", "GBPUSD"], ["EURGBP"])


def test_findings_keep_to_their_span(bars):
    dataset = given_dataset({"EURUSD": pd.concat([bars[:130], bars[200:], bars[250:251]])}, Data())
    times = micros(bars.index)
    assert dataset.findings("EURUSD", "fx", times[0], times[-1]) == [
        "No bars from 2024-01-17 00:10 UTC to 2024-01-17 01:20 UTC.",
        "Repeated rows with equal prices, of which one was kept: 1, the first at 2024-01-17 02:10 UTC.",
    ]
    assert len(dataset.findings("EURUSD", "fx", times[150], times[210])) == 1
    assert dataset.findings("EURUSD", "fx", times[0], times[130]) == []


def test_findings_are_few_however_many_the_holes(fortnight):
    dataset = given_dataset({"EURUSD": fortnight[fortnight.index.minute < 30]}, Data())
    assert len(dataset.findings("EURUSD", "fx", 0, 2**62)) == 6


def test_a_file_under_another_name_of_the_symbol_is_found(bars):
    save(bars, "in/GOLD_M1.csv")
    assert load_dataset(Data(symbols=["XAUUSD"], path="in")).bars["XAUUSD"].equals(bars)


def test_load_bars_finds_a_symbol_as_a_run_does(bars):
    save(bars, "datasets/EURUSD_M1.parquet")
    save(stocks(bars), "datasets/stocks.parquet")
    for name in ("EURUSD", "EUR/USD", "EURUSD_M1.parquet"):
        assert load_bars(name)["close"].tolist() == bars["close"].tolist()
    assert load_bars("AAPL")["close"].tolist() == (2 * bars["close"]).tolist()
    assert len(load_bars("EURUSD", timeframe="H1")) == 5
    for name in ("GBPUSD", "EURUSD.csv", "EURUSD_H1", "old/EURUSD"):
        with pytest.raises(InputError, match="There is no file or folder"):
            load_bars(name)


def test_a_setting_by_symbol_applies_in_any_spelling(bars):
    moved = given_dataset({"EURUSD": bars}, Data(stamp={"EUR/USD": "close"})).bars["EURUSD"]
    assert moved.index[0] == bars.index[0] - pd.Timedelta(minutes=1)
