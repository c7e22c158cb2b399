"""Full-size inference beside plain eager float32 PyTorch, in batches of 256.

python -m benchmarks.forecast_speed [pva | stockformer | memory]
"""

import argparse
from copy import deepcopy
from functools import partial

import numpy as np
import torch

from backtest import simulate_bars
from backtest.engine.runtime import Progress
from backtest.learning.model import ModelSpec
from backtest.learning.neural.windows import INFERENCE_BATCH, Windows, infer
from backtest.pva import PVAConfig, PVAFeatureEngineer, PVAModel
from backtest.strategies.stockformer.strategy import Stockformer, StockformerPanel
from benchmarks.plain_forecasters import plain_pva, plain_stockformer
from benchmarks.timing import best_time, peak_megabytes


def rate(function, windows):
    with torch.no_grad():
        return len(windows) / best_time(lambda: function(windows))[0]


def pva():
    """The encoder is briefly trained and the trees fully, so that their directions mean something."""
    bars = simulate_bars(end="2024-02-01", edge=0.15)
    windows, returns = PVAFeatureEngineer().sequences(bars)
    first, second, held_out = (
        (windows[rows], returns[rows])
        for rows in (np.s_[:6000:12], np.s_[7000:22000:6], np.s_[23000:26000:12])
    )
    model = PVAModel(PVAConfig(device="cpu"))
    model.fit_encoder(*first, *held_out, epochs=1)
    model.fit_xgboost(*second, *held_out)
    batch = torch.from_numpy(model.scaler(windows[:INFERENCE_BATCH]))
    plain, directions = rate(plain_pva(model.core.network), batch), []
    print(f"PVA, plain encoder: {plain:,.0f} windows/s")
    for precision in ("float32", "bfloat16"):
        model.config = model.config.model_copy(update={"precision": precision})
        ours = rate(model.predict, windows[:INFERENCE_BATCH])
        print(f"PVA with its trees, {precision}: {ours:,.0f} windows/s, {ours / plain:.2f}x")
        directions.append([one.direction > 0 for one in model.predict(windows[27000:31000:2])])
    print(f"Directions that agree: {np.mean(np.equal(*directions)):.1%} of {len(directions[0]):,}")


def stockformer():
    for strategy, shape in ((Stockformer(), (10,)), (StockformerPanel(), (88, 11))):
        model = strategy.make_model(ModelSpec(shape, device="cpu"))
        windows, plain = torch.rand(INFERENCE_BATCH, strategy.window, *shape) * 0.9, deepcopy(model.network)
        plain_stockformer(plain)
        baseline, ours = rate(partial(model.apply, plain), windows), rate(model.accelerated(), windows)
        print(
            f"{type(strategy).__name__}: {ours:,.0f} windows/s; plain {baseline:,.0f}; {ours / baseline:.2f}x"
        )


def memory():
    """Windows of 400 over 60,000 bars would take 960 MB if they were all made at once."""
    for window, bars in ((400, 1_000), (400, 60_000)):
        windows = Windows(np.zeros((bars, 10), np.float32), window, torch.device("cpu"))
        infer(lambda batch: batch.mean(1), windows, np.arange(window, bars), Progress())
        print(f"Peak after windows of {window} over {bars:,} bars: {peak_megabytes():,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["memory", "pva", "stockformer"])
    chosen = parser.parse_args().part
    for part in (memory, pva, stockformer):
        if chosen in (None, part.__name__):
            part()
