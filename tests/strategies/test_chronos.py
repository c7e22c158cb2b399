"""Each family of Chronos, with tiny random weights."""

import numpy as np
import pytest

from backtest import InputError, run
from backtest.learning.neural.device import seeded
from backtest.strategies.chronos import Chronos, release_of
from tests.learning.small import trending

chronos = pytest.importorskip("chronos")
pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
PATCHES = {"context_length": 32, "quantiles": [level / 10 for level in range(1, 10)], "use_reg_token": True}
PATCHES |= dict.fromkeys(("input_patch_size", "input_patch_stride", "output_patch_size"), 16)
PARAMS = {"model": "tiny", "window": 32, "threshold": 0, "trained_until": "2024-01-01"}


def save(family):
    if not hasattr(chronos, f"Chronos{family}Model"):
        pytest.skip("this release of chronos-forecasting lacks the family")
    model = getattr(chronos, f"Chronos{family}Model")
    config = model.config_class(**SIZES)
    config.chronos_config, config.chronos_pipeline_class = PATCHES, f"Chronos{family}Pipeline"
    with seeded(0):
        network = model(config)
        for weights in network.parameters():
            weights.data.normal_(std=0.5)
    network.save_pretrained("tiny")


def outputs(bars, strategy=Chronos, **sections):
    result = run(strategy(**PARAMS), {"SYNTH": bars}, test={"start": bars.index[0]}, **sections)
    return result.predictions.filter(like="output_").to_numpy()


@pytest.mark.parametrize("family", [2, 3])
def test_later_bars_move_no_forecast(family):
    save(family)
    bars = trending(4).head(120)
    assert np.allclose(outputs(bars)[:8], outputs(bars.head(40)), atol=3e-7)


def test_a_chronos_that_mixes_its_windows_is_refused(monkeypatch):
    save(3)
    monkeypatch.setattr("backtest.strategies.chronos._TURNED_OFF", ())
    with pytest.raises(InputError, match="Look-ahead in Chronos"):
        outputs(trending(4).head(120))


def test_it_reads_the_closes_whatever_features_are_added():
    class More(Chronos):
        def features(self, bars):
            return super().features(bars).assign(range=bars.high - bars.low)

    class Without(Chronos):
        def features(self, bars):
            return {"range": bars.high - bars.low}

    save(2)
    bars = trending(4).head(60)
    assert np.array_equal(outputs(bars, More), outputs(bars))
    with pytest.raises(InputError, match="lacks 'close'"):
        outputs(bars, Without)


def test_the_first_family_is_refused_by_name_and_as_a_folder():
    from transformers import T5Config, T5ForConditionalGeneration

    with pytest.raises(InputError, match=r"steps of 0\.73%"):
        Chronos(model="amazon/chronos-t5-tiny")
    config = T5Config(vocab_size=16, decoder_start_token_id=0, **SIZES)
    config.chronos_config = {
        "tokenizer_class": "MeanScaleUniformBins",
        "tokenizer_kwargs": {"low_limit": -15, "high_limit": 15},
        "model_type": "seq2seq",
        **{"context_length": 32, "prediction_length": 12, "n_tokens": 16, "n_special_tokens": 2},
        **{"pad_token_id": 0, "eos_token_id": 1, "use_eos_token": True},
        **{"num_samples": 2, "temperature": 1.0, "top_k": 4, "top_p": 1.0},
    }
    T5ForConditionalGeneration(config).save_pretrained("tiny")
    with pytest.raises(InputError, match=r"steps of 0\.73%"):
        outputs(trending(4).head(60))


def test_the_third_family_has_its_release_date():
    assert release_of("amazon/chronos-3-tiny") == "2026-12-06"
