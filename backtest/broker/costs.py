"""The `costs` section, and the spread, slippage and swap of each bar."""

from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Discriminator, Field, Tag

from backtest.data.check import holds_ticks
from backtest.data.clock import MINUTE, bar_length, day_ends, micros
from backtest.data.instruments import Instrument, Weekday, typical_terms
from backtest.errors import InputError
from backtest.jit import Array
from backtest.settings import Section, for_symbol

# Bid-only bars dip at the rollover because the real spread opens; under a flat spread that dip is free money.
# From each minute after 17:00 New York, the multiple of the usual spread: on a weeknight, and as a week opens.
_WIDENING = np.array(
    [
        (-5, 2, 2),
        (0, 6, 12),
        (20, 4, 8),
        (70, 2, 4),
        (90, 1, 2),
        (120, 1, 1),
    ],
    np.int32,
)
WIDENING_STEP = 5 * MINUTE  # the widening is the same throughout a bar of this length
_SATURDAY, _SUNDAY = 5, 6
_IMPLAUSIBLE = 30  # times the usual spread


def up_to(most: int) -> BeforeValidator:
    """For a whole number. Pydantic's own bound would call 1e300 unreadable, and not say what the limit is."""

    def check(given: Any) -> Any:
        if isinstance(given, int | float) and given > most:
            raise ValueError(f"should be at most {most:,}, not {given!r}.")
        return given

    return BeforeValidator(check)


_T = TypeVar("_T")
# Without the discriminator, a fault in one symbol's number would be reported as "should be a number".
BySymbol = Annotated[
    Annotated[_T | None, Tag("for all")] | Annotated[dict[str, _T | None], Tag("by symbol")],
    Discriminator(lambda given: "by symbol" if isinstance(given, dict) else "for all"),
]
_MOST = 10**8  # added to any price, so many points still fit
Points = Annotated[int, Field(ge=0, le=_MOST), up_to(_MOST)]
_Swap = Annotated[float, Field(ge=-_MOST, le=_MOST)]
_IN_PERCENT = BeforeValidator(lambda given: given.rstrip("% ") if isinstance(given, str) else given)


class Costs(Section):
    """A number is flat. What is left out comes from the bars or the instrument, and slippage from a model."""

    spread: BySymbol[Points] = None
    commission: BySymbol[Annotated[float, Field(ge=0, le=_MOST)]] = None
    commission_percent: BySymbol[Annotated[float, Field(ge=0, le=100), _IN_PERCENT]] = None
    slippage: BySymbol[Points] = None
    swap_long: BySymbol[_Swap] = None
    swap_short: BySymbol[_Swap] = None

    def given_for(self, symbol: str) -> dict[str, float]:
        return {name: cost for name, setting in self if (cost := for_symbol(setting, symbol)) is not None}


class Spreads(NamedTuple):
    """In points, for each bar. They differ only in bars that are longer than a step of the widening."""

    least: Array
    opening: Array
    widest: Array


def default_spreads(bars: pd.DataFrame, instrument: Instrument) -> Spreads:
    """The bars' own spread where known, or else the usual one, and never under the widened one."""
    if holds_ticks(bars) and "spread" in bars:  # these are the spreads that were really quoted
        return Spreads(*[np.rint(bars["spread"].to_numpy() / instrument.point)] * 3)
    times, usual = micros(bars.index), _usual_spreads(bars, instrument)
    if not widens(instrument):
        return Spreads(usual, usual, usual)
    # The dip is the market's, so an account with a narrow spread widens by as many points as any other.
    starts, multiples = _widening(times)
    prices = bars["open"].to_numpy()[np.maximum(times.searchsorted(starts, "right") - 1, 0)]
    floors = np.where(multiples > 1, multiples * _market_spreads(prices, instrument), 0)
    opening, length = np.maximum(usual, _in_force(floors, starts, times)), bar_length(times)
    if length <= WIDENING_STEP:
        return Spreads(opening, opening, opening)
    least, widest, rows = opening.copy(), opening.copy(), times.searchsorted(starts, "right") - 1
    inside = (rows >= 0) & (starts < times[rows] + length)
    rows, later = rows[inside], np.maximum(usual[rows], floors)[inside]
    np.minimum.at(least, rows, later)
    np.maximum.at(widest, rows, later)
    return Spreads(least, opening, widest)


