"""Long tables in few bytes, for `unpack.js` to read in the page."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, MINUTE, SECOND
from backtest.jit import Array

_LARGEST = 2.0**50  # twice a difference of two such numbers is still exact in JavaScript


class Numbers(NamedTuple):
    values: Array  # NaN where missing
    unit: float = 1  # they are rounded to it
    drifts: bool = False  # each is near the one before, so differences are smaller


def micros_of(column: pd.Series | pd.Index) -> Array:
    return pd.DatetimeIndex(column).as_unit("us").asi8


def times(micros: Array, drifts: bool = True) -> Numbers:
    return Numbers(micros, time_unit(micros), drifts)


def time_unit(micros: Array) -> int:
    units = (DAY, MINUTE, SECOND, SECOND // 1000)
    return next((unit for unit in units if not (micros[:100] % unit).any() and not (micros % unit).any()), 1)


def pack(columns: Mapping[str, Numbers | pd.Series]) -> dict[str, Any]:
    """A Series is text. Small whole numbers, with like bytes together, deflate to about a byte each."""
    layout, packer, parts = [], zlib.compressobj(4, strategy=zlib.Z_RLE), []
    for name, column in columns.items():
        words = None
        if isinstance(column, pd.Series):
            codes, words = pd.factorize(column.fillna(""), sort=True)
            column, words = Numbers(codes), list(words)
        start, planes = _planes(column)
        parts.append(packer.compress(planes.tobytes()) + packer.flush(zlib.Z_BLOCK))
        layout.append([name, len(planes), start, column.unit, column.drifts, words])
    text = base64.b64encode(b"".join(parts) + packer.flush()).decode()
    return {"rows": planes.shape[1], "columns": layout, "bytes": text}


def _planes(column: Numbers) -> tuple[int, Array]:
    """The number that differences start from, and [bytes, rows] of codes: 0 if missing, else the sign and size."""
    known = np.isfinite(column.values)
    steps = np.rint(column.values[known] / column.unit)
    start = int(steps[0]) if column.drifts and len(steps) else 0
    steps = (steps - start).clip(-_LARGEST, _LARGEST).astype(np.int64)
    steps = np.diff(steps, prepend=0) if column.drifts else steps
    codes = np.zeros(len(known), "<i8")
    codes[known] = ((steps << 1) ^ (steps >> 63)) + 1
    width = (int(codes.max(initial=0)).bit_length() + 7) // 8
    return start, codes.view(np.uint8).reshape(-1, 8)[:, :width].T


def extreme_rows(values: Array, buckets: int = 1000) -> Array:
    """The rows that keep the ends, and each bucket's low and high."""
    size = -(-len(values) // buckets)
    table = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(table)) * size
    return np.unique(np.r_[0, len(values) - 1, starts + table.argmin(1), starts + table.argmax(1)])
