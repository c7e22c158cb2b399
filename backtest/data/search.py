"""Which files in a folder hold a symbol's bars."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from backtest.data.parse.archives import ARROW, before_json, price_files
from backtest.data.parse.layouts import is_symbol_column
from backtest.data.symbols import named_pair, names_symbol, other_names, plain_name, same_symbol
from backtest.errors import InputError

_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|oct(ober)?|"
    "nov(ember)?|dec(ember)?"
)
_VARYING = re.compile(rf"(?<![a-z])({_MONTHS}|bid|ask|csv|txt|json|zip|gz)(?![a-z])|[^a-z]")
_NAMELESS = re.compile(r"(bars|data|part|prices|ticks|candlesmin|hticks)?[mhdq]?(parquet|feather|xlsx|bi)?")
_DATED = re.compile(rf"\d|{_MONTHS}", re.IGNORECASE)


def usual_folders() -> list[Path]:
    named = os.environ.get("BACKTEST_DATA")
    if named and not Path(named).is_dir():
        raise InputError(f"BACKTEST_DATA names {named}, which is not a folder.")
    return [Path(folder) for folder in (named, "datasets") if folder]


def named_path(name: str) -> Path:
    """A bare file name may also be in one of the usual folders."""
    path = Path(name).expanduser()
    if path.exists():
        return path
    folders = usual_folders() if path.name == name else []
    if found := next((folder / path for folder in folders if (folder / path).exists()), None):
        return found
    where = f", here or in {' or '.join(map(str, folders))}" if folders else ""
    raise InputError(f"There is no file or folder {path}{where}.")


def bars_of_symbol(symbol: str, first: Iterable[Path] = ()) -> list[Path]:
    """From the `first` folders, or else the usual ones."""
    folders = dict.fromkeys([*first, *usual_folders()])
    return next(filter(None, (files_for(folder, symbol, named_by_user=False) for folder in folders)), [])


def no_bars(symbol: str) -> str:
    return (
        f"There are no bars for {symbol} in {' or '.join(map(str, usual_folders()))}. Name a file "
        "with --data, or get bars with `python -m backtest data import` or `data fetch`."
    )


def may_be_symbol(name: str) -> bool:
    """`EUR/USD` may. `EURUSD.csv` and `EURUSD_H1` name one file, for which no other may stand in."""
    has_other_digits = re.findall(r"\d", name) != re.findall(r"\d", plain_name(name))
    is_in_a_folder = Path(name).name != name and not re.fullmatch(r"[A-Za-z]+/[A-Za-z]+", name)
    return bool(name) and not (price_files([Path(name)]) or has_other_digits or is_in_a_folder)


def files_for(folder: Path, symbol: str | None, named_by_user: bool = True) -> list[Path]:
    """One file, or a series such as monthly ones. A folder that the user named may hold nameless files."""
    files = _files_in(folder)
    if symbol is None:
        return _one_series(files or _files_in(folder, deep=True), folder, "one symbol")
    named = [file for file in files if names_symbol(file.name, symbol)]
    for inner in sorted(folder.iterdir()) if not named and folder.is_dir() else ():
        if inner.is_dir() and names_symbol(inner.name, symbol):
            named += _files_in(inner, deep=True)
    for name in other_names(symbol):
        named = named or [file for file in files if names_symbol(file.name, name)]
    named = named or [file for file in files if any(same_symbol(name, symbol) for name in symbols_in(file))]
    if not named and named_by_user and named_pair(folder.name) in (None, named_pair(symbol)):
        files = before_json(
            files or (_files_in(folder, deep=True) if names_symbol(folder.name, symbol) else [])
        )
        if all(_NAMELESS.fullmatch(_series(file)) and _DATED.search(file.name) for file in files):
            named = files
    return _one_series([file for file in named if file.suffix == ".parquet"] or named, folder, symbol)


def symbols_in(file: Path) -> list[str]:
    """Those in the symbol column of a Parquet or Feather file, which can be read without the rest."""
    if (suffix := file.suffix.lower()) not in ARROW:
        return []
    try:
        table = pyarrow.dataset.dataset(file, format="parquet" if suffix in ARROW[:2] else "feather")
        columns = [name for name in table.schema.names if is_symbol_column(name)][:1]
        return [str(name) for column in table.to_table(columns) for name in column.unique().drop_null()]
    except (pa.ArrowException, OSError):  # somebody else's damaged file need not stop this symbol
        return []


def _files_in(folder: Path, deep: bool = False) -> list[Path]:
    found = (file for file in folder.glob("**/*" if deep else "*") if file.is_file())
    return price_files(file for file in found if not any(p[0] == "." for p in file.relative_to(folder).parts))


def _series(file: Path) -> str:
    return _VARYING.sub("", file.name.lower())


def _one_series(files: list[Path], folder: Path, what: str) -> list[Path]:
    files = before_json(files)
    if len(series := {_series(file): file.name for file in files}) > 1:
        names = ", ".join(list(series.values())[:5])
        raise InputError(
            f"{folder} has files that are not one series for {what} ({names}). Name one of them."
        )
    return files
