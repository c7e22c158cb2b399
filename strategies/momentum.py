from backtest import Strategy


class Momentum(Strategy):
    """Each month, hold equal shares of the stocks that rose most over a year, leaving out its last month."""

    lookback: int = 252
    skip: int = 21
    top: int = 10
    rebalance: str = "1M"

    def weights(self, panel):
        gain = panel.close.shift(self.skip) / panel.close.shift(self.lookback)
        best = gain.where(panel.close.notna()).rank(axis=1, ascending=False, method="first") <= self.top
        return best / self.top
