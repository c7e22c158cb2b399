import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from backtest import InputError, run, train
from backtest.learning.storage import store
from tests.learning.interrupts import interrupted_at_epoch
from tests.learning.small import Mine, market, trending


def model_of(result):
    return result.description["models"]["SYNTH"]


def test_a_repeat_reuses_the_model_and_gives_the_same_trades():
    first, second = (run(Mine(epochs=2), market()) for _ in range(2))
    assert (model_of(first)["reused"], model_of(second)["reused"]) == (False, True)
    pd.testing.assert_frame_equal(first.trades, second.trades)
    folder = Path(model_of(first)["folder"])
    assert folder.parent == Path("nets/mine/SYNTH")
    assert [path.name for path in sorted(folder.parent.rglob("*"))] == [
        folder.name,
        "model.json",
        "sample.parquet",
        "weights.safetensors",
    ]
    metadata = json.loads((folder / "model.json").read_text())
    assert (metadata["format"], metadata["features"][0], metadata["settings"]["train"]["first_bar"][:10]) == (
        4,
        "return",
        "2024-03-04",
    )


def test_any_change_trains_a_new_model():
    class Other(Mine):
        def features(self, bars):
            return super().features(bars) ** 3

    Other.__name__ = "Mine"
    nudged = trending().copy()
    nudged.iloc[500, nudged.columns.get_loc("high")] += 1e-4
    runs = [
        run(Mine(epochs=1), market()),
        run(Mine(epochs=1, horizon=5), market()),
        run(Other(epochs=1), market()),
        run(Mine(epochs=1), {"SYNTH": nudged}),
        *(
            run(Mine(epochs=1), market(), **one)
            for one in ({"seed": 1}, {"costs": {"spread": 3}}, {"instruments": {"SYNTH": {"stops_level": 5}}})
        ),
    ]
    assert len({model_of(result)["folder"] for result in runs}) == len(runs)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def swap_for_another(folder):
    other = model_of(run(Mine(epochs=1), market(), seed=5))["folder"]
    shutil.copytree(other, folder, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda folder: flip_a_byte(folder / "weights.safetensors"), "weights.safetensors is damaged"),
        (lambda folder: (folder / "weights.safetensors").unlink(), "weights.safetensors cannot be read"),
        (lambda folder: (folder / "model.json").write_text("{"), "model.json is damaged"),
        (lambda folder: edit(folder / "model.json", '"return"', '"other"'), "was edited"),
        (lambda folder: edit(folder / "model.json", '"format": 4', '"format": 5'), "format 5"),
        (swap_for_another, "trained with other seed"),
    ],
)
def test_a_damaged_or_mismatched_model_is_refused(harm, reason):
    harm(Path(model_of(run(Mine(epochs=1), market()))["folder"]))
    with pytest.raises(InputError, match=reason):
        run(Mine(epochs=1), market())


def test_interrupted_training_leaves_no_model_and_resumes_to_the_same_weights(capsys):
    folder = Path(model_of(run(Mine(epochs=4), market()))["folder"])
    unbroken = (folder / "weights.safetensors").read_bytes()
    shutil.rmtree("nets")
    with interrupted_at_epoch(3):
        run(Mine(epochs=4), market())
    assert not folder.exists()
    run(Mine(epochs=4), market())
    assert "resuming after epoch 2" in capsys.readouterr().err
    assert (folder / "weights.safetensors").read_bytes() == unbroken


def test_the_slower_of_two_runs_takes_the_model_that_the_faster_stored(monkeypatch):
    def overtaken(folder, metadata, files):
        assert save_model(folder, replace(metadata, learned=metadata.learned | {"by": "the faster"}), files)
        return save_model(folder, metadata, files)

    save_model = store.save_model
    monkeypatch.setattr(store, "save_model", overtaken)
    assert model_of(run(Mine(epochs=1), market()))["by"] == "the faster"
    assert len(list(Path("nets/mine/SYNTH").iterdir())) == 1


def test_a_named_model_needs_no_training_bars_and_refuses_its_own_dates():
    period = {"train": {"end": "2024-03-13"}}
    assert Path(train(Mine(epochs=2), market(), version="v1", **period)["SYNTH"]["folder"]) == Path(
        "nets/mine/SYNTH/v1"
    )
    expected = run(Mine(epochs=2), market(), **period)
    for bars, test in ((trending(), {}), (trending().loc["2024-03-12 12:00":], {"start": "2024-03-13"})):
        pd.testing.assert_frame_equal(
            run(Mine(epochs=2), {"SYNTH": bars}, version="v1", test=test).trades, expected.trades
        )
    assert (
        run(Mine(epochs=2, lots=1), {"SYNTH": trending().loc["2024-03-14":]}, version="v1").trades["lots"][0]
        == 1
    )
    with pytest.raises(InputError, match="overlaps the training period"):
        run(Mine(epochs=2), market(), version="v1", train={"end": "2024-03-08"}, test={"start": "2024-03-12"})
    with pytest.raises(InputError, match="window 64, not 32"):
        run(Mine(epochs=2, window=32), market(), version="v1")
    with pytest.raises(InputError, match="Did you mean 'v1'"):
        run(Mine(epochs=2), market(), version="v11")
    with pytest.raises(InputError, match="holds another model"):
        train(Mine(epochs=1), market(), version="v1")


def test_a_final_fit_uses_every_bar():
    folder = Path(train(Mine(epochs=1), market())["SYNTH"]["folder"])
    assert json.loads((folder / "model.json").read_text())["settings"]["train"]["rows"] == len(trending())
