"""Screen for leaks that cannot be recomputed: a column or position that foretells the next bars too well."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.ledger import Ledger
from backtest.broker.market import openings_of
from backtest.broker.records import Reason, Status
from backtest.data.check import PRICES
from backtest.data.clock import DAY, micros
from backtest.engine.stage import Stage
from backtest.jit import Array

_BEST_SHARPE = 6.0  # before costs; no real signal does better on one symbol
_BEST_HIT_RATE = 0.8  # nor calls the direction more often, however rarely it speaks
_BEYOND_REAL, _BEYOND_CHANCE = 3.0, 5.0  # in standard errors
_HORIZONS = np.unique(
    np.r_[1:25, 30, 36, 48, 60, 72, 96, 120, 240, 288, 1440, np.geomspace(27, 9000, 40)].astype(int)
)
_LOOKBACKS = np.unique(np.r_[60, np.geomspace(1, 1000, 28)].astype(int))
_MODEL_OVER_RULE = 2.5  # how much more of a trend a model may find than a plain rule does
_MOST_CALLS, _MOST_ROWS = 3000, 100_000  # more add time and no certainty
_QUOTED = {*PRICES, "volume", "spread", "bid", "ask"}
_ADVICE = (
    "which no real signal does, so it is taken for a leak (if you are sure of it, set `trust_data: true`)."
)


class Path(NamedTuple):
    """One symbol's bars in the test period."""

    time: Array
    open: Array
    close: Array
    trend: Array  # the sum, before each bar and after the last, of the moves that past prices foretell


class Calls(NamedTuple):
    """Views on the direction, each taken as the bar in `rows` opens."""

    path: Path
    rows: Array
    sides: Array


def suspected_leak(ledger: Ledger, stage: Stage) -> str | None:
    """A sentence that names what seems to know the future, if anything does."""
    paths = {symbol: _path(stage, symbol) for symbol in stage.symbols}
    years = (stage.market.time[-1] - stage.market.time[0] + stage.timeframe) / (365.25 * DAY)
    for name, readings in _column_readings(stage).items():
        for reading in readings:
            for sign in (1, -1):
                held = [(paths[symbol], sign * sides) for symbol, sides in reading.items()]
                calls = [Calls(path, np.flatnonzero(sides), sides[sides != 0]) for path, sides in held]
                if feat := _foresight(held, calls, years):
                    return f"The column {name} {feat}, {_ADVICE}"
    books = [_positions(ledger, stage, symbol, path) for symbol, path in paths.items()]
    held, calls = [(entries.path, lots) for lots, entries in books], [entries for _, entries in books]
    feat = _foresight(held, calls, years)
    return feat and f"The strategy {feat}, {_ADVICE}"


def _foresight(held: Sequence[tuple[Path, Array]], calls: Sequence[Calls], years: float) -> str | None:
    """`held` is a signed size for each bar. It shows a leak that is used often, and `calls` one that is rare."""
    real = _BEST_SHARPE * years**0.5
    found = [
        (rate, horizon)
        for horizon, rate, count in _hit_rates(calls)
        if _surprise(rate, 0.5, count) > _BEYOND_CHANCE
        and _surprise(rate, min(0.5 + 0.4 * real / count**0.5, _BEST_HIT_RATE), count) > _BEYOND_REAL
    ]
    if found:
        rate, horizon = max(found, key=lambda one: (one[0], -one[1]))
        span = "bar" if horizon == 1 else f"{horizon:,} bars"
        return f"calls the direction of the next {span} right {rate:.0%} of the time"
    for path, sizes in held:
        rows = np.flatnonzero(sizes)
        gains = _gains(path, rows, sizes[rows], 1)
        score = gains.sum() / (np.sqrt(gains @ gains) or 1)
        if score > max(real + _BEYOND_REAL, _BEYOND_CHANCE):
            return f"foretells the next bar with a Sharpe ratio of {score / years**0.5:.0f} before costs"
    return None


