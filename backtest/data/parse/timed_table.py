"""What order lists and tables of predictions share: each column is used or refused, and each row has a time."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from backtest.data.clock import stamps
from backtest.data.parse.archives import unpack
from backtest.data.parse.dates import are_clocks, read_times
from backtest.data.parse.layouts import SAYS_UTC, other_spellings
from backtest.data.parse.numbers import EITHER_MARK, decimal_mark, is_blank, read_numbers
from backtest.data.parse.tables import Table, plain_name, read_table, trimmed
from backtest.data.zones import to_utc
from backtest.errors import InputError

Vocabulary = Mapping[str, Collection[str]]  # for each of our columns, the `full_name`s that it may have
Headings = Annotated[
    Sequence[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]


def full_name(heading: object) -> str:
    """Unlike `plain_name` it keeps a unit, which changes the meaning: `Expected (%)` is `expectedpct`."""
    worded = str(heading).lower().replace("%", "pct").replace("‰", "permille")
    return re.sub(r"[\W_]", "", re.sub("[$€£¥]", "usd", worded))


def spellings(*parts: str) -> set[str]:
    """One word of each part in turn. A `-` is no word."""
    return {"".join(words).replace("-", "") for words in product(*map(str.split, parts))}


def _shared() -> dict[str, set[str]]:
    own = {
        "time": spellings("time datetime timestamp", "utc gmt ms") | spellings("entry order signal", "time"),
        "date": {"day", "dategmt"} | spellings("entry order trade signal", "date"),
        "symbol": {"asset", "security", "stock", "currencypair", "tickersymbol", "item"},
    }
    return {ours: {*other_spellings(ours), *names} for ours, names in own.items()}


def find_table(path: Path, key: Collection[str], of: str, columns: str) -> Table:
    """The one whose header has a time, or a saved index in its place, and one of the `key` names."""
    times = {"", "unnamed0", *_shared()["time"], *_shared()["date"]}

    def is_header(cells: Iterable[str]) -> bool:
        names = {spell(cell) for cell in cells for spell in (plain_name, full_name)}
        return not (names.isdisjoint(times) or names.isdisjoint(key))

    table, *others = (read_table(member, is_header) for member in unpack(path))
    if others:
        raise InputError(f"{path} holds several files. Name the one with the {of}.")
    if table is None or not is_header(table.cells.columns):
        raise InputError(f"{path} needs a header line with the columns {columns}.")
    return table


@dataclass(frozen=True)
class TimedTable:
    table: Table
    columns: dict[str, pd.Series]  # by our names, without empty rows. Each is named by its own heading.

    @classmethod
    def of(cls, table: Table, vocabulary: Vocabulary, ignored: Iterable[str], legend: str) -> Self:
        """`legend` tells the user which columns there may be."""
        known = {name: ours for ours, names in {**_shared(), **vocabulary}.items() for name in names}
        left_out, columns, unknown = set(map(full_name, ignored)), dict[str, pd.Series](), []
        is_timed = any(known.get(full_name(heading)) in ("time", "date") for heading in table.cells.columns)
        for place, (heading, cells) in enumerate(table.cells.items()):
            is_index = place == 0 and full_name(heading) in ("", "unnamed0", "index")
            cells = _tidy(cells).rename(str(heading) or f"column {place + 1}")
            if full_name(cells.name) in left_out or (is_index and _are_row_numbers(cells)):
                continue
            if ours := "time" if is_index and not is_timed else known.get(full_name(heading)):
                if ours in columns:
                    raise _twice(table.path, ours, columns[ours], cells)
                columns[ours] = cells
            elif _filled(cells).any():
                unknown.append(cells.name)
        if unknown:
            raise InputError(
                f"{table.path}: unknown column {', '.join(map(repr, unknown))}. The columns are {legend}. "
                f"Rewrite it as one of those, or if it should have no effect, {ignoring(*unknown)}."
            )
        if columns.keys().isdisjoint(("time", "date")):
            raise InputError(f"{table.path} needs a column `time`.")
        filled = np.any([_filled(cells) for cells in columns.values()], 0)
        return cls(table, {ours: cells[filled] for ours, cells in columns.items()})

    def one_of(self, *names: str) -> str | None:
        """Which of these ways to give one thing the table has."""
        found = [name for name in names if name in self.columns]
        if len(found) > 1:
            raise _twice(self.table.path, names[0], self.columns[found[0]], self.columns[found[1]])
        return found[0] if found else None

    def text(self, name: str) -> pd.Series:
        """Empty where there is no such column."""
        if name not in self.columns:
            return pd.Series("", next(iter(self.columns.values())).index, "str", name)
        return self.columns[name].astype("str").fillna("")

    def refuse(self, wrong: pd.Series, name: str, reason: str) -> None:
        if wrong.any():
            self.table.refuse(wrong, self.text(name), reason)

    def numbers(self, names: Iterable[str], units: str = "") -> dict[str, pd.Series]:
        """NaN where a cell is blank. The columns tell each other's decimal mark, and may end in `units`."""
        given = {name: self.columns[name] if name in self.columns else self.text(name) for name in names}
        texts = {name: cells for name, cells in given.items() if cells.dtype == "str"}
        if units:
            texts = {name: cells.str.replace(units, "", regex=True) for name, cells in texts.items()}
        numbers, usual = {}, decimal_mark(texts.values())
        for name, cells in (given | texts).items():
            mark = (decimal_mark([cells]) if name in texts else ".") or self._unshown_mark(name, cells, usual)
            numbers[name] = read_numbers(cells, mark)
            self.refuse(~is_blank(cells[~np.isfinite(numbers[name])]), name, "should be a number")
        return numbers

    def _unshown_mark(self, name: str, cells: pd.Series, usual: str | None) -> str:
        """Of a column whose own cells are all like 12 or 1,234."""
        mark = usual or "."
        unclear = cells.str.contains(EITHER_MARK) & cells.str.contains(
            "," if mark == "." else ".", regex=False
        )
        self.refuse(
            unclear, name, "could have a decimal comma or a thousands mark. Write it without the latter"
        )
        return mark

    def times(self, timezone: str) -> pd.DatetimeIndex:
        """`timezone` is for those that name no zone, in their cell or in their heading."""
        parts = [self.columns[name] for name in ("date", "time") if name in self.columns]
        if len(parts) == 2 and len(parts[1]) and not are_clocks(parts[1]):
            raise _twice(self.table.path, "time", *parts)
        times = read_times(parts[0], parts[1] if len(parts) == 2 else None, None, self.table.path)
        if not times.valid.all():
            cells = (self.text("date") + " " + self.text("time")).rename(parts[-1].name)
            self.table.refuse(
                pd.Series(~times.valid, cells.index), cells, "should be written as 2025-01-31 14:30"
            )
        zone = "UTC" if any(SAYS_UTC.search(str(cells.name)) for cells in parts) else timezone
        utc = times.micros.copy()
        utc[~times.zoned] = to_utc(utc[~times.zoned], zone, self.table.path)
        return stamps(utc)


def ignoring(*headings: object) -> str:
    return f"add {', '.join(map(repr, headings))} to `params.ignore_columns`"


def _twice(path: Path, ours: str, first: pd.Series, second: pd.Series) -> InputError:
    if full_name(first.name) == full_name(second.name):
        return InputError(f"{path} has two columns named {first.name}.")
    return InputError(
        f"{path}: both '{first.name}' and '{second.name}' could be `{ours}`. "
        "Add the one that should have no effect to `params.ignore_columns`."
    )


def _tidy(cells: pd.Series) -> pd.Series:
    """Numbers and times stay so, and all else is text."""
    return cells if cells.dtype.kind in "iufM" else trimmed(cells.astype("str").fillna(""))


def _filled(cells: pd.Series) -> pd.Series:
    return cells != "" if cells.dtype == "str" else cells.notna()


def _are_row_numbers(cells: pd.Series) -> bool:
    """As pandas saves them. A date in digits is longer."""
    return bool(cells.astype("str").str.fullmatch(r"\d{0,7}").all())
