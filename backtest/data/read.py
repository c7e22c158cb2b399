"""Read bars from a Parquet file."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from backtest.data.check import clean_bars, tidy_names
from backtest.errors import InputError, suggest


def load_bars(path: str | Path, symbol: str | None = None, timezone: str | None = None) -> pd.DataFrame:
    """Checked bars on a UTC index: open, high, low, close, volume, and the file's other columns.

    `symbol` picks from a table that holds several. `timezone` is for times that name no zone.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        table = tidy_names(pd.read_parquet(path))
    except (pa.ArrowException, OSError) as error:
        reason = str(error).rpartition("': ")[2]
        raise InputError(f"{path} cannot be read as Parquet, the format for bars: {reason}") from None
    if "symbol" in table:
        held = [str(name) for name in table["symbol"].unique()]
        if symbol is None and len(held) > 1:
            raise InputError(f"{path} holds {len(held)} symbols. Name one with `symbol=`.")
        if symbol is not None:
            if symbol not in held:
                raise InputError(f"{path} holds no {symbol}. {suggest(symbol, held)}")
            table = table[table["symbol"] == symbol]
        table = table.drop(columns="symbol")
    return clean_bars(table, str(path), timezone)
