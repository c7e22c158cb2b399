"""`weights` beside vectorbt's target-percent orders, without costs: do they agree, and which is faster?

python -m benchmarks.weights STOCKS_D1.parquet --peers PYTHON
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import best_time

DEPOSIT, STEP = 1e7, 0.01
FREE = dict.fromkeys(("spread", "commission", "slippage", "swap_long", "swap_short"), 0)


def momentum(close):
    """Long the strongest twenty, and short the weakest twenty."""
    gain = close / close.shift(60)
    return (gain.rank(axis=1, ascending=False) <= 20) * 0.035 - (gain.rank(axis=1) <= 20) * 0.01


def ours(path, rebalance):
    from backtest import Strategy, run
    from backtest.api.run import Backtest, load_job_bars, make_job
    from backtest.engine.panel import Universe

    class Momentum(Strategy):
        def weights(self, panel):
            return momentum(panel.close)

    Momentum.rebalance = rebalance
    sections = {"costs": FREE, "account": {"deposit": DEPOSIT}, "check": False}
    strategy, job = make_job(Momentum, sections)
    given = load_job_bars(make_job(Momentum, {"data": {"symbols": "all", "path": str(path)}})[1]).bars
    # In whole cents, as the broker trades them.
    bars = {name: frame[["open", "high", "low", "close"]].round(2) for name, frame in given.items()}
    test = Backtest(job, strategy, load_job_bars(job, bars))
    seconds, traded = best_time(lambda: test.fit(strategy).trade(test.testing, test.runtime))
    whole, _ = best_time(lambda: run(Momentum, bars, **sections))
    panel = Universe(test.testing).panel()
    prices = pd.concat({"open": panel.open, "close": panel.close}, axis=1)
    return seconds, whole, traded.ledger, prices


def theirs(path, rebalance):
    import vectorbt

    prices = pd.read_parquet(path)
    opens, closes, months = prices["open"], prices["close"], prices.index.month
    due = (np.diff(months, prepend=months[0]) != 0) | (rebalance == "1D")

    def work(engine):
        sizes = np.where(due[:, None], momentum(closes).shift(), np.nan)
        options = {
            "size_type": "targetpercent",
            "size_granularity": STEP,
            "call_seq": "auto",
            "engine": engine,
        }
        account = {"group_by": True, "cash_sharing": True, "init_cash": DEPOSIT, "freq": "1D"}
        portfolio = vectorbt.Portfolio.from_orders(closes, sizes, price=opens, **options, **account)
        portfolio.trades.profit_factor()
        return portfolio.value()

    seconds, equity = min(
        (best_time(lambda one=one: work(one)) for one in ("numba", "rust")), key=lambda x: x[0]
    )
    return {"seconds": seconds, "equity": equity.tolist()}


def compare(path, python):
    for rebalance in ("1M", "1D"):
        seconds, whole, ledger, prices = ours(path, rebalance)
        with tempfile.TemporaryDirectory() as folder:
            prices.to_parquet(file := Path(folder, "prices.parquet"))
            command = [python, "-m", "benchmarks.weights", file, "--as-peer", rebalance]
            peer = json.loads(
                subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]
            )
        gap = np.abs(ledger.equity["equity"].to_numpy() / peer["equity"] - 1).max()
        print(
            f"{rebalance}: {len(ledger.deals):,} deals, equity within {gap:.1e} of vectorbt's. "
            f"Ours {1e3 * seconds:.1f} ms ({1e3 * whole:.0f} ms from frames), vectorbt {1e3 * peer['seconds']:.1f} ms."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=Path)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has benchmarks/peers.txt")
    parser.add_argument("--as-peer", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.as_peer:
        print(json.dumps(theirs(given.bars, given.as_peer)))
    else:
        compare(given.bars.resolve(), given.peers)
