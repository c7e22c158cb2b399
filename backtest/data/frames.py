"""Bars that a caller already holds. A DataFrame is read as the same table in a file would be."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from backtest.data.check import check_bars, holds_ticks
from backtest.data.clock import DAY, bar_length, micros, stamps
from backtest.data.notes import Checked
from backtest.data.parse.layouts import are_our_names
from backtest.data.parse.numbers import decimal_places
from backtest.data.parse.options import ReadOptions
from backtest.data.parse.rows import Rows, read_rows
from backtest.data.parse.tables import frame_table
from backtest.data.read import CONVERTED, assemble, pick
from backtest.data.steps import check_steps
from backtest.errors import InputError

_RECENT = 1000  # bars, which tell how those that follow are quoted


def read_frame(frame: pd.DataFrame, symbol: str, reading: ReadOptions) -> Checked:
    reading = _reading_of(frame, symbol, reading)
    if _needs_no_conversion(frame, reading):
        # The reader would change nothing, and takes longer than a short run. It does explain a fault better.
        with suppress(InputError):
            bars, notes = check_bars(frame, symbol, reading.timezone, reading.max_jump)
            return Checked(bars, notes + check_steps(bars, symbol, reading.max_jump, reading.real_steps))
    return assemble(_rows(frame, symbol, reading), symbol)


def clean_bars(frame: pd.DataFrame, symbol: str, reading: ReadOptions, earlier: pd.DataFrame) -> pd.DataFrame:
    """Bars that follow the `earlier` ones. One bar alone tells neither its length nor its digits."""
    reading, recent = _reading_of(frame, symbol, reading), earlier.iloc[-_RECENT:]
    as_stamped = reading.model_copy(update={"stamp": "open"})
    if _needs_no_conversion(frame, as_stamped):
        bars = read_frame(frame, symbol, as_stamped).bars
    else:
        bars = assemble([_quoted_as(recent, rows) for rows in _rows(frame, symbol, as_stamped)], symbol).bars
    length = bar_length(micros(recent.index))
    if reading.stamp == "close" and length < DAY and not holds_ticks(bars):
        bars.index = stamps(micros(bars.index) - length)
    if len(recent) and bars.index[0] > recent.index[-1]:
        check_steps(pd.concat([recent.iloc[-1:], bars]), symbol, reading.max_jump, reading.real_steps)
    return bars


def _reading_of(frame: pd.DataFrame, symbol: str, reading: ReadOptions) -> ReadOptions:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{symbol}: bars must be a DataFrame, not {type(frame).__name__}.")
    if CONVERTED in frame.attrs:
        unit = "price" if "spread" in frame.attrs[CONVERTED] else reading.spread_unit
        return reading.of_converted().model_copy(update={"timezone": reading.timezone, "spread_unit": unit})
    return reading


def _needs_no_conversion(frame: pd.DataFrame, reading: ReadOptions) -> bool:
    names = tuple(frame.columns.tolist())
    if reading.leave_out:
        return False
    if reading.columns or reading.stamp == "close" or reading.side == "ask" or not are_our_names(names):
        return False
    volumes, spreads = (frame[name].to_numpy() if name in names else None for name in ("volume", "spread"))
    if volumes is not None and pd.isna(volumes).any():
        return False
    # Whole numbers may be points.
    return spreads is None or (
        reading.spread_unit != "points" and spreads.dtype.kind == "f" and bool((spreads[:100] % 1 > 0).any())
    )


def _rows(frame: pd.DataFrame, symbol: str, reading: ReadOptions) -> list[Rows]:
    path = Path(symbol)
    if not (parts := list(read_rows(frame_table(frame, path), reading))):
        raise InputError(f"{symbol} holds no bars.")
    return parts if len(parts) == 1 else pick(parts, symbol, [path])


def _quoted_as(recent: pd.DataFrame, rows: Rows) -> Rows:
    """With the digits of the `recent` bars, and the unit that brings its spread nearest to theirs."""
    places, layout = max(rows.places, decimal_places(recent["close"], recent["close"])), rows.layout
    if "spread" in rows.frame and "spread" in recent and not layout.spread_unit:
        in_points = rows.frame["spread"].median() > np.sqrt(10**places) * recent["spread"].median() > 0
        whole = not (rows.frame["spread"] % 1 > 0).any()
        layout = layout.model_copy(update={"spread_unit": "points" if in_points and whole else "price"})
    return replace(rows, places=places, layout=layout)
