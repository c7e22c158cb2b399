"""Models that train in a second or two, and a market with a strong edge for them to find."""

from functools import cache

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


class Mine(NeuralStrategy):
    window: int = 64

    def network(self, features):
        return nn.Sequential(nn.Flatten(), nn.Linear(self.window * features, 1))


@cache
def trending(days=12):
    return simulate_bars(start="2024-03-04", end=f"2024-03-{4 + days:02}", edge=0.4, edge_bars=20)


def market(days=12):
    return {"SYNTH": trending(days)}
