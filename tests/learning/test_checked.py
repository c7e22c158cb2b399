"""A model reads many windows in one batch, and must keep them apart."""

import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from torch import nn

from backtest import EstimatorStrategy, InputError, NeuralStrategy, run


class Centred(nn.Module):
    def forward(self, windows):
        return windows - windows.mean(0)


class AlwaysDropout(nn.Module):
    def forward(self, windows):
        return nn.functional.dropout(windows, 0.5, training=True)


def attention(**options):
    return nn.TransformerEncoderLayer(4, 1, 8, **options)


def run_with(layer, bars):
    class Net(NeuralStrategy):
        window: int = 4
        epochs: int = 1
        epoch_size: int = 512

        def network(self, features):
            return nn.Sequential(nn.Linear(features, 4), layer(), nn.Flatten(), nn.Linear(16, 1))

    return run(Net, {"SYNTH": bars.iloc[:3000]})


@pytest.mark.parametrize("layer", [attention, Centred, lambda: nn.BatchNorm1d(4, track_running_stats=False)])
def test_a_network_that_mixes_its_batch_is_refused(fortnight, layer):
    with pytest.raises(InputError, match=r"Look-ahead in Net\.network.*batch_first"):
        run_with(layer, fortnight)


@pytest.mark.parametrize(
    "layer", [lambda: attention(batch_first=True), lambda: nn.BatchNorm1d(4), AlwaysDropout]
)
def test_one_that_keeps_its_windows_apart_runs(fortnight, layer):
    assert len(run_with(layer, fortnight).predictions) > 500


@pytest.mark.parametrize("centred", [True, False])
def test_an_estimator_may_smooth_its_predictions_only_backwards(fortnight, centred):
    class Smoothing(Ridge):
        def predict(self, rows):
            return pd.Series(super().predict(rows)).rolling(9, 1, center=centred).mean().to_numpy()

    class Smoothed(EstimatorStrategy):
        def estimator(self):
            return Smoothing()

    if centred:
        with pytest.raises(InputError, match=r"Look-ahead in Smoothed\.estimator"):
            run(Smoothed, {"SYNTH": fortnight})
    else:
        assert len(run(Smoothed, {"SYNTH": fortnight}).predictions) > 500
