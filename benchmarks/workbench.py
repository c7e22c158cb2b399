"""What sharing a model, averaging seeds and `importance` give on simulated bars.

python -m benchmarks.workbench
"""

import contextlib
import tempfile

import numpy as np
from torch import nn

from backtest import NeuralStrategy, run, simulate_bars

SEEDS = range(100, 110)


class Linear(NeuralStrategy):
    window: int = 32
    epochs: int = 4
    batch_size: int = 64
    learning_rate: float = 3e-3

    def network(self, features):
        return nn.Sequential(nn.Flatten(), nn.Linear(self.window * features, 1))


class OneInTen(Linear):
    window: int = 2

    def features(self, bars):
        noise = np.random.default_rng(0).normal(size=(len(bars), 9))
        return {f"noise_{n}": noise[:, n] for n in range(9)} | {"trend": bars.close.pct_change(20)}


def market(seed, days, edge=0.15):
    return simulate_bars(start="2024-03-04", end=f"2024-03-{4 + days:02}", edge=edge, edge_bars=20, seed=seed)


def shared():
    def skill(seed, shared):
        bars = {
            name: market(3 * seed + n, 12, edge=0.05) for n, name in enumerate(("EURUSD", "GBPUSD", "AUDUSD"))
        }
        return run(Linear(shared=shared), bars, test={"start": "2024-03-06"}).metrics["rank_ic"]

    one, three = (np.array([skill(seed, shared) for seed in SEEDS]) for shared in (True, False))
    print(
        f"Rank IC: {one.mean():.3f} shared and {three.mean():.3f} apart; {sum(one > three)} wins of {len(one)}"
    )


def ensemble():
    bars = {"SYNTH": market(0, 5)}
    for size in (1, 5):
        runs = [run(Linear(ensemble=size), bars, seed=seed) for seed in SEEDS]
        scores, ics = [one.predictions["score"] for one in runs], [one.metrics["rank_ic"] for one in runs]
        spread = f"{1e4 * np.std(scores, 0).mean():.3f} bp in a forecast and {np.std(ics):.4f} in the rank IC"
        print(f"Ensemble of {size}: rank IC {np.mean(ics):.3f}; seeds deviate by {spread}")


def importance():
    found = [run(OneInTen, {"SYNTH": market(seed, 19)}).importance() for seed in SEEDS]
    trend, noise = [one["trend"] for one in found], [one.drop("trend").max() for one in found]
    first = f"first in {sum(one.index[0] == 'trend' for one in found)} of {len(found)}"
    print(f"The informative feature is {first}, with {np.mean(trend):.3f}; the next has {np.mean(noise):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        shared()
        ensemble()
        importance()
