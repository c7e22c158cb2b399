"""Does the cost grow only as the work does? Each case at one size and at ten times it, warm, on simulated bars.

python -m benchmarks.scaling [CASE ...]
"""

import argparse
import contextlib
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from backtest import Signals, Strategy, run, simulate_bars, sweep, walk_forward
from benchmarks.timing import best_time, peak_megabytes

SECTIONS = {"instruments": {"*": {"like": "stock"}}, "check": False, "account": {"deposit": 1e8}}
YEAR = 372_000


class Vectorised(Strategy):
    period: int = 100
    stop: int = 100

    def signals(self, bars):
        lots = np.tile(np.repeat([1.0, 0], self.period // 2), len(bars) // self.period + 1)[: len(bars)]
        return Signals(lots=lots, sl_points=self.stop, tp_points=200)


class Averages(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1 * (bars.close.rolling(20).mean() > bars.close.rolling(60).mean()))


class Stepping(Strategy):
    period: int = 100
    hold: int = 50

    def on_bar(self, ctx):
        if ctx.index % self.period == 0:
            ctx.buy(1, max_bars=self.hold)


class Ladder(Strategy):
    wait: int

    def on_bar(self, ctx):
        ctx.buy(0.01, limit=ctx.close - 300 * ctx.point, good_for=self.wait, max_bars=5)


class Watching(Stepping):
    def on_bar(self, ctx):
        super().on_bar(ctx)
        self.seen = ctx.equity, ctx.positions, ctx.other(timeframe="H1").close[-1:]


def minutes(count):
    return {"SYNTH": simulate_bars(start="2015-01-01", end=f"{2016 + count // YEAR}-01-01").iloc[:count]}


def ticks(count):
    bid = minutes(count)["SYNTH"]["close"].to_numpy()
    times = pd.date_range("2024-01-02", periods=count, freq="2s", tz="UTC")
    return {"SYNTH": pd.DataFrame({"bid": bid, "ask": bid + 1e-4}, times)}


def stocks(count):
    """A fiftieth of each one's bars are missing, so that no two share a clock."""
    names = [f"S{chr(65 + number // 26)}{chr(65 + number % 26)}" for number in range(count)]
    markets = (100 * simulate_bars(end="2024-02-01", seed=seed) for seed in range(count))
    return {
        name: bars.sample(frac=0.98, random_state=seed).sort_index()
        for seed, (name, bars) in enumerate(zip(names, markets, strict=True))
    }


def trading(strategy, bars, **sections):
    return lambda: run(strategy, bars, **SECTIONS | sections).trades


def reporting(bars):
    def report():
        with tempfile.TemporaryDirectory() as folder:
            return run(Vectorised, bars, **SECTIONS).save(f"{folder}/run")

    return report


def sweeping(count, bars):
    return lambda: sweep(Vectorised, bars, grid={"stop": range(50, 50 + count)}, **SECTIONS)


def walking(bars):
    return lambda: walk_forward(Vectorised, bars, **SECTIONS).trades


# What grows, its smaller size, and the work at a size.
CASES = {
    "signals": ("bars", YEAR, lambda n: trading(Vectorised, minutes(n))),
    "signals, look-ahead check": ("bars", YEAR, lambda n: trading(Averages, minutes(n), check=True)),
    "signals, an order on every bar": ("bars", YEAR // 10, lambda n: trading(Vectorised(period=2), minutes(n))),
    "signals on H1": ("M1 bars", YEAR, lambda n: trading(Vectorised(period=10), minutes(n), data={"timeframe": "H1"})),
    "signals on ticks": ("ticks", YEAR, lambda n: trading(Vectorised(period=10), ticks(n))),
    "signals, many symbols": ("symbols", 9, lambda n: trading(Vectorised, stocks(n))),
    "on_bar": ("bars", YEAR, lambda n: trading(Stepping, minutes(n))),
    "on_bar, an order on every bar": ("bars", YEAR // 10, lambda n: trading(Stepping(period=1, hold=1), minutes(n))),
    "on_bar, reading the account": ("bars", YEAR // 10, lambda n: trading(Watching, minutes(n))),
    "on_bar, many positions": ("open", 50, lambda n: trading(Stepping(period=1, hold=n), minutes(YEAR // 10))),
    "on_bar, many pending orders": ("waiting", 50, lambda n: trading(Ladder(wait=n), minutes(YEAR // 10))),
    "on_bar, many symbols": ("symbols", 9, lambda n: trading(Stepping, stocks(n))),
    "sweep": ("settings", 100, lambda n: sweeping(n, minutes(YEAR))),
    "walk_forward": ("bars", YEAR, lambda n: walking(minutes(n))),
    "run and save": ("bars", YEAR, lambda n: reporting(minutes(n))),
}  # fmt: skip


def measure(name, size):
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        return best_time(CASES[name][2](size), 0.5, 1)[0], peak_megabytes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    print("| Case | Size | Time | Ten times the size | Peak memory there |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name in parser.parse_args().cases:
            unit, size, _ = CASES[name]
            (small, _), (large, peak) = fresh.map(measure, [name] * 2, [size, 10 * size])
            times = f"{1e3 * small:,.0f} ms | {1e3 * large:,.0f} ms"
            print(f"| {name} | {size:,} {unit} | {times} | {peak:,.0f} MB |", flush=True)
