"""Models of the first release still give what they gave then.

`format_1/` is a workspace made with release 0.1.0 (commit c8946bf). Each run file's model was trained as `v1` on
`simulate_bars(start="2024-03-04", end="2024-03-09", edge=0.4, edge_bars=20)`, and SYNTH.parquet has the first
600 bars after its training period. expected.json has that release's trades, its `predict`, and its `Live` when fed
the last 30 bars. export/ is its export of `own`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from backtest import InputError, Live, run, train
from backtest.deploy.onnx_graphs import describe_graph
from backtest.learning.actor.order_rule import stored_rule
from backtest.learning.onnx_runtime import open_graph
from tests.learning.small import market

STORED = Path(__file__).with_name("format_1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
BARS = pd.read_parquet(STORED / "SYNTH.parquet")


@pytest.fixture(autouse=True)
def old_workspace(workspace):
    shutil.copytree(STORED, workspace, dirs_exist_ok=True)


def fed(run_file, **sections):
    return Live(run_file, {"SYNTH": BARS.iloc[:-30]}, **sections).feed(BARS.iloc[-30:])


@pytest.mark.parametrize("name", EXPECTED)
def test_an_old_model_trades_and_predicts_as_it_did(command, monkeypatch, name):
    expected, sections = EXPECTED[name], yaml.safe_load(Path(f"{name}.yaml").read_text())
    trades = run(**sections, version="v1").trades
    trades = trades[["side", "lots", "entry_time", "exit_time", "entry_price", "exit_price"]]
    found = trades.astype({"side": str, "entry_time": str, "exit_time": str}).to_numpy().tolist()
    assert len(found) > 3
    assert found == expected["trades"]

    if name == "duet":  # its lean is constant and equals its threshold, so rounding would decide
        monkeypatch.setattr(
            "backtest.learning.actor.strategy.stored_rule",
            lambda fields: stored_rule(fields | {"entry": fields["entry"] - 1e-6}),
        )
    _, printed, notes = command("predict", f"{name}.yaml")
    assert notes.count("could not be checked") == 1
    for way, answer in (("predict", json.loads(printed)), ("live", fed(f"{name}.yaml"))):
        assert answer["decision"] == pytest.approx(expected[way]["decision"], rel=1e-3)
        size = max(map(abs, expected[way]["outputs"]))
        assert answer["outputs"] == pytest.approx(expected[way]["outputs"], abs=1e-4 * size)


def test_an_old_export_loads_and_gives_its_reference_outputs():
    description = json.loads(Path("export/model.json").read_text())
    session = open_graph(Path("export/model.onnx").read_bytes())
    assert describe_graph(session) == description["graphs"]["model.onnx"]
    features, outputs = (
        pd.read_csv(f"export/reference_{part}.csv", index_col=0) for part in ("features", "outputs")
    )
    windows = [features.loc[:time].tail(description["params"]["window"]).to_numpy() for time in outputs.index]
    found = np.concatenate([session.run(None, {"window": window[None]})[0] for window in windows])
    assert found.shape == (360, 1)
    assert np.abs(found - outputs.to_numpy()).max() < 1e-5 * np.abs(found).max()


def test_an_old_actor_is_not_taken_for_a_rewarded_one():
    with pytest.raises(InputError, match="trained with training imitation, not reward"):
        fed("amct.yaml", params={"training": "reward"}, version="v1")


def test_it_is_used_only_with_its_own_parameters_and_until_there_is_a_new_one():
    for params in ({"horizon": 5}, {"epochs": 9}):
        with pytest.raises(InputError, match="holds no model"):
            fed("own.yaml", params=params)
    sections = yaml.safe_load(Path("own.yaml").read_text()) | {"data": {}, "train": {"end": "2024-03-06"}}
    new = train(bars=market(5), **sections)["SYNTH"]["folder"]
    assert fed("own.yaml")["model"] == new

    Path("own.py").write_text(Path("own.py").read_text().replace(", 1))", ", 1), nn.Tanh())"))
    with pytest.raises(InputError, match=r"another version of Own\.network"):
        fed("own.yaml")
