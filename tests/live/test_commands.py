import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import yaml

from backtest import load_bars, load_run, simulate_bars
from tests.live.fake_terminal import FakeTerminal

BARS = simulate_bars(start="2024-03-05", end="2024-03-06").iloc[600:700]
STRATEGY = """
from backtest import Strategy

class Fifth(Strategy):
    def on_bar(self, ctx):
        if ctx.time.minute % 5 == 0:
            ctx.buy(0.1, sl_points=500, max_bars=3)
"""


@pytest.fixture(autouse=True)
def run_file():
    BARS.to_parquet("EURUSD.parquet")
    Path("mine").mkdir()
    Path("mine/fifth.py").write_text(STRATEGY)
    Path("mine/fifth.yaml").write_text("strategy: fifth.py:Fifth\ndata: {symbols: [EURUSD], timeframe: M1}\n")
    Path("mine/both.yaml").write_text("strategies: [fifth.yaml, fifth.yaml]\n")


def terminal(**sections):
    """Ctrl-C comes as its bars end."""
    fake = FakeTerminal({"EURUSD": BARS}, BARS.index[40], **sections)
    fake.on_end = lambda: signal.raise_signal(signal.SIGINT)
    return fake


@pytest.mark.parametrize(("name", "positions"), [("fifth", 20), ("both", 40)])
def test_a_replay_leaves_a_run_folder_that_reconciles(command, name, positions):
    replay = "live", f"mine/{name}.yaml", "--venue", "replay", "--data", "EURUSD.parquet", "--out", "out"
    assert command(*replay)[0] == 0
    assert len(load_run("out").trades) == positions
    assert (
        f"{positions} the same, 0 with other prices or lots, 0 missed, 0 extra"
        in command("reconcile", "out")[1]
    )


def test_reconcile_finds_the_missed_position_and_the_costs_that_were_paid(command):
    fake = terminal(costs={"spread": 14, "slippage": 2, "commission": 3})
    fake.on_bar = lambda: fake.bar == 60 and fake.disconnect(200)
    with fake.installed():
        status, printed, _ = command("live", "mine/fifth.yaml", "--venue", "mt5")
    assert status == 0
    assert printed.count("Bought 0.1 EURUSD") == 10
    assert "No answer from the terminal" in printed
    assert len(load_run("reports/fifth-live").trades) == 10
    status, printed, _ = command("reconcile", "reports/fifth-live")
    assert "0 the same, 10 with other prices or lots, 1 missed, 0 extra" in printed
    assert "costs: {spread: 14, slippage: 2, commission: 3}" in printed
    assert ">2024-03-05 11:01</td>" in Path("reports/fifth-live/report.html").read_text("utf-8")
    table = pd.read_csv("reports/fifth-live/reconcile.csv")
    assert table["difference"].sum() == pytest.approx(
        table["live_profit"].sum() - table["backtest_profit"].sum()
    )
    replay = "live", "mine/fifth.yaml", "--venue", "replay", "--data", "EURUSD.parquet"
    assert "holds the run on 1001" in command(*replay, "--out", "reports/fifth-live")[2]


def test_fetch_gives_the_brokers_bars_in_utc_and_its_terms(command):
    fake = FakeTerminal({"EURUSD": BARS}, BARS.index[80], instruments={"EURUSD": {"stops_level": 12}})
    fetch = "data", "fetch", "EURUSD", "--source", "mt5", "--from", "2024-03-01", "--to", "2024-03-09"
    with fake.installed():
        assert "seems to be UTC+2.0" in command(*fetch, "--timezone", "UTC")[2]
        assert command(*fetch)[0] == 0
    fetched = load_bars("datasets/EURUSD_M1.parquet")
    prices = ["open", "high", "low", "close"]
    assert len(fetched) >= 80
    pd.testing.assert_frame_equal(fetched[prices], BARS[prices].iloc[: len(fetched)], check_freq=False)
    terms = yaml.safe_load(Path("datasets/instruments.yaml").read_text())["EURUSD"]
    assert (terms["stops_level"], terms["contract"], terms["triple_swap"]) == (12, 100_000, "Wed")
    assert command("run", "mine/fifth.yaml", "--out", "out")[0] == 0


def test_each_mistake_gets_its_cause(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "MetaTrader5", None)
    assert "`mt5` extra" in command("live", "mine/fifth.yaml", "--venue", "mt5")[2]
    assert "not a live folder" in command("reconcile", "mine")[2]
    shutil.copy("mine/fifth.py", "mine/journal.sqlite")
    assert "cannot be used" in command("reconcile", "mine")[2]


@pytest.mark.parametrize("venue", ["replay", "mt5"])
@pytest.mark.parametrize("name", ["reconcile.csv", "trades.csv", "journal.sqlite"])
def test_someone_elses_file_is_left_alone(command, venue, name):
    Path("out").mkdir()
    with closing(sqlite3.connect(file := Path("out", name))) as theirs:
        theirs.executescript("CREATE TABLE events (mine); PRAGMA user_version = 0;")
    before = file.read_bytes()
    with (fake := terminal()).installed():
        status, _, errors = command(
            "live", "mine/fifth.yaml", "--venue", venue, "--data", "EURUSD.parquet", "--out", "out"
        )
    assert (status, name in errors, fake.requests) == (2, True, [])
    assert file.read_bytes() == before


def test_so_it_is_by_reconcile(command):
    with terminal().installed():
        assert command("live", "mine/fifth.yaml", "--venue", "mt5", "--out", "out")[0] == 0
    Path("out/reconcile.csv").write_text("my notes")
    assert "not an earlier reconciliation" in command("reconcile", "out")[2]
    assert Path("out/reconcile.csv").read_text() == "my notes"


@pytest.mark.parametrize("venue", ["replay", "mt5"])
@pytest.mark.parametrize(
    ("strategy", "sections", "is_refused"),
    [
        ("Learning", "walk_forward: {every: 1D}", True),
        ("Learning", "walk_forward: {folds: 5}", True),
        ("Fifth", "walk_forward: {every: 1D}\nsweep: {grid: {costs.spread: [1, 2]}}", True),
        ("Fifth", "walk_forward: {every: 1D}", False),
    ],
)
def test_a_walk_forward_that_would_change_the_strategy_is_refused(
    command, venue, strategy, sections, is_refused
):
    Path("mine/fifth.py").write_text(f"{STRATEGY}\nclass Learning(Fifth):\n    def fit(self, bars): pass\n")
    data = "data: {symbols: [EURUSD], timeframe: M1}"
    Path("mine/job.yaml").write_text(f"strategy: fifth.py:{strategy}\n{data}\n{sections}\n")
    with terminal().installed():
        status, _, errors = command("live", "mine/job.yaml", "--venue", venue, "--data", "EURUSD.parquet")
    assert (status, "does not train again" in errors) == (2 * is_refused, is_refused)


def test_it_waits_for_the_start_of_the_test_and_says_which_settings_it_does_not_go_by(command):
    changes = "test.start=2024-03-05 11:10", "test.end=2024-03-05 11:20", "account.deposit=500"
    with terminal().installed():
        printed = command("live", "mine/fifth.yaml", "--venue", "mt5", "--out", "out", "--set", *changes)[1]
    assert load_run("out").trades["entry_time"].min() == pd.Timestamp("2024-03-05 11:11", tz="UTC")
    assert "`test.end` does not stop it" in printed
    assert "deposit of 10,000, and not by `account.deposit`" in printed
