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
from backtest.data.clock import DAY, micros
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.research.grouping import by_symbol
from backtest.research.hindsight import known_too_early, made_from_later_prices
from backtest.research.picking import foreseen_span
from backtest.research.price_path import PricePath, period_starts, price_path

_BEST_SHARPE = 5.0  # before costs; no real signal does better on one symbol
_BEST_HIT_RATE = 0.8  # nor calls the direction more often, however rarely it speaks
_BEYOND_REAL, _BEYOND_CHANCE = 3.0, 5.0  # in standard errors
_HORIZONS = np.union1d(np.r_[1:25, 30, 48, 60, 120, 240, 288, 1440], np.geomspace(27, 9000, 40).astype(int))
_MOST_CALLS, _MOST_SYMBOLS = 3000, 10  # more add time and no certainty
_QUOTED = {*PRICES, "volume", "spread", "bid", "ask", "trade_price"}
_ADVICE = (
    "which no real signal does, so it is taken for a leak (if you are sure of it, set `trust_data: true`)."
)

Views = Sequence[tuple[PricePath, Array]]  # for each symbol, a signed number as each of its bars opens


class Calls(NamedTuple):
    """Views on the direction, each taken as the bar in `rows` opens."""

    path: PricePath
    rows: Array
    sides: Array


def suspected_leak(ledger: Ledger, stage: Stage) -> str | None:
    """A sentence that names what seems to know the future, if anything does."""
    if stage.members:  # each by itself, since the honest ones would dilute a leak
        leaks = ((name, suspected_leak(ledger, member)) for name, member in stage.members.items())
        return next((f"In {name}: {leak[0].lower()}{leak[1:]}" for name, leak in leaks if leak), None)
    paths = {symbol: price_path(stage, symbol) for symbol in stage.symbols}
    years = (stage.market.time[-1] - stage.market.time[0] + stage.timeframe) / (365.25 * DAY)
    periods = period_starts(stage)
    for name, views in _column_views(stage, paths):
        sides = [(path, np.sign(np.nan_to_num(values))) for path, values in views]
        calls = _every_call(sides)
        feat = _calls_too_well(calls, periods, years, (1, -1)) or _earns_too_well(sides, years, (1, -1))
        feat = feat or _has_hindsight(views, signs=False) or _knows_the_middle(calls, periods, years, (1, -1))
        if feat:
            return f"The column {name} {feat}, {_ADVICE}"
    if found := _period_figure(stage, periods):
        return f"The column {found} before that is over, {_ADVICE}"
    logs, count = ledger.logs, len(stage.market.bars)
    orders, deals = by_symbol(logs.orders, count), by_symbol(logs.deals, count)
    books = [
        _positions(orders[at], deals[at], stage, at, paths[symbol]) for symbol, at in stage.numbers.items()
    ]
    held, calls = [(entries.path, volumes) for volumes, entries in books], [entries for _, entries in books]
    sides = [(path, np.sign(volumes - volumes.mean())) for path, volumes in held]
    feat = _calls_too_well(calls, periods, years, (1,)) or _earns_too_well(held, years, (1,))
    feat = feat or _has_hindsight(sides, signs=True)
    feat = feat or _knows_the_middle(_every_call(held), periods, years, (1,))
    if not feat and (bars := foreseen_span(held, _HORIZONS)):
        feat = f"picks the symbols that do best over {_next(bars)}"
    return feat and f"The strategy {feat}, {_ADVICE}"


def _calls_too_well(
    calls: Sequence[Calls], periods: dict[str, Array], years: float, signs: Sequence[int]
) -> str | None:
    """This shows a leak however rarely it is used. A column may be read with either of `signs`."""
    calls, clock, places = _sample(calls)
    sides, found = np.concatenate([one.sides for one in calls]), []
    for span, length, ends in _spans(calls, periods, clock):
        outcomes = [one.path.moves(one.rows, own) for one, own in zip(calls, ends, strict=True)]
        moves, trends = np.concatenate(outcomes, axis=1)
        for sign in signs:
            gains = _gains(sign * sides, moves, trends)
            if rate := _unreal_hit_rate(gains[gains != 0] > 0, places[gains != 0], length, years):
                found.append((rate, span))
    rate, span = max(found, key=lambda one: one[0], default=(0, ""))
    return f"calls the direction of {span} right {rate:.0%} of the time" if found else None


