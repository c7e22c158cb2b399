import importlib
import tracemalloc
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, optimise, run, sweep
from backtest.api.loading import find_strategy
from backtest.broker.advance import finish
from backtest.sweeps.table import TrialTable
from backtest.sweeps.trials import Outcome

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


def test_an_interrupted_sweep_resumes_and_an_unfinished_choice_does_not_answer_it(fortnight, capsys):
    stops = []

    class Interrupted(Cross):
        def signals(self, bars):
            if self.stop in stops:
                stops.clear()
                raise KeyboardInterrupt
            return super().signals(bars)

    bars, grid, options = {"SYNTH": fortnight}, {"stop": [50, 100, 150]}, {"workers": 1, "check": False}
    whole = sweep(Interrupted, bars, grid=grid, **options)
    for way in (partial(optimise, sweep={"grid": grid}), partial(sweep, grid=grid)):
        stops.append(150)
        with pytest.raises(KeyboardInterrupt):
            way(Interrupted, bars, **options)
    pd.testing.assert_frame_equal(sweep(Interrupted, bars, grid=grid, **options), whole)
    assert capsys.readouterr().err.count("Resuming: 2 trials") == 1


def test_a_trial_takes_under_a_kilobyte():
    outcome = Outcome({f"metric {number}": number / 3 for number in range(20)}, [[1.0] * 12] * 3)
    tracemalloc.start()
    table = TrialTable(2000)
    for row in range(2000):
        table.put(row, {"fast": row, "slow": 5}, outcome)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < 2000 * 600
    assert table[7] == ({"fast": 7, "slow": 5}, outcome._replace(moments=None))


def test_each_row_counts_once_among_the_variants_tried(fortnight):
    bars = {"EURUSD": fortnight}
    sweep(Cross, bars, grid={"stop": [50, 100, 150]})
    assert run(Cross(stop=100), bars).luck()["variants"] == 3
