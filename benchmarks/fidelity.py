"""Compare the trades of a long and short strategy with backtesting.py's, one by one, without costs.

python -m benchmarks.fidelity EURUSD_M1.parquet [--peers PYTHON]
"""

import argparse

import numpy as np
import pandas as pd

from backtest import Signals, Strategy, run
from benchmarks.engine import in_process, peers_python
from benchmarks.workload import FREE, POINT, STOP, TARGET, load

COLUMNS = ["side", "entry_bar", "entry_price", "exit_bar", "exit_price"]


def our_trades(bars, entries, exits):
    side = np.where(entries, 1, np.where(exits, -1, np.nan))
    sl, tp = ((bars["close"] + side * points * POINT).round(5) for points in (-STOP, TARGET))

    class Cross(Strategy):
        def signals(self, bars):
            return Signals(lots=0.1 * side, sl=sl, tp=tp)

    result = run(Cross, {"EURUSD": bars}, costs=FREE, account={"deposit": 1e6}, check=False)
    trades = result.trades.assign(side=np.where(result.trades["side"] == "long", 1, -1))
    for end in ("entry", "exit"):
        trades[f"{end}_bar"] = bars.index.get_indexer(trades[f"{end}_time"])
    rejected = result.orders[result.orders["status"] == "invalid_stops"]
    return trades[[*COLUMNS, "exit_reason"]], set(bars.index.get_indexer(rejected["time"]))


def explain(pair, bars, rejected):
    """The rule behind a difference, checked against the bars."""
    if pair.entry_bar in rejected:
        return (
            "an order whose stop or target the open has already passed is rejected; theirs opens and closes"
        )
    if pair.exit_reason == "end" and pair.exit_price == bars["close"].iloc[-1]:
        return "the last position is closed at the last close; theirs at the last open"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars")
    parser.add_argument("--peers")
    options = parser.parse_args()
    bars, _, entries, exits = load(options.bars)
    ours, rejected = our_trades(bars, entries, exits)
    theirs = in_process(
        peers_python(options.peers), "-m", "benchmarks.peers", "backtesting_trades", options.bars
    )
    theirs = pd.DataFrame(theirs["trades"], columns=COLUMNS).astype({"side": int, "entry_bar": int})
    pairs = ours.merge(theirs, "outer", on=["side", "entry_bar"], suffixes=("", "_theirs"))
    same = np.logical_and.reduce(
        [(pairs[name] - pairs[f"{name}_theirs"]).abs() < 1e-9 for name in COLUMNS[2:]]
    )
    reasons = pd.Series(
        [explain(pair, bars, rejected) for pair in pairs[~same].itertuples()], pairs.index[~same]
    )
    print(f"Ours {len(ours):,}, theirs {len(theirs):,}, identical {same.sum():,}")
    for reason, count in reasons.value_counts().items():
        print(f"{count:5}: {reason}")
    if reasons.isna().any():
        raise SystemExit(f"Unexplained:\n{pairs[~same][reasons.isna()].to_string()}")
