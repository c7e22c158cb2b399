"""Indicators that the trials of a sweep share."""

import inspect
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import deepcopy
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_MOST_BYTES = 400e6
Entry = tuple[Any, int, Any]  # a value, its bytes, and what it was made from


class Indicators:
    """Tables are known by where their numbers lie, so each entry holds on to its arguments."""

    def __init__(self, shares: bool = True) -> None:
        """One that `shares` nothing computes everything anew, and copies the bars."""
        self.shares = shares
        self._kept: dict[Hashable, Entry] = {}  # the least recently used first
        self._bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Indicators, ()  # a worker fills its own

    def bars(self, bars: pd.DataFrame) -> pd.DataFrame:
        """What a trial may be given in their place."""
        if not self.shares:
            return bars.copy()
        return (self._find(id(bars)) or self._keep(id(bars), (_read_only(bars), _size(bars), bars)))[0]

    def get(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            key = _identity((function, *arguments)) if self.shares else None
        except (TypeError, ValueError, RecursionError):
            key = None
        if key is None:
            return function(*arguments)
        if not (found := self._find(key)):
            held = _guarded((*arguments, *_captured(function)))
            value = function(*arguments)
            found = self._keep(key, (_read_only(value), _size(value) + _size(held), held))
        return _guarded(found[0])

    def _find(self, key: Hashable) -> Entry | None:
        with self._lock:
            if found := self._kept.pop(key, None):
                self._kept[key] = found
        return found

    def _keep(self, key: Hashable, entry: Entry) -> Entry:
        with self._lock:
            if key not in self._kept:
                self._kept[key], self._bytes = entry, self._bytes + entry[1]
            while self._bytes > _MOST_BYTES:
                self._bytes -= self._kept.pop(next(iter(self._kept)))[1]
        return entry


def _identity(value: Any) -> Hashable:
    """Raises TypeError for what could change in place."""
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    if isinstance(value, pd.DataFrame):
        return tuple(_identity(column) for _, column in value.items())
    if (
        isinstance(value, pd.Series)
        and isinstance(value.dtype, np.dtype)
        and isinstance(value.index, pd.DatetimeIndex)
    ):
        return value.name, _place(value.to_numpy()), _place(value.index.asi8), value.index.dtype
    if isinstance(value, int | float | str | np.number | None):
        return type(value).__name__, value
    if isinstance(value, FunctionType):
        return value.__code__, id(value.__globals__), _identity(_captured(value))
    unbound = isinstance(getattr(value, "__self__", None), ModuleType | None)
    if isinstance(value, ModuleType | np.ufunc) or (inspect.isroutine(value) and unbound):
        return value
    raise TypeError


def _captured(function: Any) -> tuple[Any, ...]:
    """What a function holds besides its code. If that is `self`, each trial's value is its own."""
    if not isinstance(function, FunctionType):
        return ()
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return *cells, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()


def _place(array: np.ndarray[Any, Any]) -> Hashable:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


def _guarded(value: Any) -> Any:
    """Writing to it leaves the original as it is. pandas copies only then."""
    if type(value) is tuple:
        return tuple(map(_guarded, value))
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.copy(deep=False)
    with suppress(Exception):  # what cannot be copied, such as a module or an open session, is shared
        return deepcopy(value)
    return value


def _read_only(value: Any) -> Any:
    """Tables with the same numbers, which not even NumPy will make writeable."""
    if type(value) is tuple:
        return tuple(map(_read_only, value))
    if type(value) is pd.DataFrame and value.columns.is_unique:
        table = pd.DataFrame({name: _read_only(one) for name, one in value.items()}, value.index, copy=False)
        table.columns = value.columns
    elif isinstance(value, pd.Series) and isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf":
        table = pd.Series(
            np.asarray(value.to_numpy().data.toreadonly()), value.index, name=value.name, copy=False
        )
    else:
        return value
    table.attrs = value.attrs
    return table


def _size(value: Any) -> int:
    if isinstance(value, tuple | list | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 8 * int(getattr(value, "size", 1))
