"""A vectorised strategy's wishes, and the instructions that they amount to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.broker.records import NEVER, Kind, new_instructions
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel


@dataclass(frozen=True, kw_only=True)
class Signals:
    """Each field is a number, or an array or Series with one value for each bar.

    `lots` alone is the wanted signed position after each bar, NaN meaning no change. With `entries`
    (+1, -1, 0) a position opens whenever the symbol is flat, sized by `lots`, or by `risk`: the share of
    equity that its stop would lose. Stops, targets and `max_bars` are fixed at entry; NaN or 0 is none.
    """

    lots: Any = None
    entries: Any = None
    risk: Any = None
    sl_points: Any = None
    tp_points: Any = None
    sl: Any = None
    tp: Any = None
    max_bars: Any = None

    def __post_init__(self) -> None:
        if self.entries is None and (self.lots is None or self.risk is not None):
            raise InputError("Signals needs `lots`, or `entries` with `lots` or `risk`.")
        if self.entries is not None and (self.lots is None) == (self.risk is None):
            raise InputError("Signals with `entries` needs either `lots` or `risk` for the size.")
        if self.risk is not None and self.sl is None and self.sl_points is None:
            raise InputError("Signals with `risk` needs a stop: `sl_points` or `sl`.")
        for level in ("sl", "tp"):
            if getattr(self, level) is not None and getattr(self, f"{level}_points") is not None:
                raise InputError(f"Signals takes `{level}` or `{level}_points`, not both.")


def signal_columns(signals: object, bars: pd.DataFrame) -> dict[str, Array]:
    """The fields that were given, each as one float for each bar."""
    if not isinstance(signals, Signals):
        raise InputError(f"The strategy should return Signals(...), not {type(signals).__name__}.")
    return {
        name: _column(name, given, bars.index) for name, given in vars(signals).items() if given is not None
    }


def _column(name: str, values: Any, index: pd.Index) -> Array:
    timed = isinstance(values, pd.Series | pd.DataFrame) and isinstance(values.index, pd.DatetimeIndex)
    if timed and not values.index.equals(index):
        if not values.index.isin(index).all():
            raise InputError(f"Signals.{name} has times that are not those of the bars.")
        values = values.reindex(index)
    try:
        column = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Signals.{name} should hold numbers ({error}).") from None
    if column.shape not in ((), (len(index),), (len(index), 1)):
        raise InputError(f"Signals.{name} has the shape {column.shape}, and there are {len(index)} bars.")
    return np.broadcast_to(column.reshape(-1), len(index))


def signal_instructions(columns: dict[str, Array], stage: Stage, symbol: str) -> Array:
    first = stage.first_row(symbol)
    if "entries" in columns:
        rows = first + np.flatnonzero(np.abs(columns["entries"][first:]) > 0)
    else:
        rows, lots = _changes(frozen(columns["lots"], np.float64), first)

    def at_rows(name: str) -> Array:
        values = columns[name][rows] if name in columns else np.zeros(len(rows))
        if len(bad := np.flatnonzero((values < 0) | np.isinf(values))):
            time = stage.bars[symbol].index[rows[bad[0]]]
            raise InputError(f"Signals.{name} is {values[bad[0]]} at {time}. It should be above zero.")
        return np.nan_to_num(values)

    def whole(values: Array) -> Array:
        return np.clip(np.rint(values), values > 0, NEVER // 2).astype(np.int64)  # never rounded to "none"

    if "entries" in columns:
        lots = np.sign(columns["entries"][rows]) * (at_rows("lots") if "lots" in columns else 1)
    held_for = whole(at_rows("max_bars"))
    point = stage.instruments[symbol].point
    return new_instructions(
        len(rows),
        bar=stage.fill_bars(symbol, rows),
        symbol=stage.symbols.index(symbol),
        kind=Kind.ENTRY if "entries" in columns else Kind.TARGET,
        lots=lots,
        risk=at_rows("risk"),
        sl=whole(at_rows("sl") / point),
        tp=whole(at_rows("tp") / point),
        sl_points=whole(at_rows("sl_points")),
        tp_points=whole(at_rows("tp_points")),
        expires=np.where(held_for, stage.fill_bars(symbol, rows + held_for), 0) if held_for.any() else 0,
    )


@kernel
def _changes(lots: Array, first: int) -> tuple[Array, Array]:
    """The rows from `first` at which the wanted position changes, and what it becomes."""
    rows, targets = np.empty(len(lots), np.int64), np.empty(len(lots))
    count, wanted, ordered = 0, 0.0, 0.0
    for row in range(len(lots)):
        wanted = wanted if np.isnan(lots[row]) else lots[row]
        if wanted != ordered and row >= first:
            rows[count], targets[count], ordered = row, wanted, wanted
            count += 1
    return rows[:count], targets[:count]
