import importlib
import sys
from pathlib import Path

import pytest

from backtest import Strategy, triple_barrier
from backtest.learning.storage.identity import rule_params_of
from backtest.learning.storage.user_code import UserCode
from tests.learning.small import Mine

CELL = """
import dataclasses, functools, os, threading, types
import numpy as np, pandas as pd, torch
from backtest import Strategy

@dataclasses.dataclass
class Config:
    rate: float = 0.5

def helper(x, power=2):
    return [x**power * WEIGHTS["big"] for _ in "a"]

def scaled(by):
    return lambda x: x * by

@torch.no_grad()
def wrapped(x):
    return x - 11

WEIGHTS, SIZES, CONFIG, LOCK = {"big": 2}, [[12], {"a", "b"}], Config(13), threading.Lock()
TABLE, SERIES, TENSOR = np.arange(2000) * 14, pd.Series([15.0]), torch.ones(2) * 16
CUBE, STEPS, SPACE = functools.partial(helper, power=17), [scaled(18), scaled(19)], types.SimpleNamespace(a=20)
lots = 21

class Typed(Strategy):
    lots: float = 0.22
    weight = 1

    def signals(self, x):
        used = SIZES, CONFIG, LOCK, TABLE, SERIES, TENSOR, CUBE, STEPS, SPACE, wrapped, os.getenv("A_SCALE")
        return self.weight * helper(x) * self.lots

strategy = Typed()
strategy.by_hand = [23]
"""


def typed(text):
    exec(text, names := {"__name__": "notebook"})
    return UserCode(names["strategy"]).parts


@pytest.mark.parametrize(
    "edit",
    [
        *(
            ("weight = 1", "weight = 9"),
            ("power=2", "power=3"),
            (": 2}", ": 3}"),
            ("x**power *", "x**power +"),
        ),
        *((str(number), "99") for number in (*range(11, 21), 23)),
    ],
)
def test_any_edit_in_a_notebook_shows(edit):
    assert typed(CELL) == typed("\n" + CELL) != typed(CELL.replace(*edit))


def test_so_does_a_variable_of_the_environment_that_the_code_names(monkeypatch):
    before = typed(CELL)
    monkeypatch.setenv("UNRELATED", "1")
    assert typed(CELL) == before
    monkeypatch.setenv("A_SCALE", "1")
    assert typed(CELL) != before


def test_a_parameters_default_and_the_rest_of_the_notebook_do_not():
    assert typed(CELL) == typed(CELL.replace("21", "99").replace("0.22", "0.99") + "result = 5")


def test_a_helper_counts_on_disk_and_in_memory_whether_or_not_it_was_imported_yet(monkeypatch):
    class Uses(Strategy):
        def signals(self, x):
            import my_losses

            return my_losses.f(x)

    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_losses.py").write_text("SCALE = [1]\ndef f(x):\n    return x * SCALE[0]")
    seen = [UserCode(Uses()).parts]
    assert UserCode(Uses()).parts == seen[0]
    helper = importlib.import_module("my_losses")
    for change in (
        lambda: helper.SCALE.append(2),
        lambda: Path("my_losses.py").write_text("def f(x):\n    return 1000 * x"),
        lambda: importlib.reload(helper),
    ):
        change()
        seen.append(UserCode(Uses()).parts)
        assert seen[-1] not in seen[:-1]
    del sys.modules["my_losses"]


def test_a_rule_parameter_that_training_reads_needs_its_own_network():
    def distance(strategy):
        return strategy.sl_points * 1e-5

    class Barriers(Mine):
        def labels(self, bars):
            return self.barriers(bars)

        def barriers(self, bars):
            return triple_barrier(bars, distance(self), 12)

        def act(self, outputs, account, state):
            return self.size(), state

        def size(self):
            return self.lots

    assert rule_params_of(Mine()) - rule_params_of(Barriers()) == {"sl_points"}
