"""A portfolio's wanted shares of equity, and the instructions that they amount to."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.records import JOIN, Kind, new_instructions
from backtest.data.check import PRICES
from backtest.data.clock import DAY, day_ends, distinct, micros, stamps
from backtest.engine.columns import on_rows
from backtest.engine.drive import Decisions
from backtest.engine.lookahead.probe import Probe
from backtest.engine.stage import Stage
from backtest.errors import InputError, suggest
from backtest.jit import Array, kernel

_PERIODS = {"daily": "1D", "weekly": "1W", "monthly": "1M", "quarterly": "3M", "yearly": "1Y"}
_PERIODS |= {"d1": "1D", "w1": "1W", "mn1": "1M"}
_EARLIER = -2  # in place of a market bar: it opened in an earlier fold


class Panel:
    """Each column of the bars is an attribute: a frame of time by symbol, NaN where a symbol has no bar."""

    def __init__(self, index: pd.DatetimeIndex, symbols: list[str], table: Callable[[str], Array]) -> None:
        self.index, self.symbols, self._table = index, symbols, table

    def __getitem__(self, name: str) -> pd.DataFrame:
        return pd.DataFrame(self._table(name), self.index, self.symbols, copy=True)

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, self[name])

    def __len__(self) -> int:
        return len(self.index)


class Universe:
    """A stage's symbols on their common clock."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self._tables = stage, dict[str, Array]()
        own = [micros(stage.bars[symbol].index) for symbol in stage.symbols]
        self.times = longest = max(own, key=len)
        if others := [times for times in own if not np.array_equal(times, longest)]:
            self.times = distinct(longest, *others)
        self.rows = [
            slice(None) if len(one) == len(self.times) else self.times.searchsorted(one) for one in own
        ]
        self.first, self._own = int(self.times.searchsorted(stage.start)), own

    def panel(self, probe: Probe | None = None) -> Panel:
        if not probe:
            return Panel(stamps(self.times), self.stage.symbols, self._table)
        index = stamps(self.times[probe.start : probe.stop])
        return Panel(index, self.stage.symbols, lambda name: probe.numbers(self._table(name)))

    def average(self) -> pd.DataFrame:
        """Bars of the mean close, by which the look-ahead check places its cuts."""
        return pd.DataFrame(dict.fromkeys(PRICES, np.nanmean(self._table("close"), 1)), stamps(self.times))

    def fill_bars(self, rows: Array) -> Array:
        """[rows, symbols]: the market bar of each symbol's next open; -1 before its first bar and after its last."""
        bars, times = np.empty((len(rows), len(self._own)), np.int32), self.times[rows]
        for column, (symbol, own) in enumerate(zip(self.stage.symbols, self._own, strict=True)):
            closed, first = own.searchsorted(times, "right"), self.stage.first_row(symbol)
            bars[:, column] = self.stage.fill_bars(symbol, np.maximum(closed, first) - 1)
            bars[closed < first, column] = _EARLIER
            bars[(closed == 0) | (closed == len(own)), column] = -1
        return bars

    @cached_property
    def dates(self) -> Array:
        """The trading day of each bar, counted from 1970."""
        # A server's midnight may come an hour or two before the market's.
        inside = self.times + min(self.stage.timeframe, DAY) // 8
        ends = day_ends(self.stage.calendar, self.times).ends
        return (ends[ends.searchsorted(inside, "right")] - DAY // 2) // DAY

    def _table(self, name: str) -> Array:
        if name not in self._tables:
            frames = [self.stage.bars[symbol] for symbol in self.stage.symbols]
            if not any(name in bars for bars in frames):
                raise InputError(f"The bars have no column {name!r}. {suggest(name, frames[0].columns)}")
            table = np.full((len(frames), len(self.times)), np.nan)
            for values, rows, bars in zip(table, self.rows, frames, strict=True):
                values[rows] = bars[name].to_numpy() if name in bars else np.nan
            self._tables[name] = table.T
        return self._tables[name]


class Rebalance(NamedTuple):
    length: int = 1
    unit: str = ""  # D, W or M; or none, for bars
    band: float = 0.0

    @classmethod
    def period(cls, given: object) -> "Rebalance | None":
        match = re.fullmatch(
            r"(?=.)([1-9]\d*)? ?([DWMQY]?)", _PERIODS.get(str(given).lower(), str(given)).upper()
        )
        if not match:
            return None
        months = {"Q": 3, "Y": 12}.get(match[2])
        return cls(int(match[1] or 1) * (months or 1), "M" if months else match[2])

    @classmethod
    def parse(cls, given: object) -> "Rebalance":
        if period := cls.period(1 if given is None else given):
            return period
        share = re.fullmatch(r"(\d*\.?\d+) ?(%?)", str(given))
        if share and (band := float(share[1]) / (100 if share[2] else 1)) < 1:
            return cls(band=band)
        raise InputError(
            f"rebalance: should be a period such as 1W or 1M, a number of bars, or a band such as 5%; not {given!r}."
        )

    def starts(self, universe: Universe, first: int) -> Array:
        """The first row of each period, from the row `first`."""
        if not self.unit:
            return np.arange(first, len(universe.times), self.length)
        dates = universe.dates[first:]
        months = dates.astype("datetime64[D]").astype("datetime64[M]").astype(int)
        periods = {"D": dates, "W": (dates + 3) // 7, "M": months}[self.unit] // self.length
        return first + np.flatnonzero(np.diff(periods, prepend=periods[0] - 1))

    def rows(self, universe: Universe, first: int) -> Array:
        """Those to decide on, so that each period's orders fill as it opens."""
        return np.unique(np.maximum(self.starts(universe, first) - bool(self.unit), first))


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
    plan, first, since = Rebalance.parse(rebalance), universe.first, universe.stage.takes_over_from
    # A later fold keeps to the account's schedule, unless it has no weights until it starts.
    rows = plan.rows(universe, first if since is None else int(universe.times.searchsorted(since)))
    if since is not None and np.isnan(weights[:first]).all():
        rows = np.union1d(rows, first)
    instructions = _instructions(weights, universe, rows, plan.band)
    return Decisions(instructions, openers=[partial(_opening, weights, universe)])


def _opening(weights: Array, universe: Universe, time: int) -> Array:
    rows = np.minimum(universe.times.searchsorted([time]), len(weights) - 1)
    return _instructions(weights, universe, rows, 0.0)


def _instructions(weights: Array, universe: Universe, rows: Array, band: float) -> Array:
    stage, bars = universe.stage, universe.fill_bars(rows)
    numbers = np.array([stage.numbers[symbol] for symbol in stage.symbols])
    leverages = stage.market.contracts["leverage"][numbers]
    maybe_held = stage.takes_over_from is not None
    wanted, gross, needed = _wanted(np.asfortranarray(weights).T, rows, bars, leverages, maybe_held)
    if len(beyond := np.flatnonzero(needed > 1 + 1e-6)):
        row = beyond[0]
        time = f"{stamps(universe.times)[rows[row]]:%Y-%m-%d %H:%M}"
        if np.isinf(gross[row]):
            raise InputError(f"A weight is infinite at {time}.")
        raise InputError(
            f"The weights at {time} come to {gross[row]:.3g} times equity, and the leverage allows "
            f"{gross[row] / needed[row]:.3g}. Weights are shares: 0.1 is a tenth of equity."
        )
    cells = np.flatnonzero(~np.isnan(wanted))
    twice = np.append(cells, cells[wanted.ravel()[cells] != 0])  # to sell, and then to buy
    order = np.argsort(bars.ravel()[twice], kind="stable")
    twice, kinds = twice[order], np.where(order < len(cells), Kind.TRIM, Kind.TOP_UP)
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
                newest = np.nan if bar == _EARLIER else newest
                continue
            if not (np.isnan(newest) or (number + 1 < len(rows) and bars[number + 1, symbol] == bar)):
                if newest or held or unknown:
                    wanted[number, symbol] = newest
                held, newest, unknown = abs(newest), np.nan, False
            gross[number] += held if np.isnan(newest) else abs(newest)
            needed[number] += (held if np.isnan(newest) else abs(newest)) / leverages[symbol]
    return wanted, gross, needed
