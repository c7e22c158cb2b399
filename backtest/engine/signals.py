"""A vectorised strategy's wishes, and the instructions that they amount to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.broker.records import Kind, new_instructions, whole_points
from backtest.engine.columns import on_rows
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
    trail_points: Any = None
    max_bars: Any = None

    def __post_init__(self) -> None:
        if self.entries is None and (self.lots is None or self.risk is not None):
            raise InputError("Signals needs `lots`, or `entries` with `lots` or `risk`.")
        if self.entries is not None and (self.lots is None) == (self.risk is None):
            raise InputError("Signals with `entries` needs either `lots` or `risk` for the size.")
        if self.risk is not None and self.sl is None and self.sl_points is None and self.trail_points is None:
            raise InputError("Signals with `risk` needs a stop: `sl_points`, `sl` or `trail_points`.")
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
    if type(values) in (int, float):
        return np.ndarray(len(index), np.float64, np.float64(values).tobytes(), strides=(0,))
    if isinstance(values, pd.Series | pd.DataFrame) and isinstance(values.index, pd.DatetimeIndex):
        values = values if values.index.equals(index) else _on_the_bars(name, values, index)
    try:
        column = (
            values.to_numpy(np.float64) if isinstance(values, pd.Series) else np.asarray(values, np.float64)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"Signals.{name} should hold numbers ({error}).") from None
    if column.shape not in ((), (len(index),), (len(index), 1)):
        raise InputError(f"Signals.{name} has the shape {column.shape}, and there are {len(index)} bars.")
    return column if column.ndim == 1 else np.broadcast_to(column.reshape(-1), len(index))


def _on_the_bars(name: str, values: Any, index: pd.Index) -> Any:
    if not values.index.isin(index).all():
        raise InputError(f"Signals.{name} has times that are not those of the bars.")
    return on_rows(values, index, f"Signals.{name}")


def signal_instructions(columns: dict[str, Array], stage: Stage, symbol: str) -> Array:
    first = stage.first_row(symbol)
    if "entries" in columns:
        rows = first + np.flatnonzero(np.abs(columns["entries"][first:]) > 0)
        fields = {"kind": Kind.ENTRY, "lots": np.sign(columns["entries"][rows])}
    else:
        rows, lots = _changes(frozen(columns["lots"], np.float64), first)
        fields = {"kind": Kind.TARGET, "lots": lots}
    wanted = np.ones(len(rows), bool)
    for name, column in columns.items():
        if name == "entries" or (name == "lots" and "entries" not in columns):
            continue
        values = column[rows if column.strides[0] else rows[:1]]
        if len(bad := np.flatnonzero((values < 0) | np.isinf(values))):
            time = stage.bars[symbol].index[rows[bad[0]]]
            raise InputError(f"Signals.{name} is {values[bad[0]]} at {time}. It should be above zero.")
        if name in ("lots", "risk"):
            wanted &= values > 0
            fields[name] = values * fields.get(name, 1)
        else:
            fields[name] = whole_points(
                values / stage.instruments[symbol].point if name in ("sl", "tp") else values
            )
    bars, number = stage.fill_bars(symbol, rows), stage.numbers[symbol]
    instructions = new_instructions(len(rows), bar=bars, symbol=number, **fields)
    return instructions if wanted.all() else instructions[wanted]


@kernel
def _changes(lots: Array, first: int) -> tuple[Array, Array]:
    """The rows from `first` at which the wanted position changes, and what it becomes."""
    rows, targets = np.empty(len(lots), np.int64), np.empty(len(lots))
    count, wanted = 0, 0.0
    for row in range(first, -1, -1):  # a position wanted during the warm-up is opened at the start
        if row < len(lots) and not np.isnan(lots[row]):
            rows[0], targets[0], wanted, count = first, lots[row], lots[row], int(lots[row] != 0)
            break
    for row in range(first + 1, len(lots)):
        if lots[row] < wanted or lots[row] > wanted:  # NaN is neither
            rows[count], targets[count], wanted = row, lots[row], lots[row]
            count += 1
    return rows[:count], targets[:count]
