"""A portfolio's wanted shares of equity, and the instructions that they amount to."""

import re
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.records import JOIN, Kind, new_instructions
from backtest.data.clock import stamps
from backtest.engine.columns import on_rows
from backtest.engine.drive import Decisions
from backtest.engine.panel import EARLIER, Panel, Universe
from backtest.errors import InputError, suggest
from backtest.jit import Array, kernel

_PERIODS = {"daily": "1D", "weekly": "1W", "monthly": "1M", "quarterly": "3M", "yearly": "1Y"}
_PERIODS |= {"d1": "1D", "w1": "1W", "mn1": "1M"}
# A small m is no unit, since 15m means minutes to most people. Periods go up to 999, and bars to 999,999,999.
_PERIOD = re.compile(r"(?:([1-9]\d{0,2})? ?([DWMQYdwqy])|([1-9]\d{0,8}))")
_MOST_MARGIN = 1.005  # of equity, since rounded weights may come to a little over the whole


class Rebalance(NamedTuple):
    length: int = 1
    unit: str = ""  # D, W or M; or none, for bars
    band: float = 0.0

    @classmethod
    def period(cls, given: object) -> "Rebalance | None":
        if not (match := _PERIOD.fullmatch(_PERIODS.get(str(given).lower(), str(given)))):
            return None
        count, unit, bars = match.groups()
        if bars:
            return cls(int(bars))
        months = {"Q": 3, "Y": 12}.get(unit.upper())
        return cls(int(count or 1) * (months or 1), "M" if months else unit.upper())

    @classmethod
    def parse(cls, given: object) -> "Rebalance":
        if period := cls.period(1 if given is None else given):
            return period
        share = re.fullmatch(r"(\d*\.?\d+) ?(%?)", str(given))
        if share and (band := float(share[1]) / (100 if share[2] else 1)) < 1:
            return cls(band=band)
        raise InputError(
            "rebalance: should be up to 999 days, weeks, months or years, as in 1D, 2W, 3M or 1Y; a number of bars, "
            f"which is how to give minutes or hours; or a band such as 5%. It is {given!r}."
        )

    def starts(self, universe: Universe, first: int) -> Array:
        """The first row of each period, from the row `first`."""
        if not self.unit:
            return np.arange(first, len(universe.times), self.length)
        dates = universe.dates[first:]
        months = dates.astype("datetime64[D]").astype("datetime64[M]").astype(int)
        periods = {"D": dates, "W": (dates + 3) // 7, "M": months}[self.unit] // self.length
        return first + np.flatnonzero(np.diff(periods, prepend=periods[:1] - 1))

    def rows(self, universe: Universe) -> Array:
        """Those to decide on, so that each period's orders fill as it opens. A fold keeps to its account's."""
        first = universe.opened
        rows = np.unique(np.maximum(self.starts(universe, first) - bool(self.unit), first))
        return rows[rows < len(universe.times)]


def weight_table(weights: object, panel: Panel, what: str) -> Array:
    """[bars, symbols], from a frame or an array. Rows and symbols that a frame lacks are NaN."""
    if isinstance(weights, pd.DataFrame):
        if weights.columns.has_duplicates:
            raise InputError(f"{what} has two columns with the same name.")
        if unknown := set(weights.columns.tolist()) - set(panel.symbols):
            name = min(unknown, key=str)
            raise InputError(
                f"{what} has a column {name!r}, which is not traded. {suggest(name, panel.symbols)}"
            )
        if not weights.index.equals(panel.index) and not weights.index.isin(panel.index).all():
            raise InputError(
                f"{what} has times that are not those of the bars. To trade monthly, set `rebalance`."
            )
        weights = on_rows(weights, panel.index, what).reindex(columns=panel.symbols)
    try:
        table = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} should give a frame of numbers ({error}).") from None
    if table.shape != (shape := (len(panel), len(panel.symbols))):
        raise InputError(f"{what} has the shape {table.shape}, and the panel {shape}.")
    return table


def weight_decisions(weights: Array, universe: Universe, rebalance: Any = None) -> Decisions:
    """`weights` is [times, symbols] of the universe: signed shares of equity, NaN meaning no change."""
    plan = Rebalance.parse(rebalance)
    instructions = _instructions(weights, universe, plan.rows(universe), plan.band)
    return Decisions(instructions, anew=partial(_anew, weights, universe, plan))


