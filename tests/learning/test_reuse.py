import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

from backtest import InputError, Live, run, train
from backtest.learning.neural import trainer
from tests.learning.small import DUET, PVA, Mine, market, trending

SOURCE = """
import functools, importlib, json
from pathlib import Path
import safetensors.torch, torch
from torch import nn
from backtest import NeuralStrategy
from config import SCALES

LOG, CACHE, CALLS = [], {}, {"features": 0}

@functools.cache
def cached():
    return float(Path("cached").read_text())

class Own(NeuralStrategy):
    window: int = 4
    epochs: int = 1
    epoch_size: int = 512

    def features(self, bars):
        LOG.append(len(bars))
        CALLS["features"] += 1
        with open("calls.log", "a") as log:
            log.write("features")
        return {"return": bars.close.pct_change(3)}

    def network(self, features):
        layer = nn.Linear(self.window * features, 1)
        layer.bias.data = safetensors.torch.load_file("start" + str(1))["bias"]
        return nn.Sequential(nn.Flatten(), layer)

    def loss(self, outputs, labels):
        import inner
        if not CACHE:
            CACHE.update(json.loads(Path("kept").read_text()))
        beside = json.loads((Path(__file__).parent / "beside").read_text())
        scale = SCALES["a"] * inner.A * importlib.import_module("named").A * beside * cached() * CACHE["a"]
        return (outputs - 1000 * scale * labels).square().mean()
"""
FILES = {
    "own/own.py": SOURCE,
    "own/config.py": 'SCALES = {"a": 1}',
    "own/inner.py": "from deeper import A",
    "own/deeper.py": "A = 1",
    "own/named.py": "A = 1",
    "own/beside": "1",
    "cached": "1",
    "kept": '{"a": 1}',
}
OWN, PAST, NEXT = "own/own.py:Own", {"SYNTH": trending(3).iloc[-200:-1]}, trending(3).iloc[-1]


def save_start(bias):
    safetensors.torch.save_file({"bias": torch.tensor([bias])}, "start1")


@pytest.fixture
def own():
    Path("own").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("own/job.yaml").write_text("strategy: own.py:Own")
    save_start(0.0)


def trained(strategy=OWN, **sections):
    return train(strategy, market(3), check=False, **sections)["SYNTH"]


def live_model(strategy="own/job.yaml", **sections):
    return Live(strategy, PAST, **sections).feed(NEXT)["model"]


@pytest.mark.usefixtures("own")
@pytest.mark.parametrize("file", [*(name for name in FILES if name != "own/inner.py"), "start1"])
def test_after_an_edit_live_refuses_and_a_run_retrains_and_after_undoing_it_both_take_the_first_model(file):
    first, original = trained(), Path(file).read_bytes()
    if file == "start1":
        save_start(0.5)
    else:
        Path(file).write_text(
            FILES[file].replace("(3)", "(5)") if file == "own/own.py" else FILES[file].replace("1", "2")
        )
    cause = {"start1": "initial weights", "own/own.py": "Own.features", "own/config.py": "SCALES.a"}
    cause |= {"own/deeper.py": "inner.A", "own/named.py": "named.A"}
    with pytest.raises(InputError, match=f"was trained with .*{cause.get(file, Path(file).name)}"):
        live_model()
    if file == "own/own.py":  # the one edit that changes a feature
        with pytest.raises(InputError, match="trained before the feature 'return' changed"):
            live_model(version=Path(first["folder"]).name)
    else:
        assert live_model(version=Path(first["folder"]).name) == first["folder"]

    second = trained()
    assert not second["reused"]
    assert second["history"] != first["history"]
    assert live_model() == second["folder"] != first["folder"]

    Path(file).write_bytes(original)
    assert live_model() == first["folder"]
    assert trained() == first | {"reused": True}


