"""SYNTH: a seeded simulated market with EURUSD's hours and price scale."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt

from backtest.data.clock import DAY, HOUR, MINUTE, day_ends, stamps
from backtest.errors import InputError
from backtest.jit import Array, kernel
from backtest.settings import Section, parse

SYMBOL = "SYNTH"
_FIRST_PRICE, _DIGITS = 1.1, 5
_VOLATILITY = 1e-4  # of one minute's return
_TICKS = 4  # steps inside a bar, which give it its high and low
# Relative volatility in each hour after 17:00 New York: quiet in Asia, busy in London and New York.
_HOURLY = np.array([6, 6, 6, 7, 7, 6, 5, 5, 7, 10, 13, 12, 10, 9, 10, 17, 15, 16, 12, 9, 8, 10, 8, 5]) / 10


class Synth(Section):
    seed: NonNegativeInt = 0
    start: date = date(2024, 1, 1)
    end: date = date(2026, 1, 1)
    random_walk: bool = False  # Gaussian steps of one size: no fat tails, clusters or busy hours
    edge: float = Field(
        default=0, ge=-1, le=1
    )  # drift, in standard deviations a bar, with the last `edge_bars`' move
    edge_bars: int = Field(default=60, gt=0, le=10**9)
    # The edge holds while a minute's volatility lies between these basis points, and is reversed otherwise.
    regime: tuple[float, float] | None = None


def simulate_bars(**options: Any) -> pd.DataFrame:
    """M1 bars of SYNTH. Without an `edge`, no past price says anything about the next one's direction."""
    synth = parse(Synth, options, "synth")
    times, hours = _trading_minutes(synth.start, synth.end)
    # One stream for each use, so that a later `end` only adds bars.
    steps, tails, shocks, volumes = np.random.default_rng(synth.seed).spawn(4)
    volatility = np.full(len(times), _VOLATILITY)
    ticks = steps.standard_normal((len(times), _TICKS)) / np.sqrt(_TICKS)
    if not synth.random_walk:
        volatility *= _HOURLY[hours] * _clusters(shocks.standard_normal(len(times)))
        ticks *= np.sqrt(3 / tails.chisquare(5, (len(times), 1)))  # Student's t, with unit variance
    least, most = synth.regime or (0, np.inf)
    edges = np.where((least <= 1e4 * volatility) & (1e4 * volatility <= most), synth.edge, -synth.edge)
    prices = _walk(ticks, volatility, edges, synth.edge_bars).round(_DIGITS)
    bars = pd.DataFrame(prices, stamps(times), ["open", "high", "low", "close"])
    return bars.assign(volume=1.0 + volumes.poisson(60 * volatility / _VOLATILITY))


def _trading_minutes(start: date, end: date) -> tuple[Array, Array]:
    """Every minute from Sunday 17:00 to Friday 17:00 New York, and its hour of the trading day."""
    if not 0 < (end - start).days <= 50 * 366:
        raise InputError("synth: `end` must be after `start`, by 50 years at most.")
    first, last = (np.datetime64(day, "us").astype(np.int64) for day in (start, end))
    times = np.arange(first, last, MINUTE)
    ends, weekdays, _ = day_ends("fx", times)
    day = np.searchsorted(ends, times, side="right")
    weekday = weekdays[day] < 5
    return times[weekday], ((times - ends[day] + DAY) // HOUR)[weekday]


@kernel
def _clusters(shocks: Array) -> Array:
    """A volatility factor whose logarithm reverts to its mean over some eight hours."""
    persistence, spread = 0.998, 0.35
    factors, level = np.empty(len(shocks)), 0.0
    for row in range(len(shocks)):
        level = persistence * level + spread * np.sqrt(1 - persistence**2) * shocks[row]
        factors[row] = np.exp(level - spread**2)
    return factors


@kernel
def _walk(ticks: Array, volatility: Array, edges: Array, edge_bars: int) -> Array:
    prices = np.empty((len(ticks), 4))
    price = _FIRST_PRICE
    for row in range(len(ticks)):
        trend = np.sign(price - prices[row - 1 - edge_bars, 3]) if row > edge_bars else 0.0
        opening = high = low = price
        for tick in ticks[row]:
            price *= 1 + volatility[row] * (tick + edges[row] * trend / _TICKS)
            high, low = max(high, price), min(low, price)
        prices[row, 0], prices[row, 1], prices[row, 2], prices[row, 3] = opening, high, low, price
    return prices
