"""Sweeps: their speed and memory, the probability of overfitting, a shared network, and a cluster.

python -m benchmarks.sweeps large|memory|overfitting|network|cluster    (real bars are found as for a run file)
"""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from backtest import Signals, Strategy, optimise, run, simulate_bars, sweep
from backtest.api.loading import find_strategy
from backtest.data.sources import Data, load_dataset
from backtest.processes import WorkerProcess
from benchmarks.timing import best_time, peak_megabytes
from benchmarks.workload import FREE, SPLIT

EXAMPLES = Path(__file__).resolve().parents[1] / "strategies"
Cross, Breakout = (find_strategy(name, EXAMPLES) for name in ("cross.py:Cross", "breakout.py:Breakout"))


def large(bars):
    close = bars["EURUSD"]["close"]
    lots = 0.1 * (close.rolling(20).mean() > close.rolling(60).mean()).to_numpy()

    class Precomputed(Strategy):
        stop: int = 100
        target: int = 200

        def signals(self, bars):
            return Signals(lots=lots[: len(bars)], sl_points=self.stop, tp_points=self.target)

    run(Precomputed, bars, check=False)
    grid, started = {"stop": range(50, 550, 5), "target": range(100, 1100, 10)}, time.perf_counter()
    result = optimise(Precomputed, bars, sweep={"grid": grid}, check=False, **SPLIT)
    seconds, summary = time.perf_counter() - started, result.description["sweep"]
    rate = summary["trials"] * summary["chosen_on"]["bars"] / seconds / 1e6
    print(
        f"{summary['trials']:,} trials in {seconds:.1f} s: {rate:.0f} million bars/s, {peak_megabytes():.0f} MB"
    )


def memory(_):
    """The slope of peak memory between two sizes of sweep, each in a process of its own."""
    small, large = 5_000, 25_000
    peak_of_sweep("optimise", 100)  # compiling would set a higher peak
    for way in ("sweep", "optimise"):
        peaks = []
        for count in (small, large):
            with contextlib.closing(WorkerProcess()) as process:
                peaks.append(process.call(peak_of_sweep, way, count))
        each = (peaks[1] - peaks[0]) / (large - small)
        million = peaks[1] + each * (1e6 - large)
        print(f"{way}: {peaks[0]:.0f} MB, then {peaks[1]:.0f} MB; {each * 1e6:.0f} bytes a trial")
        print(f"  so a million trials take {million:,.0f} MB")


def peak_of_sweep(way, count):
    bars = {"SYNTH": simulate_bars(end="2024-01-27").iloc[::240]}
    entries = np.arange(len(bars["SYNTH"])) % 3 == 0

    class Tiny(Strategy):
        stop: int = 100
        target: int = 200

        def signals(self, bars):
            return Signals(entries=entries[: len(bars)], lots=0.1, sl_points=self.stop, tp_points=self.target)

    grid = {"stop": range(50, 150), "target": range(100, 100 + count // 100)}
    if way == "sweep":
        sweep(Tiny, bars, grid=grid, check=False)
    else:
        optimise(Tiny, bars, sweep={"grid": grid, "min_trades": 1}, check=False)
    return peak_megabytes()


def overfitting(_):
    grid = {"fast": [5, 10, 20, 40], "slow": [60, 120, 240, 480], "stop": [100, 400]}

    def probability(costs, **market):
        bars = {"SYNTH": simulate_bars(end="2024-06-01", **market)}
        result = optimise(
            Cross, bars, sweep={"grid": grid}, costs=costs, account={"deposit": 1e6}, check=False
        )
        return result.description["sweep"]["overfitting_probability"]

    for name, costs in (("without costs", FREE), ("with costs", {})):
        walks = [probability(costs, random_walk=True, seed=seed) for seed in range(20)]
        print(f"20 random walks {name}: mean {np.mean(walks):.2f}, from {min(walks):.2f} to {max(walks):.2f}")
    print(f"The planted edge without costs: {probability(FREE, edge=0.15):.2f}")


def network(bars):
    """The model is the shipped size, and is trained only briefly."""
    options = {"params": {"preset": "small", "epochs": 1}, "data": {"timeframe": "M5"}, **SPLIT}
    grid = {"threshold": np.linspace(0, 2, 10), "hold": range(3, 33, 3)}
    single = best_time(lambda: run("pva", bars, **options), 0, 2)[0]
    swept = best_time(lambda: sweep("pva", bars, grid=grid, **options), 0, 2)[0]
    plan = {"grid": grid, "min_trades": 1}
    chosen = best_time(lambda: optimise("pva", bars, sweep=plan, **options), 0, 2)[0]
    print(f"One test of a stored PVA: {single:.2f} s. 100 rule settings: {swept / single:.2f} times that.")
    print(
        f"Choosing among them on validation bars, and then testing the winner: {chosen / single:.2f} times."
    )


def cluster(bars):
    from distributed import LocalCluster

    def timed(address, count):
        started, plan = time.perf_counter(), {"grid": {"lookback": range(20, 20 + count)}}
        trials = optimise(Breakout, bars, sweep=plan, scheduler=address, check=False, **SPLIT).trials
        return time.perf_counter() - started, trials

    outcomes = []
    for workers in (1, 2):
        with LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local:
            timed(local.scheduler_address, 4)  # each worker loads the compiled broker
            outcomes.append(timed(local.scheduler_address, 100))
    (one, alone), (two, shared) = outcomes
    print(f"100 on_bar trials: one worker {one:.1f} s, two {two:.1f} s, {one / two:.2f}x")
    print(f"The results are identical: {alone.equals(shared)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, memory, overfitting, network, cluster)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    bars = None if part in (memory, overfitting) else load_dataset(Data(symbols=["EURUSD"])).bars
    os.environ["PYTHONPATH"] = str(EXAMPLES.parent)
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        part(bars)
