"""Screen for leaks that cannot be recomputed: a column or position that foretells the next bars too well."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.ledger import Ledger
from backtest.broker.market import openings_of
from backtest.broker.records import Reason, Status
from backtest.data.check import PRICES
from backtest.data.clock import DAY, HOUR, Calendar, day_ends, micros
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.research.hindsight import made_from_later_prices

_BEST_SHARPE = 5.0  # before costs; no real signal does better on one symbol
_BEST_HIT_RATE = 0.8  # nor calls the direction more often, however rarely it speaks
_BEYOND_REAL, _BEYOND_CHANCE = 3.0, 5.0  # in standard errors
_HORIZONS = np.unique(
    np.r_[1:25, 30, 36, 48, 60, 72, 96, 120, 240, 288, 1440, np.geomspace(27, 9000, 40)].astype(int)
)
_LOOKBACKS = np.unique(np.r_[60, np.geomspace(1, 1000, 28)].astype(int))
_MODEL_OVER_RULE = 2.5  # how much more of a trend a model may find than a plain rule does
_MOST_CALLS, _MOST_ROWS, _MOST_SYMBOLS = 3000, 100_000, 10  # more add time and no certainty
_QUOTED = {*PRICES, "volume", "spread", "bid", "ask"}
_ADVICE = (
    "which no real signal does, so it is taken for a leak (if you are sure of it, set `trust_data: true`)."
)


class Path(NamedTuple):
    """One symbol's bars in the test period."""

    time: Array
    known: Array  # the close before each bar
    open: Array
    close: Array
    trend: Array  # the sum, before each bar and after the last, of the moves that past prices foretell
    period_ends: dict[str, Array]  # for each bar, the row that follows its hour, its day and so on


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
            views = [(paths[symbol], values) for symbol, values in reading.items()]
            held = [(path, np.sign(np.nan_to_num(values))) for path, values in views]
            calls = [Calls(path, np.flatnonzero(sides), sides[sides != 0]) for path, sides in held]
            if (
                feat := _calls_too_well(calls, years, (1, -1))
                or _earns_too_well(held, years, (1, -1))
                or _hindsight(views)
            ):
                return f"The column {name} {feat}, {_ADVICE}"
    books = [_positions(ledger, stage, symbol, path) for symbol, path in paths.items()]
    held, calls = [(entries.path, volumes) for volumes, entries in books], [entries for _, entries in books]
    sides = [(path, np.sign(volumes - volumes.mean())) for path, volumes in held]
    feat = _calls_too_well(calls, years) or _earns_too_well(held, years) or _hindsight(sides, signs=True)
    return feat and f"The strategy {feat}, {_ADVICE}"


def _calls_too_well(calls: Sequence[Calls], years: float, signs: tuple[int, ...] = (1,)) -> str | None:
    """This shows a leak however rarely it is used. A column may be read with either of `signs`."""
    found = [
        (rate, span)
        for span, rate, count in _hit_rates(calls, signs)
        if _surprise(rate, 0.5, count) > _BEYOND_CHANCE
        # What the best real signal would get right, were its whole edge in these calls.
        and _surprise(rate, min(0.5 + 0.4 * _BEST_SHARPE * (years / count) ** 0.5, _BEST_HIT_RATE), count)
        > _BEYOND_REAL
    ]
    rate, span = max(found, key=lambda one: one[0], default=(0, None))
    return span and f"calls the direction of {span} right {rate:.0%} of the time"


def _earns_too_well(
    held: Sequence[tuple[Path, Array]], years: float, signs: tuple[int, ...] = (1,)
) -> str | None:
    """`held` is a signed size for each bar."""
    for (path, sizes), sign in product(held, signs):
        rows = np.flatnonzero(sizes)
        gains = _gains(path, path.open, rows, sign * sizes[rows], rows + 1)
        score = gains.sum() / (np.sqrt(gains @ gains) or 1)
        if score > max(_BEST_SHARPE * years**0.5 + _BEYOND_REAL, _BEYOND_CHANCE):
            return f"foretells the next bar with a Sharpe ratio of {score / years**0.5:.0f} before costs"
    return None


