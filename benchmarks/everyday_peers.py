"""The peers' side of `benchmarks.everyday`. It runs in their own environment."""

import json
import sys
import warnings

import numpy as np
import pandas as pd

from benchmarks import everyday_rules as rules
from benchmarks.everyday_rules import DEPOSIT, above

STOPS = 1e-3, 2e-3


def edges(wanted):
    wanted = np.asarray(wanted, bool)
    before = np.zeros_like(wanted)
    before[1:] = wanted[:-1]
    return wanted & ~before, before & ~wanted


def vectorbt(bars, wanted, stops=STOPS):
    """`bars` has a column or a table for each price. Orders fill at the next open."""
    import vectorbt as vbt

    entries, exits = (np.roll(side, 1, 0) for side in edges(wanted))
    prices = {name: np.asarray(bars[name]) for name in ("open", "high", "low", "close")}
    several = {"group_by": True, "cash_sharing": True} if entries.ndim > 1 else {}
    levels = {"sl_stop": stops[0], "tp_stop": stops[1], "stop_entry_price": "fillprice"} if stops else {}
    terms = {"price": prices["open"], "size": 1e3, "size_type": "value", "init_cash": DEPOSIT, "freq": "1min"}
    portfolio = vbt.Portfolio.from_signals(
        **prices, entries=entries, exits=exits, **levels, **terms, **several, engine="rust"
    )
    portfolio.value(), portfolio.trades.profit_factor()
    return len(portfolio.trades.records)


def _raptorbt_inputs(bars, stops):
    import raptorbt

    config = raptorbt.BacktestConfig(initial_capital=DEPOSIT, fees=0, fill_timing="next_bar_open")
    if stops:
        config.set_fixed_stop(stops[0])
        config.set_fixed_target(stops[1])
    return (
        bars.index.as_unit("ns").asi8,
        *(np.ascontiguousarray(bars[name]) for name in rules.OHLCV),
    ), config


def raptorbt(bars, wanted, stops=STOPS):
    from raptorbt import run_single_backtest

    columns, config = _raptorbt_inputs(bars, stops)
    result = run_single_backtest(*columns, *edges(wanted), config=config)
    result.equity_curve(), result.metrics.profit_factor
    return len(result.trades())


def cross(folder, engine, rows=slice(None)):
    bars = rules.year_of(folder).iloc[rows]
    return lambda turn: engine(bars, above(bars.close, 20, 60 + turn))


def small(folder, engine):
    return cross(folder, engine, slice(100_000, 102_500))


def sweep(folder, _):
    from raptorbt import BatchSingleItem, batch_single_backtest

    bars = rules.year_of(folder)

    def work(turn):
        (columns, config), (fast, slow) = _raptorbt_inputs(bars, STOPS), rules.grid(turn).values()
        means = {length: bars.close.rolling(length).mean().to_numpy() for length in {*fast, *slow}}
        items = [
            BatchSingleItem(f"{f} {s}", *edges(means[f] > means[s]), config=config)
            for f in fast
            for s in slow
        ]
        return sum(result.metrics.total_trades for _, result in batch_single_backtest(*columns, items))

    return work


def timeframes(folder, engine):
    bars = rules.year_of(folder)

    def work(turn):
        trend = rules.rising(rules.coarser(bars, "1h")).shift(freq="59min")
        return engine(
            bars,
            above(bars.close, 20, 60 + turn) & trend.reindex(bars.index, method="ffill", fill_value=False),
        )

    return work


def _several(frames, engine, decide, stops):
    """raptorbt trades each symbol on an account of its own."""
    if engine is raptorbt:
        return sum(engine(bars, decide(bars.close), stops) for bars in frames.values())
    panel = pd.concat(frames, axis=1, sort=True).swaplevel(axis=1).ffill()
    return engine(panel, decide(panel["close"]), stops)


def symbols(folder, engine):
    frames = rules.pairs(folder)
    return lambda turn: _several(frames, engine, lambda close: above(close, 20, 60 + turn), STOPS)


def stocks(folder, engine):
    frames = rules.stocks(folder)
    return lambda turn: _several(frames, engine, lambda close: rules.dipped(close, 20 + turn), None)


def estimator(folder, engine):
    from sklearn.linear_model import Ridge

    minutes = rules.year_of(folder)

    def work(turn):
        bars = rules.coarser(minutes, "5min")
        features, move = rules.lags(bars.close, 10), np.log(bars.close).diff(12).shift(-12)
        scaled = ((features - features[:"2024-08"].mean()) / features[:"2024-08"].std()).fillna(0)
        model = Ridge(1 + turn).fit(scaled[:"2024-08"], move[:"2024-08"])
        forecast = model.predict(scaled["2024-09":])
        return engine(bars["2024-09":], forecast > np.quantile(forecast, 0.9), None)

    return work


def channel(folder, _):
    from backtesting import Backtest, Strategy

    class Channel(Strategy):
        def init(self):
            self.top = self.I(lambda: self.data.High.s.rolling(60).max())
            self.bottom = self.I(lambda: self.data.Low.s.rolling(30).min())

        def next(self):
            if self.position:
                for trade in self.trades:
                    if (stop := self.bottom[-1] - 3e-4) > trade.sl + 1e-5:
                        trade.sl = stop
            elif self.data.Close[-1] > self.top[-2]:
                self.buy(size=10_000, sl=self.bottom[-1] - 3e-4)

    bars = rules.year_of(folder).rename(columns=str.capitalize)
    return lambda turn: len(Backtest(bars.iloc[turn:], Channel, cash=DEPOSIT).run()["_trades"])


def pending(folder, _):
    from backtesting import Backtest, Strategy

    class Straddle(Strategy):
        def init(self):
            pass

        def next(self):
            for order in self.orders:
                if not order.is_contingent:
                    order.cancel()
            if not self.position:
                top, bottom = self.data.High[-20:].max() + 5e-4, self.data.Low[-20:].min() - 5e-4
                self.buy(size=10_000, stop=top, sl=top - 13e-4, tp=top + 26e-4)
                self.sell(size=10_000, stop=bottom, sl=bottom + 13e-4, tp=bottom - 26e-4)

    bars = rules.coarser(rules.year_of(folder), "5min").rename(columns=str.capitalize)
    return lambda turn: len(Backtest(bars.iloc[turn:], Straddle, cash=DEPOSIT).run()["_trades"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, case, engine = sys.argv[1:]
    print(json.dumps(rules.fastest(globals()[case](folder, globals().get(engine)))))
