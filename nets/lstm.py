import numpy as np
from scipy.special import softmax
from torch import nn

from backtest import Forecast, NeuralStrategy, Signals, triple_barrier


class LstmNet(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.lstm, self.head = nn.LSTM(features, 32, batch_first=True), nn.Linear(32, 3)

    def forward(self, windows):  # -> logits of (fall, neither, rise)
        return self.head(self.lstm(windows)[0][:, -1])


class Lstm(NeuralStrategy):
    """Learns which of two barriers the price will reach first, and uses them as its stop and target."""

    window: int = 32
    barrier: int = 150  # points

    def network(self, features):
        return LstmNet(features)

    def features(self, bars):
        return {f"return_{n}": bars.close.pct_change(n) for n in (1, 4, 16)} | {
            "range": bars.high / bars.low - 1
        }

    def labels(self, bars):
        return triple_barrier(bars, self.barrier * self.point, self.horizon)

    def loss(self, outputs, labels):
        return nn.functional.cross_entropy(outputs, labels[:, 0].long() + 1)

    def forecast(self, outputs):
        fall, _, rise = softmax(outputs, axis=1).T
        return Forecast(probability=(1 + rise - fall) / 2)

    def decide(self, outputs, bars):
        lean = self.forecast(outputs).lean
        stops = {"sl_points": self.barrier, "tp_points": self.barrier, "max_bars": self.horizon}
        return Signals(entries=np.sign(lean) * (abs(lean) > 0.1), lots=self.lots, **stops)
