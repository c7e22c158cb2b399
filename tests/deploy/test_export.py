import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import yaml

from backtest import run
from backtest.learning.onnx_runtime import open_graph
from tests.learning.small import DUET, PVA, STOCKFORMER, STOCKFORMER_ACTOR, trending

MODELS = {
    "duet": ("duet", DUET),
    "pva": ("pva", PVA),
    "stockformer": ("stockformer", STOCKFORMER),
    "a user's module": ("tests.learning.small:Mine", {"epochs": 1}),
}
SAME = ["symbol", "side", "lots", "entry_time", "exit_time"]
SECTIONS = {
    "data": {"symbols": ["SYNTH"], "path": "SYNTH.parquet"},
    "costs": {"spread": 2},
    "test": {"start": "2024-03-07"},
}


def write_run_file(strategy, params):
    trending(5).to_parquet("SYNTH.parquet")
    Path("job.yaml").write_text(yaml.safe_dump({"strategy": strategy, "params": params, **SECTIONS}))


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_makes_the_same_trades_and_its_reference_rows_can_be_reproduced(command, name):
    write_run_file(*MODELS[name])
    assert command("export", "job.yaml", "--out", "out")[0] == 0
    description = json.loads(Path("out/model.json").read_text())
    check = description["check"]
    assert check["same_trades"] == check["trades"] > 5
    assert check["largest_error"] < 1e-3
    assert (description["times"][:3], "tick_volume" in description["volume"]["unit"]) == ("UTC", True)
    for graph in map(onnx.load, Path("out").glob("*.onnx")):  # or ONNX Runtime 1.14 aborts
        norms = [node.input for node in graph.graph.node if node.op_type == "LayerNormalization"]
        assert all(len(inputs) == 3 and all(inputs) for inputs in norms)
    original, again = run("job.yaml"), run("onnx", params={"file": "out"}, **SECTIONS)
    assert original.trades[SAME].equals(again.trades[SAME])

    # As a port would: with the exported files alone.
    features, outputs = (
        pd.read_csv(f"out/reference_{part}.csv", index_col=0) for part in ("features", "outputs")
    )
    assert features.columns.tolist() == description["features"]
    window = features.loc[: outputs.index[9]].to_numpy()[
        None, -description["graphs"]["model.onnx"]["inputs"][0]["shape"][1] :
    ]
    (found,) = open_graph(Path("out/model.onnx").read_bytes()).run(None, {"window": window})
    assert np.allclose(found[0], outputs.filter(like="output_").iloc[9], atol=1e-6)
    assert len(pd.read_csv("out/reference_orders.csv"))
    if name == "duet":
        step = open_graph(Path("out/step.onnx").read_bytes())
        state = np.zeros(step.get_inputs()[2].shape, np.float32)
        for _, row in outputs.head(50).iterrows():
            inputs, account = row.filter(regex="output_|extra_"), row[description["account"]]
            decision, state = step.run(
                None,
                {
                    "inputs": inputs.to_numpy(np.float32),
                    "account": account.to_numpy(np.float32),
                    "state": state,
                },
            )
            assert np.allclose(decision, row.filter(like="decision_").to_numpy(float), atol=1e-4)


def test_an_export_of_an_actor_trained_on_rewards_trades_as_it_does(command):
    write_run_file("stockformer-actor", STOCKFORMER_ACTOR)
    assert command("export", "job.yaml", "--out", "out")[0] == 0
    original, again = run("job.yaml").trades, run("onnx", params={"file": "out"}, **SECTIONS).trades
    assert len(original) > 5 and original[SAME].equals(again[SAME])


def test_the_reference_bars_include_context_symbols(command):
    write_run_file(*MODELS["a user's module"])
    trending(5).to_parquet("EURUSD.parquet")
    assert (
        command("export", "job.yaml", "--out", "out", "--set", "data.context=[EURUSD]", "data.path=.")[0] == 0
    )
    bars = pd.read_csv("out/reference_bars.csv", index_col=["symbol", "time"])
    pd.testing.assert_frame_equal(bars.loc["EURUSD"], bars.loc["SYNTH"])
    assert json.loads(Path("out/model.json").read_text())["context"] == ["EURUSD"]


def test_a_run_folder_can_be_exported_and_nothing_is_overwritten(command):
    write_run_file(*MODELS["a user's module"])
    command("train", "job.yaml", "--set", "params.window=9")
    command(
        "run",
        "job.yaml",
        "--set",
        "params.window=9",
        "params.threshold=3",
        "--out",
        "run",
    )
    assert command("export", "run", "--out", "out")[0] == 0
    description = json.loads(Path("out/model.json").read_text())
    assert (description["params"]["window"], description["rule"]["threshold"]) == (9, 3)
    assert len(list(Path("nets/mine/SYNTH").iterdir())) == 1
    status, _, errors = command("export", "run", "--out", "out")
    assert (status, "not empty" in errors) == (2, True)
