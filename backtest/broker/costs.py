"""The `costs` section, and the spread and swap of each bar."""

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, NonNegativeInt

from backtest.data.check import holds_ticks
from backtest.data.clock import MINUTE, Calendar, day_ends, micros
from backtest.data.instruments import Instrument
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
_FX_NIGHTS = np.array([1, 1, 3, 1, 1, 0, 0])  # from Monday; Wednesday's settles the weekend
_SUNDAY = 6
_IMPLAUSIBLE = 30  # times the usual spread


class Costs(Section):
    """A number is flat. What is left out comes from the bars or the instrument."""

    spread: NonNegativeInt | dict[str, NonNegativeInt | None] | None = None
    commission: NonNegativeFloat | dict[str, NonNegativeFloat | None] | None = None
    commission_percent: NonNegativeFloat | dict[str, NonNegativeFloat | None] | None = None
    slippage: NonNegativeInt | dict[str, NonNegativeInt | None] | None = None
    swap_long: float | dict[str, float | None] | None = None
    swap_short: float | dict[str, float | None] | None = None

    def given_for(self, symbol: str) -> dict[str, float]:
        return {name: cost for name, setting in self if (cost := for_symbol(setting, symbol)) is not None}


def default_spreads(bars: pd.DataFrame, instrument: Instrument) -> Array:
    """In points: the bars' own spread where known, or else the usual one, and never under the widened one."""
    if holds_ticks(bars):  # these are the spreads that were really quoted
        return np.rint(bars["spread"].to_numpy() / instrument.point)
    if instrument.calendar == "fx":
        spreads = _widened(micros(bars.index), instrument.spread)
    else:
        spreads = np.full(len(bars), instrument.spread, np.int32)
    if "spread" not in bars:
        return spreads
    own = np.rint(bars["spread"].to_numpy() / instrument.point)
    if (
        np.median(own[own > 0] if (own > 0).any() else 0) > _IMPLAUSIBLE * max(instrument.spread, 1)
        and not (bars["spread"] % 1).any()
    ):
        raise InputError(
            f"The bars' `spread` looks like points, and it should be in price. Multiply it by {instrument.point:g}, "
            "or set the instrument's usual `spread` if it really is that wide."
        )
    return np.where(own > 0, np.where(spreads > instrument.spread, np.maximum(own, spreads), own), spreads)


def _widened(times: Array, spread: int) -> Array:
    days = day_ends("fx", times)
    minutes, weeknight, week_open = _WIDENING.T
    reopens = (days.weekdays == _SUNDAY) | days.holidays
    spreads = np.where(reopens[:, None], spread * week_open, spread * weeknight).ravel()
    first_rows = times.searchsorted((days.ends[:, None] + minutes.astype(np.int64) * MINUTE).ravel())
    return np.repeat(spreads, np.diff(first_rows, append=len(times)))


def swap_nights(times: Array, calendar: Calendar) -> tuple[Array, Array]:
    """The bars that open after a rollover, and the nights that each rollover charges."""
    rollovers, weekdays, _ = day_ends(calendar, times)
    nights = _FX_NIGHTS[weekdays] if calendar != "crypto" else np.ones(len(weekdays), int)
    inside = (rollovers > times[0]) & (rollovers <= times[-1])
    return np.searchsorted(times, rollovers[inside]), nights[inside]
