"""Find the table in a text file or a workbook, as people type it or a spreadsheet saves it."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import python_calamine

from backtest.data.unpack import ARROW, SHEETS, Member, check_zip
from backtest.errors import InputError

IsHeader = Callable[[Sequence[str]], bool]

_SEPARATORS = "\t;|, "  # the comma comes late, since it may be the decimal mark
_TOP_LINES, _TOP_BYTES = 100, 1 << 18  # how far down a table may start
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame  # indexed by line; text, unless the format has types
    has_header: bool = True
    separator: str = ""

    def place(self, line: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {line}"

    def refuse(self, wrong: pd.Series, cells: pd.Series, reason: str) -> None:
        """Stop at the first of `cells` that is `wrong`."""
        if wrong.any():
            line = wrong.idxmax()
            raise InputError(f"{self.place(line)}: {cells.name} '{str(cells[line]).strip()}' {reason}.")


def read_table(member: Member, is_header: IsHeader) -> Table | None:
    """The table under the first row that `is_header`, or else from the first row of numbers."""
    suffix = member.path.suffix.lower()
    if suffix in ARROW:
        return _from_arrow(member)
    try:
        return _from_workbook(member, is_header) if suffix in SHEETS else _from_text(member, is_header)
    except (csv.Error, python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{member.path} cannot be read as a table: {error}.") from None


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
    if cells.columns.nlevels == 2:  # as yfinance gives them
        cells = cells.stack("Ticker" if "Ticker" in cells.columns.names else 1)
    if isinstance(cells.index, pd.DatetimeIndex) or set(cells.index.names) - {None, *cells.columns}:
        cells = cells.reset_index(allow_duplicates=True)
    return Table(member.path, cells.set_axis(pd.RangeIndex(1, len(cells) + 1)))


def _from_workbook(member: Member, is_header: IsHeader) -> Table | None:
    if zipfile.is_zipfile(file := io.BytesIO(member.content)):
        check_zip(zipfile.ZipFile(file), len(member.content), member.path)
    book = python_calamine.load_workbook(io.BytesIO(member.content))
    sheets = {
        name: [list(map(_as_text, row)) for row in book.get_sheet_by_name(name).to_python(False)]
        for name in book.sheet_names
    }
    starts = _find_starts({name: rows[:_TOP_LINES] for name, rows in sheets.items()}, is_header)
    if len(starts) > 1:
        raise InputError(f"{member.path} has tables on several sheets ({', '.join(starts)}). Keep one.")
    for name, (first, header) in starts.items():
        rows = sheets[name]
        cells = _pad(enumerate(rows[first:], first + 1), len(rows[0]), member.path)
        return Table(member.path, cells.set_axis(header or cells.columns, axis=1), bool(header))
    return None


def _as_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _from_text(member: Member, is_header: IsHeader) -> Table | None:
    if (text := charset_normalizer.from_bytes(member.content, cp_isolation=_ENCODINGS).best()) is None:
        raise InputError(f"{member.path} is not text. Save it as CSV UTF-8.")
    content = str(text).encode()
    top = content[:_TOP_BYTES].splitlines(keepends=True)[:_TOP_LINES]
    lines = [line.decode(errors="ignore") for line in top]  # the last may be cut inside a letter
    tops = {mark: [next(_split([line.strip(" \r\n")], mark), []) for line in lines] for mark in _SEPARATORS}
    for separator, (first, header) in islice(_find_starts(tops, is_header).items(), 1):
        width = len(header or tops[separator][first])
        body = pa.py_buffer(content)[sum(map(len, top[:first])) :]
        cells = _split_quickly(body, separator, width, first + 1, quoted=b'"' in content)
        if cells is None:
            rows = _split(io.StringIO(body.to_pybytes().decode(), newline=""), separator)
            cells = _pad(((first + rows.line_num, row) for row in rows), width, member.path)
        return Table(member.path, cells.set_axis(header or cells.columns, axis=1), bool(header), separator)
    return None


def _split(lines: Iterable[str], separator: str) -> "csv.Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split_quickly(body: pa.Buffer, mark: str, width: int, line: int, quoted: bool) -> pd.DataFrame | None:
    """None unless every row is `width` cells wide, which is all that pyarrow reads."""
    names = list(map(str, range(width)))
    try:
        cells = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False, newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        ).to_pandas()
    except pa.ArrowInvalid:
        return None
    # A cell of several lines shifts the line numbers, and may be an open quote that swallowed rows.
    if quoted and any(cells[name].str.contains("\n", regex=False).any() for name in names):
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


def _find_starts(tops: dict[str, list[list[str]]], is_header: IsHeader) -> dict[str, tuple[int, list[str]]]:
    """For each sheet or separator that gives a table: its first row of values, and its header if any."""
    headed = {}
    for key, rows in tops.items():
        if (row := next((row for row, cells in enumerate(rows) if is_header(cells)), None)) is not None:
            headed[key] = row + 1, [name.strip() for name in rows[row]]
    return headed or {key: start for key, rows in tops.items() if (start := _first_numbers(rows))}


def _first_numbers(rows: list[list[str]]) -> tuple[int, list[str]] | None:
    """A row of words above them is a header that we do not know, and the columns' order cannot be assumed."""
    header: list[str] = []
    for row, cells in enumerate(rows):
        filled = [cell.strip() for cell in cells if cell.strip()]
        if sum(cell[0].isdigit() for cell in filled) >= max(3, len(filled) - 2):
            return row, [name.strip() for name in header] if len(header) >= len(filled) else []
        header = cells if len(filled) >= 3 else header
    return None
