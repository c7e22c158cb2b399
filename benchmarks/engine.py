"""Our three interfaces beside the fastest peers, each case in a process of its own.

python -m benchmarks.engine EURUSD_M1.parquet [--peers PYTHON]
"""

import argparse
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

from backtest import Signals, Strategy, run, sweep
from benchmarks.timing import best_time, peak_megabytes
from benchmarks.workload import GRID, PAIRS, STOP, TARGET, load

RIVALS = {
    "signals": ["vectorbt_rust", "vectorbt_numba", "raptorbt_single"],
    "sweep": ["raptorbt_sweep"],
    "on_bar": ["backtesting_on_bar"],
}


def our_cases(bars, above, entries, exits):
    lots, market = 0.1 * above, {"EURUSD": bars}

    class Vectorised(Strategy):
        stop: int = STOP
        target: int = TARGET

        def signals(self, bars):
            return Signals(lots=lots, sl_points=self.stop, tp_points=self.target)

    class Stepping(Strategy):
        def prepare(self, bars):
            return {"entries": entries, "exits": exits}

        def on_bar(self, ctx):
            if ctx.bars.entries[-1]:
                ctx.buy(0.1, sl_points=STOP, tp_points=TARGET)
            elif ctx.bars.exits[-1]:
                ctx.close_all()

    def single(strategy):
        result = run(strategy, market, check=False)
        assert len(result.equity) == len(bars) and result.metrics["profit_factor"]
        return len(result.trades)

    return {
        "signals": lambda: single(Vectorised),
        "sweep": lambda: int(sweep(Vectorised, market, grid=GRID, check=False)["trades"].sum()),
        "on_bar": lambda: single(Stepping),
    }


def peers_python(given):
    folder = Path(".venv-peers")
    python = given or folder / ("Scripts/python" if os.name == "nt" else "bin/python")
    if not given and not folder.exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-qr", Path(__file__).with_name("peers.txt")], check=True
        )
    return python


def in_process(*command):
    offline = os.environ | {"RAPTORBT_NO_VERSION_CHECK": "1", "TQDM_DISABLE": "1"}
    return json.loads(
        subprocess.run(command, env=offline, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )


def compare(path, python):
    bars = len(load(path)[0])
    for case, rivals in RIVALS.items():
        figures = {name: in_process(python, "-m", "benchmarks.peers", name, path) for name in rivals}
        fastest = min(one["seconds"] for one in figures.values())
        figures[f"ours: {case}"] = ours = in_process(
            sys.executable, "-m", "benchmarks.engine", path, "--case", case
        )
        for name, one in figures.items():
            rate = bars * (len(PAIRS) if case == "sweep" else 1) / one["seconds"] / 1e6
            print(f"{name:20}{rate:9.2f} million bars/s{one['trades']:9,} trades{one['megabytes']:7,.0f} MB")
        print(f"{'':20}{fastest / ours['seconds']:9.1f}x the fastest peer\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars")
    parser.add_argument("--peers", help="a Python that has benchmarks/peers.txt; by default one is set up")
    parser.add_argument("--case", choices=RIVALS, help="time only our side of this case")
    options = parser.parse_args()
    if options.case:
        seconds, trades = best_time(our_cases(*load(options.bars))[options.case])
        print(json.dumps({"seconds": seconds, "trades": trades, "megabytes": peak_megabytes()}))
    else:
        compare(options.bars, peers_python(options.peers))
