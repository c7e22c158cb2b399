import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run, simulate_bars
from backtest.api.run_folder import read_run_folder, write_tear_sheet
from backtest.reports.html import SIGNATURE
from tests.scenes import UNIT, candles, play


@pytest.fixture(autouse=True)
def plain_page(monkeypatch):
    """These tests are of the folder, and drawing takes most of the time."""
    monkeypatch.setattr("backtest.reports.page.render_report", lambda run: str(run.metrics["net_profit"]))


def earning(profit, symbol="X"):
    bars = candles(100, 100, 100 + profit)
    return play(bars, lambda ctx: ctx.buy(1), symbol, instruments={symbol: UNIT["X"]})


def profits_in(folder):
    """The net profit according to each file."""
    run = read_run_folder(folder)
    return {
        run.metrics["net_profit"],
        run.statistics["metatrader"]["net_profit"],
        run.evidence["fills"]["worst"],
        run.daily["equity"].iloc[-1] - 10_000,
        float((folder / "report.html").read_text()),
        pd.read_csv(folder / "trades.csv")["profit"].sum(),
        pd.read_parquet(folder / "deals.parquet")["profit"].sum(),
        pd.read_parquet(folder / "equity.parquet")["equity"].iloc[-1] - 10_000,
    }


def test_the_files_hold_the_run():
    result = earning(2)
    folder = result.save("run", ["run", "my file.yaml"])
    assert profits_in(folder) == {2}
    assert json.loads((folder / "metrics.json").read_text()) == result.metrics
    description = json.loads((folder / "run.json").read_text())
    assert (description["format"], description["synthetic"]) == (1, False)
    assert description["command"].replace('"', "'") == "python -m backtest run 'my file.yaml'"
    assert list(pd.read_parquet(folder / "equity.parquet")) == ["time", "balance", "equity", "equity_low"]


@pytest.mark.parametrize("symbol", ["=1+1", "+A", "-A", "@A"])
def test_a_symbol_like_a_formula_is_text_in_the_spreadsheet(symbol):
    assert pd.read_csv(earning(1, symbol).save("run") / "trades.csv")["symbol"][0] == f"'{symbol}"


def test_a_run_replaces_an_earlier_one_with_its_tear_sheet_and_keeps_other_files():
    folder = earning(1).save("run")
    write_tear_sheet(folder / "tearsheet.html", f"<head>{SIGNATURE}")
    (folder / "notes.txt").write_text("mine")
    assert profits_in(earning(2).save(folder)) == {2}
    assert (folder / "notes.txt").read_text() == "mine"
    assert not (folder / "tearsheet.html").exists()


@pytest.mark.parametrize("name", ["trades.csv", "run.json", "luck.json", "report.html"])
def test_a_foreign_file_is_never_overwritten(workspace, name):
    (workspace / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        earning(1).save(workspace)
    with pytest.raises(InputError, match=name):
        write_tear_sheet(workspace / name, SIGNATURE)
    assert (workspace / name).read_text() == "{}"


def test_an_interrupted_draft_leaves_the_earlier_run_and_no_new_one(workspace, monkeypatch):
    folder = earning(1).save("run")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(pd.DataFrame, "to_parquet", interrupt)
    for name in ("run", "new"):
        with pytest.raises(KeyboardInterrupt):
            earning(2).save(name)
    assert profits_in(folder) == {1}
    assert sorted(path.name for path in workspace.iterdir()) == ["reports", "run"]


@pytest.mark.parametrize("last", ["report.html", "luck.json", "run.json"])
def test_an_interrupted_replacement_is_not_trusted_and_can_be_run_again(monkeypatch, last):
    folder, replace = earning(1).save("run"), Path.replace

    def replace_until_last(source, target):
        if (source.name, target.parent) == (last, folder):
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_until_last)
        with pytest.raises(KeyboardInterrupt):
            earning(2).save(folder)
    with pytest.raises(InputError, match="not a finished run"):
        read_run_folder(folder)
    assert profits_in(earning(3).save(folder)) == {3}


def test_a_file_that_a_spreadsheet_holds_costs_neither_run(monkeypatch):
    folder, replace = earning(1).save("run"), Path.replace

    def refuse_trades(source, target):
        if source == folder / "trades.csv":
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_trades)
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(InputError, match=r"trades\.csv cannot be replaced.*The new run is in"):
        earning(2).save(folder)
    assert [profits_in(one) for one in (folder, *folder.glob("run-*"))] == [{1}, {2}]


def test_runs_saved_at_once_never_mix(workspace):
    results = [earning(profit) for profit in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda result: result.save("run"), results))
    assert len(profits_in(workspace / "run")) == 1


def test_a_damaged_or_newer_folder_is_refused():
    folder = earning(1).save("run")
    (folder / "daily.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="cannot be read"):
        read_run_folder(folder)
    (folder / "run.json").write_text(json.dumps({"format": 2, "versions": {"backtest": "9"}}))
    with pytest.raises(InputError, match="format is 2"):
        read_run_folder(folder)


def test_a_users_own_table_of_trials_is_not_lost():
    class Holding(Strategy):
        def signals(self, bars):
            return Signals(lots=0.1)

    result = run(Holding, {"SYNTH": simulate_bars(end="2024-01-03")})
    (mine := result.save("out") / "trials.csv").write_text("mine")
    with pytest.raises(InputError, match=r"trials\.csv is not a run's"):
        result.save("out")
    assert mine.read_text() == "mine"
