"""What a symbol is and what it usually costs to trade: the built-in terms, and the user's over them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from pydantic import Field, field_validator

from backtest.data.clock import Calendar
from backtest.data.symbols import (
    BUILT_IN,
    CURRENCIES,
    EXCHANGES,
    METALS,
    currency_of,
    exchange_of,
    key_for,
    plain_name,
    root_name,
    split_pair,
)
from backtest.errors import InputError, suggest
from backtest.jit import Array
from backtest.settings import Section, parse, read_yaml

USERS_FILE = Path("datasets/instruments.yaml")
ANY_OTHER = "*"  # the name of an entry for every symbol that is not otherwise known
IN_POINTS = ("spread", "slippage", "stops_level", "swap_long", "swap_short")
_HUNDREDTHS = {"GBp": "GBP", "GBX": "GBP", "ZAc": "ZAR", "ILA": "ILS"}  # as vendors write pence and cents
Weekday = Literal["Mon", "Tue", "Wed", "Thu", "Fri"]
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday")
# The ways to state one cost. Whoever states it in one way replaces all that was said of it before.
_ALTERNATIVES = (
    {"spread", "spread_percent"},
    {"commission", "commission_percent"},
    {"swap_long", "swap_long_percent", "interest_percent"},
    {"swap_short", "swap_short_percent"},
)


# The broker holds points, volumes and cents in whole numbers, which larger terms would overflow.
Points = Annotated[int, Field(ge=0, le=10**9)]
Size = Annotated[float, Field(gt=0, le=1e15)]
Charge = Annotated[float, Field(ge=0, le=1e9)]
Percent = Annotated[float, Field(ge=0, le=100)]
Swap = Annotated[float, Field(ge=-1e9, le=1e9)]


class Instrument(Section):
    currency: str  # of its price and profit
    base: str | None = None  # what a pair buys; it lets the pair convert its own profit
    calendar: Calendar = "fx"
    point: Size
    tick_size: Size | None = None  # the step between prices, where that is more than a point
    contract: Size  # units in one lot
    min_lots: Size = 0.01
    max_lots: Size = 100
    lot_step: float = Field(default=0.01, ge=1e-12, le=1e15)
    stops_level: Points = 0  # points
    margin_rate: float = Field(default=0, ge=0, le=1)  # the least margin, as a share of a position's value
    # The price at which margin is charged. Without it: the market's at a leverage of 1, and else the entry's.
    margin_at: Literal["entry", "market"] | None = None
    spread: Points = 0  # points
    spread_percent: Percent = 0  # of the price
    slippage: Points | None = None  # points; without it, stops overshoot by the broker's model
    commission: Charge = 0  # account currency per lot and side
    commission_percent: Percent = 0  # of each deal's value
    swap_long: Swap = 0  # points a night
    swap_short: Swap = 0
    swap_long_percent: Swap = 0  # of the position's value, in a year of 360 nights
    swap_short_percent: Swap = 0
    interest_percent: Charge = 0  # a year, on the part of long positions that equity does not cover
    triple_swap: Weekday = "Wed"  # the night that pays for the weekend, unless the calendar has none

    @field_validator("currency", "base")
    @classmethod
    def _as_currency(cls, code: str | None) -> str | None:
        if code in _HUNDREDTHS:
            whole = _HUNDREDTHS[code]
            raise ValueError(f"{code} is a hundredth of {whole}. Write {whole}, with a `contract` of 0.01.")
        return code and currency_of(code)

    @field_validator("triple_swap", mode="before")
    @classmethod
    def _as_three_letters(cls, day: Any) -> Any:
        return str(day)[:3].title() if str(day).lower() in _WEEKDAYS else day

    @property
    def tick_points(self) -> int:
        return max(round((self.tick_size or 0) / self.point), 1)

    def usual_spreads(self, prices: Array) -> Array:
        """In points, at each of `prices`. A share of the price is a whole number of ticks, and at least one."""
        if not self.spread_percent:
            return np.full(len(prices), self.spread, np.int32)
        ticks = np.rint(prices * (self.spread_percent / 100 / self.point / self.tick_points))
        return np.maximum(ticks * self.tick_points, max(self.spread, self.tick_points)).astype(np.int64)


def with_alternatives(terms: Mapping[str, Any]) -> dict[str, Any]:
    """`terms`, and a zero for each other way to state the costs in it."""
    return {key: 0 for keys in _ALTERNATIVES if not keys.isdisjoint(terms) for key in keys} | dict(terms)


@dataclass
class Draft:
    """A symbol's terms as each source in turn states some, and who stated which."""

    symbol: str
    kind: str | None = None
    taken_for: str = "as you describe it"
    terms: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)

    def state(self, terms: Mapping[str, Any], source: str) -> None:
        """What was stated in points keeps its value when the point changes."""
        if "point" in terms and "point" in self.terms:
            self.terms |= in_other_points(self.terms, self.terms["point"] / terms["point"])
        self.terms |= (terms := with_alternatives(terms))
        self.sources |= dict.fromkeys(terms, source)

    def instrument(self) -> Instrument:
        # Where a lot is one unit of something cheap, a hundred lots are no limit that any broker has.
        most = {"max_lots": max(1e6 / self.terms["contract"], 100)} if self.kind is None else {}
        terms = most | self.terms
        if "max_lots" in terms:  # the broker counts it in steps, which for a coin may be satoshis
            terms["max_lots"] = min(terms["max_lots"], 1e18 * terms.get("lot_step", 0.01))
        return parse(Instrument, terms, self.symbol)


