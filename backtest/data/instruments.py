"""What a symbol is and what it usually costs to trade."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from backtest.data.clock import Calendar
from backtest.errors import InputError
from backtest.jit import Array
from backtest.settings import Section, parse, read_yaml

USERS_FILE = Path("datasets/instruments.yaml")
CURRENCIES = "AUD|CAD|CHF|CNH|CZK|DKK|EUR|GBP|HKD|HUF|JPY|MXN|NOK|NZD|PLN|SEK|SGD|TRY|USD|ZAR"
Weekday = Literal["Mon", "Tue", "Wed", "Thu", "Fri"]
# The ways to state one cost. Whoever states it in one way replaces all that was said of it before.
_ALTERNATIVES = (
    {"spread", "spread_percent"},
    {"commission", "commission_percent"},
    {"swap_long", "swap_long_percent", "interest_percent"},
    {"swap_short", "swap_short_percent"},
)


class Instrument(Section):
    currency: str  # of its price and profit
    base: str | None = None  # what a pair buys; it lets the pair convert its own profit
    calendar: Calendar = "fx"
    point: PositiveFloat
    tick_size: PositiveFloat | None = None  # the step between prices, where that is more than a point
    contract: PositiveFloat  # units in one lot
    min_lots: PositiveFloat = 0.01
    max_lots: PositiveFloat = 100
    lot_step: PositiveFloat = 0.01
    stops_level: NonNegativeInt = 0  # points
    margin_rate: float = Field(default=0, ge=0, le=1)  # the least margin, as a share of a position's value
    spread: NonNegativeInt = 0  # points
    spread_percent: NonNegativeFloat = 0  # of the price
    slippage: NonNegativeInt | None = None  # points; without it, stops overshoot by the broker's model
    commission: NonNegativeFloat = 0  # account currency per lot and side
    commission_percent: NonNegativeFloat = 0  # of each deal's value
    swap_long: float = 0  # points a night
    swap_short: float = 0
    swap_long_percent: float = 0  # of the position's value, in a year of 360 nights
    swap_short_percent: float = 0
    interest_percent: NonNegativeFloat = 0  # a year, on the part of long positions that equity does not cover
    triple_swap: Weekday = "Wed"  # the night that pays for the weekend, unless the calendar has none

    @property
    def tick_points(self) -> int:
        return max(round((self.tick_size or 0) / self.point), 1)

    def usual_spreads(self, prices: Array) -> Array:
        """In points, at each of `prices`. A share of the price is a whole number of ticks, and at least one."""
        if not self.spread_percent:
            return np.full(len(prices), self.spread, np.int32)
        ticks = np.rint(prices * (self.spread_percent / 100 / self.point / self.tick_points))
        return np.maximum(ticks * self.tick_points, max(self.spread, self.tick_points)).astype(np.int32)


def with_alternatives(terms: Mapping[str, Any]) -> dict[str, Any]:
    """`terms`, and a zero for each other way to state the costs in it."""
    return {key: 0 for keys in _ALTERNATIVES if not keys.isdisjoint(terms) for key in keys} | dict(terms)


@cache
def _built_in() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("instruments.yaml"))


@lru_cache(maxsize=1)
def _users(content: bytes) -> dict[str, Any]:
    """Parsed again only when its `content` changes."""
    return read_yaml(USERS_FILE)


def find_instrument(symbol: str, given: Mapping[str, Any] | None = None) -> Instrument:
    """The terms `given` for `symbol`, over those in the user's file, over the built-in ones."""
    terms = _built_in_terms(symbol)
    sources = {
        str(USERS_FILE): _users(USERS_FILE.read_bytes()) if USERS_FILE.exists() else {},
        "instruments": given or {},
    }
    where = symbol
    for source, entries in sources.items():
        for name, own in entries.items():
            if str(name).upper() == symbol.upper():
                where = f"{source}: {symbol}"
                terms = terms | own if isinstance(own, dict) else parse(Instrument, own, where).model_dump()
    if not terms:
        raise InputError(
            f"{symbol} is not a known instrument. Describe it in {USERS_FILE} or under `instruments`, such as "
            f"`{symbol}: {{currency: USD, point: 0.01, contract: 1, spread: 5}}`."
        )
    return parse(Instrument, terms, where)


def _built_in_terms(symbol: str) -> dict[str, Any]:
    """A pair's name may go on with a broker's suffix, such as `.r` or `m`."""
    known, name = _built_in(), re.sub(r"^([A-Z]{3})[/_-]([A-Z]{3})", r"\1\2", symbol.upper())
    if pair := re.match(f"({CURRENCIES})({CURRENCIES})", name):
        point = 0.001 if pair[2] in ("JPY", "HUF") else 0.00001
        return {"base": pair[1], "currency": pair[2], "point": point} | known["fx"] | known.get(pair[0], {})
    name = {"GOLD": "XAUUSD", "SILVER": "XAGUSD"}.get(
        name.partition(".")[0], name
    )  # as many brokers call them
    if name[:6] in known:
        return known[name[:6]]
    return known["stock"] if re.fullmatch(r"[A-Z]{1,5}([.-][A-Z])?", name) else {}


def typical_spread(instrument: Instrument) -> int:
    """In the instrument's points, the built-in spread of the FX pair or metal that it is; 0 for anything else."""
    known = _built_in_terms(f"{instrument.base}{instrument.currency}")
    if not known or known.get("calendar", "fx") != "fx":
        return 0
    return round(known["spread"] * known["point"] / instrument.point)


def pairs_between(one: str, other: str) -> list[str]:
    """The names of the pairs that could convert one currency to another, directly or through the dollar."""
    legs = [(one, other)] if "USD" in (one, other) else [(one, other), (one, "USD"), ("USD", other)]
    return [name for first, second in legs for name in (first + second, second + first)]
