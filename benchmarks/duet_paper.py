"""The paper's DUET on a long-horizon benchmark, under its published protocol. The defaults are ETTh1 at 96.

python -m benchmarks.duet_paper ETTh1.csv [--horizon 192 --length 336 --batch 64 --experts 4 --top-experts 2]
"""

import argparse
from dataclasses import fields

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from backtest.api.progress import ShownProgress
from backtest.learning.neural.device import choose_device
from backtest.learning.neural.trainer import Schedule, train_on_rows
from backtest.learning.neural.windows import Windows, infer
from backtest.nets.duet_paper import PaperDuet, PaperSizes


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a CSV of a date and then the channels")
    parser.add_argument(
        "--split", type=int, nargs=3, default=[8640, 2880, 2880], help="rows: train, validation, test"
    )
    settings = {
        "horizon": 96,
        "length": 512,
        "batch": 32,
        "lr": 5e-4,
        "decay": 0.5,
        "epochs": 100,
        "patience": 5,
        "seed": 2021,
        "device": "auto",
    }
    for name, default in (settings | vars(PaperSizes())).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    return parser.parse_args()


def main(options):
    values = pd.read_csv(options.file, index_col=0).to_numpy()[: sum(options.split)]
    edges, horizon, length = np.cumsum(options.split), options.horizon, options.length
    values = ((values - values[: edges[0]].mean(0)) / values[: edges[0]].std(0)).astype(np.float32)
    device = choose_device(options.device)
    windows = Windows(values, length + horizon, device)
    # A row is the end of a forecast. Inputs may reach back before its part; what is forecast may not.
    train, validation, test = (
        np.arange(start + horizon - 1, end) for start, end in zip((length, *edges), edges, strict=False)
    )

    torch.manual_seed(options.seed)
    sizes = PaperSizes(**{size.name: getattr(options, size.name) for size in fields(PaperSizes)})
    network = PaperDuet(length, horizon, values.shape[1], sizes, always_sampled=True).to(device)

    def loss(rows):
        batch = windows[rows]
        return F.l1_loss(network(batch[:, :length]), batch[:, length:])

    adam = {"clip": np.inf, "betas": (0.9, 0.999), "seed": options.seed, "averaging": np.inf}
    adam["rate"] = lambda done, _: options.decay ** max(int(done) - 1, 0)  # the published protocol's
    schedule = Schedule(
        "DUET", options.epochs, options.lr, options.patience, options.batch, progress=ShownProgress(), **adam
    )
    train_on_rows(network, loss, train, validation, schedule)

    def report(name, forecast):
        errors = infer(lambda x: forecast(x[:, :length]) - x[:, length:], windows, test, schedule.progress)
        print(
            f"{name}: MSE {errors.square().mean():.4f}, MAE {errors.abs().mean():.4f}, over {len(test)} windows"
        )

    report("Last value", lambda past: past[:, -1:])
    report("DUET", network)


if __name__ == "__main__":
    main(parse_options())
