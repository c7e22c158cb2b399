"""A run folder as a `Result`."""

from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from backtest.api.result import Result
from backtest.api.run_folder import INDEXES, copy_run_folder, read_run_folder
from backtest.broker.ledger import log_table
from backtest.broker.positions import positions_of
from backtest.errors import InputError
from backtest.metrics.record import Candles, RunRecord


def load_run(folder: str | Path) -> Result:
    """A saved run, with its tables, metrics, description and verdict."""
    return SavedResult(Path(folder).expanduser().absolute())


class SavedResult(Result):
    """Its tables are read at once, since a later run may replace the folder."""

    _folder: Path
    _record: RunRecord
    _stored: dict[str, pd.DataFrame]

    def __init__(self, folder: Path) -> None:
        record = read_run_folder(folder)
        tables = {file.stem: _read_parquet(file) for file in folder.glob("*.parquet")}
        tables.setdefault("log", log_table(np.zeros(0, np.int64), "", "", np.zeros(0)))
        tables["trades"] = _read_trades(folder / "trades.csv")
        trials = _read_csv(folder / "trials.csv", []) if (folder / "trials.csv").exists() else None
        known = {"description": record.description, "statistics": record.statistics, "daily": record.daily}
        vars(self).update(known, metrics=record.metrics, trials=trials)
        vars(self).update(_folder=folder, _record=record, _stored=tables)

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
        copy_run_folder(self._folder, Path(folder))
        return Path(folder)


def _read_parquet(file: Path) -> pd.DataFrame:
    table = pd.read_parquet(file)
    if file.stem == "log" and "text" in table:
        words = table.pop("text").astype(object)
        table["value"] = words.where(words.notna(), table["value"])
    return table.set_index(INDEXES[file.stem]) if file.stem in INDEXES else table


def _read_trades(file: Path) -> pd.DataFrame:
    trades = _read_csv(file, ["symbol", "side", "exit_reason", "tag", "strategy"])
    untyped = [name for name in trades if trades[name].dtype == object]  # all numbers, if there is no row
    return trades.astype(dict.fromkeys(untyped, float) | {"ambiguous": bool, "ticket": np.int32})


def _read_csv(file: Path, texts: list[str]) -> pd.DataFrame:
    """Without the quotes that keep a spreadsheet from running a text. A stock may be called NA."""
    table = pd.read_csv(
        file,
        dtype=dict.fromkeys(texts, "str"),
        keep_default_na=False,
        na_values=[""],
    )
    for name in table.select_dtypes("str"):
        table[name] = table[name].str.replace(r"^'(?=[=+\-@\t\r])", "", regex=True)
    for name in {"entry_time", "exit_time"} & set(table.columns):
        table[name] = pd.to_datetime(table[name], utc=True, format="ISO8601").dt.as_unit("us")
    return table.fillna(dict.fromkeys(texts, ""))
