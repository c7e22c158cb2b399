"""Strategies that read the future must never be favourable, and those that do not must never be stopped.

python -m benchmarks.leaks [--seeds N] [--timeframe M5] [--bars N]

It uses simulated bars, or EURUSD and GBPUSD from the folder that BACKTEST_DATA names.
"""

import argparse
import os
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import talib
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import fftconvolve
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, InputError, Signals, Strategy, load_bars, run, simulate_bars
from backtest.data.clock import timeframe_length
from backtest.data.resample import resample
from backtest.research.foresight import suspected_leak
from benchmarks.workload import FREE

HOUR = pd.Timedelta(hours=1)
# Each is a view on the direction, from the bars `b` and their closes `c`.
AHEAD = [
    "c.shift(-1) - c",
    "c.shift(-12) - c",
    "c.rolling(21, center=True).mean() - c",
    "c.resample(period).transform('last') - c",
    "b.high[::-1].rolling(5).max()[::-1] + b.low[::-1].rolling(5).min()[::-1] - 2 * c",
]
OTHER_LEAKS = [
    "c.mean() - c",
    "0.5 - c.rank(pct=True)",
    "0.5 - (c - c.min()) / (c.max() - c.min())",
    "c.iloc[-1] - c",
    "np.gradient(c)",
    "np.convolve(c, np.ones(9) / 9, 'same') - c",
    "c.where(np.arange(len(c)) % 10 == 0).interpolate() - c",
    "np.polyval(np.polyfit(np.arange(len(c)), c, 3), np.arange(len(c))) - c",
    "np.fft.irfft(np.fft.rfft(c)[: len(c) // 20], len(c)) - c",
    "c.diff().groupby(b.index.day_of_week).transform('mean')",
    "(b.high - b.low).diff(-1)",
    "(move := c.shift(-3) - c) * (move.abs() > 3 * c.diff().rolling(30).std())",
]
CAUSAL = [
    "c.rolling(20).mean() - c.rolling(60).mean()",
    "c.ewm(span=5000).mean() - c",
    "c.expanding().mean() - c",
    "(np.sign(c.diff()) * b.volume).cumsum()",
    "(c - c.rolling(30).mean()) / c.rolling(30).std()",
    "c.rolling(50).skew()",
    "50 - talib.RSI(c, 14)",
    "c - c.resample(period).transform('first')",
    "c.resample(period, label='right', closed='left').last().reindex(b.index, method='ffill') - c",
    "np.r_[np.zeros(long - 1), sliding_window_view(c, long).mean(1)] - c",
    "np.r_[np.zeros(long - 1), np.convolve(c, np.ones(long) / long, 'valid')] - c",
    "fftconvolve(c, np.ones(10) / 10)[: len(c)] - c",
    "(draw := np.random.default_rng(1).random)(len(c)) - draw(len(c))",
    "np.random.default_rng().normal(size=len(c))",
    "np.random.normal(size=len(c))",
]


def view(expression, bars):
    names = {
        "b": bars,
        "c": bars.close,
        "period": "1h" if bars.index[:9].diff().min() < HOUR else "W",
        "long": 60,
    }
    libraries = {
        "np": np,
        "talib": talib,
        "fftconvolve": fftconvolve,
        "sliding_window_view": sliding_window_view,
    }
    return pd.Series(eval(expression, libraries | names), bars.index).fillna(0)


def side(expression, bars):
    return np.sign(view(expression, bars))


def filtered(sides, bars, rare=False):
    """Causal entries, less those that `sides` disagrees with."""
    entries = np.sign(bars.close.diff(3)).fillna(0)
    if rare:
        entries *= bars.close.diff().abs() >= bars.close.diff().abs().rolling(40).max()
    entries[entries * sides < 0] = 0
    return Signals(entries=entries, lots=0.1, max_bars=3)


def vectorised(signals):
    return type("Vectorised", (Strategy,), {"signals": signals})


def stepped(prepare, read):
    def on_bar(self, ctx):
        ctx.target(0.1 * np.sign(np.nan_to_num(float(read(self, ctx)))))

    return type("Stepped", (Strategy,), {"prepare": prepare, "on_bar": on_bar})


def learner(**methods):
    methods = {"estimator": lambda self: Ridge(), "horizon": 3, "threshold": 0.0} | methods
    return type("Learner", (EstimatorStrategy,), methods)


def keep(strategy, name, value):
    """Computed at the first call, as a cache is."""
    return vars(strategy).setdefault(name, value)


def decide_by_kept(expression):
    def features(self, bars):
        self.sides = side(expression, bars)
        return bars.close.pct_change()

    return learner(features=features, decide=lambda self, outputs, bars: filtered(self.sides, bars))


