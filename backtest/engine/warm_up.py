"""Compare what a strategy decides from some of the bars with what it decides from all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data.check import PRICES
from backtest.data.clock import stamp
from backtest.engine.stage import Stage
from backtest.engine.view import View, window
from backtest.errors import InputError
from backtest.jit import Array

_MOST_CUTS, _CUTS_OF_A_KIND = 24, 6
_COMPARED = 8192  # bars after each cut
_NUDGE = 1e-7  # of a price: far less than a point, and far more than the rounding of a running sum


class Values(NamedTuple):
    times: Array
    columns: dict[str, Array]


class Reader(NamedTuple):
    """Computes what one strategy's decisions for `symbols` rest on."""

    what: str
    symbols: list[str]
    read: Callable[[Stage], Values]


class Difference(NamedTuple):
    name: str
    time: int
    whole: float
    changed: float

    def __str__(self) -> str:
        return f"'{self.name}' at {stamp(self.time):%Y-%m-%d %H:%M:%S} is {self.whole:.8g}"


@dataclass
class Comparison:
    reader: Reader
    stage: Stage

    @cached_property
    def whole(self) -> Values:
        return self.reader.read(self.stage)

    def difference(self, change: Callable[[Stage], Stage], since: int, until: int) -> Difference | None:
        """The first that `change` makes at a bar from `since` and before `until`.

        Where two sums tie, their rounding decides. So a difference counts only if it stays once ties are broken.
        """
        if not (found := _differences(self.whole, self.reader.read(change(self.stage)), since, until)):
            return None
        stage, whole = self._untied
        lasting = _differences(whole, self.reader.read(change(stage)), since, until)
        both = [
            table[table.index.isin(lasting[name].index)] for name, table in found.items() if name in lasting
        ]
        firsts = [Difference(one["name"].iloc[0], one.index[0], *one.iloc[0, 1:]) for one in both if len(one)]
        return min(firsts, key=lambda one: one.time, default=None)

    @cached_property
    def _untied(self) -> tuple[Stage, Values]:
        stage = View(self.stage, _nudged, self.reader.symbols)
        return stage, self.reader.read(stage)


def refuse_short_warm_up(reader: Reader, stage: Stage, count: int) -> None:
    """Raises if the last `count` bars give other values than all the bars do, somewhere in the stage's period."""
    comparison = Comparison(reader, stage)
    times = comparison.whole.times
    for row in _cuts(comparison.whole, max(int(times.searchsorted(stage.start)), count)):
        # Only the first rows lack what they need if `count` is a little short, and many do if it is far short.
        end = int(times[row + _COMPARED]) if row + _COMPARED < len(times) else None
        until = int(times[min(row + _COMPARED, len(times)) - 1]) + (end is None)

        def cut(whole: Stage, start: int = int(times[row - count + 1]), end: int | None = end) -> Stage:
            return window(whole, start, end, reader.symbols)

        try:
            found = comparison.difference(cut, int(times[row]), until)
        except Exception as error:
            error.add_note(
                f"(To check `warm_up`, it was given the bars from {stamp(times[row - count + 1])}.)"
            )
            raise
        if found:
            given = int(times.searchsorted(found.time)) - row + count
            raise InputError(
                f"warm_up: {count:,} bars are too few for {reader.what}. Its {found} from all the bars, and "
                f"{found.changed:.8g} from the last {given:,}. Raise `warm_up`, or leave it out to use all the history."
            )


def _cuts(whole: Values, first: int) -> list[int]:
    """Rows at which each column turns to each sign, since a condition hides a NaN while it is false anyway."""
    kinds = [np.arange(first, len(whole.times))]
    for values in whole.columns.values():
        signs = np.nan_to_num(np.sign(values[first - 1 :]), nan=2)
        turns = np.flatnonzero(signs[1:] != signs[:-1]) + 1
        kinds += [first - 1 + turns[signs[turns] == sign] for sign in (1, -1, 0, 2)]
    rows = np.unique(np.concatenate([_spread(rows, _CUTS_OF_A_KIND) for rows in kinds]))
    return _spread(rows, _MOST_CUTS).tolist()


def _spread(rows: Array, most: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _differences(whole: Values, changed: Values, since: int, until: int) -> dict[str, pd.DataFrame]:
    """For each column that has any, their times and both values."""
    ours = slice(*whole.times.searchsorted([since, until]))
    times, found = whole.times[ours], {}
    theirs = changed.times.searchsorted(times)
    for name in whole.columns | changed.columns:
        one, other = (
            values.columns[name][rows] if name in values.columns else np.full(len(times), np.nan)
            for values, rows in ((whole, ours), (changed, theirs))
        )
        finite = one[np.isfinite(one)]
        allowed = 1e-5 * finite.std() if len(finite) else 0
        if (differs := ~np.isclose(other, one, 2e-7, allowed, equal_nan=True)).any():
            found[name] = pd.DataFrame({"name": name, "whole": one, "changed": other}, times)[differs]
    return found


def _nudged(symbol: str, length: int, bars: pd.DataFrame) -> pd.DataFrame:
    factors = 1 + _NUDGE * np.random.default_rng([length, *symbol.encode()]).standard_normal(len(bars))
    return bars.assign(**{name: bars[name] * factors for name in PRICES})
