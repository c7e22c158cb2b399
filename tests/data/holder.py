from backtest import Strategy


class Idle(Strategy):
    def on_bar(self, ctx):
        pass


class Hold(Strategy):
    def on_bar(self, ctx):
        if not ctx.positions:
            ctx.buy(1)