def _knows_the_middle(
    calls: Sequence[Calls], periods: dict[str, Array], years: float, signs: Sequence[int]
) -> str | None:
    """A bet on the side of a week's mean earns no more than a real signal may, but it is never wrong.

    Only calls against the mean so far count. With no foresight, at most half of those are right.
    """
    calls, clock, places = _sample(calls)
    sides = np.concatenate([one.sides for one in calls])
    for period, starts in periods.items():
        so_far, final = np.concatenate([path.middles(rows, starts) for path, rows, _ in calls], axis=2)
        outcomes = [path.moves(rows, path.period_ends(rows, starts)) for path, rows, _ in calls]
        _, trends = np.concatenate(outcomes, axis=1)
        length = max(_usual_length(starts, clock) // 3, 1)  # a mean is mostly settled well before the end
        for sign, kind in product(signs, range(len(final))):
            gains = _gains(sign * sides, final[kind], trends)
            bold = (sign * sides * so_far[kind] <= 0) & (gains != 0)
            if rate := _unreal_hit_rate(gains[bold] > 0, places[bold], length, years):
                return f"knows where the middle of the {period}'s prices will lie {rate:.0%} of the time"
    return None


def _every_call(views: Views) -> list[Calls]:
    return [Calls(path, np.flatnonzero(own), np.sign(own[own != 0])) for path, own in views]


def _sample(calls: Sequence[Calls]) -> tuple[list[Calls], Array, Array]:
    """Some of the calls, the longest symbol's times, and each call's place among those."""
    step = sum(len(one.rows) for one in calls) // _MOST_CALLS + 1
    calls = [Calls(path, rows[::step], sides[::step]) for path, rows, sides in calls]
    clock = max((one.path.time for one in calls), key=len)
    return calls, clock, clock.searchsorted(np.concatenate([path.time[rows] for path, rows, _ in calls]))


def _usual_length(starts: Array, clock: Array) -> int:
    return len(clock) // len(np.unique(clock.searchsorted(starts[1:])))


def _spans(
    calls: Sequence[Calls], periods: dict[str, Array], clock: Array
) -> Iterator[tuple[str, int, list[Array]]]:
    """What a call might know: its name, its usual length in bars, and the row at which each call's ends."""
    for bars in _HORIZONS[: _HORIZONS.searchsorted(len(clock) // 12)].tolist():
        ends = [np.minimum(rows + bars, len(path.time)) for path, rows, _ in calls]
        yield _next(bars), bars, ends
    for period, starts in periods.items():
        ends = [path.period_ends(rows, starts) for path, rows, _ in calls]
        yield f"the rest of the {period}", _usual_length(starts, clock), ends


def _next(bars: int) -> str:
    return "the next bar" if bars == 1 else f"the next {bars:,} bars"


def _unreal_hit_rate(hits: Array, places: Array, length: int, years: float) -> float | None:
    """The share of calls that were right, if neither chance nor the best real signal explains it."""
    if 2 * hits.sum() - len(hits) <= 3 * len(hits) ** 0.5:
        return None
    # Calls close in time share one outcome, even across symbols, so those of half a span count as one.
    _, together = np.unique(2 * places // length, return_inverse=True)
    rates = np.bincount(together, hits) / np.bincount(together)
    sharpe_a_span = _BEST_SHARPE * (years / len(np.unique(places // length))) ** 0.5
    rate, real = float(rates.mean()), min(0.5 + 0.4 * sharpe_a_span, _BEST_HIT_RATE)
    beyond_chance = _surprise(rate, 0.5, len(rates)) > _BEYOND_CHANCE
    return rate if beyond_chance and _surprise(rate, real, len(rates)) > _BEYOND_REAL else None


def _surprise(rate: float, expected: float, count: int) -> float:
    """By how many standard errors a hit rate exceeds the one expected, from the likelihood ratio."""
    if rate <= expected:
        return 0.0
    misses = (1 - rate) * np.log((1 - rate) / (1 - expected)) if rate < 1 else 0.0
    return float(np.sqrt(max(2 * count * (rate * np.log(rate / expected) + misses), 0)))


def _earns_too_well(held: Views, years: float, signs: Sequence[int]) -> str | None:
    for (path, sizes), sign in product(held, signs):
        gains = _gains(sign * sizes, path.body, np.diff(path.trend))
        score = gains.sum() / (np.sqrt(gains @ gains) or 1)
        if score > max(_BEST_SHARPE * years**0.5 + _BEYOND_REAL, _BEYOND_CHANCE):
            return f"predicts the next bar with a Sharpe ratio of {score / years**0.5:.0f} before costs"
    return None


def _gains(sizes: Array, moves: Array, trends: Array) -> Array:
    """Beyond what past prices foretell."""
    return sizes * moves - np.maximum(sizes * trends, 0) * (moves != 0)


def _has_hindsight(views: Views, signs: bool) -> str | None:
    """In a strong trend, later prices also echo the earlier ones that a causal value was made from."""
    suspects = [(path, values) for path, values in views if values.any()][:_MOST_SYMBOLS]
    found = any(made_from_later_prices(own, path.known, signs) for path, own in suspects if not path.trending)
    return "follows later prices almost exactly" if found else None


def _period_figure(stage: Stage, periods: dict[str, Array]) -> str | None:
    """As `groupby(...).transform("max")` gives. It says nothing of the direction, and can still be traded."""
    for finest in list(stage.finest.values())[:_MOST_SYMBOLS]:
        bars = finest.iloc[micros(finest.index).searchsorted(stage.start) :]
        for name, (period, starts) in product(_extra_names(bars) if len(bars) else (), periods.items()):
            if figure := known_too_early(bars[name].to_numpy(np.float64, na_value=np.nan), bars, starts):
                return f"'{name}' holds the {figure} of the {period}"
    return None


def _extra_names(bars: pd.DataFrame) -> list[str]:
    return [name for name, kind in bars.dtypes.items() if name not in _QUOTED and kind.kind in "biuf"]


def _positions(
    orders: Array, deals: Array, stage: Stage, number: int, path: PricePath
) -> tuple[Array, Calls]:
    """The volume held as each bar opens, and the entries. What the price triggers counts from the next bar."""
    pending = ((orders["limit"] > 0) | (orders["stop"] > 0)) & (orders["status"] == Status.DONE)
    triggered = (deals["reason"] != Reason.SIGNAL) | np.isin(deals["bar"], orders["settled"][pending])
    rows = openings_of(stage.market, number)[:-1].searchsorted(deals["bar"] + triggered)
    volumes = deals["volume"] * deals["side"] * np.where(deals["exit"], -1, 1)
    held = np.bincount(rows, volumes, len(path.time) + 1).cumsum()[:-1]
    entries = ~deals["exit"] & (rows < len(held))
    return held, Calls(path, rows[entries], deals["side"][entries].astype(float))


def _column_views(stage: Stage, paths: dict[str, PricePath]) -> Iterator[tuple[str, Views]]:
    """Each extra column, read as it is, against the close, and by its changes."""
    columns: dict[str, list[tuple[PricePath, Array, Array]]] = {}
    for symbol, path in paths.items():
        for name, values, closes in _extra_columns(stage, symbol):
            columns.setdefault(name, []).append((path, values, closes))
    for name, own in columns.items():
        levels = [(path, values) for path, values, _ in own]
        distances = [(path, values - closes) for path, values, closes in own]
        for views in (levels, distances):
            yield name, views
            yield (
                name,
                [(path, own - pd.Series(own[:: len(own) // 5000 + 1]).median()) for path, own in views],
            )
        yield name, [(path, np.diff(values, prepend=np.nan)) for path, values in levels]


def _extra_columns(stage: Stage, symbol: str) -> Iterator[tuple[str, Array, Array]]:
    """The symbol's and those of context symbols, as known when its bars open, each with its own bars' close."""
    times = micros(stage.bars[symbol].index)[stage.first_row(symbol) :]
    for other in [symbol, *(name for name in stage.finest if name not in stage.bars)]:
        if not (names := _extra_names(stage.finest[other])):
            continue
        bars, closed = stage.closed_bars(symbol, times, other, None)
        rows = np.append(0, closed[:-1]) - 1
        closes = bars["close"].to_numpy(np.float64, na_value=np.nan)[rows]
        for name in names:
            values = bars[name].to_numpy(np.float64, na_value=np.nan)[rows]
            values[(rows < 0) | np.isinf(values)] = np.nan
            yield f"'{name}'" if other == symbol else f"'{name}' of {other}", values, closes
