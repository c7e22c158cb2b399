"""How often a trade that is timed by the rollover gets the favourable verdict, on real bars.

python -m benchmarks.rollover FOLDER [--symbols EURUSD GBPUSD USDJPY XAUUSD] [--cases 100]

Each case draws a year, bars, a side, an entry, an exit and costs, and is judged in a workspace of its own.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from backtest import Signals, Strategy, load_bars, run
from backtest.data.clock import MINUTE
from backtest.data.resample import resample
from backtest.research.rollover import rollover_cause

BARS = {"M1": 1, "M15": 15, "H1": 60, "H4": 240, "D1": 1440, "D1, dates only": 1440}  # minutes
COSTS = {
    "default": lambda symbol: {},
    "raw account": lambda symbol: {"instruments": {symbol: {"spread": 2, "commission": 3.5}}},
    "free instrument": lambda symbol: {"instruments": {symbol: {"spread": 0, "calendar": "crypto"}}},
    "flat 2": lambda symbol: {"costs": {"spread": 2}},
    "flat 0": lambda symbol: {"costs": {"spread": 0, "slippage": 0}},
}


class Clock(Strategy):
    """Enters in the bar that holds `minute` of the New York day."""

    length: int = 1
    minute: int = 1020
    side: int = 1
    held: int = 1
    take: int = 0

    def signals(self, bars):
        local = bars.index.tz_convert("America/New_York")
        until = (self.minute - np.asarray(local.hour * 60 + local.minute) - self.length) % 1440
        return Signals(
            entries=self.side * (until < self.length), lots=0.1, max_bars=self.held, tp_points=self.take
        )


def draw(rng):
    name = rng.choice(list(BARS))
    side, minutes = int(rng.choice([1, -1])), rng.choice([7, 20, 60, 120, 480, 1440])
    minute = rng.choice([16 * 60, 16 * 60 + 55, 17 * 60, 17 * 60 + 5, 17 * 60 + 30, 18 * 60])
    if side < 0 and rng.random() < 0.5:  # it ends in the dip instead
        minute = (17 * 60 + 5 - minutes) % 1440
    held, take = max(int(minutes) // BARS[name], 1), int(rng.choice([0, 0, 30, 100]))
    return name, Clock(length=BARS[name], minute=int(minute), side=side, held=held, take=take)


def judge(strategy, symbol, bars, costs):
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        result = run(strategy, {symbol: bars}, check=False, **COSTS[costs](symbol))
        if result.metrics["net_profit"] <= 0:
            return "no profit"
        if rollover_cause(result.run.ledger, result.run.testing):
            return "the rollover's"
        return "favourable" if result.luck()["verdict"]["favourable"] else "luck"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--symbols", nargs="+", default=["EURUSD", "GBPUSD", "USDJPY", "XAUUSD"])
    parser.add_argument("--cases", type=int, default=100, help="for each symbol and year")
    options = parser.parse_args()
    rng, rows = np.random.default_rng(0), []
    for symbol in options.symbols:
        for year, minutes in load_bars(options.folder / f"{symbol}_M1.parquet").groupby(
            lambda time: time.year
        ):
            bars = {name: resample(minutes, length * MINUTE, "fx") for name, length in BARS.items()}
            bars["D1, dates only"].index = bars["D1"].index.ceil("D")
            for _ in range(options.cases):
                (name, strategy), costs = draw(rng), rng.choice(list(COSTS))
                outcome = judge(strategy, symbol, bars[name], costs)
                rows.append({"bars": name, "costs": costs, "outcome": outcome})
                if outcome == "favourable":
                    print(f"Favourable: {symbol} {year}, {name}, {costs}, {vars(strategy)}")
    cases = pd.DataFrame(rows)
    for column in ("bars", "costs"):
        print(pd.crosstab(cases[column], cases["outcome"], margins=True), end="\n\n")
    if (cases["outcome"] == "favourable").mean() > 0.05:
        raise SystemExit("Over 5% are favourable.")
