"""A run folder as a `Result`."""

from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from backtest.api.result import Result
from backtest.api.run_folder import INDEXES, read_whole_run, write_run_files
from backtest.broker.ledger import log_table
from backtest.broker.positions import positions_of
from backtest.errors import InputError
from backtest.metrics.record import Candles, RunRecord


def load_run(folder: str | Path) -> Result:
    """A saved run, with its tables, metrics, description and verdict."""
    return SavedResult(Path(folder).expanduser().absolute())


class SavedResult(Result):
    """Its files are read at once, since a later run may replace the folder."""

    _folder: Path
    _record: RunRecord
    _files: dict[str, bytes]
    _stored: dict[str, pd.DataFrame]

    def __init__(self, folder: Path) -> None:
        record, files = read_whole_run(folder)
        if "trades.csv" not in files:
            raise InputError(f"The run in {folder} cannot be read (it has no trades.csv). Run it again.")
        parquet = {
            name.removesuffix(".parquet"): one for name, one in files.items() if name.endswith(".parquet")
        }
        tables = {name: _read_parquet(name, content) for name, content in parquet.items()}
        tables.setdefault("log", log_table(np.zeros(0, np.int64), "", "", np.zeros(0)))
        tables["trades"] = _read_trades(files["trades.csv"])
        trials = _read_csv(files["trials.csv"], []) if "trials.csv" in files else None
        known = {"description": record.description, "statistics": record.statistics, "daily": record.daily}
        vars(self).update(known, metrics=record.metrics, trials=trials)
        vars(self).update(_folder=folder, _record=record, _files=files, _stored=tables)

    def _table(self, name: str) -> pd.DataFrame | None:
        return self._positions if name == "positions" else self._stored.get(name)

    def _candles(self) -> dict[str, Candles]:
        return {}

    @cached_property
    def _positions(self) -> pd.DataFrame:
        return positions_of(self.trades)

    @property
    def run(self) -> NoReturn:
        raise InputError(f"A saved run holds no bars or models. `run({str(self._folder)!r})` makes it again.")

    def luck(self) -> dict[str, Any]:
        """As it was judged when it was saved."""
        return {"verdict": self._record.verdict, **self._record.evidence}

    def record(self) -> RunRecord:
        return self._record

    def save(self, folder: str | Path, arguments: object = ()) -> Path:
        write_run_files(Path(folder), self._files)
        return Path(folder)


def _read_parquet(name: str, content: bytes) -> pd.DataFrame:
    table = pd.read_parquet(BytesIO(content))
    if name == "log" and "text" in table:
        words = table.pop("text").astype(object)
        table["value"] = words.where(words.notna(), table["value"])
    return table.set_index(INDEXES[name]) if name in INDEXES else table


def _read_trades(content: bytes) -> pd.DataFrame:
    trades = _read_csv(content, ["symbol", "side", "exit_reason", "tag", "strategy"])
    untyped = [name for name in trades if trades[name].dtype == object]  # all numbers, if there is no row
    return trades.astype(dict.fromkeys(untyped, float) | {"ambiguous": bool, "ticket": np.int32})


def _read_csv(content: bytes, texts: list[str]) -> pd.DataFrame:
    """Without the quotes that keep a spreadsheet from running a text. A stock may be called NA."""
    table = pd.read_csv(
        BytesIO(content),
        dtype=dict.fromkeys(texts, "str"),
        keep_default_na=False,
        na_values=[""],
    )
    for name in table.select_dtypes("str"):
        table[name] = table[name].str.replace(r"^'(?=[=+\-@\t\r])", "", regex=True)
    for name in {"entry_time", "exit_time"} & set(table.columns):
        table[name] = pd.to_datetime(table[name], utc=True, format="ISO8601").dt.as_unit("us")
    return table.fillna(dict.fromkeys(texts, ""))
