from backtest import Strategy


class Breakout(Strategy):
    """Buy a close above the recent highs, and leave on one below the recent lows."""

    lookback: int = 60

    def prepare(self, bars):
        return {
            "ceiling": bars.high.rolling(self.lookback).max().shift(),
            "floor": bars.low.rolling(self.lookback).min().shift(),
        }

    def on_bar(self, ctx):
        if not ctx.position and ctx.close > ctx.bars.ceiling[-1]:
            ctx.buy(lots=0.1, sl_points=200, tp_points=400)
        elif ctx.position and ctx.close < ctx.bars.floor[-1]:
            ctx.close_all()
