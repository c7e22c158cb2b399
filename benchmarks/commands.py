"""Each command as a user types it, in a new workspace: time from start to exit, and peak memory. Linux only.

python -m benchmarks.commands BARS_FOLDER
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = """--help
init
new Mine
run strategies/cross.yaml --out reports/cross
run strategies/breakout.yaml --out reports/breakout
compare reports/cross reports/breakout
sweep strategies/cross.yaml
walk-forward strategies/cross.yaml
data inspect EURUSD
data import EURUSD
train strategies/duet.yaml
run strategies/duet.yaml
predict strategies/duet.yaml
export strategies/duet.yaml
train strategies/pva.yaml
run strategies/pva.yaml
predict strategies/pva.yaml
export strategies/pva.yaml"""


def measure(arguments, workspace, bars):
    started, environment = time.perf_counter(), os.environ | {"BACKTEST_DATA": str(bars)}
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "backtest", *arguments]
        process = subprocess.Popen(command, cwd=workspace, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - started, usage.ru_maxrss / 1e3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=lambda name: Path(name).resolve(), help="it holds EURUSD_M1.parquet")
    bars = parser.parse_args().bars
    print("| Command | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as workspace:
        for line in COMMANDS.splitlines():
            words = [str(bars / "EURUSD_M1.parquet") if word == "EURUSD" else word for word in line.split()]
            seconds, peak = measure(words, workspace, bars)
            print(f"| `{line}` | {seconds:.1f} s | {peak:,.0f} MB |", flush=True)
