"""Chronos models on EURUSD M5 in 2024, and their speed beside their own pipeline's. Real bars are found as usual.

python -m benchmarks.chronos amazon/chronos-bolt-tiny amazon/chronos-2 --windows 1500
"""

import argparse
import time

import numpy as np
import torch
from chronos import BaseChronosPipeline
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import spearmanr

from backtest.data.sources import Data, load_dataset
from backtest.engine.runtime import Progress
from backtest.learning.model import ModelSpec
from backtest.strategies.chronos import LEVELS, Chronos

WINDOW, HORIZON, COMPARED = 512, 12, 256
HEADINGS = (
    "Model | Rank IC | Quantile loss, over the naive | Windows/s | Its own pipeline | Largest difference"
)


def quantile_losses(deciles, moves):
    errors = moves[:, None] - deciles
    return np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(1)


def timed(work, count):
    started, outcome = time.process_time(), work()
    return outcome, count / (time.process_time() - started)


def measure(name, closes, count):
    rows = np.linspace(WINDOW, len(closes) - HORIZON - 1, count).astype(int)
    windows, moves = (
        sliding_window_view(closes, WINDOW)[rows - WINDOW + 1],
        closes[rows + HORIZON] / closes[rows] - 1,
    )
    model = Chronos(model=name).make_model(ModelSpec((1,), device="cpu"))
    model.predict(closes[:, None], rows[:2], Progress())
    ours, speed = timed(lambda: model.predict(closes[:, None], rows, Progress()), count)

    pipeline = BaseChronosPipeline.from_pretrained(name, dtype=torch.float32)
    some = list(torch.tensor(windows[:COMPARED], dtype=torch.float32))
    pipeline.predict_quantiles(some[:2], HORIZON)
    theirs, their_speed = timed(lambda: pipeline.predict_quantiles(some, HORIZON)[0], len(some))
    theirs = np.array([one.reshape(HORIZON, -1)[-1].numpy() for one in theirs]) / windows[:COMPARED, -1:] - 1

    past = windows[:, HORIZON:] / windows[:, :-HORIZON] - 1  # the naive forecast: these moves, either way
    naive = quantile_losses(np.quantile(np.hstack([past, -past]), LEVELS, axis=1).T, moves)
    excess = (quantile_losses(ours, moves) - naive) / naive.mean()
    cells = [
        f"{spearmanr(model.forecast(ours).lean, moves).statistic:.3f} ± {1.96 / count**0.5:.3f}",
        f"{excess.mean():+.1%} ± {1.96 * excess.std() / count**0.5:.1%}",
        *(f"{one:.0f}" for one in (speed, their_speed)),
        f"{np.abs(ours[:COMPARED] - theirs).max():.0e}",
    ]
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--windows", type=int, default=1500, help="evenly spaced over the year")
    options = parser.parse_args()
    torch.set_num_threads(1)
    minutes = load_dataset(Data(symbols=["EURUSD"]), []).bars["EURUSD"].loc["2024", "close"]
    closes = minutes.resample("5min").last().dropna().to_numpy()
    print(f"| {HEADINGS} |")
    for name in options.models:
        print(measure(name, closes, options.windows), flush=True)
