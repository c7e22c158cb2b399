import importlib
import sys
from pathlib import Path

import pytest

from backtest import triple_barrier
from backtest.learning.user_code import UserCode
from tests.learning.small import Mine

CELL = """
WEIGHTS = {"big": 2}
def helper(x, power=2):
    return [x**power * WEIGHTS["big"] for _ in "a"]
class Typed:
    weight = 1
    def loss(self, x):
        return self.weight * helper(x)
"""


def typed(text):
    exec(text, names := {"__name__": "notebook"})
    return UserCode([names["Typed"]]).parts


@pytest.mark.parametrize(
    "edit",
    [("weight = 1", "weight = 9"), ("power=2", "power=3"), (": 2}", ": 3}"), ("x**power *", "x**power +")],
)
def test_any_edit_in_a_notebook_shows(edit):
    assert typed(CELL) == typed("\n" + CELL) != typed(CELL.replace(*edit))


def test_a_helper_file_counts_and_so_does_whether_it_was_reloaded(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_losses.py").write_text("def f(x):\n    return x")
    helper = importlib.import_module("my_losses")

    class Uses:
        def loss(self, x):
            return helper.f(x)

    before = UserCode([Uses]).parts
    Path("my_losses.py").write_text("def f(x):\n    return 1000 * x")
    edited = UserCode([Uses]).parts
    importlib.reload(helper)
    assert before != edited != UserCode([Uses]).parts


def test_a_rule_parameter_that_the_labels_read_needs_its_own_network():
    def distance(strategy):
        return strategy.sl_points * 1e-5

    class Barriers(Mine):
        def labels(self, bars):
            return triple_barrier(bars, distance(self), 12)

    assert Mine()._of_the_rule() - Barriers()._of_the_rule() == {"sl_points"}
