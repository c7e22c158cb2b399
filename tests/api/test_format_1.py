"""`format_1/run` is a run folder that release 0.1.0 wrote, less its page."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from backtest import compare
from backtest.api.run_folder import read_run_folder
from backtest.cli.main import app
from backtest.metrics.record import Description, Verdict
from backtest.reports.wording import UNCHECKED, cautions


@pytest.fixture(autouse=True)
def old_workspace(workspace):
    shutil.copytree(Path(__file__).with_name("format_1"), workspace, dirs_exist_ok=True)


def edit(name, change):
    values = json.loads(Path("run", name).read_bytes())
    change(values)
    Path("run", name).write_text(json.dumps(values))


def test_it_runs_again_and_is_compared_with_the_new_run():
    app(["run", "run", "--out", "again"], standalone_mode=False)
    columns = ["entry_time", "exit_time", "side", "lots"]
    assert pd.read_csv("again/trades.csv")[columns].equals(pd.read_csv("run/trades.csv")[columns])
    for record in map(read_run_folder, [Path("run"), Path("again")]):
        assert (
            Description.__required_keys__ <= record.description.keys() <= Description.__annotations__.keys()
        )
        assert record.verdict.keys() == Verdict.__annotations__.keys()
    comparison = compare("run", "again")
    assert comparison.table.loc["run", ["net_profit", "trades", "verdict"]].tolist() == [-3.4, 6, "No profit"]
    assert comparison.table["comparable"].all()
    page = comparison.save("page.html").read_text("utf-8")
    assert ">run</a>" in page and "Rejected orders: 1 (invalid stops)." in page


def test_its_favourable_verdict_keeps_the_cautions_that_today_would_withhold_it():
    edit("run.json", lambda run: run["settings"].update(check=False))
    edit("metrics.json", lambda metrics: metrics.update(net_profit=10))
    edit(
        "luck.json",
        lambda luck: luck.update(rollover_profit=8, verdict=luck["verdict"] | {"favourable": True}),
    )
    *_, unchecked, rollover = cautions(read_run_folder(Path("run")))
    assert unchecked == UNCHECKED and "17:00 New York" in rollover