def in_other_points(terms: Mapping[str, Any], ratio: float) -> dict[str, Any]:
    scaled = {key: round(terms[key] * ratio, 9) for key in IN_POINTS if terms.get(key)}
    return {key: points if key.startswith("swap") else math.ceil(points) for key, points in scaled.items()}


def is_ticker(symbol: str) -> bool:
    """Whether a US stock could have this name."""
    return bool(re.fullmatch(r"[A-Z]{1,5}(\.[A-C])?", plain_name(symbol)))


def of_kind(symbol: str, kind: str, taken_for: str, *more: Mapping[str, Any]) -> Draft:
    draft = Draft(symbol, kind, taken_for)
    for terms in (BUILT_IN["kinds"][kind], *more):
        draft.terms |= with_alternatives(terms)
    draft.terms = {key: value for key, value in draft.terms.items() if key not in ("also", "price")}
    draft.sources = dict.fromkeys(draft.terms, "built-in")
    return draft


def built_in(symbol: str) -> Draft | None:
    """What the name alone says."""
    name = root_name(symbol)
    kind = next((kind for kind, symbols in BUILT_IN["symbols"].items() if name in symbols), None)
    own = BUILT_IN["symbols"][kind][name] if kind else {}
    if pair := split_pair(name) or split_pair(symbol):
        kind, of_pair = _pair_terms(*pair)
        return of_kind(symbol, kind, f"the {kind} {name}", of_pair, own)
    if kind:
        return of_kind(symbol, kind, f"the {kind} {name}", own)
    # London quotes in pence, pounds or dollars, and the name does not say which.
    if (exchange := exchange_of(symbol)) and (currency := EXCHANGES[exchange]) != "GBP":
        return of_kind(symbol, "stock", f"a stock, by its suffix .{exchange}", {"currency": currency})
    return of_kind(symbol, "stock", "a known US stock") if name in BUILT_IN["stocks"].split() else None


def _pair_terms(base: str, currency: str) -> tuple[str, dict[str, Any]]:
    terms: dict[str, Any] = {"base": base, "currency": currency}
    if re.fullmatch(METALS, base):
        return "metal", terms | (
            {"point": 0.001, "contract": 5000, "spread_percent": 0.12} if base == "XAG" else {}
        )
    if not re.fullmatch(CURRENCIES, base):
        return "coin", terms
    terms["point"] = 0.001 if currency in ("JPY", "HUF", "KRW") else 0.00001
    if (exotic := BUILT_IN["exotic"]).keys().isdisjoint((base, currency)):
        return "pair", terms
    bought, sold = (exotic.get(one, (0, 0, 0)) for one in (base, currency))
    shares = {
        "spread_percent": bought[0] + sold[0],
        "swap_long_percent": bought[2] + sold[1],
        "swap_short_percent": bought[1] + sold[2],
    }
    return "pair", terms | shares


def usual_price(symbol: str) -> float | None:
    name = root_name(symbol)
    return next((own[name].get("price") for own in BUILT_IN["symbols"].values() if name in own), None)


@lru_cache(maxsize=1)
def _users(content: bytes) -> dict[str, Any]:
    """Parsed again only when its `content` changes."""
    return read_yaml(USERS_FILE)


def users_entries(given: Mapping[str, Any] | None) -> dict[str, Mapping[str, Any]]:
    """By source, the stronger last."""
    in_file = _users(USERS_FILE.read_bytes()) if USERS_FILE.exists() else {}
    return {USERS_FILE.as_posix(): in_file, "instruments": given or {}}


