"""The work that every engine is given: the SMA 20/60 cross on a year of M1, with a stop and a target."""

import itertools

import pandas as pd

POINT, STOP, TARGET = 1e-5, 100, 200
GRID = {"stop": range(50, 550, 50), "target": range(100, 1100, 100)}
SPLIT = {
    "train": {"start": "2024-01-01", "end": "2025-01-01"},
    "test": {"start": "2025-01-01", "end": "2025-03-01"},
}
FREE = {"spread": 0, "commission": 0, "slippage": 0, "swap_long": 0, "swap_short": 0}
PAIRS = list(itertools.product(*GRID.values()))


def load(path):
    bars = pd.read_parquet(path).set_index("time").loc["2024"].astype(float)
    above = bars["close"].rolling(20).mean() > bars["close"].rolling(60).mean()
    before = above.shift(fill_value=False)
    return bars, above.to_numpy(), (above & ~before).to_numpy(), (~above & before).to_numpy()
