"""Bars as `on_bar` sees them: arrays that end at the bar that just closed."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.errors import InputError, suggest
from backtest.jit import Array


class Cursor:
    __slots__ = ("index",)
    index: int  # the row of the bar that just closed


class History:
    """Each column is an attribute: a read-only array, oldest first. `time` is in UTC."""

    __slots__ = ()
    columns: tuple[str, ...]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

    def __getitem__(self, name: str) -> Array:
        if not isinstance(name, str):
            raise InputError(
                "Take a column first, as in ctx.bars.close[-20:]; or a frame, by ctx.bars.to_frame(20)."
            )
        if name not in self.columns:
            raise InputError(f"The bars have no column {name!r}. {suggest(name, self.columns)}")
        return getattr(self, name)

    def __len__(self) -> int:
        return len(self["close"])

    def to_frame(self, last: int | None = None) -> pd.DataFrame:
        table = pd.DataFrame({name: self[name][-last if last else None :] for name in self.columns})
        return table.set_index("time").tz_localize("UTC")


def history(
    bars: pd.DataFrame,
    indicators: Mapping[str, Array],
    cursor: Cursor,
    closed: Array | None = None,
    stale: Array | None = None,
) -> History:
    """`closed[row]` of the bars are visible at each row of the cursor; by default, up to that row.

    At a row that is `stale`, one of missing values follows them.
    """
    columns = {
        "time": micros(bars.index).view("datetime64[us]"),
        **{str(name): column.to_numpy() for name, column in bars.items()},
        **indicators,
    }
    ends = None if closed is None else closed.data
    # A property for each column is several times as fast as `__getattr__`.
    readers = {name: _revealer(values, cursor, ends) for name, values in columns.items()}
    if stale is not None:
        readers = {name: partial(_with_a_gap, read, cursor, stale) for name, read in readers.items()}
    members = {name: property(read) for name, read in readers.items()}
    return type("Bars", (History,), {**members, "columns": tuple(columns), "__slots__": ()})()


def _with_a_gap(read: Callable[[Any], Array], cursor: Cursor, stale: Array, bars: Any) -> Array:
    values = read(bars)
    if not stale[cursor.index]:
        return values
    return np.append(values, np.datetime64("NaT", "us") if values.dtype.kind == "M" else np.nan)


def _revealer(values: Array, cursor: Cursor, ends: Any) -> Callable[[Any], Array]:
    """Values are copied over as they become known. A view of the whole column would hold the future as its `base`."""
    known = np.zeros(len(values), values.dtype)
    visible = known.view()
    visible.flags.writeable = False
    plain = values.dtype in (np.float64, np.bool_, np.int64)
    source, target = (values.data, known.data) if plain else (values, known)
    copied = 0

    def reveal(_: Any) -> Array:
        nonlocal copied
        end = cursor.index + 1 if ends is None else ends[cursor.index]
        if end == copied + 1:
            target[copied] = source[copied]
        elif end > copied:
            known[copied:end] = values[copied:end]
        copied = end
        return visible[:end]

    return reveal


def end_at_cursor(owner: object, names: Iterable[str], cursor: Cursor) -> None:
    """Make attributes that hold a value for each bar end at the bar that just closed, as `ctx.bars` does."""

    def ending(name: str) -> property:
        values = vars(owner)[name]
        rows = values.iloc if isinstance(values, pd.Series | pd.DataFrame) else np.asarray(values)

        def read(self: object) -> Any:
            return rows[: cursor.index + 1] if self.__dict__[name] is values else self.__dict__[name]

        return property(read, lambda self, value: self.__dict__.__setitem__(name, value))

    if members := {name: ending(name) for name in names}:
        owner.__class__ = type(type(owner).__name__, (type(owner),), members)
