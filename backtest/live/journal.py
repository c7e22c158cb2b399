"""What a live run saw and did, in one SQLite file. A commit is whole or absent, however the process ends."""

import io
import json
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from backtest.errors import InputError
from backtest.live.bars import Rows, frame_of

FORMAT = 1
FILE = "journal.sqlite"
_TABLES = f"""
BEGIN;
CREATE TABLE events (time REAL, kind TEXT, details TEXT);
CREATE TABLE bars (symbol TEXT, rows BLOB);
CREATE TABLE state (name TEXT PRIMARY KEY, value);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.on_event: Callable[[str, dict[str, Any]], None] = lambda kind, details: None

    def note(self, kind: str, /, **details: Any) -> None:
        self._connection.execute(
            "INSERT INTO events VALUES (?, ?, ?)", (time.time(), kind, json.dumps(details))
        )
        self.on_event(kind, details)

    def events(self, kind: str) -> list[dict[str, Any]]:
        rows = self._connection.execute("SELECT details FROM events WHERE kind = ? ORDER BY rowid", [kind])
        return [json.loads(details) for (details,) in rows]

    def add_bars(self, symbol: str, rows: Rows) -> None:
        numbers = {name: values for name, values in rows.items() if values.dtype.kind in "biuf"}
        kinds = [(name, values.dtype) for name, values in numbers.items()]
        np.save(file := io.BytesIO(), np.rec.fromarrays(list(numbers.values()), kinds))
        self._connection.execute("INSERT INTO bars VALUES (?, ?)", (symbol, file.getvalue()))

    def bars(self) -> dict[str, pd.DataFrame]:
        parts: dict[str, list[Any]] = {}
        for symbol, rows in self._connection.execute("SELECT symbol, rows FROM bars ORDER BY rowid"):
            parts.setdefault(symbol, []).append(np.load(io.BytesIO(rows)))
        tables: dict[str, Any] = {symbol: np.concatenate(own) for symbol, own in parts.items()}
        return {
            symbol: frame_of({name: one[name].copy() for name in one.dtype.names})
            for symbol, one in tables.items()
        }

    def keep(self, name: str, value: str | bytes) -> None:
        self._connection.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (name, value))

    def kept(self, name: str) -> Any:
        row = self._connection.execute("SELECT value FROM state WHERE name = ?", [name]).fetchone()
        return row and row[0]

    @property
    def has_changes(self) -> bool:
        return self._connection.in_transaction

    def commit(self) -> None:
        self._connection.commit()

    def roll_back(self) -> None:
        self._connection.rollback()

    def clear(self) -> None:
        for table in ("events", "bars", "state"):
            self._connection.execute(f"DELETE FROM {table}")


def in_memory() -> Journal:
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    weakref.finalize(journal := Journal(connection), connection.close)
    connection.executescript(_TABLES)
    return journal


@contextmanager
def writing(folder: Path) -> Iterator[Journal]:
    """Only one process at a time writes a folder's journal. What it has not committed is dropped."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".journal.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another copy is trading from {folder}. Stop it, or name another --out.") from None
    with lock, _connected(folder, create=True) as journal:
        yield journal


@contextmanager
def reading(folder: Path) -> Iterator[Journal]:
    """As it is now, though the run may go on."""
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} is not a live folder: it has no {FILE}.")
    with _connected(folder, create=False) as journal:
        yield journal


@contextmanager
def _connected(folder: Path, create: bool) -> Iterator[Journal]:
    try:
        with closing(sqlite3.connect(folder / FILE)) as connection:
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            tables = {
                name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            }
            if create and not found and not tables:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.executescript(_TABLES)
            elif not found or not tables >= {"events", "bars", "state"}:
                raise InputError(
                    f"{folder / FILE} is not the journal of a live run. Move it, or name another folder."
                )
            elif found != FORMAT:
                raise InputError(f"{folder / FILE} is in format {found}, and this version reads {FORMAT}.")
            connection.execute("PRAGMA synchronous = FULL" if create else "BEGIN")
            yield Journal(connection)
    except sqlite3.Error as error:
        raise InputError(f"The journal {folder / FILE} cannot be used: {error}.") from None