def _hit_rates(calls: Sequence[Calls]) -> Iterator[tuple[int, float, int]]:
    """For each horizon, the share of calls that were right, and how many were independent."""
    step = sum(len(one.rows) for one in calls) // _MOST_CALLS + 1
    calls = [Calls(path, rows[::step], sides[::step]) for path, rows, sides in calls]
    clock = max((one.path.time for one in calls), key=len)
    places = clock.searchsorted(np.concatenate([path.time[rows] for path, rows, _ in calls]))
    for horizon in _HORIZONS[: _HORIZONS.searchsorted(len(clock) // 15)].tolist():
        gains = np.concatenate([_gains(*one, horizon) for one in calls])
        # Calls that overlap in time share one outcome, even across symbols, so each stretch counts once.
        _, stretch = np.unique(places[gains != 0] // horizon, return_inverse=True)
        rates = np.bincount(stretch, gains[gains != 0] > 0) / np.bincount(stretch)
        if len(rates):
            yield horizon, float(rates.mean()), len(rates)


def _gains(path: Path, rows: Array, sizes: Array, horizon: int) -> Array:
    """What `sizes` earn over `horizon` bars from the opens of `rows`, beyond what past prices foretell."""
    ends = np.minimum(rows + horizon, len(path.time))
    foretold = np.maximum(sizes * (path.trend[ends] - path.trend[rows]), 0)
    return sizes * (path.close[ends - 1] - path.open[rows]) - foretold


def _surprise(rate: float, expected: float, count: int) -> float:
    """By how many standard errors a hit rate exceeds the one expected, from the likelihood ratio."""
    if rate <= expected:
        return 0.0
    misses = (1 - rate) * np.log((1 - rate) / (1 - expected)) if rate < 1 else 0.0
    return float(np.sqrt(max(2 * count * (rate * np.log(rate / expected) + misses), 0)))


def _path(stage: Stage, symbol: str) -> Path:
    bars, first = stage.bars[symbol], stage.first_row(symbol)
    opens, closes = bars["open"].to_numpy(), bars["close"].to_numpy()
    trend = np.append(0, _trend(closes, closes - opens, first).cumsum())
    return Path(micros(bars.index)[first:], opens[first:], closes[first:], trend)


def _trend(closes: Array, moves: Array, first: int) -> Array:
    """Of each move from `first`, what the best plain rule of momentum or reversal foretells, such as SYNTH's edge."""

    def rule(rows: Array, lookback: int) -> Array:
        return np.sign(closes[np.maximum(rows - 1, 0)] - closes[np.maximum(rows - 1 - lookback, 0)])

    rows = np.arange(first, len(closes))
    sample = rows[:: len(rows) // _MOST_ROWS + 1]
    ups = np.sign(moves[sample])
    agreements = np.array([rule(sample, lookback) @ ups for lookback in _LOOKBACKS])
    best, moved = np.abs(agreements).argmax(), np.count_nonzero(ups)
    if abs(agreements[best]) <= 3 * moved**0.5:
        return np.zeros(len(rows))
    usual = pd.Series(np.abs(moves)).ewm(span=60).mean().to_numpy()[rows - (rows > 0)]
    return _MODEL_OVER_RULE * agreements[best] / moved * rule(rows, _LOOKBACKS[best]) * usual


def _positions(ledger: Ledger, stage: Stage, symbol: str, path: Path) -> tuple[Array, Calls]:
    """The volume held as each bar opens, and the entries. What the price triggers counts from the next bar."""
    number, orders, deals = stage.symbols.index(symbol), ledger.logs.orders, ledger.logs.deals
    orders, deals = orders[orders["symbol"] == number], deals[deals["symbol"] == number]
    pending = ((orders["limit"] > 0) | (orders["stop"] > 0)) & (orders["status"] == Status.DONE)
    triggered = (deals["reason"] != Reason.SIGNAL) | np.isin(deals["bar"], orders["settled"][pending])
    rows = openings_of(stage.market, number)[:-1].searchsorted(deals["bar"] + triggered)
    volumes = deals["volume"] * deals["side"] * np.where(deals["exit"], -1, 1)
    held = np.bincount(rows, volumes, len(path.time) + 1).cumsum()[:-1]
    entries = ~deals["exit"] & (rows < len(held))
    return held, Calls(path, rows[entries], deals["side"][entries].astype(float))


def _column_readings(stage: Stage) -> dict[str, list[dict[str, Array]]]:
    """For each extra column, the ways to read it as a side for each bar of each traded symbol."""
    readings: dict[str, list[dict[str, Array]]] = {}
    for symbol in stage.symbols:
        first = stage.first_row(symbol)
        for name, values, closes in _extra_columns(stage, symbol):
            ways = [values, values - closes, np.diff(values, prepend=np.nan)]
            ways += [way - pd.Series(way[first:]).median() for way in ways[:2]]
            for way, reading in zip(ways, readings.setdefault(name, [{} for _ in ways]), strict=True):
                reading[symbol] = np.append(0, np.sign(np.nan_to_num(way[first:-1])))
    return readings


def _extra_columns(stage: Stage, symbol: str) -> Iterator[tuple[str, Array, Array]]:
    """The symbol's and those of context symbols, as known at its closes, each with its own bars' close."""
    for other, given in stage.finest.items():
        names = [name for name in given.select_dtypes(["number", "bool"]) if name not in _QUOTED]
        if not names or (other != symbol and other in stage.symbols):
            continue
        bars, closed = stage.closed_bars(symbol, micros(stage.bars[symbol].index), other, None)
        for name in names:
            column, closes = (bars[one].to_numpy(np.float64, na_value=np.nan) for one in (name, "close"))
            values = np.where((closed > 0) & np.isfinite(column[closed - 1]), column[closed - 1], np.nan)
            yield f"'{name}'" if other == symbol else f"'{name}' of {other}", values, closes[closed - 1]
