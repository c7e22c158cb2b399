"""The `data` section: where each symbol's bars come from."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import Field, field_validator

from backtest.data.check import clean_bars
from backtest.data.clock import timeframe_length
from backtest.data.read import load_symbols
from backtest.data.synth import SYMBOL, Synth, simulate_bars
from backtest.errors import InputError, suggest
from backtest.settings import Section, for_symbol


class Data(Section):
    symbols: list[str] = Field(default_factory=list)
    context: list[str] = Field(default_factory=list)  # symbols that a strategy reads and does not trade
    timeframe: str | None = None  # that of the bars, unless given
    path: str | dict[str, str] | None = None
    timezone: str | dict[str, str] | None = None
    stand_in: Literal["SYNTH"] | None = None
    synth: Synth = Synth()

    @field_validator("symbols", "context", mode="before")
    @classmethod
    def _one_or_many(cls, symbols: Any) -> Any:
        return [name.strip() for name in symbols.split(",")] if isinstance(symbols, str) else symbols

    @field_validator("path", mode="before")
    @classmethod
    def _paths_as_text(cls, path: Any) -> Any:
        if isinstance(path, dict):
            return {symbol: cls._paths_as_text(one) for symbol, one in path.items()}
        return str(path) if isinstance(path, Path) else path

    @field_validator("timeframe")
    @classmethod
    def _is_timeframe(cls, name: str | None) -> str | None:
        return name.upper() if name and timeframe_length(name) else None


@dataclass(frozen=True)
class Dataset:
    bars: dict[str, pd.DataFrame]
    traded: list[str]  # the others are context, or convert a currency
    files: dict[str, Path] = field(default_factory=dict)
    stands_in_for: list[str] = field(default_factory=list)


def load_dataset(data: Data, if_found: Iterable[str] = ()) -> Dataset:
    """Every symbol's bars. SYNTH stands in only when no path was named and no symbol was found."""
    if not data.symbols:
        raise InputError("data.symbols: name at least one symbol, such as [EURUSD].")
    wanted = list(dict.fromkeys([*data.symbols, *data.context]))
    real = [symbol for symbol in wanted if symbol != SYMBOL or for_symbol(data.path, symbol)]
    files = {symbol: file for symbol in real if (file := _locate(symbol, data))}
    missing = [symbol for symbol in real if symbol not in files]
    if missing and data.stand_in and not files:
        return Dataset({SYMBOL: simulate_bars(**dict(data.synth))}, [SYMBOL], stands_in_for=missing)
    if missing:
        raise _not_found(missing[0], _default_folders())
    files |= {name: file for name in if_found if name not in files and (file := _nearby(name, data, files))}
    bars = load_symbols(files, {symbol: for_symbol(data.timezone, symbol) for symbol in files})
    if SYMBOL in wanted and SYMBOL not in files:
        bars[SYMBOL] = simulate_bars(**dict(data.synth))
    return Dataset(bars, list(dict.fromkeys(data.symbols)), files)


def given_dataset(bars: Mapping[str, pd.DataFrame], data: Data) -> Dataset:
    """Bars that a caller already holds, checked as a file's are."""
    if not isinstance(bars, Mapping) or not bars:
        raise InputError('Give the bars with their symbol, such as {"EURUSD": bars}, which sets the costs.')
    for symbol in (*data.symbols, *data.context):
        if symbol not in bars:
            raise InputError(f"data: no bars were given for {symbol}. {suggest(symbol, bars)}")
    checked = {name: clean_bars(frame, name, for_symbol(data.timezone, name)) for name, frame in bars.items()}
    return Dataset(
        checked, list(dict.fromkeys(data.symbols or (name for name in bars if name not in data.context)))
    )


def _nearby(symbol: str, data: Data, files: Mapping[str, Path]) -> Path | None:
    if isinstance(data.path, dict) and symbol in data.path:
        return _locate(symbol, data)
    folders = dict.fromkeys([*(file.parent for file in files.values()), *_default_folders()])
    return next(filter(None, (_search(folder, symbol) for folder in folders)), None)


def _default_folders() -> list[Path]:
    named = os.environ.get("BACKTEST_DATA")
    if named and not Path(named).is_dir():
        raise InputError(f"BACKTEST_DATA names {named}, which is not a folder.")
    return [Path(folder) for folder in (named, "datasets") if folder]


def _locate(symbol: str, data: Data) -> Path | None:
    named = for_symbol(data.path, symbol)
    if named is None:
        return next(filter(None, (_search(folder, symbol) for folder in _default_folders())), None)
    path = Path(named).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if file := _search(path, symbol) if path.is_dir() else path:
        return file
    raise _not_found(symbol, [path])


def _search(folder: Path, symbol: str) -> Path | None:
    """The file named after `symbol`. One in another format is found too, so that SYNTH never hides it."""
    pattern = re.compile(rf"(?<![a-z0-9]){re.escape(symbol)}(?![a-z])", re.IGNORECASE)
    named = sorted(file for file in folder.glob("[!.]*") if file.is_file() and pattern.search(file.name))
    files = [file for file in named if file.suffix.lower() == ".parquet"] or named[:1]
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise InputError(f"{folder} has several files for {symbol} ({names}). Name one with --data.")
    return files[0] if files else None


def _not_found(symbol: str, folders: list[Path]) -> InputError:
    return InputError(
        f"There are no bars for {symbol} in {' or '.join(map(str, folders))}. "
        f"Put {symbol}.parquet there, or name the file with --data."
    )
