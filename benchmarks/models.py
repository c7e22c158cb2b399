"""Train and test shipped run files afresh, and print a row of a table for each. Bars are found as usual.

python -m benchmarks.models duet amct recurrent:gru
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from backtest.api.run import Backtest, load_job_bars
from backtest.api.run_file import read_run_file
from backtest.engine.runtime import Progress

RUN_FILES = Path(__file__).parents[1] / "strategies"


class Stopwatch(Progress):
    """Times the first phase of training, its validation included."""

    seconds = batches = 0

    @contextmanager
    def task(self, description, total):
        started = time.perf_counter()
        yield lambda amount: None
        if description.startswith(("Training", "Encoder", "Direction")):
            self.seconds, self.batches = self.seconds + time.perf_counter() - started, self.batches + total


def measure(name):
    file, _, cell = name.partition(":")
    started = time.perf_counter()
    strategy, job = read_run_file(RUN_FILES / f"{file}.yaml", [f"params.cell={cell}"] if cell else [])
    backtest, watch = Backtest(job, strategy, load_job_bars(job)), Stopwatch()
    with tempfile.TemporaryDirectory() as models:
        backtest.runtime = replace(backtest.runtime, models=Path(models), progress=watch)
        (trader,), begun = (fitted := backtest.fit(strategy)).traders, time.perf_counter()
        fitted.trade(backtest.testing, backtest.runtime)  # features, the network, the rule and the broker
        tested = len(trader.latest.rows) / (time.perf_counter() - begun)
    cells = [
        f"{sum(weights.numel() for weights in trader.trained.model.network.parameters()):,}",
        f"{watch.batches * strategy.batch_size / watch.seconds:,.0f}",
        f"{tested:,.0f}",
        f"{time.perf_counter() - started:.0f} s",
    ]
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="a run file's name, or recurrent:CELL")
    print("| Run file | Parameters | Training, samples/s | Test, bars/s | Whole run |")
    for name in parser.parse_args().names:
        print(measure(name), flush=True)