def stated_for(symbol: str, entries: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each source's entry for the symbol."""
    stated = {}
    for source, own in entries.items():
        if (key := key_for(symbol, own)) is not None:
            entry = checked_entry(own[key], f"{source}: {key}")
            # An entry that makes GOLD a stock says nothing of XAUUSD.
            if plain_name(str(key)) == plain_name(symbol) or not _redefines(str(key), entry):
                stated[source] = entry
    return stated


def checked_entry(entry: Any, where: str) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise InputError(f"{where}: expected `key: value` pairs, not {entry!r}.")
    terms = {key: value for key, value in entry.items() if key != "like"}
    valid = parse(Instrument, {"currency": "USD", "point": 1, "contract": 1} | terms, where)
    return entry | {key: getattr(valid, key) for key in terms}


def is_complete(terms: Mapping[str, Any]) -> bool:
    return {"currency", "contract"} <= terms.keys() and ("spread" in terms or "spread_percent" in terms)


def _redefines(name: str, entry: Mapping[str, Any]) -> bool:
    """Whether the entry is of another thing than the built-in one that has this name."""
    is_alias = is_ticker(name) and plain_name(name) not in ("SYNTH", *BUILT_IN["stocks"].split())
    return "like" in entry or (is_alias and is_complete(entry))


def described(symbol: str, stated: Mapping[str, Mapping[str, Any]]) -> Draft | None:
    """What the user's entries go over, if they say what the symbol is."""
    merged = {key: value for entry in stated.values() for key, value in entry.items()}
    if (like := merged.get("like")) is None:
        stands_alone = _redefines(symbol, merged) or (is_complete(merged) and not built_in(symbol))
        return Draft(symbol) if stands_alone else None
    if (like := str(like)) != "COIN" and (kind := like.lower()) in BUILT_IN["kinds"]:  # COIN is a stock
        return of_kind(symbol, kind, f"{'an' if kind[0] in 'ie' else 'a'} {kind}, as you say")
    if model := built_in(like):
        return Draft(symbol, model.kind, f"{model.taken_for}, as you say", model.terms, model.sources)
    raise InputError(
        f"instruments: {symbol}.like: '{like}' is no built-in symbol or kind. {suggest(like, BUILT_IN['kinds'])}"
    )


def with_entries(draft: Draft, stated: Mapping[str, Mapping[str, Any]]) -> Draft:
    for source, entry in stated.items():
        draft.state({key: value for key, value in entry.items() if key != "like"}, source)
    if not is_complete(draft.terms):
        raise InputError(
            f"instruments: {draft.symbol} needs `currency`, `contract`, and `spread` or `spread_percent`."
        )
    return draft


def find_instrument(symbol: str, given: Mapping[str, Any] | None = None) -> Instrument:
    """The terms `given` for `symbol`, over those in the user's file, over the built-in ones.

    A run holds them against its bars too, with `identify`. Here a point that only bars could give is 1e-8.
    """
    stated = stated_for(symbol, users_entries(given))
    if not (draft := described(symbol, stated) or built_in(symbol)):
        raise unknown(symbol, "", {"currency": "USD", "contract": 1, "spread_percent": 0.02})
    with_entries(draft, stated).terms.setdefault("point", 1e-8)
    return draft.instrument()


def unknown(symbol: str, why: str, terms: Mapping[str, Any], advice: str = "") -> InputError:
    advice = advice or "Correct the `currency` of its price, and the units in one lot, its `contract`."
    return InputError(
        f"{symbol} is not a known instrument{why}. Describe it in {USERS_FILE.as_posix()} or under "
        f"`instruments`, such as `{as_entry(symbol, terms)}`. {advice}"
    )


def as_entry(symbol: str, terms: Mapping[str, Any]) -> str:
    """In YAML, ready to paste. That reads 1e-05 as text, and ON as true."""
    name = yaml.safe_dump(symbol, allow_unicode=True).splitlines()[0]
    values = {
        key: np.format_float_positional(value, trim="-") if isinstance(value, float) else value
        for key, value in terms.items()
    }
    return f"{name}: {{{', '.join(f'{key}: {value}' for key, value in values.items())}}}"


@lru_cache(maxsize=256)
def typical_terms(base: str | None, currency: str) -> Instrument | None:
    """The built-in terms of the FX pair or metal that buys `base` with `currency`."""
    draft = built_in(f"{base}{currency}") if base else None
    return draft.instrument() if draft and draft.kind in ("pair", "metal") else None


def pairs_between(one: str, other: str) -> list[str]:
    """The names of the pairs that could convert one currency to another, directly or through the dollar."""
    one, other = currency_of(one), currency_of(other)
    legs = [(one, other)] if "USD" in (one, other) else [(one, other), (one, "USD"), ("USD", other)]
    return [name for first, second in legs for name in (first + second, second + first)]