@pytest.mark.usefixtures("own")
def test_a_repeat_is_reused_despite_logs_and_caches_here_and_in_a_moved_workspace(tmp_path_factory):
    first, *repeats = (run(OWN, market(3)).description["models"]["SYNTH"] for _ in range(3))
    assert repeats == [first | {"reused": True}] * 2

    moved = shutil.copytree(".", tmp_path_factory.mktemp("moved"), dirs_exist_ok=True)
    trending(3).to_parquet(moved / "bars.parquet")
    arguments = "run", "own/job.yaml", "--data", "bars.parquet", "--set", "data.symbols=[SYNTH]"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(
        [sys.executable, "-m", "backtest", *arguments],
        cwd=moved,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert f"Using {first['folder']}" in done.stderr


@pytest.mark.usefixtures("own")
def test_a_file_that_a_cache_hid_from_a_later_training_still_counts_for_it():
    trained()
    trained(seed=1)
    Path("kept").write_text('{"a": 2}')
    with pytest.raises(InputError, match="another version of kept"):
        live_model(seed=1)


@pytest.mark.usefixtures("own")
def test_interrupted_training_starts_again_if_a_file_that_it_read_has_changed(monkeypatch, capsys):
    def interrupted(*arguments):
        if arguments[-1] == 2:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    run_epoch = trainer._run_epoch
    for text, resumes in (("1", True), ("2", False)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(trainer, "_run_epoch", interrupted)
            trained(params={"epochs": 2})
        Path("own/beside").write_text(text)
        trained(params={"epochs": 2})
        assert ("resuming" in capsys.readouterr().err) == resumes
        shutil.rmtree("nets")


def test_a_notebooks_values_count_and_weights_drawn_without_a_seed_do_not():
    cell = """
import numpy as np, torch
from backtest import NeuralStrategy
CONFIG = {"scale": 1000}
class Typed(NeuralStrategy):
    def network(self, features):
        CONFIG["features"] = features
        layer = torch.nn.Linear(self.window * features, 1)
        layer.bias.data += np.random.default_rng().normal()
        return torch.nn.Sequential(torch.nn.Flatten(), layer)
    def loss(self, outputs, labels):
        return (outputs - CONFIG["scale"] * labels).square().mean()
"""

    def reused():
        return trained(names["Typed"](window=4, epochs=1))["reused"]

    exec(cell, names := {"__name__": "notebook"})
    assert [reused(), reused()] == [False, True]
    names["CONFIG"]["scale"] = -1000
    assert [reused(), reused()] == [False, True]
    exec(cell, names)
    assert reused()


@pytest.mark.parametrize(
    ("strategy", "params", "rule"),
    [
        (Mine, {"epochs": 2, "window": 8}, {"lots": 0.3, "hold": 2, "sl_points": 15}),
        ("pva", PVA | {"epochs": 1}, {"hold": 2}),
        ("duet", DUET, {"lots": 0.5}),
    ],
)
def test_another_rule_keeps_the_model_and_gives_what_a_fresh_workspace_does(strategy, params, rule):
    def tested(**rule):
        result = run(strategy, market(4), params=params | rule, costs={"spread": 2}, check=False)
        return result.description["models"]["SYNTH"], result.trades

    fresh, expected = tested(**rule)
    shutil.rmtree("nets")
    usual = tested()[0]
    assert (usual["folder"], usual["validation"] != fresh["validation"]) == (fresh["folder"], True)
    for _ in range(2):  # it is chosen, and then read
        model, trades = tested(**rule)
        assert model == fresh | {"reused": True}
        pd.testing.assert_frame_equal(trades, expected)
    assert tested()[0] == usual | {"reused": True}
    live = Live(strategy, PAST, params=params | rule, costs={"spread": 2})
    assert live._trader.trained.metadata.learned.items() <= model.items()


def test_live_needs_the_terms_and_the_rule_to_have_been_trained_with(capsys):
    def mine(**rule):
        return Mine(epochs=1, window=8, **rule)

    folder = trained(mine())["folder"]
    with pytest.raises(InputError, match="trained with other costs"):
        live_model(mine(), costs={"spread": 3})
    with pytest.raises(InputError, match="tuned with other hold"):
        live_model(mine(hold=2))
    assert live_model(mine(hold=2, threshold=3)) == live_model(mine(lots=1)) == folder
    assert capsys.readouterr().err.count("tuned with other lots") == 1
    assert trained(mine(hold=2))["reused"]
    assert live_model(mine(hold=2)) == folder


def test_a_given_threshold_is_the_one_described_and_a_name_keeps_the_choice_of_its_own_training():
    folder = Path(trained(Mine(epochs=1, threshold=3))["folder"])
    assert json.loads((folder / "model.json").read_text())["learned"]["threshold"] == 3
    chosen = trained(Mine(epochs=1), version="v1")["threshold"]
    for rule, expected in (({"threshold": 2}, 2), ({"hold": 5}, chosen)):
        result = run(Mine(epochs=1, **rule), {"SYNTH": trending(5).loc["2024-03-08":]}, version="v1")
        assert result.description["models"]["SYNTH"]["threshold"] == expected != 3
