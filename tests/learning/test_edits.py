"""A model that is asked for by name never gets other features than it learned from."""

import json
from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, Live, run, train
from backtest.learning.storage import store
from tests.learning.small import market

SOURCE = """
import numpy as np
from torch import nn
from backtest import NeuralStrategy, Signals

def change(bars, length):
    return bars.close.pct_change(length)

class Edited(NeuralStrategy):
    window: int = 4
    epochs: int = 1

    def features(self, bars):
        slow = self.other(bars, timeframe="M15", then=lambda some: change(some, 3))
        return {"fast": change(bars, 2), "slow": slow}

    def network(self, features):
        return nn.Sequential(nn.Flatten(), nn.Linear(4 * features, 4), nn.Tanh(), nn.Linear(4, 1))
"""
NAME, TEST = "edited.py:Edited", {"test": {"start": "2024-03-07"}}
HARMLESS = (
    SOURCE.replace("    def features", "    # A comment.\n    def features")
    + "\n    def decide(self, outputs, bars):\n        return super().decide(outputs, bars)\n"
)


def write(source):
    Path("edited.py").write_text(source)


def later_bars():
    return {"SYNTH": market(4)["SYNTH"].loc["2024-03-07":]}


@pytest.fixture
def folder():
    write(SOURCE)
    return Path(train(NAME, market(4), version="v1", **TEST)["SYNTH"]["folder"])


@pytest.mark.parametrize(
    ("old", "new", "what"),
    [
        ("change(bars, 2)", "change(bars, 200)", "the feature 'fast'"),
        ("change(bars, 2)", "change(bars, 2).shift()", "the feature 'fast'"),
        ("bars.close", "bars.open", "the feature 'fast'"),
        ('"M15"', '"H1"', "the feature 'slow'"),
        ("nn.Tanh()", "nn.ReLU()", "the network"),
    ],
)
def test_an_edit_is_refused_with_or_without_the_training_bars(folder, old, new, what):
    write(SOURCE.replace(old, new))
    for bars in market(4), later_bars():
        with pytest.raises(InputError, match=f"trained before {what} changed"):
            run(NAME, bars, version="v1", **TEST)
    with pytest.raises(InputError, match=f"trained before {what} changed"):
        Live(NAME, later_bars(), version="v1")


def test_an_edit_that_only_early_bars_show_is_refused(folder):
    write(SOURCE.replace("change(bars, 2)", "change(bars, 2) * (bars.index.day_of_week != 0)"))
    with pytest.raises(InputError, match="the feature 'fast'"):
        run(NAME, market(4), version="v1", **TEST)


def test_a_comment_a_decide_or_corrected_bars_are_no_edit(folder):
    before = run(NAME, market(4), version="v1", **TEST).trades
    write(HARMLESS)
    corrected = market(4)["SYNTH"].copy()
    corrected.iloc[100, :4] *= 1.001
    for bars in market(4), {"SYNTH": corrected}:
        pd.testing.assert_frame_equal(run(NAME, bars, version="v1", **TEST).trades, before)


def test_it_is_checked_on_an_account_in_another_currency(folder):
    bars = later_bars() | {"USDCHF": later_bars()["SYNTH"]}
    sections = {"data": {"symbols": ["SYNTH"], "context": ["USDCHF"]}, "account": {"currency": "CHF"}} | TEST
    assert len(run(NAME, bars, version="v1", **sections).trades)


def as_format_3(folder):
    record = json.loads((folder / "model.json").read_text())
    del record["reference"], record["files"]["sample.parquet"], record["sha256"]
    record["format"] = 3
    (folder / "model.json").write_text(json.dumps(record | {"sha256": store._hash(record)}))


def test_a_model_of_format_3_opens_and_is_checked_by_what_it_holds(folder):
    before = run(NAME, market(4), version="v1", **TEST).trades
    as_format_3(folder)
    write(HARMLESS)
    pd.testing.assert_frame_equal(run(NAME, market(4), version="v1", **TEST).trades, before)
    assert len(run(NAME, later_bars(), version="v1", **TEST).trades)
    write(SOURCE.replace("change(bars, 2)", "change(bars, 2).shift()"))
    for bars, what in (market(4), "the feature 'fast'"), (later_bars(), "the method `features`"):
        with pytest.raises(InputError, match=what):
            run(NAME, bars, version="v1", **TEST)


def test_a_model_trained_under_the_earlier_default_of_daily_from_still_decides():
    write(SOURCE)
    rules = {"daily_loss": "5%"}
    folder = Path(train(NAME, market(4), rules=rules | {"daily_from": "equity"}, **TEST)["SYNTH"]["folder"])
    with pytest.raises(InputError, match="other rules"):
        Live(NAME, later_bars(), rules=rules)
    as_format_3(folder)
    Live(NAME, later_bars(), rules=rules)


def test_so_does_one_trained_with_a_parameter_that_is_now_refused_as_idle(monkeypatch):
    params = {"preset": "small", "epochs": 1, "epoch_size": 256}
    with monkeypatch.context() as earlier:
        earlier.setattr("backtest.strategies.recurrent.Recurrent.idle_params", lambda self: {})
        train("recurrent", market(4), params=params | {"memory_slots": 3}, version="v1", **TEST)
    for version in "v1", None:
        Live("recurrent", later_bars(), params=params, version=version)


def test_an_absurd_horizon_is_refused():
    with pytest.raises(InputError, match="horizon"):
        run("recurrent", market(4), params={"horizon": 10**30})
