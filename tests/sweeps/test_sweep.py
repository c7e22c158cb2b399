import importlib
from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, run, sweep
from backtest.api.loading import find_strategy
from backtest.broker.advance import finish

EXAMPLES = Path(__file__).parents[2] / "strategies"
Cross, Breakout = (find_strategy(name, EXAMPLES) for name in ("cross.py:Cross", "breakout.py:Breakout"))


def test_each_row_is_the_run_of_its_combination(fortnight):
    bars, costs = {"SYNTH": fortnight}, {"spread": 5}
    table = sweep(Cross(slow=90), bars, grid={"stop": [50, 150], "fast": range(10, 31, 10)}, costs=costs)
    assert table[["stop", "fast"]].to_numpy().tolist() == [
        [stop, fast] for stop in (50, 150) for fast in (10, 20, 30)
    ]
    for row in table.to_dict("records"):
        params = {name: row.pop(name) for name in ("stop", "fast")}
        assert row == run(Cross(slow=90, **params), bars, costs=costs).metrics
    assert len(finish.signatures) == 1  # no parameter value compiles anything


def test_worker_processes_give_what_one_worker_does(fortnight, monkeypatch):
    monkeypatch.setattr(importlib.import_module("backtest.sweeps.workers"), "_WORTH_PROCESSES", 0)
    one, two = (
        sweep(Breakout, {"SYNTH": fortnight}, grid={"lookback": [20, 40, 60]}, workers=count)
        for count in (1, 2)
    )
    pd.testing.assert_frame_equal(one, two)
    assert one["trades"].nunique() == 3


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"stp": [1]}, "Did you mean 'stop'"),
        ({"stop": []}, "at least one"),
        ({"stop": [1, "x"]}, "params.stop"),
    ],
)
def test_a_bad_grid_is_refused(fortnight, grid, message):
    with pytest.raises(InputError, match=message):
        sweep(Cross, {"SYNTH": fortnight}, grid=grid)


def test_each_row_counts_once_among_the_variants_tried(fortnight):
    bars = {"EURUSD": fortnight}
    sweep(Cross, bars, grid={"stop": [50, 100, 150]})
    assert run(Cross(stop=100), bars).luck()["variants"] == 3
