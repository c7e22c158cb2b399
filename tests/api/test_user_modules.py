import importlib
from itertools import count
from pathlib import Path

import pytest

from backtest import compare, optimise, run
from backtest.api.run_file import read_run_file
from backtest.sweeps.journal import Journal
from tests.learning.small import market, trending

SOURCE = """
import numpy as np
from backtest import Signals, Strategy
{top}

class Own(Strategy):
    hold: int = 5

    def signals(self, bars):
        {inside}
        return Signals(entries=helper.SIDE * (np.arange(len(bars)) % 50 == 0), lots=0.1, max_bars=self.hold)
"""
WAYS = {
    "at the top": {"top": "import helper", "inside": ""},
    "in a method": {"top": "", "inside": "import helper"},
    "from a package": {"top": "", "inside": "from parts import helper"},
    "by its own path": {
        "top": "import sys, os; sys.path.insert(0, os.path.dirname(__file__) + '/parts'); import other as helper",
        "inside": "",
    },
}


def write(folder, side, way, strategy="own.py:Own"):
    Path(folder, "parts").mkdir(parents=True, exist_ok=True)
    Path(folder, "own.py").write_text(SOURCE.format(**way))
    for name in ("helper.py", "parts/helper.py", "parts/other.py"):
        Path(folder, name).write_text(f"SIDE = {side:+}")
    trending(2).to_parquet("SYNTH.parquet")
    (file := Path(folder, f"{folder}.yaml")).write_text(
        f"strategy: {strategy}\ndata: {{symbols: [SYNTH], path: SYNTH.parquet}}"
    )
    return file


def side_of(strategy):
    (side,) = set(run(strategy, market(2)).trades["side"])
    return side


@pytest.mark.parametrize("name", ["own.py:Own", "own:Own"])
@pytest.mark.parametrize("way", WAYS)
def test_each_run_file_has_its_own_helper_whenever_it_is_run(way, name):
    files = [write(folder, side, WAYS[way], name) for folder, side in (("v1", 1), ("v2", -1))]
    first, second = (read_run_file(file)[0] for file in files)
    assert [side_of(one) for one in (first, second, first)] == ["long", "short", "long"]
    assert side_of(read_run_file(write("v1", -1, WAYS[way], name))[0]) == "short"


def test_compare_gives_each_what_it_earns_alone():
    files = [write(folder, side, WAYS["in a method"]) for folder, side in (("v1", 1), ("v2", -1))]
    alone = [run(read_run_file(file)[0], market(2)).metrics["net_profit"] for file in files]
    assert alone[0] != alone[1]
    assert compare(*files).table.loc[["v1", "v2"], "net_profit"].tolist() == alone


def test_a_value_that_a_script_sets_in_a_helper_lasts_until_its_file_changes():
    write("v1", 1, WAYS["at the top"])
    assert side_of("v1/own.py:Own") == "long"
    importlib.import_module("helper").SIDE = -1
    assert side_of("v1/own.py:Own") == "short"
    Path("v1/helper.py").write_text("SIDE = 1.0")
    assert side_of("v1/own.py:Own") == "long"


@pytest.mark.parametrize("edited", [None, "v1/helper.py", "v1/parts/other.py", "side"])
def test_a_killed_sweep_resumes_only_if_nothing_that_its_trials_read_has_changed(monkeypatch, capsys, edited):
    def add_and_stop(self, *trial):
        add(self, *trial)
        if next(added) == 3:
            raise KeyboardInterrupt

    def swept():
        sweep = {"grid": {"hold": range(2, 8)}, "min_trades": 1}
        return optimise("v1/own.py:Own", market(2), sweep=sweep, workers=1).trials

    inside = "import helper, parts.other; open('side').close()"
    write("v1", 1, {"top": "", "inside": inside})
    Path("side").write_text("1")
    add, added = Journal.add, count(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", add_and_stop)
        swept()
    if edited:
        Path(edited).write_text("SIDE = -1")
    resumed = swept()
    assert ("Resuming: 3 trials" in capsys.readouterr().err) == (edited is None)
    assert resumed.equals(swept())