def _hindsight(views: Sequence[tuple[Path, Array]], signs: bool = False) -> str | None:
    """In a trend, later prices also echo the earlier ones that a causal value was made from."""
    suspects = [(path, values) for path, values in views if not path.trend.any() and values.any()]
    if any(made_from_later_prices(values, path.known, signs) for path, values in suspects[:_MOST_SYMBOLS]):
        return "follows later prices almost exactly"
    return None


def _hit_rates(calls: Sequence[Calls], signs: tuple[int, ...]) -> Iterator[tuple[str, float, int]]:
    """For each span of time, the share of calls that were right, and how many were independent."""
    step = sum(len(one.rows) for one in calls) // _MOST_CALLS + 1
    calls = [Calls(path, rows[::step], sides[::step]) for path, rows, sides in calls]
    longest = max((one.path for one in calls), key=lambda path: len(path.time))
    places = longest.time.searchsorted(np.concatenate([path.time[rows] for path, rows, _ in calls]))
    spans = [
        (
            "the next bar" if bars == 1 else f"the next {bars:,} bars",
            [np.minimum(rows + bars, len(path.time)) for path, rows, _ in calls],
            bars,
        )
        for bars in _HORIZONS[: _HORIZONS.searchsorted(len(longest.time) // 12)].tolist()
    ]
    spans += [
        (
            f"the rest of the {period}",
            [path.period_ends[period][rows] for path, rows, _ in calls],
            len(ends) // (np.count_nonzero(np.diff(ends)) + 1),
        )
        for period, ends in longest.period_ends.items()
    ]
    for (span, ends, length), sign in product(spans, signs):
        gains = np.concatenate(
            [
                _gains(path, path.known, rows, sign * sides, own)
                for (path, rows, sides), own in zip(calls, ends, strict=True)
            ]
        )
        # Calls close in time share one outcome, even across symbols, so those of half a span count as one.
        _, together = np.unique(places[gains != 0] // -(-length // 2), return_inverse=True)
        rates = np.bincount(together, gains[gains != 0] > 0) / np.bincount(together)
        if len(rates):
            yield span, float(rates.mean()), len(rates)


def _gains(path: Path, starts: Array, rows: Array, sizes: Array, ends: Array) -> Array:
    """What `sizes` earn from the prices `starts` of `rows` until `ends`, beyond what past prices foretell."""
    foretold = np.maximum(sizes * (path.trend[ends] - path.trend[rows]), 0)
    return sizes * (path.close[ends - 1] - starts[rows]) - foretold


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
    times, known = micros(bars.index)[first:], np.append(opens[0], closes)[first:-1]
    return Path(times, known, opens[first:], closes[first:], trend, _period_ends(times, stage.calendar))


def _period_ends(times: Array, calendar: Calendar) -> dict[str, Array]:
    """Where `resample(...).last()` would look, from the bar before."""
    decided = np.append(times[0], times[:-1])
    days = decided // DAY
    periods = {
        "hour": decided // HOUR,
        "four hours": decided // (4 * HOUR),
        "day": days,
        "trading day": day_ends(calendar, times).ends.searchsorted(decided, "right"),
        "week": (days + 3) // 7,
        "month": days.astype("datetime64[D]").astype("datetime64[M]").view(np.int64),
    }
    periods["quarter"] = periods["month"] // 3
    ends = {name: period.searchsorted(period, "right") - 1 for name, period in periods.items()}
    return {name: np.maximum(rows, 1) for name, rows in ends.items()}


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
    """For each extra column, the ways to read it as a view, as each bar of each traded symbol opens."""
    readings: dict[str, list[dict[str, Array]]] = {}
    for symbol in stage.symbols:
        first = stage.first_row(symbol)
        for name, values, closes in _extra_columns(stage, symbol):
            ways = [values, values - closes, np.diff(values, prepend=np.nan)]
            ways += [way - pd.Series(way[first:]).median() for way in ways[:2]]
            for way, reading in zip(ways, readings.setdefault(name, [{} for _ in ways]), strict=True):
                reading[symbol] = np.append(np.nan, way[first:-1])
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
