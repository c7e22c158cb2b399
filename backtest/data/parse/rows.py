"""From a table's cells to each symbol's rows of numbers on a UTC index."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from backtest.data.check import TICK_PRICES
from backtest.data.clock import bar_length, distinct, stamps
from backtest.data.damage import PRICES
from backtest.data.notes import Note
from backtest.data.parse.dates import Times, are_clocks, read_times
from backtest.data.parse.layouts import ASKS, BIDS, Layout, find_layout, name_columns
from backtest.data.parse.numbers import (
    EITHER_MARK,
    decimal_mark,
    decimal_places,
    is_blank,
    read_numbers,
    sample_of,
)
from backtest.data.parse.options import ReadOptions
from backtest.data.parse.tables import Table, trimmed
from backtest.data.zones import has_times_of_day, to_utc
from backtest.errors import InputError
from backtest.jit import Array

_QUOTES = [*PRICES, *BIDS, *ASKS, *TICK_PRICES]
_NUMBERS = [*_QUOTES, "adj_close", "volume", "spread"]


@dataclass(frozen=True)
class Rows:
    """One symbol's rows from one file, in the file's own prices."""

    symbol: str | None
    frame: pd.DataFrame
    lines: Array
    table: Table  # without its cells, to name a line
    layout: Layout
    notes: list[Note]
    places: int  # of its prices, where a spread may be in points

    @property
    def ticks(self) -> bool:
        return _are_ticks(self.frame)


def read_rows(table: Table, reading: ReadOptions) -> Iterator[Rows]:
    if table.cells.empty:
        return
    for part in _by_ticker(table):
        yield from _convert(*name_columns(part, find_layout(part, reading)))


def _are_ticks(frame: pd.DataFrame) -> bool:
    return frame.columns.intersection(["close", "bid_close", "ask_close"]).empty


def _by_ticker(table: Table) -> list[Table]:
    """yfinance writes a second header row, with the symbol of each column."""
    cells = table.cells
    if str(cells.iloc[0, 0]).strip().lower() != "ticker":
        return [table]
    tickers = cells.iloc[0].str.strip().to_numpy()
    return [
        replace(table, cells=cells.iloc[1:, [0, *np.flatnonzero(tickers == name)]].assign(symbol=name))
        for name in dict.fromkeys(tickers[1:])
        if name
    ]


def _convert(table: Table, layout: Layout) -> Iterator[Rows]:
    cells = table.cells
    times, time_cells = _times(table, layout)
    mark = _mark(table, layout)
    numbers = pd.DataFrame(
        {name: read_numbers(cells[name], mark) for name in _NUMBERS if name in cells}, copy=False
    )
    quotes = [name for name in _QUOTES if name in cells]
    dated, notes = _dated_rows(table, times, time_cells, numbers[quotes])
    for name, column in numbers.items():
        if (unread := ~np.isfinite(column.to_numpy()) & dated).any():
            table.refuse(~is_blank(cells[name][unread]), cells[name], "is not a number")
    others = [name for name in cells if name not in (*_NUMBERS, "date", "time", "symbol")]
    extras = {name: _other_column(cells[name], mark, dated) for name in others}
    frame = numbers.assign(**{name: column for name, column in extras.items() if column.notna().any()})
    places = (
        max(decimal_places(table.written[name], numbers[name]) for name in quotes) if "spread" in cells else 0
    )
    for symbol, rows in _symbols(table, dated).items():
        if len(rows):
            if times.micros[rows[0]] > times.micros[rows[-1]]:
                rows = rows[::-1]
            own = frame if len(rows) == len(frame) and rows[0] == 0 else frame.iloc[rows]
            utc, remarks = _openings(times, rows, layout, table, _are_ticks(frame))
            bare = replace(table, cells=pd.DataFrame(), top=None)
            yield Rows(symbol, own.set_axis(stamps(utc)), own.index, bare, layout, notes + remarks, places)


def _times(table: Table, layout: Layout) -> tuple[Times, pd.Series]:
    cells = table.cells
    if "date" in cells and "time" in cells and are_clocks(cells["time"]):
        times = read_times(cells["date"], cells["time"], layout.dates, table.path)
        if times.valid.all():
            return times, cells["date"]
        return times, (cells["date"].astype("str") + " " + cells["time"].astype("str")).rename("time")
    column = cells["time" if "time" in cells else "date"]
    return read_times(column, None, layout.dates, table.path), column


def _mark(table: Table, layout: Layout) -> str:
    columns = [cells for name, cells in table.cells.items() if name in _NUMBERS and cells.dtype == "str"]
    if not layout.decimal and not any(
        sample_of(cells).str.contains(",", regex=False).any() for cells in columns
    ):
        return "."
    if mark := layout.decimal or decimal_mark(columns):
        return mark
    for cells in columns:
        sample = trimmed(sample_of(cells))
        unclear = sample.str.fullmatch(EITHER_MARK) & sample.str.contains(",")
        if cells.name in _QUOTES and unclear.any():
            if table.separator == ";":  # which is used because the comma is taken
                return ","
            table.refuse(unclear, cells, "could have a decimal comma or a thousands mark. Set `decimal`")
    return "."


def _dated_rows(
    table: Table, times: Times, cells: pd.Series, prices: pd.DataFrame
) -> tuple[Array, list[Note]]:
    """Rows without a time pass only if they cannot be bars: empty ones, repeated headers and a footer."""
    if times.valid.all():
        return times.valid, []
    text = trimmed(cells[~times.valid].astype("str")).fillna("")
    priced = prices[~times.valid].notna().any(axis=1)
    last = cells.index[times.valid][-1] if times.valid.any() else np.inf
    footer = (text.index > last) & text.str.match(r"\D") & ~(priced & text.str.contains(r"\d"))
    wrong = (priced | text.str.match(r"\d")) & ~footer
    table.refuse(wrong, cells, "is not a date and time such as 2025-01-31 14:30")
    return times.valid, [
        Note(f"The footer at {table.place(line)} was left out") for line in text[footer].index[:1]
    ]


def _other_column(cells: pd.Series, mark: str, dated: Array) -> pd.Series:
    """Numbers if it holds nothing else."""
    if cells.dtype != "str":
        return cells
    numbers = read_numbers(cells, mark)
    return numbers if is_blank(cells[numbers.isna() & dated]).all() else trimmed(cells)


def _symbols(table: Table, dated: Array) -> dict[str | None, Array]:
    rows = np.flatnonzero(dated)
    if "symbol" not in table.cells:
        return {None: rows}
    names = trimmed(table.cells["symbol"].iloc[rows].astype("str")).fillna("")
    if (names == "").all():
        return {None: rows}
    table.refuse(names == "", names, "is empty")
    groups = names.groupby(names.str.upper(), sort=False).indices.values()
    return {names.iloc[places[0]]: rows[places] for places in groups}


def _openings(
    times: Times, rows: Array, layout: Layout, table: Table, ticks: bool
) -> tuple[Array, list[Note]]:
    utc, notes = times.micros[rows], []
    intraday = has_times_of_day(utc)
    if ticks and "trade_price" in table.cells and not intraday:
        raise InputError(
            f"{table.path} has one price a day, and bars need an open, a high, a low and a close."
        )
    local = ~times.zoned[rows] | (times.from_epoch and layout.local_epoch)
    if local.all() and not (intraday or layout.timezone) and layout.daily_timezone:
        utc = to_utc(utc, layout.daily_timezone, table.path)
        notes.append(
            Note("Its days were taken to open at 17:00 New York, as most brokers' do; else set `timezone`")
        )
    elif local.all():
        utc = to_utc(utc, layout.timezone, table.path)
    elif local.any():
        utc[local] = to_utc(utc[local], layout.timezone, table.path)
    elif times.from_epoch and (layout.timezone or "UTC").upper() != "UTC":
        notes.append(Note("Its times count from 1970 in UTC, so `timezone` was not applied"))
    if layout.stamp == "close" and intraday and not ticks:
        if len(different := distinct(utc)) < 2:
            raise InputError(f"{table.path}: one bar stamped at its close does not tell when it opened.")
        utc = utc - bar_length(different)
        notes.append(Note("Its times were taken as the close of each bar, and moved to the opening"))
    return utc, notes
