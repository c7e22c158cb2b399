"""The one reader of bars: a file, an archive or a folder, in any layout."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.check import check_bars, holds_ticks
from backtest.data.clock import bar_length, distinct, micros, timeframe_length, timeframe_name
from backtest.data.damage import PRICES, RowError
from backtest.data.holes import likely_calendar
from backtest.data.left_out import how_to_leave_out, without_dates
from backtest.data.notes import Checked, Note, sentences, written
from backtest.data.parse.archives import unpack
from backtest.data.parse.bi5 import read_bi5
from backtest.data.parse.layouts import is_header
from backtest.data.parse.long_ticks import read_long_ticks
from backtest.data.parse.options import ReadOptions
from backtest.data.parse.quotes import adjusted, bids_from_asks, holds_asks, one_side, with_spread
from backtest.data.parse.rows import Rows, read_rows
from backtest.data.parse.tables import read_table
from backtest.data.resample import resample
from backtest.data.search import bars_of_symbol, files_for, may_be_symbol, named_path, no_bars
from backtest.data.steps import CONFIRMED, check_steps
from backtest.data.store import read_label, stored_notes
from backtest.data.symbols import named_pair, names_symbol, same_symbol
from backtest.data.synth import SYMBOL, simulate_bars
from backtest.errors import InputError, suggest
from backtest.settings import parse

# In a frame's `attrs`, the columns that a run with the same settings must not convert a second time.
CONVERTED = "converted"
_FIRST = [*PRICES, "volume"]


def load_bars(
    path: str | Path,
    symbol: str | None = None,
    timezone: str | None = None,
    *,
    timeframe: str | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Checked bars on a UTC index: open, high, low, close, volume, and the file's other columns.

    `path` is found as a run finds it, and may be just a symbol.
    `symbol` picks from a table or folder that holds several. `timezone` is for times that name no zone.
    Ticks come as one row each, so that a run can fill on them; a `timeframe` gathers rows into longer bars.
    The other `settings` are `columns`, `stamp`, `side`, `dates`, `decimal`, `spread_unit`, `max_jump`,
    `real_steps` and `leave_out`.
    """
    reading = parse(ReadOptions, {"timezone": timezone, **settings})
    if path == SYMBOL and not Path(path).exists():
        bars, notes = Checked(simulate_bars(), [])
    else:
        files, symbol = _find(path, symbol)
        bars, notes = assemble(pick(read_files(files, reading), symbol, files), symbol)
    for sentence in sentences(notes):
        logging.getLogger("backtest").warning("%s: %s", path, sentence)
    if reading.model_fields_set & {"columns", "stamp", "side", "spread_unit"} or any(
        note.text == CONFIRMED for note in notes
    ):
        bars.attrs[CONVERTED] = list(bars.columns)
    if timeframe is None:
        return bars
    length, given = timeframe_length(timeframe), 1 if holds_ticks(bars) else bar_length(micros(bars.index))
    if length % given:
        raise InputError(f"{timeframe} bars cannot be made from the {timeframe_name(given)} bars of {path}.")
    calendar = likely_calendar(micros(bars.index), symbol or Path(path).name)
    return bars if length == given else resample(bars, length, calendar)


def _find(path: str | Path, symbol: str | None) -> tuple[list[Path], str | None]:
    if isinstance(path, str) and symbol in (None, path) and not Path(path).exists() and may_be_symbol(path):
        if not (files := bars_of_symbol(path)):
            raise InputError(f"There is no file or folder {path}. {no_bars(path)}")
        return files, path
    return list_files([named_path(str(path))], symbol), symbol


def load_symbols(
    files: Mapping[str, Sequence[Path]], readings: Mapping[str, ReadOptions]
) -> dict[str, Checked]:
    """Files that hold several of the symbols are read once."""
    sharing: dict[tuple[tuple[Path, ...], str], list[str]] = {}
    for symbol, paths in files.items():
        sharing.setdefault((tuple(paths), readings[symbol].model_dump_json()), []).append(symbol)
    loaded: dict[str, Checked] = {}
    for (paths, _), symbols in sharing.items():
        parts = read_files(paths, readings[symbols[0]])
        picked = {symbol: pick(parts, symbol, paths) for symbol in symbols}
        if len(nameless := [name for name, own in picked.items() if own[0] is picked[symbols[0]][0]]) > 1:
            raise InputError(
                f"{paths[0]} has no `symbol` column, so it cannot hold both {nameless[0]} and {nameless[1]}."
            )
        loaded |= {symbol: assemble(own, symbol) for symbol, own in picked.items()}
    return {symbol: loaded[symbol] for symbol in files}


def list_files(paths: Sequence[Path], symbol: str | None) -> list[Path]:
    files = []
    for path in paths:
        if not (found := files_for(path, symbol) if path.is_dir() else [path]):
            raise InputError(f"There are no bars{f' for {symbol}' if symbol else ''} in {path}.")
        files += found
    return files


def read_files(files: Sequence[Path], reading: ReadOptions) -> list[Rows]:
    binary = [file for file in files if file.suffix.lower() == ".bi5"]
    parts = [rows for file in files if file.suffix.lower() != ".bi5" for rows in _read_file(file, reading)]
    for table, notes in read_bi5(binary):
        parts += [replace(rows, notes=notes) for rows in read_rows(table, reading)]
    if not parts:
        raise InputError(f"{files[0]} holds no bars.")
    return parts


