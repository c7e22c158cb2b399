"""A long text file of ticks, read a block at a time. Read whole, it would take ten times the memory."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from backtest.data.clock import micros, stamps
from backtest.data.notes import Note
from backtest.data.parse.archives import TEXT, Member
from backtest.data.parse.layouts import is_header
from backtest.data.parse.options import ReadOptions
from backtest.data.parse.quotes import standing
from backtest.data.parse.rows import Rows, read_rows
from backtest.data.parse.tables import read_table
from backtest.jit import Array

BLOCK = 2 << 20  # bytes
# Each block is read alone, so it must not need the others to tell days from months.
_YEAR_FIRST = re.compile(rb"^((19|20)\d\d[-./]?\d\d[-./]?\d\d|1\d{9})", re.MULTILINE)


def read_long_ticks(path: Path, reading: ReadOptions) -> Rows | None:
    """None for any file but a long one of a single symbol's ticks, oldest first and all numbers."""
    if path.suffix.lower() not in TEXT or not path.is_file() or path.stat().st_size <= 2 * BLOCK:
        return None
    columns: dict[str, Array] = {}
    notes: list[Note] = []
    count = 0
    for rows in _parts(path, reading):
        if rows is None:
            return None
        if not columns:
            times, lines = np.empty(capacity := _count_lines(path), np.int64), np.empty(capacity, np.uint32)
        block = slice(count, count + len(rows.frame))
        times[block], lines[block] = micros(rows.frame.index), rows.lines
        for name, column in rows.frame.items():
            # MetaTrader's volumes are mostly empty.
            if name == "volume" and not column.any():
                continue
            if name not in columns:
                columns[name] = np.full(capacity, np.nan)
            quoted = name in ("bid", "ask")
            columns[name][block] = standing(column, columns[name][count - 1]) if quoted else column
        count, notes, last = block.stop, notes + rows.notes, rows
    pa.default_memory_pool().release_unused()
    if not count:
        return None
    frame = pd.DataFrame(
        {name: column[:count] for name, column in columns.items()}, stamps(times[:count]), copy=False
    )
    return replace(last, frame=frame, lines=lines[:count], notes=notes)


def _parts(path: Path, reading: ReadOptions) -> Iterator[Rows | None]:
    """The rows of each block, or None for a block that is not plain ticks."""
    header, skipped = None, 0
    for block in _blocks(path):
        if header is None:
            if not (first := _YEAR_FIRST.search(block, endpos=1 << 12)):
                yield None
                return
            header, block = block[: first.start()], block[first.start() :]
        member = Member(path, header + block)
        if (table := read_table(member, partial(is_header, reading=reading), reading.decimal != ",")) is None:
            yield None
            return
        cells = table.cells.set_axis(table.cells.index + skipped)
        for rows in read_rows(replace(table, cells=cells), reading):
            numbers = all(kind.kind == "f" for kind in rows.frame.dtypes)
            in_order = rows.lines[0] <= rows.lines[-1]
            yield rows if rows.ticks and not rows.symbol and numbers and in_order else None
        skipped += block.count(b"\n")


def _blocks(path: Path) -> Iterator[bytes]:
    """Cut between days where possible, so that an hour which the clocks repeat is in one block."""
    rest = b""
    with path.open("rb") as file:
        while more := file.read(BLOCK):
            text = rest + more
            end = text.rfind(b"\n") + 1
            last_line = text.rfind(b"\n", 0, end - 1) + 1
            day = text.find(b"\n" + text[last_line : last_line + 10]) + 1
            cut = day if day > len(text) - 4 * BLOCK and day > BLOCK // 8 else end
            # What is left at the end may be too short to show a table.
            if not file.peek(1):
                cut = len(text)
            rest = text[cut:]
            yield text[:cut]


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return 1 + sum(block.count(b"\n") for block in iter(partial(file.read, BLOCK), b""))
