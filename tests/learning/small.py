"""Models that train in a second or two, and a market with a strong edge for them to find."""

from functools import cache

import numpy as np
import pandas as pd
from torch import nn

from backtest import NeuralStrategy, simulate_bars

DUET = {
    "preset": "small",
    "window": 30,
    "epochs": 1,
    "epoch_size": 512,
    "validation_size": 128,
    "sequence": 20,
    "sequence_epochs": 1,
    "sequence_epoch_size": 160,
}
AMCT = DUET | {"window": 12}
REWARD = {"training": "reward", "episode": 20, "reward_epochs": 1, "reward_epoch_size": 400}
STOCKFORMER_ACTOR = AMCT | REWARD
PVA = {
    "preset": "small",
    "window": 16,
    "d_model": 16,
    "n_layers": 1,
    "epochs": 2,
    "epoch_size": 2000,
    "validation_size": 500,
    "n_estimators": 30,
    "max_depth": 3,
}
STOCKFORMER = {
    "preset": "small",
    "window": 8,
    "width": 8,
    "layers": 1,
    "epochs": 2,
    "epoch_size": 3000,
    "validation_size": 300,
    "learning_rate": 0.005,
}


def awake(network):
    """With random weights in the layers that start at zero, which would hide all that comes before them."""
    for weights in network.parameters():
        if not weights.any():
            nn.init.normal_(weights, std=0.05)
    return network


class Mine(NeuralStrategy):
    window: int = 64

    def network(self, features):
        return nn.Sequential(nn.Flatten(), nn.Linear(self.window * features, 1))


@cache
def trending(days=12):
    return simulate_bars(start="2024-03-04", end=f"2024-03-{4 + days:02}", edge=0.4, edge_bars=20)


def market(days=12):
    return {"SYNTH": trending(days)}


def stocks(persistence=0.6):
    """Each stock's return tends to repeat. One lists late, and one ends early."""
    random, days = np.random.default_rng(0), pd.bdate_range("2020-01-01", periods=900, tz="UTC")
    returns = random.normal(0, 0.01, (len(days), 10))
    for day in range(1, len(days)):
        returns[day] += persistence * returns[day - 1]
    closes = pd.DataFrame(100 * np.exp(returns.cumsum(0)), days, list("ABCDEFGHIJ")).round(2)
    bars = {}
    for name, close in closes.items():
        ends = pd.DataFrame({"open": close.shift().fillna(100), "close": close})
        bars[name] = ends.assign(high=ends.max(axis=1), low=ends.min(axis=1))
    return bars | {"I": bars["I"].iloc[760:], "J": bars["J"].iloc[:500]}
