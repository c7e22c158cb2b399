"""The variants that this workspace has tried, for the deflated Sharpe ratio.

A variant is known by its outcome. So running one again adds nothing, and editing its code adds one.
"""

import json
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backtest.broker.market import CLOSE, EVENTS, HIGH, LOW, OPEN, UNFINISHED
from backtest.engine.stage import Stage
from backtest.metrics.trading import Metrics

_FILE = Path("reports", ".variants", "tried.jsonl")
_VENDORS_DIFFER = 5e-4  # as a share of the price
_UNWRITTEN: dict[Path, list[bytes]] = defaultdict(list)  # of workspaces that cannot be written in
_LOCK = threading.Lock()


class _Tried(NamedTuple):
    """One line of the record: a run, or all the trials of a sweep."""

    first: int  # the times of the first and last bar traded
    last: int
    prices: dict[str, list[tuple[int, float]]]  # a few of each symbol's, since one name can be many markets
    outcomes: list[str]
    in_fold: bool
    strategy: str  # of a single run, from `strategy_key`


def strategy_key(name: str, params: Mapping[str, object]) -> str:
    return f"{zlib.crc32(repr((name, params)).encode(errors='replace')):x}"


def record_variants(
    stages: Iterable[Stage], outcomes: Iterable[Metrics], in_fold: bool = False, strategy: str = ""
) -> None:
    """`stages` are those that the outcomes came from: several, if a sweep varied the symbols."""
    prices, edges = {}, []
    for stage in stages:
        market = stage.market
        rows = np.arange(1, 4) * len(market.time) // 4
        sampled = market.bars[:, OPEN, rows] * market.contracts["point"][:, None]
        for symbol, own in zip(stage.listed, sampled.tolist(), strict=True):
            prices[symbol] = list(zip(market.time[rows].tolist(), own, strict=True))
        edges += [int(market.time[0]), int(market.time[-1])]
    distinct = list(dict.fromkeys(map(_outcome, outcomes)))
    line = json.dumps(_Tried(min(edges), max(edges), prices, distinct, in_fold, strategy)).encode()
    with _LOCK:
        try:
            _FILE.parent.mkdir(parents=True, exist_ok=True)
            with _FILE.open("ab", buffering=0) as record:  # in one write, so that processes do not mix lines
                record.write(b"\n" + line)
        except OSError:
            _UNWRITTEN[_FILE.absolute()].append(line)


def variants_tried(
    testing: Stage, own: Metrics, walked: bool = False, strategy: str | None = None
) -> list[float]:
    """The Sharpe ratio of each that shares a market and most of a period with this one, `own` included.

    So does the same `strategy` on other symbols, since picking the best symbol is a choice like any other.
    A walk-forward tests each fold's choice on later bars, so what folds have tried does not count against one.
    """
    outcomes = {_outcome(own)}
    for tried in _record():
        if (walked and tried.in_fold) or not _overlaps(tried, testing):
            continue
        elsewhere = tried.strategy == strategy and tried.prices.keys().isdisjoint(testing.symbols)
        if elsewhere or _shares_market(tried, testing):
            outcomes.update(tried.outcomes)
    return [float(outcome.split()[2]) for outcome in sorted(outcomes)]


def _outcome(metrics: Metrics) -> str:
    return f"{metrics['trades']:.0f} {metrics['net_profit']:.2f} {metrics['sharpe'] or 0:.4f}"


def _record() -> Iterator[_Tried]:
    lines = set(_UNWRITTEN.get(_FILE.absolute(), ()))
    with suppress(OSError):
        lines.update(_FILE.read_bytes().splitlines())
    for line in lines:
        with suppress(ValueError, TypeError):  # a line that a kill cut short
            yield _Tried(*json.loads(line))


def _overlaps(tried: _Tried, testing: Stage) -> bool:
    """For at least half of the shorter period."""
    first, last = int(testing.market.time[0]), int(testing.market.time[-1])
    shared = min(last, tried.last) - max(first, tried.first)
    return 2 * shared >= min(last - first, tried.last - tried.first)


def _shares_market(tried: _Tried, testing: Stage) -> bool:
    return any(
        all(_was_quoted(testing, number, *sample) for sample in tried.prices[symbol])
        for number, symbol in enumerate(testing.listed)
        if symbol in tried.prices
    )


def _was_quoted(testing: Stage, symbol: int, time: int, price: float) -> bool:
    """Whether the bars about `time` hold the price. Outside the period, nothing speaks against it."""
    market = testing.market
    if not market.time[0] <= time <= market.time[-1]:
        return True
    row = end = int(market.time.searchsorted(time, "right")) - 1
    while market.bars[symbol, EVENTS, end] & UNFINISHED:
        end += 1
    near = market.bars[symbol, OPEN : CLOSE + 1, row : end + 2] * market.contracts["point"][symbol]
    return bool(near[LOW].min() * (1 - _VENDORS_DIFFER) <= price <= near[HIGH].max() * (1 + _VENDORS_DIFFER))