def widens(instrument: Instrument) -> bool:
    """Whether its real spread opens at the rollover. A pair's does, whatever calendar it is given."""
    return instrument.calendar == "fx" or typical_terms(instrument.base, instrument.currency) is not None


def after_rollover(times: Array) -> Array:
    """Which of `times` lie from a rollover until the spread is back."""
    starts, multiples = _widening(times)
    begun = np.resize(_WIDENING[:, 0] >= 0, len(starts))
    return _in_force(begun & (multiples > 1), starts, times)


def _usual_spreads(bars: pd.DataFrame, instrument: Instrument) -> Array:
    usual = instrument.usual_spreads(bars["open"].to_numpy())
    if "spread" not in bars:
        return usual
    own = np.rint(bars["spread"].to_numpy() / instrument.point)
    if (
        np.median(own[own > 0] if (own > 0).any() else 0) > _IMPLAUSIBLE * max(usual.max(), 1)
        and not (bars["spread"] % 1).any()
    ):
        raise InputError(
            f"The bars' `spread` looks like points, and it should be in price. Multiply it by {instrument.point:g}, "
            "or set the instrument's usual `spread` if it really is that wide."
        )
    return np.where(own > 0, own, usual)


def _market_spreads(prices: Array, instrument: Instrument) -> Array:
    """The usual spread, or that of the built-in pair or metal if it is wider."""
    own, typical = instrument.usual_spreads(prices), typical_terms(instrument.base, instrument.currency)
    if typical is None:
        return own
    return np.maximum(
        own, np.rint(typical.usual_spreads(prices) * (typical.point / instrument.point)).astype(np.int32)
    )


def _widening(times: Array) -> tuple[Array, Array]:
    """When each step of the widening starts, on the days around `times`, and its multiple."""
    days = day_ends("fx", times)
    minutes, weeknight, week_open = _WIDENING.T
    reopens = (days.weekdays == _SUNDAY) | days.holidays
    starts = days.ends[:, None] + minutes.astype(np.int64) * MINUTE
    return starts.ravel(), np.where(reopens[:, None], week_open, weeknight).ravel()


def _in_force(values: Array, starts: Array, times: Array) -> Array:
    return np.repeat(values, np.diff(times.searchsorted(starts), append=len(times)))


def overshoot_scales(length: int) -> dict[str, float]:
    """The overshoot model's terms for bars of `length`, in usual ranges of such a bar.

    They keep it above the true mean on martingale ticks, as `benchmarks/fills.py` measures.
    """
    minutes = max(length, 1) / MINUTE
    return {
        "least_tick": 0.1 / minutes**0.2,  # 30 ticks a minute; it falls slowly, as longer bars hide jumps
        "greatest_tick": 2 / minutes**0.6,  # the gaps between long bars are nights, not ticks
        "half_jump": 2.65 * max(minutes / 240, 1) ** 0.25,  # a long day is a trend more often than a jump
        "wick_share": 1 / max(minutes, 1) ** 0.5,
    }


def is_financed(instrument: Instrument) -> bool:
    shares = instrument.swap_long_percent, instrument.swap_short_percent, instrument.interest_percent
    return any((instrument.swap_long, instrument.swap_short, *shares))


def swap_nights(times: Array, instrument: Instrument) -> tuple[Array, Array]:
    """The bars that open after a rollover, and the nights that each rollover charges."""
    rollovers, weekdays, _ = day_ends(instrument.calendar, times)
    nights = np.ones(len(weekdays), int)
    if instrument.calendar != "crypto":
        nights = (weekdays < _SATURDAY) + 2 * (weekdays == get_args(Weekday).index(instrument.triple_swap))
    inside = (rollovers > times[0]) & (rollovers <= times[-1])
    return np.searchsorted(times, rollovers[inside]), nights[inside]