# Each puts an expression `e` in a strategy.
RECOMPUTED = {
    "signals": lambda e: vectorised(lambda s, b: Signals(lots=0.1 * side(e, b))),
    "prepare, returned": lambda e: stepped(lambda s, b: {"x": view(e, b)}, lambda s, ctx: ctx.bars.x[-1]),
    "features": lambda e: learner(features=lambda s, b: {"x": side(e, b), "y": b.close.pct_change()}),
    "signals, frequent entries removed": lambda e: vectorised(lambda s, b: filtered(side(e, b), b)),
    "signals, rare entries removed": lambda e: vectorised(lambda s, b: filtered(side(e, b), b, rare=True)),
    "signals, cached": lambda e: vectorised(
        lambda s, b: Signals(lots=0.1 * keep(s, "x", side(e, b))[b.index])
    ),
    "prepare, kept in a dict": lambda e: stepped(
        lambda s, b: vars(s).update(x={"x": view(e, b).to_numpy()}), lambda s, ctx: s.x["x"][ctx.index]
    ),
    "decide": lambda e: learner(decide=lambda s, outputs, b: filtered(side(e, b), b, rare=True)),
    "decide, from features": decide_by_kept,
    "other symbol, inside then": lambda e: vectorised(
        lambda s, b: filtered(s.other(b, "GBPUSD", then=lambda others: side(e, others)), b, rare=True)
    ),
    "other symbol, afterwards": lambda e: vectorised(
        lambda s, b: Signals(lots=0.1 * side(e, s.other(b, "GBPUSD").bfill()))
    ),
}
# Each also takes all the bars, and computes the expression before the run.
SCREENED = {
    "extra column": lambda e, bars: vectorised(lambda s, b: Signals(lots=0.1 * np.sign(b.extra))),
    "extra column, in on_bar": lambda e, bars: stepped(Strategy.prepare, lambda s, ctx: ctx.bars.extra[-1]),
    "outside table": lambda e, bars: vectorised(
        lambda s, b, table=side(e, bars): Signals(lots=0.1 * table[b.index])  # noqa: B008
    ),
    "outside array, entries removed": lambda e, bars: vectorised(
        lambda s, b, table=side(e, bars).to_numpy(): filtered(table, b)  # noqa: B008
    ),
}


def corpus(leaky):
    """Pairs of a form and an expression."""
    everywhere, in_some = (AHEAD, OTHER_LEAKS) if leaky else (CAUSAL, [])
    pairs = [(form, expression) for form in RECOMPUTED | SCREENED for expression in everywhere]
    return pairs + [(form, expression) for form in list(RECOMPUTED)[:4] for expression in in_some]


def outcome(form, expression, markets, judged=False):
    """`refused` by the check, `withheld` by the screen, or else `ran`; if `judged`, possibly `favourable`.

    There are no costs, which would hide a leak.
    """
    bars = markets["EURUSD"]
    strategy = RECOMPUTED[form](expression) if form in RECOMPUTED else SCREENED[form](expression, bars)
    if form.startswith("extra column"):
        markets = markets | {"EURUSD": bars.assign(extra=view(expression, bars))}
    with TemporaryDirectory() as workspace, chdir(workspace):
        try:
            result = run(
                strategy, markets, data={"symbols": ["EURUSD"]}, costs=FREE, account={"deposit": 1e6}
            )
        except InputError as error:
            if "Look-ahead" not in str(error):
                raise
            return "refused"
        if suspected_leak(result.run.ledger, result.run.testing):
            return "withheld"
        return "favourable" if judged and result.luck()["verdict"]["favourable"] else "ran"


def two_markets(seed, timeframe, length, folder=None):
    """`length` bars of each. With real bars, the seed chooses where they start."""
    size, markets = timeframe_length(timeframe), {}
    for number, symbol in enumerate(("EURUSD", "GBPUSD")):
        if folder:
            minutes = load_bars(Path(folder, f"{symbol}_M1.parquet")).iloc[seed * 20_011 :]
        else:
            end = pd.Timestamp("2024-01-05") + 1.45 * length * pd.Timedelta(size, "us")
            minutes = simulate_bars(seed=2 * seed + number, end=end.date())
        markets[symbol] = resample(minutes, size, "fx").iloc[:length]
    return markets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--timeframe", default="M5")
    parser.add_argument("--bars", type=int, default=30_000)
    options = parser.parse_args()
    counts = {"leaky": Counter(), "causal": Counter()}
    for seed in range(options.seeds):
        markets = two_markets(seed, options.timeframe, options.bars, os.environ.get("BACKTEST_DATA"))
        for group, tally in counts.items():
            for form, expression in corpus(group == "leaky"):
                tally[found := outcome(form, expression, markets, judged=group == "leaky")] += 1
                if (found in ("refused", "withheld")) != (group == "leaky"):
                    print(f"{group}, but {found}: seed {seed}, {form}: {expression}")
    for group, tally in counts.items():
        print(f"{tally.total()} {group}: {', '.join(f'{count} {found}' for found, count in tally.items())}")


if __name__ == "__main__":
    main()
