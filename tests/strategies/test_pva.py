import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from backtest import InputError, run
from backtest.pva import (
    PVAConfig,
    PVAFeatureConfig,
    PVAFeatureEngineer,
    PVAModel,
    PVATrainer,
    PVATrainerConfig,
)
from backtest.strategies.pva.trees import in_worker
from tests.learning.small import PVA, market, trending

TINY = PVAConfig(sequence_length=16, d_model=16, n_heads=2, n_layers=1, d_ff=32, n_estimators=30, max_depth=3)


@pytest.fixture(scope="module")
def samples():
    windows, returns = PVAFeatureEngineer(PVAFeatureConfig(sequence_length=16)).sequences(trending())
    return [
        (windows[rows], returns[rows])
        for rows in (slice(0, 3000), slice(3100, 6000), slice(6100, 7500), slice(7600, 9000))
    ]


@pytest.fixture(scope="module")
def model(samples):
    model = PVAModel(TINY)
    assert len(model.fit_encoder(*samples[0], *samples[2], epochs=2, batch_size=64, learning_rate=3e-3)) == 2
    assert model.fit_xgboost(*samples[1], *samples[2])["direction_accuracy"] > 0.7
    return model


def test_predictions_are_right_as_often_as_their_confidence_says(model, samples):
    windows, returns = samples[3]
    predictions = model.predict(windows)
    accuracy = np.mean([one.direction * move > 0 for one, move in zip(predictions, returns, strict=True)])
    assert accuracy > 0.7
    assert np.mean([one.confidence for one in predictions]) == pytest.approx(accuracy, abs=0.06)
    first = predictions[0]
    assert first.encoder_features.shape == (32,)
    assert (first.expected_return, first.signal_strength) == (
        first.direction * first.magnitude,
        abs(first.direction) * first.confidence,
    )
    assert 0.3 < np.mean([one.magnitude for one in predictions]) / np.abs(returns).mean() < 3


def test_batches_of_any_size_agree(model, samples):
    one, *others = (
        [p.direction for p in model.predict(samples[3][0][:1100], size)] for size in (1, 256, 1024)
    )
    assert np.allclose(others, one, atol=1e-6)


def test_reconstruction_can_train_the_encoder_instead(samples):
    history = PVAModel(TINY.model_copy(update={"objective": "reconstruction"})).fit_encoder(
        *samples[2], *samples[3], epochs=6, learning_rate=0.01
    )
    assert history[-1]["validation"] < 0.5 * history[0]["train"]


def test_our_forest_gives_xgboosts_own_numbers(model):
    def margins(trees, inputs):
        import xgboost

        return xgboost.Booster(model_file=bytearray(trees)).inplace_predict(inputs, predict_type="margin")

    inputs = torch.randn(500, 32, generator=torch.Generator().manual_seed(0))
    for forest, trees in zip(model.core.forests, model.core.trees.values(), strict=True):
        assert np.allclose(forest(inputs).numpy(), in_worker(margins, trees, inputs.numpy()), atol=1e-5)


def test_misuse_is_explained(model, samples):
    with pytest.raises(InputError, match="no trees yet"):
        PVAModel(TINY).predict(samples[0][0])
    with pytest.raises(InputError, match=r"\[samples, 16, 13\]"):
        model.predict(np.zeros((4, 16, 15)))
    with pytest.raises(InputError, match="NaN"):
        model.predict(np.full((4, 16, 13), np.nan))


def test_the_trainer_trains_walks_forward_saves_and_loads(model, samples):
    config = PVATrainerConfig(
        timeframe="1m",
        sequence_length=16,
        encoder_epochs=1,
        encoder_learning_rate=3e-3,
        batch_size=128,
        min_train_size=2000,
        model=TINY,
    )
    trainer = PVATrainer(config, market())
    own, metrics = trainer.train(symbol="SYNTH", start_date="2024-03-04", end_date="2024-03-09")
    assert metrics.direction_accuracy > 0.7
    results = trainer.walk_forward_train("SYNTH", n_folds=2, end_date="2024-03-09")
    assert len(results.folds) == 2
    assert results.avg_direction_accuracy > 0.7
    for version, saved in (("v1.0.0", own), ("arrays", model)):
        trainer.save_model(saved, "SYNTH", version)
        before, after = (
            [one.expected_return for one in which.predict(samples[3][0][:9])]
            for which in (saved, trainer.load_model("SYNTH", version))
        )
        assert before == after
    assert run(trainer._strategy(), market(), version="v1.0.0").metrics["direction_accuracy"] > 0.7


def test_the_strategy_learns_a_planted_edge_and_bfloat16_shares_its_model():
    exact, rough = (
        run("pva", market(), params=PVA | {"precision": kind}) for kind in ("float32", "bfloat16")
    )
    assert exact.metrics["direction_accuracy"] > 0.7
    assert exact.metrics["profit_factor"] > 2
    assert rough.description["models"]["SYNTH"]["reused"]
    assert rough.metrics["direction_accuracy"] == pytest.approx(exact.metrics["direction_accuracy"], abs=0.01)
    scores = exact.description["diagnostics"]["SYNTH"]["forecasts"]
    assert all(
        scores[name] > 0
        for name in ("magnitude_mae", "directional_return", "encoder_loss", "calibration_error")
    )


def test_torch_and_xgboost_never_share_a_process():
    Path("unguarded.py").write_text(f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from backtest import run
from backtest.strategies.pva.trees import in_worker
from tests.learning.small import PVA, market
run("pva", market(4), params=PVA)
loaded = "{{'torch', 'xgboost'}} & set(__import__('sys').modules)"
assert (eval(loaded), in_worker(eval, loaded)) == ({{"torch"}}, {{"xgboost"}})
""")
    subprocess.run([sys.executable, "unguarded.py"], check=True)
