"""Loads that are large in one way each, on simulated bars.

python -m benchmarks.heavy [CASE ...]
"""

import contextlib
import sys
import tempfile
import time

import numpy as np
import pandas as pd

from backtest import Signals, Strategy, run, simulate_bars
from benchmarks.everyday import Cross
from benchmarks.workload import FREE

RICH = {"deposit": 1e9}


class EveryBar(Strategy):
    def signals(self, bars):
        return Signals(lots=np.where(bars.index.minute % 2, 0.1, -0.1))


class Average(Strategy):
    def signals(self, bars):
        return Signals(lots=(bars.close > bars.close.rolling(50).mean()) * 10)


class Hoarder(Strategy):
    def on_bar(self, ctx):
        if len(ctx.positions) < 2000:
            ctx.buy(0.01)


def stock(seed, days):
    close = (100 * np.exp(np.random.default_rng(seed).normal(2e-4, 0.01, len(days)).cumsum())).round(2)
    opening = np.append(close[0], close[:-1])
    prices = {"open": opening, "high": np.maximum(opening, close), "low": np.minimum(opening, close)}
    return pd.DataFrame(prices | {"close": close}, days)


def saving_stocks():
    days = pd.bdate_range("2005-01-03", "2024-12-31", tz="UTC")
    bars = {f"S{number}": stock(number, days) for number in range(500)}
    result = run(Average, bars, account=RICH, instruments={"*": {"like": "stock"}})
    return f"500 stocks over 20 years, {len(result.trades):,} trades", lambda: result.save("stocks")


def saving_trades():
    bars = simulate_bars(start="2022-01-01", end="2024-09-15")
    result = run(EveryBar, {"SYNTH": bars}, account=RICH, costs=FREE)
    return f"{len(result.trades):,} trades", lambda: result.save("trades")


def open_positions():
    bars = {"SYNTH": simulate_bars(end="2024-02-01")}
    run(Hoarder, {"SYNTH": bars["SYNTH"].iloc[:100]})
    return f"{len(bars['SYNTH']):,} bars with 2,000 open", lambda: run(Hoarder, bars, account=RICH)


CASES = {case.__name__: case for case in (saving_stocks, saving_trades, open_positions)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        run(Cross, {"SYNTH": simulate_bars(end="2024-01-05")}).save("first")
        for name in sys.argv[1:] or CASES:
            what, work = CASES[name]()
            started, used = time.perf_counter(), time.process_time()
            work()
            seconds, busy = time.perf_counter() - started, time.process_time() - used
            print(f"{name}: {what}, in {seconds:.2f} s ({busy:.2f} s of processor)", flush=True)
