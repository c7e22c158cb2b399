"""Find the table in a text file or a workbook, as people type it or a spreadsheet saves it."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import python_calamine

from backtest.data.parse.archives import ARROW, SHEETS, Member, check_zip
from backtest.errors import InputError

IsHeader = Callable[[Sequence[str]], bool]

_SEPARATORS = "\t;|, "  # the comma comes late, since it may be the decimal mark
_TOP_LINES, _TOP_BYTES = 100, 1 << 18  # how far down a table may start
_ISO = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_TYPES = {
    r"(-?\d+(\.\d+)?)?": pa.float64(),
    _ISO: pa.timestamp("us"),
    _ISO + r"(Z|[-+]\d\d:?\d\d)": pa.timestamp("us", "UTC"),
}
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame  # indexed by line; text, unless they have types
    has_header: bool = True
    separator: str = ""
    top: pd.DataFrame | None = None  # the first rows as they were written, where `cells` were given types

    @property
    def written(self) -> pd.DataFrame:
        return self.cells if self.top is None else self.top

    def place(self, line: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {line}"

    def refuse(self, wrong: pd.Series, cells: pd.Series, reason: str) -> None:
        """Stop at the first of `cells` that is `wrong`."""
        if wrong.any():
            line = wrong.idxmax()
            raise InputError(f"{self.place(line)}: {cells.name} '{str(cells[line]).strip()}' {reason}.")


def read_table(member: Member, is_header: IsHeader, typed: bool = False) -> Table | None:
    """The table under the first row that `is_header`, or else from the first row of numbers.

    If `typed`, text that can only be read one way becomes numbers and times as it is split, which is faster.
    """
    suffix = member.path.suffix.lower()
    if suffix in ARROW:
        return _from_arrow(member)
    if suffix == ".json":
        return _from_json(member)
    try:
        return _from_workbook(member, is_header) if suffix in SHEETS else _from_text(member, is_header, typed)
    except (csv.Error, python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{member.path} cannot be read as a table: {error}.") from None


def frame_table(cells: pd.DataFrame, path: Path) -> Table:
    if cells.columns.nlevels == 2:  # as yfinance gives them
        cells = cells.stack("Ticker" if "Ticker" in cells.columns.names else 1)
    if isinstance(cells.index, pd.DatetimeIndex):
        name = cells.index.name or "time"
        cells = cells if name in cells else cells.reset_index(names=name)
    elif set(cells.index.names) - {None, *cells.columns}:
        cells = cells.reset_index(allow_duplicates=True)
    return Table(path, cells.set_axis(pd.RangeIndex(1, len(cells) + 1)))


def plain_name(name: object) -> str:
    """`<Adj Close>` and `adj_close (USD)` are both `adjclose`."""
    return re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", str(name).lower())


def trimmed(cells: pd.Series) -> pd.Series:
    return cells.str.strip(' \t"\xa0')


def _from_arrow(member: Member) -> Table:
    read = pd.read_parquet if member.path.suffix.lower() in ARROW[:2] else pd.read_feather
    try:
        cells = read(pa.BufferReader(member.content))
    except (pa.ArrowException, OSError) as error:
        reason = str(error).rpartition("': ")[2]
        raise InputError(f"{member.path} is damaged, or not what its name says: {reason}") from None
    return frame_table(cells, member.path)


def _from_json(member: Member) -> Table | None:
    """A list of rows, as freqtrade and exchanges give them, or of records."""
    try:
        rows = json.loads(member.content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{member.path} is damaged, or not JSON: {error}.") from None
    if not isinstance(rows, list) or set(map(type, rows)) not in ({list}, {dict}):
        return None
    cells = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1))
    if isinstance(rows[0], dict):
        return Table(member.path, cells)
    return Table(member.path, cells, has_header=False, top=cells.iloc[:1].map(_as_text))


def _from_workbook(member: Member, is_header: IsHeader) -> Table | None:
    if zipfile.is_zipfile(file := io.BytesIO(member.content)):
        check_zip(zipfile.ZipFile(file), len(member.content), member.path)
    book = python_calamine.load_workbook(io.BytesIO(member.content))
    sheets = {
        name: [
            list(map(_as_text, row))
            for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
        ]
        for name in book.sheet_names
    }
    starts = dict(_find_starts({name: rows[:_TOP_LINES] for name, rows in sheets.items()}, is_header))
    if len(starts) > 1:
        raise InputError(f"{member.path} has tables on several sheets ({', '.join(starts)}). Keep one.")
    for name, (first, header) in starts.items():
        rows = sheets[name]
        cells = _pad(enumerate(rows[first:], first + 1), len(rows[0]), member.path)
        return Table(member.path, cells.set_axis(header or cells.columns, axis=1), bool(header))
    return None


def _as_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _from_text(member: Member, is_header: IsHeader, typed: bool) -> Table | None:
    readings = charset_normalizer.from_bytes(member.content, cp_isolation=_ENCODINGS)
    if (text := next((one for one in readings if one.encoding == "utf_8"), readings.best())) is None:
        raise InputError(f"{member.path} is not text. Save it as CSV UTF-8.")
    content = member.content if text.encoding == "utf_8" and not text.bom else str(text).encode()
    top = content[:_TOP_BYTES].splitlines(keepends=True)[:_TOP_LINES]
    lines = [line.decode(errors="ignore").strip(" \r\n") for line in top]  # the last may end inside a letter
    marks = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
    tops: dict[str, list[list[str]]] = {
        mark: [next(_split([line], mark), []) for line in lines] for mark in marks
    }
    for separator, (first, header) in _find_starts(tops, is_header):
        width = len(header or tops[separator][first])
        rows = [row for row in tops[separator][first:] if len(row) == width]
        offset = sum(map(len, top[:first]))
        body, quoted = pa.py_buffer(content)[offset:], content.find(b'"', offset) >= 0
        as_text = [pa.large_string()] * width
        types = _plain_types(rows) if typed and rows else as_text
        cells = _split_quickly(body, separator, types, first + 1, quoted)
        if cells is None and types != as_text:
            cells = _split_quickly(body, separator, as_text, first + 1, quoted)
        if cells is None:
            reader = _split(io.StringIO(body.to_pybytes().decode(), newline=""), separator)
            cells = _pad(((first + reader.line_num, row) for row in reader), width, member.path)
        names = header or range(width)
        written = pd.DataFrame(rows, columns=names, dtype="str") if types != as_text else None
        return Table(member.path, cells.set_axis(names, axis=1), bool(header), separator, written)
    return None


def _split(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _plain_types(rows: list[list[str]]) -> list[pa.DataType]:
    """By the first rows. Whole numbers stay text, since they may be dates or times of day."""
    has_commas = any("," in cell for row in rows for cell in row)
    types = []
    for cells in zip(*rows, strict=True):
        kind = next((_TYPES[form] for form in _TYPES if all(map(re.compile(form).fullmatch, cells))), None)
        unsure = kind == pa.float64() and (
            has_commas or (any(cells) and not any("." in cell for cell in cells))
        )
        types.append(pa.large_string() if kind is None or unsure else kind)
    return types


def _split_quickly(
    body: pa.Buffer, separator: str, types: list[pa.DataType], line: int, quoted: bool
) -> pd.DataFrame | None:
    """None unless every row has a cell of each of the `types`, which is all that pyarrow reads."""
    names = list(map(str, range(len(types))))
    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values=quoted
            ),
            pyarrow.csv.ConvertOptions(column_types=dict(zip(names, types, strict=True)), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    cells = table.to_pandas(split_blocks=True)
    # A cell of several lines shifts the line numbers, and may be an open quote that swallowed rows.
    if quoted and any(
        column.dtype == "str" and column.str.contains("\n", regex=False).any() for _, column in cells.items()
    ):
        return None
    return cells.set_axis(pd.RangeIndex(line, line + len(cells)))


def _pad(rows: Iterable[tuple[int, list[str]]], width: int, path: Path) -> pd.DataFrame:
    padded = {}
    for line, row in rows:
        if any(cell.strip() for cell in row[width:]):
            raise InputError(f"{path}, line {line}: more cells than the {width} of the table's first row.")
        if any(re.search(r"\n\d{2}.*\d[,;\t|]", cell) for cell in row if "\n" in cell):
            raise InputError(f"{path}, line {line}: a quotation mark opened above takes in whole rows.")
        padded[line] = row[:width] + [""] * (width - len(row))
    return pd.DataFrame(list(padded.values()), np.array(list(padded), int), range(width), dtype="str")


def _find_starts(
    tops: dict[str, list[list[str]]], is_header: IsHeader
) -> Iterator[tuple[str, tuple[int, list[str]]]]:
    """For each sheet or separator that gives a table: its first row of values, and its header if any."""
    headed = False
    for key, rows in tops.items():
        worded = (
            row for row, cells in enumerate(rows) if len(cells) > 1 and re.search("[a-zA-Z]", "".join(cells))
        )
        if (row := next((row for row in worded if is_header(rows[row])), None)) is not None:
            headed = True
            yield key, (row + 1, [name.strip() for name in rows[row]])
    if not headed:
        yield from ((key, start) for key, rows in tops.items() if (start := _first_numbers(rows)))


def _first_numbers(rows: list[list[str]]) -> tuple[int, list[str]] | None:
    """A row of words above them is a header that we do not know, and the columns' order cannot be assumed."""
    header: list[str] = []
    for row, cells in enumerate(rows):
        filled = [cell.strip() for cell in cells if cell.strip()]
        if sum(cell[0].isdigit() for cell in filled) >= max(3, len(filled) - 2):
            return row, [name.strip() for name in header] if len(header) >= len(filled) else []
        header = cells if len(filled) >= 3 else header
    return None
