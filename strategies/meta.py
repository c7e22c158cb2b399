import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from backtest import EstimatorStrategy, Labels, Signals, triple_barrier


class Meta(EstimatorStrategy):
    """Meta-labelling: a breakout proposes each trade, and a model learns which to take and how large."""

    lookback: int = 24
    barrier: int = 100  # points to the stop-loss and to the take-profit

    def side(self, bars):
        top, bottom = bars.high.rolling(self.lookback).max(), bars.low.rolling(self.lookback).min()
        return (bars.close > top.shift()) * 1.0 - (bars.close < bottom.shift())

    def features(self, bars):
        moves = {f"return_{n}": self.side(bars) * bars.close.pct_change(n) for n in (1, 4, 16, 64)}
        return moves | {"volatility": bars.close.pct_change().rolling(64).std()}

    def labels(self, bars):
        touched, end = triple_barrier(bars, self.barrier * self.point, self.horizon)
        outcome = self.side(bars) * touched  # 0 where nothing was proposed or no barrier was reached
        return Labels((outcome > 0).astype(float).where(outcome.abs() > 0), end)

    def estimator(self):
        return HistGradientBoostingClassifier(max_depth=2, max_iter=50, early_stopping=False)

    def decide(self, outputs, bars):
        edge = np.clip(5 * (2 * outputs[:, 1] - 1), 0, 1)  # the whole size at a 60% chance of winning
        stops = {"sl_points": self.barrier, "tp_points": self.barrier, "max_bars": self.horizon}
        return Signals(entries=self.side(bars) * (edge > 0.1), lots=self.lots * edge, **stops)