def by_symbol(parts: Sequence[Rows]) -> dict[str | None, list[Rows]]:
    """A file without a symbol column goes by the pair in its name, if any."""
    groups: dict[str | None, list[Rows]] = {}
    for rows in parts:
        groups.setdefault(rows.symbol or named_pair(rows.table.path.name), []).append(rows)
    return groups


def pick(parts: Sequence[Rows], symbol: str | None, files: Sequence[Path]) -> list[Rows]:
    groups = by_symbol(parts)
    if symbol is not None and symbol in groups:
        return groups[symbol]
    if symbol is None:
        if len(groups) > 1:
            some = ", ".join(map(str, list(groups)[:3]))
            raise InputError(f"{files[0]} holds {len(groups)} symbols ({some}...). Name one with `symbol`.")
        return list(parts)
    if alike := [own for name, own in groups.items() if name and same_symbol(name, symbol)]:
        return alike[0]
    if named := [rows for rows in parts if not rows.symbol and names_symbol(rows.table.path.name, symbol)]:
        return named
    # A name is held against the user's word only when both are pairs, whose terms would be mixed up.
    if list(groups) == [None] or (len(groups) == 1 and not parts[0].symbol and not named_pair(symbol)):
        return list(parts)
    raise InputError(f"{files[0]} holds no {symbol}. {suggest(symbol, filter(None, groups))}")


def assemble(parts: Sequence[Rows], symbol: str | None) -> Checked:
    """One symbol's checked bars, from its rows in any number of files."""
    asks = [rows for rows in parts if holds_asks(rows)]
    bids = [rows for rows in parts if not holds_asks(rows)]
    source = str(parts[0].table.path)
    if not bids and "ask_close" not in asks[0].frame and asks[0].layout.side is None:
        raise InputError(
            f"{source}: its name says that it holds ask prices, and bars are bids. "
            "Set `side` to ask to have the spread taken off them, or to bid if the name is wrong."
        )
    bars, notes = _join(bids or asks)
    if bids and asks:
        bars = with_spread(bars, _join(asks).bars)
    elif asks:
        bars, more = bids_from_asks(bars, symbol or next(iter(by_symbol(parts))), source)
        notes += more
    return Checked(bars[[*_FIRST, *bars.columns.drop(_FIRST)]], notes)


def _read_file(file: Path, reading: ReadOptions) -> Iterator[Rows]:
    if label := read_label(file):
        reading = reading.of_converted()
    elif ticks := read_long_ticks(file, reading):
        yield ticks
        return
    for member in unpack(file):
        table = read_table(member, lambda cells: is_header(cells, reading), typed=reading.decimal != ",")
        if table is None:
            raise InputError(f"{member.path} holds no table of prices: no header, and no row of numbers.")
        for rows in read_rows(table, reading):
            # Its steps are found again.
            notes = [note for note in stored_notes(label) if note.text != CONFIRMED] if label else rows.notes
            yield replace(rows, notes=notes)


def _join(parts: Sequence[Rows]) -> Checked:
    _check_alike(parts)
    sides = [one_side(rows) for rows in sorted(parts, key=lambda rows: rows.frame.index[0])]
    frame = pd.concat([side.bars for side in sides]) if len(sides) > 1 else sides[0].bars
    source, layout = str(parts[0].table.path), parts[0].layout
    kept, left_out = without_dates(frame, layout.leave_out)
    try:
        bars, repairs = _checked(kept, source, layout)
    except RowError as error:
        places = (
            rows.table.place(rows.lines[row])
            for rows in parts
            for row in np.flatnonzero(micros(rows.frame.index) == error.time)
        )
        way_on = "" if error.damaged is None else f" {how_to_leave_out(error.damaged, layout.leave_out)}"
        raise InputError(f"{' and '.join(list(places)[:2]) or source}: {error.fault}{way_on}") from None
    return Checked(bars, [note for side in sides for note in side.notes] + left_out + repairs)


def _checked(frame: pd.DataFrame, source: str, reading: ReadOptions) -> Checked:
    try:
        checked, repairs = check_bars(frame, source, max_jump=reading.max_jump)
        bars, adjustments = adjusted(checked, source)
        steps = check_steps(bars, source, reading.max_jump, reading.real_steps)
    except RowError as error:
        until = reading.needed_until
        if until is None or error.time < until or not (needed := micros(frame.index) < until).any():
            raise
        bars, notes = _checked(frame[needed], source, reading)
        text = (
            f"The bars after the run's periods were left out, since there is a fault at {written(error.time)}"
        )
        return Checked(bars, [*notes, Note(text)])
    return Checked(bars, repairs + adjustments + steps)


def _check_alike(parts: Sequence[Rows]) -> None:
    """Files of different timeframes would merge into nonsense wherever their times do not collide."""
    lengths = {}
    for rows in parts if len(parts) > 1 else ():
        if rows.ticks:
            lengths[0] = rows.table.path
        elif len(steps := np.diff(distinct(micros(rows.frame.index)))) >= 10:
            lengths[int(steps.min())] = rows.table.path
    if lengths and max(lengths) > 1.5 * min(lengths):  # a change of the clocks shortens a bar
        found = (
            f"{timeframe_name(n) if n else 'ticks'} in {lengths[n]}" for n in (min(lengths), max(lengths))
        )
        raise InputError(f"These files are not one series: {' and '.join(found)}. Name one of them.")
