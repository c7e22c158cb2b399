from torch import nn

from backtest import NeuralStrategy


class Own(NeuralStrategy):
    window: int = 8

    def network(self, features):
        return nn.Sequential(nn.Flatten(), nn.Linear(self.window * features, 1))
