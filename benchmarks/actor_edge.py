"""Does DUET, or AMCT, learn an edge that is there, and none that is not?

python -m benchmarks.actor_edge [planted | walk] [--model amct] [--seed N]
"""

import argparse
import contextlib
import tempfile
from statistics import NormalDist

import numpy as np

from backtest import Signals, Strategy, run, simulate_bars
from benchmarks.workload import FREE, SPLIT

EDGE, EDGE_BARS = 0.15, 60  # fixed before any training
PARAMS = {"duet": {}, "amct": {"preset": "small"}}  # as in their run files


class KnowsTheEdge(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1 * np.sign(bars.close - bars.close.shift(EDGE_BARS)).replace(0, np.nan))


def planted(model, seed):
    bars = {"SYNTH": simulate_bars(edge=EDGE, edge_bars=EDGE_BARS, seed=seed, end="2025-03-01")}
    rule = run(KnowsTheEdge, bars, **SPLIT).metrics
    learned = run(model, bars, params=PARAMS[model], seed=seed, **SPLIT).metrics
    share = learned["net_profit"] / rule["net_profit"]
    for name, metrics in (("The rule", rule), (model, learned)):
        print(f"{name}: {metrics['net_profit']:,.2f} after costs in {metrics['trades']} trades")
    print(f"That is {share:.0%} of what the rule earns; 50% is required.")
    return share >= 0.5


def walk(model, seed):
    bars = {"SYNTH": simulate_bars(random_walk=True, seed=seed, end="2025-03-01")}
    result = run(model, bars, params=PARAMS[model], seed=seed, costs=FREE, **SPLIT)
    # Trades overlap and their profits are skewed; days are independent and nearly normal.
    days = np.diff(result.equity["equity"].resample("D").last().dropna(), prepend=10_000)
    margin = NormalDist().inv_cdf(0.9995) * days.std(ddof=1) / np.sqrt(len(days))
    print(
        f"Random walk, no costs: {result.metrics['trades']} trades, {days.mean():+.2f} ± {margin:.2f} a day (99.9%)"
    )
    print(f"Direction accuracy: {result.metrics['direction_accuracy']:.1%}")
    return abs(days.mean()) <= margin


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", nargs="?", choices=["planted", "walk"])
    parser.add_argument("--model", choices=PARAMS, default="duet")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        passed = [
            check(options.model, options.seed)
            for check in (planted, walk)
            if options.market in (None, check.__name__)
        ]
    raise SystemExit(not all(passed))
