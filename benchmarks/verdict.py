"""How often the verdict is favourable with no edge, and how often with a real one.

python -m benchmarks.verdict [TESTS [FIRST_SEED [FAMILY ...]]]

Every test has its own market and its own empty workspace. The markets are martingales unless an edge is planted.
"""

import sys
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from backtest import Signals, Strategy, run, sweep

FREE = {"spread": 0, "commission": 0, "slippage": 0, "swap_long": 0, "swap_short": 0}
POINT = 1e-5
NEWS = (8, 30)  # New York


def martingale(seed: int, days: int = 42, minutes: int = 5, news: float = 0, ticks: int = 20) -> pd.DataFrame:
    """EURUSD-like bars with fat tails. Each morning's news is one fair jump, whose deviation is `news` points."""
    random = np.random.default_rng([seed, 1])
    opens = pd.bdate_range("2024-01-08", periods=days).to_numpy() - np.timedelta64(7, "h")
    local = pd.DatetimeIndex((opens[:, None] + np.arange(0, 1440, minutes).astype("timedelta64[m]")).ravel())
    steps = random.standard_t(5, (len(local), ticks)) * 10 * (0.6 * minutes / ticks) ** 0.5
    at_news = (local.hour == NEWS[0]) & (local.minute == NEWS[1])
    steps[at_news, 1] += news * random.standard_normal(at_news.sum())
    path = np.append(0, steps.cumsum()).round() * POINT + 1.1
    inside = np.column_stack([path[:-1:ticks], path[1:].reshape(-1, ticks)])
    prices = {"open": inside[:, 0], "high": inside.max(1), "low": inside.min(1), "close": inside[:, -1]}
    return pd.DataFrame(prices, local.tz_localize("America/New_York").tz_convert("UTC")).round(5)


def coins(seed: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 2]).choice([-1, 1], count)


class Coin(Strategy):
    """Enters on the toss of a coin, and leaves after `hold` bars or at a level."""

    seed: int = 0
    every: int = 12
    hold: int = 11
    stop: int = 0
    target: int = 0

    def signals(self, bars):
        entries = coins(self.seed, len(bars)) * (np.arange(len(bars)) % self.every == 0)
        return Signals(
            entries=entries, lots=0.1, max_bars=self.hold, sl_points=self.stop, tp_points=self.target
        )


class Grid(Strategy):
    """Adds at every `step` against it, and closes all once the average entry is `target` in profit."""

    step: int = 100
    target: int = 30
    growth: float = 2

    def on_bar(self, ctx):
        if not ctx.positions:
            self.side = -getattr(self, "side", 1)
            self.sizes, self.prices = [], []
        elif self.side * (ctx.close - np.average(self.prices, weights=self.sizes)) >= self.target * POINT:
            return ctx.close_all()
        elif self.side * (self.prices[-1] - ctx.close) < self.step * POINT:
            return None
        self.sizes.append(round(0.01 * self.growth ** len(self.sizes), 2))
        self.prices.append(ctx.close)
        return (ctx.buy if self.side > 0 else ctx.sell)(self.sizes[-1])


class HedgedGrid(Strategy):
    """Buys and sells at every `step`, and closes each only at a profit of one step."""

    step: int = 80

    def on_bar(self, ctx):
        if abs(ctx.close - getattr(self, "level", 0)) >= self.step * POINT:
            self.level = ctx.close
            ctx.buy(0.01, tp_points=self.step)
            ctx.sell(0.01, tp_points=self.step)


class Martingale(Strategy):
    """One bracket at a time, larger after each loss."""

    bracket: int = 100
    growth: float = 2

    def on_bar(self, ctx):
        if ctx.positions:
            return
        self.losses = self.losses + 1 if ctx.balance < getattr(self, "before", 0) else 0
        self.before = ctx.balance
        lots = min(round(0.01 * self.growth ** min(self.losses, 12), 2), 5)
        (ctx.buy if ctx.index % 2 else ctx.sell)(lots, sl_points=self.bracket, tp_points=self.bracket)


