"""A user's tables as named floats, one for each bar."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.errors import InputError
from backtest.jit import Array


def as_columns(table: object, bars: pd.DataFrame, what: str) -> dict[str, Array]:
    """From a frame, dict, Series or array. Rows that it dropped become NaN."""
    try:
        frame = pd.DataFrame(table, copy=False)
        frame = on_rows(frame, bars.index, what) if isinstance(frame.index, pd.DatetimeIndex) else frame
        columns = {str(name): column.to_numpy(np.float64) for name, column in frame.items()}
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} should give a table of numbers ({error}).") from None
    if len(frame) != len(bars) or not columns:
        raise InputError(f"{what} returned {len(frame)} rows of {len(columns)} columns for {len(bars)} bars.")
    if len(columns) != frame.shape[1]:
        raise InputError(f"{what} returned two columns with the same name.")
    return columns


def on_rows(values: Any, index: pd.Index, what: str) -> Any:
    """A Series or frame by time, with NaN for the bars that it lacks."""
    if values.index.equals(index):
        return values
    if values.index.has_duplicates:
        raise InputError(f"{what} has two values for {values.index[values.index.duplicated()][0]}.")
    return values.reindex(index)


def bar_by_bar(attributes: Mapping[str, Any], bars: pd.DataFrame) -> dict[str, Any]:
    """The attributes that hold a value for each bar."""
    tables = {
        name: value
        for name, value in attributes.items()
        if isinstance(value, pd.Series | pd.DataFrame | np.ndarray | list)
    }
    return {
        name: value for name, value in tables.items() if getattr(value, "ndim", 1) and len(value) == len(bars)
    }


def kept_columns(attributes: Mapping[str, Any], bars: pd.DataFrame) -> dict[str, Array]:
    """Their numbers."""
    return {
        f"self.{name}[{key!r}]" if np.ndim(value) > 1 else f"self.{name}": column.to_numpy(np.float64)
        for name, value in bar_by_bar(attributes, bars).items()
        if np.ndim(value) <= 2
        for key, column in pd.DataFrame(value).select_dtypes(["number", "bool"]).items()
    }
