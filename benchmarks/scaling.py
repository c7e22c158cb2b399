"""Does the cost grow only as the work does? Each interface on simulated bars, warm, without the look-ahead check.

python -m benchmarks.scaling
"""

import numpy as np

from backtest import Signals, Strategy, run, simulate_bars
from benchmarks.timing import best_time

BARS = simulate_bars(start="2015-01-01", end="2025-01-01")
SECTIONS = {"check": False, "account": {"deposit": 1e7}}


class Vectorised(Strategy):
    period: int

    def signals(self, bars):
        lots = np.resize(np.repeat([0.1, 0], self.period // 2), len(bars))
        return Signals(lots=lots, sl_points=100, tp_points=200)


class Stepping(Strategy):
    period: int

    def on_bar(self, ctx):
        if ctx.index % self.period == 0:
            ctx.buy(0.1, sl_points=100, tp_points=200, max_bars=self.period // 2)


if __name__ == "__main__":
    for strategy in (Vectorised, Stepping):
        for years, period in ((1, 100), (10, 100), (1, 10), (1, 2)):
            bars = {"SYNTH": BARS.iloc[: years * 372_000]}
            seconds, trades = best_time(lambda: run(strategy(period=period), bars, **SECTIONS).trades, 1, 1)  # noqa: B023
            print(
                f"{strategy.__name__:11}{len(bars['SYNTH']):10,} bars{len(trades):9,} trades{1e3 * seconds:9,.0f} ms"
            )
