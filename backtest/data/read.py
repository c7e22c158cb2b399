"""Read bars from a Parquet file."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa

from backtest.data.check import clean_bars, tidy_names
from backtest.errors import InputError, suggest


def load_bars(path: str | Path, symbol: str | None = None, timezone: str | None = None) -> pd.DataFrame:
    """Checked bars on a UTC index: open, high, low, close, volume, and the file's other columns.

    `symbol` picks from a table that holds several. `timezone` is for times that name no zone.
    """
    return _pick(_read_table(Path(path)), Path(path), symbol, timezone)


def load_symbols(files: Mapping[str, Path], timezones: Mapping[str, str | None]) -> dict[str, pd.DataFrame]:
    """A file that holds several of the symbols is read once."""
    tables = {path: _read_table(path) for path in set(files.values())}
    for path, table in tables.items():
        if None in table and len(sharing := [name for name in files if files[name] == path]) > 1:
            raise InputError(
                f"{path} has no `symbol` column, so it cannot hold both {sharing[0]} and {sharing[1]}."
            )
    return {symbol: _pick(tables[path], path, symbol, timezones[symbol]) for symbol, path in files.items()}


def _read_table(path: Path) -> dict[str | None, pd.DataFrame]:
    """The rows of each symbol, or of None in a file that names no symbol."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        table = tidy_names(pd.read_parquet(path))
    except (pa.ArrowException, OSError) as error:
        reason = str(error).rpartition("': ")[2]
        raise InputError(f"{path} cannot be read as Parquet, the format for bars: {reason}") from None
    if "symbol" not in table or table.empty:
        return {None: table}
    return {str(name): rows.drop(columns="symbol") for name, rows in table.groupby("symbol", observed=True)}


def _pick(
    table: Mapping[str | None, pd.DataFrame], path: Path, symbol: str | None, timezone: str | None
) -> pd.DataFrame:
    if None in table or (symbol is None and len(table) == 1):
        return clean_bars(next(iter(table.values())), str(path), timezone)
    if symbol is None:
        raise InputError(f"{path} holds {len(table)} symbols. Name one with `symbol=`.")
    if symbol not in table:
        raise InputError(f"{path} holds no {symbol}. {suggest(symbol, map(str, table))}")
    return clean_bars(table[symbol], f"{path} ({symbol})", timezone)
