"""What a symbol is and what it usually costs to trade."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from backtest.data.clock import Calendar
from backtest.errors import InputError
from backtest.settings import Section, parse, read_yaml

USERS_FILE = Path("datasets/instruments.yaml")
_CURRENCIES = "AUD|CAD|CHF|CNH|CZK|DKK|EUR|GBP|HKD|HUF|JPY|MXN|NOK|NZD|PLN|SEK|SGD|TRY|USD|ZAR"


class Instrument(Section):
    currency: str  # of its price and profit
    base: str | None = None  # what a pair buys; it lets the pair convert its own profit
    calendar: Calendar = "fx"
    point: PositiveFloat
    contract: PositiveFloat  # units in one lot
    min_lots: PositiveFloat = 0.01
    max_lots: PositiveFloat = 100
    lot_step: PositiveFloat = 0.01
    stops_level: NonNegativeInt = 0  # points
    spread: NonNegativeInt  # points
    slippage: NonNegativeInt = 0  # points
    commission: NonNegativeFloat = 0  # account currency per lot and side
    swap_long: float = 0  # points a night
    swap_short: float = 0


@cache
def _built_in() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("instruments.yaml"))


def find_instrument(symbol: str) -> Instrument:
    """The user's terms for `symbol`, over the built-in ones, over what an FX pair's name implies."""
    name = re.split(r"[^A-Z0-9]", symbol.upper())[0]  # without a broker's suffix, such as `.r`
    terms: dict[str, Any] = {}
    if pair := re.match(f"({_CURRENCIES})({_CURRENCIES})", name):
        name, point = pair[0], 0.001 if pair[2] in ("JPY", "HUF") else 0.00001
        terms = {"base": pair[1], "currency": pair[2], "point": point, "contract": 100_000} | _built_in()[
            "fx"
        ]
    terms |= _built_in().get(name, {})
    own = read_yaml(USERS_FILE).get(symbol, {}) if USERS_FILE.exists() else {}
    if not terms and not own:
        raise InputError(
            f"{symbol} is not a known instrument. Describe it in {USERS_FILE}, such as "
            f"`{symbol}: {{currency: USD, point: 0.01, contract: 1, spread: 5}}`."
        )
    return parse(Instrument, terms | own if isinstance(own, dict) else own, f"{USERS_FILE}: {symbol}")
