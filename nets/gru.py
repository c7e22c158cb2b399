from torch import nn

from backtest import NeuralStrategy


class GruNet(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.gru = nn.GRU(features, hidden, batch_first=True)
        self.head = nn.Linear(hidden, 1)

    def forward(self, windows):  # [batch, window, features] -> [batch, 1]
        return self.head(self.gru(windows)[0][:, -1])


class Gru(NeuralStrategy):
    """Forecasts the return over the next `horizon` bars, and trades when that beats the cost."""

    window: int = 32
    hidden: int = 32

    def network(self, features):
        return GruNet(features, self.hidden)
