"""A vectorised strategy's wishes, and the instructions that they amount to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.broker.names import number_of
from backtest.broker.records import Kind, new_instructions, whole_points
from backtest.data.clock import micros
from backtest.engine.columns import on_rows
from backtest.engine.drive import Decisions
from backtest.engine.notes import column_notes
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel, lean_kernel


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
    take: Any = None  # pairs of points from the fill, and the share to close there
    break_even: Any = None  # points of profit at which the stop-loss moves to the entry
    tag: Any = None  # text that names the entry
    plot: Any = None  # by name, numbers or text for the chart and the log

    def __post_init__(self) -> None:
        if self.entries is None and (self.lots is None or self.risk is not None):
            raise InputError("Signals needs `lots`, or `entries` with `lots` or `risk`.")
        if self.entries is not None and (self.lots is None) == (self.risk is None):
            raise InputError("Signals with `entries` needs either `lots` or `risk` for the size.")
        if self.risk is not None and self.sl is None and self.sl_points is None and self.trail_points is None:
            raise InputError("Signals with `risk` needs a stop-loss: `sl_points`, `sl` or `trail_points`.")
        for level in ("sl", "tp"):
            if getattr(self, level) is not None and getattr(self, f"{level}_points") is not None:
                raise InputError(f"Signals takes `{level}` or `{level}_points`, not both.")


class Columns(dict[str, Array]):
    """What is traded. `plot` is only shown, so it is left as it was given and is not checked for look-ahead."""

    plot: Any = None


def take_pairs(take: Any) -> list[tuple[Any, Any]]:
    try:
        return [(points, share) for points, share in take]
    except (TypeError, ValueError):
        raise InputError(
            "`take` should be a list of (points, share), such as [(100, 0.5), (200, 0.25)]."
        ) from None


def check_shares(totals: Array) -> None:
    if (most := totals.max(initial=0)) > 1 + 1e-9:
        raise InputError(
            f"The shares in `take` come to {most:g}. They are of the whole position, so at most 1."
        )


def signal_columns(signals: object, bars: pd.DataFrame) -> dict[str, Array]:
    """The fields that were given, each as one float for each bar."""
    if not isinstance(signals, Signals):
        raise InputError(f"The strategy should return Signals(...), not {type(signals).__name__}.")
    fields = {name: given for name, given in vars(signals).items() if given is not None}
    columns = Columns()
    columns.plot = fields.pop("plot", None)
    for number, (points, share) in enumerate(take_pairs(fields.pop("take", ()))):
        fields |= {f"take[{number}].points": points, f"take[{number}].share": share}
    if "tag" in fields:
        fields["tag"] = _tag_numbers(fields["tag"])
    columns.update({name: _column(name, given, bars.index) for name, given in fields.items()})
    return columns


def _tag_numbers(tags: Any) -> Any:
    if not np.ndim(tags):
        return number_of(str(tags))
    codes, names = pd.factorize(tags if isinstance(tags, pd.Series) else np.ravel(tags))
    numbers = np.array([*(number_of(str(name)) for name in names), 0])[codes]
    return pd.Series(numbers, tags.index) if isinstance(tags, pd.Series) else numbers


def _plotted(name: str, values: Any, index: pd.Index) -> Array:
    is_text = np.asarray(values).dtype.kind in "OU" and any(isinstance(one, str) for one in np.ravel(values))
    return _column(f"plot[{name!r}]", values, index, object if is_text else np.float64)


def _column(name: str, values: Any, index: pd.Index, kind: Any = np.float64) -> Array:
    if type(values) in (int, float):
        return np.ndarray(len(index), np.float64, np.float64(values).tobytes(), strides=(0,))
    if isinstance(values, pd.Series | pd.DataFrame) and isinstance(values.index, pd.DatetimeIndex):
        values = values if values.index.equals(index) else _on_the_bars(name, values, index)
    try:
        column = values.to_numpy(kind) if isinstance(values, pd.Series) else np.asarray(values, kind)
    except (TypeError, ValueError) as error:
        raise InputError(f"Signals.{name} should hold numbers ({error}).") from None
    if column.shape not in ((), (len(index),), (len(index), 1)):
        raise InputError(f"Signals.{name} has the shape {column.shape}, and there are {len(index)} bars.")
    return column if column.ndim == 1 else np.broadcast_to(column.reshape(-1), len(index))


def _on_the_bars(name: str, values: Any, index: pd.Index) -> Any:
    if not values.index.isin(index).all():
        raise InputError(f"Signals.{name} has times that are not those of the bars.")
    return on_rows(values, index, f"Signals.{name}")


def signal_decisions(columns: dict[str, Array], stage: Stage, symbol: str) -> Decisions:
    notes, plot = [], getattr(columns, "plot", None)
    if not isinstance(plot, Mapping | pd.DataFrame | None):
        raise InputError("Signals.plot should be a dict of names and their values.")
    if plot is not None and len(plot):
        shown = {str(name): _plotted(name, values, stage.bars[symbol].index) for name, values in plot.items()}
        notes.append(partial(column_notes, shown, stage, symbol))
    openers = [] if "entries" in columns else [partial(_opening, columns, stage, symbol)]
    return Decisions(signal_instructions(columns, stage, symbol), notes=notes, openers=openers)


def _opening(columns: dict[str, Array], stage: Stage, symbol: str, time: int) -> Array:
    times = micros(stage.bars[symbol].index)
    row = min(int(times.searchsorted(time)), len(times) - 1)
    return signal_instructions(
        {name: values[: row + 1] for name, values in columns.items()}, stage, symbol, row
    )


def signal_instructions(
    columns: dict[str, Array], stage: Stage, symbol: str, first: int | None = None
) -> Array:
    first = stage.first_row(symbol) if first is None else first
    if "entries" in columns:
        rows = first + np.flatnonzero(np.abs(columns["entries"][first:]) > 0)
        fields = {"kind": Kind.ENTRY, "lots": np.sign(columns["entries"][rows])}
    else:
        changes = _changes_in_a_fold if stage.account else _changes
        rows, lots = changes(frozen(columns["lots"], np.float64), first, stage.instruments[symbol].lot_step)
        fields = {"kind": Kind.TARGET, "lots": lots}
    wanted, takes = np.ones(len(rows), bool), []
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
        elif name.startswith("take"):
            takes.append(np.broadcast_to(np.nan_to_num(values), len(rows)))
        else:
            fields[name] = whole_points(
                values / stage.instruments[symbol].point if name in ("sl", "tp") else values
            )
    bars, number = stage.fill_bars(symbol, rows), stage.numbers[symbol]
    instructions = new_instructions(len(rows), bar=bars, symbol=number, **fields)
    if takes:
        return _with_takes(instructions[wanted], np.transpose(takes)[wanted])
    return instructions if wanted.all() else instructions[wanted]


def _with_takes(orders: Array, takes: Array) -> Array:
    """`takes` has a row for each order, of points and shares by turns."""
    nearest_first = np.argsort(takes[:, ::2], axis=1)
    points, shares = (np.take_along_axis(takes[:, start::2], nearest_first, 1) for start in (0, 1))
    given = (points > 0) & (shares > 0)
    check_shares(totals := np.cumsum(shares * given, axis=1))
    table = new_instructions(len(orders) * (1 + points.shape[1]), kind=Kind.TAKE).reshape(
        -1, 1 + points.shape[1]
    )
    table["bar"], table["symbol"] = orders["bar"][:, None], orders["symbol"][:, None]
    table[:, 0], table["tp_points"][:, 1:], table["lots"][:, 1:] = orders, whole_points(points), totals
    return table[np.column_stack([np.ones(len(orders), bool), given])]


def _changes_in_a_fold(lots: Array, first: int, step: float) -> tuple[Array, Array]:
    """A fold may take over a position, so its first wanted one is stated even if flat, and is NaN if it has none."""
    if not len(given := np.flatnonzero(~np.isnan(lots))):
        return np.array([first]), np.array([np.nan])
    rows, targets = _changes(lots, start := max(first, int(given[0])), step)
    return (rows, targets) if start in rows[:1] else (np.append(start, rows), np.append(0.0, targets))


@kernel
def _changes(lots: Array, first: int, step: float) -> tuple[Array, Array]:
    """The rows from `first` at which the wanted position changes by a lot `step`, and what it becomes."""
    rows, targets = np.empty(len(lots), np.int64), np.empty(len(lots))
    count, wanted, size = 0, 0.0, 0.0
    for row in range(first, -1, -1):  # a position wanted during the warm-up is opened at the start
        if row < len(lots) and not np.isnan(lots[row]):
            wanted, size = lots[row], _size(lots[row], step)
            rows[0], targets[0], count = first, wanted, int(size != 0)
            break
    for row in range(first + 1, len(lots)):
        if lots[row] < wanted or lots[row] > wanted:  # NaN is neither
            rows[count], targets[count], wanted = row, lots[row], lots[row]
            count += _size(wanted, step) != size
            size = _size(wanted, step)
    return rows[:count], targets[:count]


@kernel
def is_same_size(lots: float, other: float, step: float) -> bool:
    return _size(lots, step) == _size(other, step)


@lean_kernel
def _size(lots: float, step: float) -> float:
    """In steps. What is too small to trade is not nothing, since its refusal should be on record."""
    steps = np.rint(lots / step * 1e4) / 1e4
    return np.rint(steps) or np.sign(steps) / 4
