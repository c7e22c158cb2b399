import json
from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, load_bars
from backtest.data import store
from backtest.data.sources import Data, load_dataset


@pytest.fixture
def bars(fortnight):
    return fortnight["2024-03-05 08:00":"2024-03-05 13:59"]


def test_inspect_counts_what_it_finds(command, bars):
    bars = bars.assign(spread=0.0001 * bars.index.hour)
    bars.loc[bars.index[30], "high"] += 0.05
    pd.concat([bars[:100], bars[160:], bars[-1:]]).tz_localize(None).to_csv("EURUSD.csv")
    status, out, _ = command("data", "inspect", "EURUSD.csv", "--timezone", "UTC+1", "--json")
    found = json.loads(out)
    assert status == 0
    assert (found["rows"], found["timeframe"], found["start"]) == (300, "M1", "2024-03-05T07:00:00+00:00")
    assert [found["first_close"], found["last_close"]] == bars["close"].iloc[[0, -1]].tolist()
    assert [found[name] for name in ("holes", "duplicates", "spikes")] == [1, 1, 1]
    assert found["spread_by_hour"]["7"] == 0.0008
    _, out, _ = command("data", "inspect", "EURUSD.csv", "--timezone", "UTC")
    assert "No bars from 2024-03-05 09:40 UTC to 2024-03-05 10:40 UTC." in out


def test_inspect_shows_ticks_asks_and_tables_as_they_are(command, bars):
    pd.DataFrame({"bid": bars["close"], "ask": bars["close"] + 0.0001}).to_csv("ticks.csv")
    bars.to_csv("EURUSD_ASK.csv")
    pd.concat([bars.assign(symbol="A"), bars.assign(symbol="B")]).to_csv("table.csv")
    ticks, asks, table = (
        json.loads(command("data", "inspect", name, "--json")[1])
        for name in ("ticks.csv", "EURUSD_ASK.csv", "table.csv")
    )
    assert (ticks["timeframe"], ticks["rows"]) == ("tick", 360)
    assert asks["first_close"] == bars["close"].iloc[0]
    assert "ask prices" in asks["findings"][0]
    assert (table["rows"], [one["symbol"] for one in table["symbols"]]) == (720, ["A", "B"])


def test_a_fault_is_one_message(command, bars):
    bars.tz_localize(None).to_csv("a.csv")
    status, out, errors = command("data", "inspect", "a.csv")
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert "--timezone" in errors


def test_imported_bars_are_found_by_runs_with_their_findings(command, bars):
    bars[:200].tz_localize(None).to_csv("EURUSD_1.csv")
    bars[199:].tz_localize(None).to_csv("EURUSD_2.csv")
    assert command("data", "import", "EURUSD_*.csv", "--timezone", "UTC")[0] == 0
    dataset = load_dataset(Data(symbols=["EURUSD"], timezone="NY+7", stamp="close", side="ask"))
    assert dataset.bars["EURUSD"].equals(bars)
    assert "Repeated rows" in dataset.findings("EURUSD", "fx", 0, 2**62)[0]


def test_import_overwrites_only_when_told_and_never_with_bad_input(command, bars):
    bars.to_csv("a.csv")
    assert "--symbol" in command("data", "import", "a.csv")[2]
    arguments, path = ["data", "import", "a.csv", "--symbol", "EURUSD"], Path("datasets/EURUSD_M1.parquet")
    command(*arguments)
    bars[:50].to_csv("a.csv")
    assert "--replace" in command(*arguments)[2]
    bars.assign(low=-1).to_csv("a.csv")
    assert (command(*arguments, "--replace")[0], len(load_bars(path))) == (2, 360)
    bars[:50].to_csv("a.csv")
    assert (command(*arguments, "--replace")[0], len(load_bars(path))) == (0, 50)


def test_imported_ticks_stay_ticks(command, bars):
    pd.DataFrame({"bid": bars["close"], "ask": bars["close"] + 0.0001}).to_csv("EURUSD.csv")
    command("data", "import", "EURUSD.csv")
    imported, given = load_bars("datasets/EURUSD_tick.parquet"), load_bars("EURUSD.csv")
    pd.testing.assert_frame_equal(imported, given, check_like=True)


def test_a_later_format_is_refused(command, bars, monkeypatch):
    bars.to_csv("EURUSD.csv")
    with monkeypatch.context() as later:
        later.setattr(store, "FORMAT", 2)
        command("data", "import", "EURUSD.csv")
    with pytest.raises(InputError, match="format 2"):
        load_bars("datasets")


def test_a_failed_fetch_says_how_to_resume(command, monkeypatch):
    from backtest.data.fetch import download, feed

    def fail(symbol, span, *_):
        raise feed.FetchError(f"{symbol} {span.start} {span.end}")

    monkeypatch.setattr(download, "fetch_bars", fail)
    status, _, errors = command("data", "fetch", "EURUSD", "--from", "2024-01-01", "--to", "2025-03-01")
    assert status == 1
    assert "EURUSD 2024-01-01 2025-03-01" in errors
    assert "resume" in errors
