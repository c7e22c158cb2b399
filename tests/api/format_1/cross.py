from backtest import Signals, Strategy


class Cross(Strategy):
    """Long while the fast average is above the slow one."""

    fast: int = 20
    slow: int = 60
    stop: int = 100

    def signals(self, bars):
        above = bars.close.rolling(self.fast).mean() > bars.close.rolling(self.slow).mean()
        return Signals(lots=above * 0.1, sl_points=self.stop, tp_points=2 * self.stop)