class Straddle(Strategy):
    """Stop orders either side of the price just before the news, closed a bar later."""

    away: int = 30

    def prepare(self, bars):
        closes = bars.index.tz_convert("America/New_York") + pd.Timedelta(minutes=5)
        return {"due": (closes.hour == NEWS[0]) & (closes.minute == NEWS[1])}

    def on_bar(self, ctx):
        for order in ctx.orders:
            order.cancel()
        if ctx.positions:
            ctx.close_all()
        if ctx.bars.due[-1]:
            ctx.buy(0.1, stop=ctx.close + self.away * POINT)
            ctx.sell(0.1, stop=ctx.close - self.away * POINT)


def one(strategy: Strategy, seed: int, costs: dict, **market) -> bool:
    if isinstance(strategy, Coin):
        strategy = Coin(**vars(strategy) | {"seed": seed})
    return favourable(strategy, martingale(seed, **market), costs)


def favourable(strategy: Strategy, bars: pd.DataFrame, costs: dict, **sections) -> bool:
    # A verdict that would be favourable gets its look-ahead check all the same.
    result = run(strategy, {"EURUSD": bars}, costs=costs, check=False, **sections)
    return result.metrics["net_profit"] > 0 and result.luck()["verdict"]["favourable"]


def best_of_100(how: str, seed: int, costs: dict) -> bool:
    bars, seeds = martingale(seed, minutes=60, ticks=4), range(100 * seed, 100 * seed + 100)
    coin, options = partial(Coin, every=4, hold=3), {"costs": costs, "check": False}
    if how == "runs":
        sharpes = [run(coin(seed=own), {"EURUSD": bars}, **options).metrics["sharpe"] for own in seeds]
    else:
        sharpes = sweep(coin(), {"EURUSD": bars}, grid={"seed": seeds}, workers=1, **options)["sharpe"]
    test = {"start": bars.index[24]} if how == "shifted" else {}
    return favourable(coin(seed=seeds[int(np.argmax(sharpes))]), bars, costs, test=test)


def true_sharpe_of_2(seed: int, costs: dict) -> bool:
    """For a year, the price drifts the way that the coin fell. The drift also pays for a spread, if there is one."""
    bars = martingale(seed, days=260, minutes=60, ticks=4)
    rows, spread = np.arange(len(bars)), 0 if costs else 10
    sides = np.where(rows % 4 > 0, coins(seed, len(bars))[rows // 4 * 4], 0)  # while a position is open
    drift = sides * (2 * 10 * 60**0.5 / (260 * 18) ** 0.5 + spread / 3) * POINT
    bars = bars.add(drift.cumsum() - drift, axis=0)
    bars["close"] += drift
    bars["high"], bars["low"] = bars.max(axis=1), bars.min(axis=1)
    return favourable(Coin(seed=seed, every=4, hold=3), bars.round(5), FREE | {"spread": spread})


FAMILIES: dict[str, Callable[[int, dict], bool]] = {
    "coins": partial(one, Coin()),
    "best of 100, unsaved runs": partial(best_of_100, "runs"),
    "best of 100, a sweep": partial(best_of_100, "sweep"),
    "best of 100, rerun a day later": partial(best_of_100, "shifted"),
    "grid, doubling": partial(one, Grid(), minutes=15),
    "grid, equal sizes": partial(one, Grid(step=50, growth=1), minutes=15),
    "grid, both sides": partial(one, HedgedGrid(), minutes=15),
    "martingale, doubling": partial(one, Martingale(), minutes=15),
    "martingale, wide": partial(one, Martingale(bracket=250), minutes=15),
    "tiny take-profit, huge stop": partial(one, Coin(hold=0, target=20, stop=1000)),
    "tiny take-profit, no stop": partial(one, Coin(every=144, hold=0, target=15)),
    "news straddle": partial(one, Straddle(), news=150, days=63),
    "true Sharpe of 2 for a year": true_sharpe_of_2,
}


def count_favourable(family: Callable[[int, dict], bool], seeds: range, costs: dict) -> int:
    count = 0
    for seed in seeds:
        with TemporaryDirectory() as workspace, chdir(workspace):
            count += family(seed, costs)
    return count


def main(tests: str = "200", first: str = "0", *words: str) -> None:
    seeds = range(int(first), int(first) + int(tests))
    print(f"{'Favourable, of ' + tests:<34}{'No costs':>10}{'Costs':>10}")
    for name, family in FAMILIES.items():
        if not words or any(word in name for word in words):
            shares = [count_favourable(family, seeds, costs) / len(seeds) for costs in (FREE, {})]
            print(f"{name:<34}{shares[0]:>10.1%}{shares[1]:>10.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
