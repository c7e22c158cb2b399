"""Read a file of orders, as people type it or a spreadsheet saves it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from backtest.data.clock import stamps
from backtest.data.parse.archives import unpack
from backtest.data.parse.dates import read_times
from backtest.data.parse.numbers import EITHER_MARK, decimal_mark, read_numbers
from backtest.data.parse.tables import IsHeader, Table, plain_name, read_table, trimmed
from backtest.data.zones import to_utc
from backtest.errors import InputError, suggest

_NUMBERS = ["lots", "price", "sl", "tp"]
_COLUMNS = ["time", "action", "symbol", "type", *_NUMBERS]
_WORDS = {"action": ["buy", "sell", "close"], "type": ["market", "limit", "stop"]}
_ALIKE = {"stoploss": "sl", "takeprofit": "tp", "lot": "lots", "volume": "lots"}


def read_orders(path: Path, timezone: str) -> pd.DataFrame:
    """One row for each order, indexed by its line, with every column present."""
    table = _read_cells(path)
    cells = table.cells

    def refuse(wrong: pd.Series, name: str, reason: str) -> None:
        table.refuse(wrong, cells[name], reason)

    orders = cells.assign(
        action=cells["action"].str.lower(), type=cells["type"].str.lower().replace("", "market")
    )
    for name, words in _WORDS.items():
        refuse(~orders[name].isin(words), name, f"should be one of {', '.join(words)}")
    for name in _NUMBERS:
        if (mark := decimal_mark([cells[name]])) is None:
            unclear = cells[name].str.fullmatch(EITHER_MARK) & cells[name].str.contains(",")
            refuse(unclear, name, "could have a decimal comma or a thousands mark")
        orders[name] = read_numbers(cells[name], mark or ".")
        refuse(
            (cells[name] != "") & ~orders[name].between(0, 1e15), name, "should be a number, and not negative"
        )
    closes = orders["action"] == "close"
    refuse(~(orders["lots"] > 0) & (~closes | orders["lots"].notna()), "lots", "should be above zero")
    refuse((orders["type"] != "market") & ~(orders["price"] > 0), "price", "is needed for a pending order")
    refuse((orders["type"] != "market") & closes, "type", "cannot close: `close` trades at the market")
    return orders.assign(time=utc_times(table, timezone))


def utc_times(table: Table, timezone: str) -> pd.DatetimeIndex:
    cells = table.cells["time"]
    times = read_times(cells, None, None, table.path)
    table.refuse(pd.Series(~times.valid, cells.index), cells, "should be written as 2025-01-31 14:30")
    utc = times.micros.copy()
    utc[~times.zoned] = to_utc(utc[~times.zoned], timezone, table.path)
    return stamps(utc)


def _is_header(cells: Sequence[str]) -> bool:
    return {"time", "action"} <= set(map(plain_name, cells))


def read_one_table(path: Path, is_header: IsHeader, of: str, columns: str) -> Table:
    table, *others = (read_table(member, is_header) for member in unpack(path))
    if others:
        raise InputError(f"{path} holds several files. Name the one with the {of}.")
    if table is None or not is_header(table.cells.columns):
        raise InputError(f"{path} needs a header line with the columns {columns}.")
    return table


def _read_cells(path: Path) -> Table:
    table = read_one_table(path, _is_header, "orders", "time, action and lots")
    names = list(map(plain_name, table.cells.columns))
    for name, written in zip(names, table.cells.columns, strict=True):
        if name in _COLUMNS and names.count(name) > 1:
            raise InputError(f"{path} has two columns named {name}.")
        # Ignoring the one would drop a stop, and the other would take a distance for a price.
        if name in _ALIKE or (name in ("sl", "tp") and re.search("p(oint|ip)|%", written, re.IGNORECASE)):
            raise InputError(
                f"{path}: unknown column '{written}'. {suggest(_ALIKE.get(name, name), _COLUMNS)}"
            )
    cells = table.cells.astype("str").fillna("").set_axis(range(len(names)), axis=1).apply(trimmed)
    known = {name: cells[names.index(name)] if name in names else "" for name in _COLUMNS}
    return replace(table, cells=pd.DataFrame(known, dtype="str")[(cells != "").any(axis=1)])
