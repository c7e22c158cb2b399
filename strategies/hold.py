from backtest import Signals, Strategy


class BuyAndHold(Strategy):
    lots: float = 0.1

    def signals(self, bars):
        return Signals(lots=self.lots)
