"""Bars minus the ticks that they were made from, in points a trade, for eight families of orders.

python -m benchmarks.fills [--market eurusd gold] [--moves gaussian fat jumps] [--ticks 30] [--minutes 1] [--seed 0]

The ticks are a martingale, so no order has an edge, and whatever bars add is a profit that is not there.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.costs import Costs
from backtest.broker.records import Kind, new_instructions
from backtest.broker.terms import Account, Terms
from backtest.data.clock import MINUTE, stamps
from backtest.data.instruments import Instrument
from backtest.engine.stage import Stage

MARKETS = {
    "eurusd": (1e-5, 1.1, 8.0),
    "gold": (0.01, 2400.0, 80.0),
}  # point, price, points of deviation a minute
MOVES = ("gaussian", "fat", "jumps")
START = pd.Timestamp("2024-01-01").value // 1000


class Family(NamedTuple):
    """Distances are in deviations of one bar."""

    bars: int  # after which all is closed, and the orders are placed anew
    sl: float = 0
    tp: float = 0
    trail: float = 0
    stops: tuple[float, ...] = ()
    limits: tuple[float, ...] = ()


FAMILIES = {
    "tight stop-loss": Family(3, sl=0.7),
    "trailing stop": Family(6, trail=1.5),
    "wide bracket": Family(60, sl=5, tp=5),
    "near stop entry": Family(1, stops=(1,)),
    "far stop entry": Family(1, stops=(3.5,)),
    "limit entry": Family(2, limits=(1,)),
    "take-profit": Family(3, tp=0.7),
    "grid": Family(12, tp=1.5, stops=(1.5, 3), limits=(1.5, 3)),
}


def martingale(moves, deviation, ticks, minutes, rng):
    """Points from the start, with `ticks` a minute. Jumps come every four hours, of ten minutes' deviations."""
    count = ticks * minutes
    steps = rng.standard_t(3, count) / 3**0.5 if moves == "fat" else rng.standard_normal(count)
    steps *= deviation / ticks**0.5
    if moves == "jumps":
        jumps = rng.integers(count, size=minutes // 240)
        steps[jumps] += rng.normal(0, 10 * deviation, len(jumps))
    return np.rint(steps.cumsum())


def stages(market, moves, ticks, minutes, bars, seed, slippage=None):
    """One market as bars of `minutes`, and as ticks."""
    point, price, deviation = MARKETS[market]
    walk = martingale(moves, deviation, ticks, minutes * bars, np.random.default_rng(seed))
    bids = price + point * (walk - walk.min())
    times, rows = START + np.arange(len(bids)) * MINUTE // ticks, bids.reshape(bars, -1)
    prices = {"open": rows[:, 0], "high": rows.max(axis=1), "low": rows.min(axis=1), "close": rows[:, -1]}
    frames = (
        pd.DataFrame(prices, stamps(times[:: rows.shape[1]])),
        pd.DataFrame(dict.fromkeys([*prices, "bid", "ask"], bids) | {"spread": 0.0}, stamps(times)),
    )
    instrument = Instrument(currency="USD", calendar="crypto", point=point, contract=1 / point, spread=0)
    terms = Terms({"X": instrument}, Account(deposit=1e11), Costs(slippage=slippage))
    return [Stage({"X": frame.assign(volume=0.0)}, ["X"], START, minutes * MINUTE, terms) for frame in frames]


def instructions(family, stage, deviation):
    """Each round starts flat. Market orders change sides from round to round; pending ones go on both."""
    rows = np.arange(0, len(stage.bars["X"]) - family.bars - 1, family.bars)
    opens, closes = stage.fill_bars("X", rows), stage.fill_bars("X", rows + family.bars)
    last = np.rint(stage.bars["X"]["close"].to_numpy()[rows] / stage.instruments["X"].point)
    exits = {f"{name}_points": round(deviation * getattr(family, name)) for name in ("sl", "tp", "trail")}
    entries = [
        {"lots": side, kind: last + side * way * round(deviation * distance), "expires": closes}
        for kind, way, distances in (("stop", 1, family.stops), ("limit", -1, family.limits))
        for distance, side in itertools.product(distances, (1, -1))
    ] or [{"lots": (-1) ** np.arange(len(rows))}]
    sent = np.concatenate(
        [
            new_instructions(len(rows), bar=closes, kind=Kind.TARGET),
            *(new_instructions(len(rows), bar=opens, kind=Kind.OPEN, **entry, **exits) for entry in entries),
        ],
        dtype=new_instructions(0).dtype,
    )
    return sent[np.argsort(sent["bar"], kind="stable")], opens


def kindness(family, on_bars, on_ticks):
    """Bars minus ticks in points a trade, and its standard error, from rounds that are paired."""
    deviation = on_bars.bars["X"]["close"].diff().std() / on_bars.instruments["X"].point
    profits = []
    for stage in (on_ticks, on_bars):
        sent, opens = instructions(family, stage, deviation)
        ledger = stage.finish(stage.open_book(whole_curve=False), sent)
        deals = ledger.logs.deals
        rounds = opens.searchsorted(deals["bar"][deals["ticket"][deals["exit"]]], "right") - 1
        profits.append(np.bincount(rounds, ledger.profits, len(opens)))
    gaps = (profits[1] - profits[0]) * len(opens) / max(len(ledger.profits), 1)
    return gaps.mean(), gaps.std() / len(gaps) ** 0.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--market", nargs="+", choices=MARKETS, default=list(MARKETS))
    parser.add_argument("--moves", nargs="+", choices=MOVES, default=MOVES)
    parser.add_argument("--ticks", type=int, default=30, help="a minute")
    parser.add_argument("--minutes", type=int, default=1, help="in a bar")
    parser.add_argument("--size", type=int, default=6_000_000, help="ticks in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slippage", type=int, help="flat, in place of the model")
    options = parser.parse_args()
    count, table, kinder = options.size // (options.ticks * options.minutes), {}, []
    for market, moves in itertools.product(options.market, options.moves):
        pair = stages(market, moves, options.ticks, options.minutes, count, options.seed, options.slippage)
        found = {name: kindness(family, *pair) for name, family in FAMILIES.items()}
        table[f"{market}, {moves}"] = {
            name: f"{gap:+.2f} ({error:.2f})" for name, (gap, error) in found.items()
        }
        kinder += [f"{market}, {moves}: {name}" for name, (gap, error) in found.items() if gap > 3 * error]
    print(f"Bars minus ticks in points a trade, with its standard error\n{pd.DataFrame(table).to_string()}")
    if kinder:
        raise SystemExit(f"Kinder than ticks by over three standard errors: {'; '.join(kinder)}")
