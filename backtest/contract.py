"""What every network must satisfy. Call `check_network` from your own tests."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from backtest.api.fitting import wanted_models
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.data.synth import SYMBOL, simulate_bars
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.strategy import params_of, with_params
from backtest.errors import InputError
from backtest.learning.actor.account_features import ACCOUNT_SIZE
from backtest.learning.actor.strategy import ActorStrategy
from backtest.learning.model import Fit
from backtest.learning.neural.model import TorchForecaster, TorchModel
from backtest.learning.neural.strategy import NeuralStrategy
from backtest.learning.storage.reuse import train_or_reuse
from backtest.learning.trader import traders_of

_BRIEFLY = {
    "ensemble": 1,
    "epochs": 1,
    "epoch_size": 64,
    "validation_size": 32,
    "sequence_epochs": 1,
    "sequence_epoch_size": 64,
    "reward_epochs": 1,
    "reward_epoch_size": 240,
}
_ROWS = 24


def check_network(
    strategy: NeuralStrategy | type[NeuralStrategy] | str,
    bars: Mapping[str, pd.DataFrame] | None = None,
    **sections: Any,
) -> None:
    """Train for a moment, on simulated bars unless given others, and raise AssertionError at the first breach.

    No output depends on a later bar. The batch does not change results. Every parameter gets a gradient.
    Saving and loading changes nothing. No tensor is made on the wrong device.
    """
    instance, job = make_job(strategy, sections | {"device": "cpu"})
    used = params_of(instance).keys() - (
        instance.idle_params() if isinstance(instance, TorchForecaster) else ()
    )
    instance = with_params(instance, {name: size for name, size in _BRIEFLY.items() if name in used})
    backtest = Backtest(job, instance, load_job_bars(job, bars or {SYMBOL: simulate_bars(end="2024-01-04")}))
    assert isinstance(instance, TorchForecaster) and backtest.training, (
        "The strategy should extend NeuralStrategy."
    )
    with TemporaryDirectory() as workspace:
        runtime = Runtime(device="cpu", seed=job.seed, models=Path(workspace))
        wanted = wanted_models(instance, backtest.dataset.traded, runtime)[0]
        trader = traders_of(wanted.pipeline, train_or_reuse(wanted, backtest.training))[0]
    model, metadata = cast(TorchModel, trader.trained.model), trader.trained.metadata
    parameters = model.network.named_parameters()  # the trainer leaves the last batch's gradients in place
    if idle := [name for name, weights in parameters if weights.requires_grad and weights.grad is None]:
        raise AssertionError(f"These parameters get no gradient: {', '.join(idle)}.")
    features, rows = trader.predictions(backtest.training, replace(runtime, check=False)).inputs
    rows = rows[-_ROWS:]

    def predict(features: Any = features, rows: Any = rows) -> Any:
        return model.predict(features, rows, Progress())

    expected, altered = predict(), features.copy()
    altered[rows[_ROWS // 2] :] = altered[rows[_ROWS // 2] :][::-1].copy()
    _same(predict(altered)[: _ROWS // 2], expected[: _ROWS // 2], "An output depends on a later bar.")
    _same(
        np.concatenate([predict(rows=rows[row : row + 1]) for row in range(_ROWS)]),
        expected,
        "The batch size changes results.",
    )
    if isinstance(instance, ActorStrategy):
        _check_steps(model.network, torch.from_numpy(expected)[None])
    # One row, because a batch may be shared among threads, which do not inherit the default device.
    _check_devices(model.network, lambda: predict(rows=rows[:1]), predict(rows=rows[:1]))
    files, model = model.files(), cast(TorchModel, wanted.build(len(metadata.features), job.seed + 1))
    model.restore(files, Fit(metadata.learned, metadata.constants))
    _same(
        predict(), expected, "Saving and loading changes results: keep all state in parameters and buffers."
    )


def _same(found: Any, expected: Any, breach: str) -> None:
    if not np.allclose(found, expected, rtol=0, atol=1e-4 * np.abs(np.asarray(expected)).max()):
        raise AssertionError(breach)


def _check_steps(network: Any, latents: Tensor) -> None:
    """A whole sequence must give what its first half gives alone."""
    account = torch.linspace(-1, 1, _ROWS * ACCOUNT_SIZE).view(1, _ROWS, ACCOUNT_SIZE)

    def actions(length: int) -> Any:
        scanned, _ = network.scan(latents[:, :length], latents.new_zeros(1, network.scan_size))
        return (
            network.act(scanned, account[:, :length], latents.new_zeros(1, network.act_size))[0]
            .detach()
            .numpy()
        )

    _same(actions(_ROWS)[:, : _ROWS // 2], actions(_ROWS // 2), "An action depends on a later bar.")
    _check_devices(network, lambda: actions(_ROWS), actions(_ROWS))


def _check_devices(network: torch.nn.Module, compute: Callable[[], Any], expected: Any) -> None:
    """With the default device elsewhere, a tensor that is made without naming one lands there, and cannot be used."""
    for module in network.modules():
        if loose := [
            name
            for name, value in vars(module).items()
            if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter)
        ]:
            raise AssertionError(
                f"{type(module).__name__}.{loose[0]} would stay on the wrong device: make it a buffer."
            )
    try:
        with torch.device("meta"):
            found = compute()
    except (InputError, RuntimeError, TypeError) as error:
        raise AssertionError(f"A tensor is made on the wrong device: {error}") from error
    _same(found, expected, "A tensor is made on the wrong device.")