def first_needed_row(universe: Universe, rebalance: Any, warm_up: int) -> int:
    """A fold needs the weights given since the last rebalancing that was filled before it, and their warm-up."""
    rows = Rebalance.parse(rebalance).rows(universe)
    is_due = (universe.fill_bars(rows) >= 0).any(axis=1)
    filled = rows[: is_due.argmax()] if is_due.any() else rows
    return max(min(int(filled[-1]), universe.first) - warm_up, 0) if len(filled) else 0


def _anew(weights: Array, universe: Universe, plan: Rebalance, start: int, end: int) -> Array:
    later = copy(universe)
    later.opened = int(universe.openings.searchsorted(start))
    rows = plan.rows(later)
    return _instructions(weights, universe, rows[universe.openings[rows] < end], plan.band)


def _instructions(weights: Array, universe: Universe, rows: Array, band: float) -> Array:
    stage, bars = universe.stage, universe.fill_bars(rows)
    traded = (stage.account or stage).numbers
    numbers = np.array(
        [traded.get(symbol, 0) for symbol in universe.symbols]
    )  # the others have no bar to fill
    leverages = stage.market.contracts["leverage"][numbers]
    maybe_held = stage.account is not None
    wanted, gross, needed = _wanted(np.asfortranarray(weights).T, rows, bars, leverages, maybe_held)
    if (
        needed > _MOST_MARGIN
    ).any():  # a halted symbol's holding is not counted; the broker cuts purchases to fit
        stated = np.where(np.isnan(weights) & np.isnan(universe.panel()["close"].to_numpy()), 0, weights)
        _, gross, needed = _wanted(np.asfortranarray(stated).T, rows, bars, leverages, maybe_held)
    if len(beyond := np.flatnonzero(needed > _MOST_MARGIN)):
        row = beyond[0]
        time = f"{stamps(universe.times)[rows[row]]:%Y-%m-%d %H:%M}"
        if np.isinf(gross[row]):
            raise InputError(f"A weight is infinite at {time}.")
        raise InputError(
            f"The weights at {time} come to {gross[row]:.3g} times equity, and the leverage allows "
            f"{gross[row] / needed[row]:.3g}. Weights are shares: 0.1 is a tenth of equity, and NaN keeps a holding."
        )
    cells = np.flatnonzero(~np.isnan(wanted))
    twice = np.append(cells, cells[wanted.ravel()[cells] != 0])  # to sell, and then to buy
    buys = np.arange(len(twice)) >= len(cells)
    order = np.lexsort((numbers[twice % len(numbers)], buys, bars.ravel()[twice]))
    twice, kinds = twice[order], np.where(buys[order], Kind.TOP_UP, Kind.TRIM)
    fields = {
        "bar": bars.ravel()[twice],
        "symbol": numbers[twice % len(numbers)],
        "lots": wanted.ravel()[twice],
    }
    return new_instructions(len(twice), kind=kinds, risk=band, group=JOIN, **fields)


@kernel
def _wanted(
    weights: Array, rows: Array, bars: Array, leverages: Array, maybe_held: bool
) -> tuple[Array, Array, Array]:
    """At each of `rows`: the newest weights since the last of them, their gross sum, and the margin that needs.

    `weights` is [symbols, times]. A zero after a zero, or a weight that is replaced before its fill, is left out.
    """
    wanted, gross, needed = np.full(bars.shape, np.nan), np.zeros(len(rows)), np.zeros(len(rows))
    for symbol in range(len(weights)):
        since, newest, held, unknown = 0, np.nan, 0.0, maybe_held
        for number, row in enumerate(rows):
            for weight in weights[symbol, since : row + 1]:
                newest = newest if np.isnan(weight) else weight
            since, bar = row + 1, bars[number, symbol]
            if bar < 0:
                newest = np.nan if bar == EARLIER else newest
                continue
            if not (np.isnan(newest) or (number + 1 < len(rows) and bars[number + 1, symbol] == bar)):
                if newest or held or unknown:
                    wanted[number, symbol] = newest
                held, newest, unknown = abs(newest), np.nan, False
            gross[number] += held if np.isnan(newest) else abs(newest)
            needed[number] += (held if np.isnan(newest) else abs(newest)) / leverages[symbol]
    return wanted, gross, needed
