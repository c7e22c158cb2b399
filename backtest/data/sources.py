"""The `data` section: where each symbol's bars come from."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import Field, field_validator

from backtest.data.check import MANY_TICKS, holds_ticks
from backtest.data.clock import Calendar, micros, timeframe_length, timeframe_name
from backtest.data.frames import read_frame
from backtest.data.holes import describe_absences, describe_clock, describe_holes, find_gaps
from backtest.data.left_out import as_dates
from backtest.data.notes import Checked, Note, sentences
from backtest.data.parse.options import FileFormat, ReadOptions, Side, Stamp
from backtest.data.read import by_symbol, list_files, load_symbols, read_files
from backtest.data.search import bars_of_symbol, named_path, no_bars, symbols_in
from backtest.data.symbols import meant_symbol
from backtest.data.synth import SYMBOL, Synth, simulate_bars
from backtest.errors import InputError, suggest
from backtest.settings import parse

EVERY_SYMBOL = "all"  # in lower case, since ALL is a ticker
BY_SYMBOL = ("path", "timezone", "stamp", "side", "leave_out")


class Data(FileFormat):
    symbols: list[str] = Field(default_factory=list)
    context: list[str] = Field(default_factory=list)  # symbols that a strategy reads and does not trade
    timeframe: str | None = None  # that of the bars, unless given
    path: str | dict[str, str] | None = None
    timezone: str | dict[str, str] | None = None
    stamp: Stamp | dict[str, Stamp] | None = None
    side: Side | dict[str, Side] | None = None
    leave_out: tuple[str, ...] | dict[str, tuple[str, ...]] = ()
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

    @field_validator("timezone", mode="before")
    @classmethod
    def _hours_as_text(cls, zone: Any) -> Any:
        if isinstance(zone, dict):
            return {symbol: cls._hours_as_text(one) for symbol, one in zone.items()}
        return f"{zone:+}" if isinstance(zone, int) else zone

    @field_validator("leave_out", mode="before")
    @classmethod
    def _are_dates(cls, given: Any) -> Any:
        return (
            {key: as_dates(one) for key, one in given.items()} if isinstance(given, dict) else as_dates(given)
        )

    @field_validator("timeframe")
    @classmethod
    def _is_timeframe(cls, name: str | None) -> str | None:
        return timeframe_name(timeframe_length(name)) if name else None

    def own(self, name: str, symbol: str) -> Any:
        """The symbol's value of a setting that may be given by symbol, in any spelling but another's of the run."""
        if not isinstance(setting := getattr(self, name), dict):
            return setting
        others = (key for key in setting if key not in (*self.symbols, *self.context))
        return setting.get(symbol if symbol in setting else meant_symbol(symbol, others))

    def reading(self, symbol: str, needed_until: int | None = None) -> ReadOptions:
        own = {name: self.own(name, symbol) for name in BY_SYMBOL if name != "path"} | {
            "needed_until": needed_until
        }
        return parse(
            ReadOptions, {name: getattr(self, name) for name in FileFormat.model_fields} | own, "data"
        )


@dataclass(frozen=True)
class Dataset:
    bars: dict[str, pd.DataFrame]
    traded: list[str]  # the others are context, or convert a currency
    files: dict[str, Path] = field(default_factory=dict)  # a folder, where there are several
    stands_in_for: list[str] = field(default_factory=list)
    notes: dict[str, list[Note]] = field(default_factory=dict)
    synth: Synth | None = None  # if SYNTH's bars were simulated here

    def findings(self, symbol: str, calendar: Calendar, start: int, end: int) -> list[str]:
        """Holes in the bars from `start` up to `end`, and what was done to them. Twenty sentences at most."""
        times = micros(self.bars[symbol].index)
        first, last = times.searchsorted([start, end])
        gaps = find_gaps(times[max(first - 1, 0) : last + 1], calendar)
        inside = (gaps.ends > start) & (gaps.starts < end)
        found = [
            *self.absences(symbol, calendar, start, end),
            *describe_clock(times[first:last], calendar),
            *describe_holes(gaps._replace(starts=gaps.starts[inside], ends=gaps.ends[inside])),
            *sentences(self.notes.get(symbol, []), start, end),
        ]
        return list(dict.fromkeys(found))[:20]

    def absences(self, symbol: str, calendar: Calendar, start: int, end: int) -> list[str]:
        """When a symbol that is only read has no bars for long. A traded one's absence shows in its trades."""
        return (
            []
            if symbol in self.traded
            else describe_absences(micros(self.bars[symbol].index), calendar, start, end)
        )


def expand_symbols(data: Data) -> Data:
    """`symbols: all` becomes the symbols of the named table."""
    if data.symbols != [EVERY_SYMBOL]:
        return data
    if not isinstance(data.path, str):
        raise InputError("data.symbols: `all` needs a data.path, or --data, that names a table of symbols.")
    files = list_files([named_path(data.path)], None)
    names = [name for file in files for name in symbols_in(file)] or list(
        filter(None, by_symbol(read_files(files, data.reading(EVERY_SYMBOL))))
    )
    if not names:
        raise InputError(
            f"data.symbols: {files[0]} has no `symbol` column, so name its symbol in place of `all`."
        )
    return data.model_copy(update={"symbols": sorted(set(names) - set(data.context))})


def load_dataset(data: Data, if_found: Iterable[str] = (), needed_until: int | None = None) -> Dataset:
    """Every symbol's bars. SYNTH stands in only when no path was named and no symbol was found."""
    data = expand_symbols(data)
    if not data.symbols:
        raise InputError("data.symbols: name at least one symbol, such as [EURUSD].")
    wanted = list(dict.fromkeys([*data.symbols, *data.context]))
    real = [symbol for symbol in wanted if symbol != SYMBOL or data.own("path", symbol)]
    files = {symbol: found for symbol in real if (found := _locate(symbol, data))}
    missing = [symbol for symbol in real if symbol not in files]
    if missing and data.stand_in and not files:
        return Dataset(
            {SYMBOL: simulate_bars(**dict(data.synth))}, [SYMBOL], stands_in_for=missing, synth=data.synth
        )
    if missing:
        raise InputError(no_bars(missing[0]))
    files |= {name: found for name in if_found if name not in files and (found := _nearby(name, data, files))}
    checked = load_symbols(files, {symbol: data.reading(symbol, needed_until) for symbol in files})
    if simulated := SYMBOL in wanted and SYMBOL not in files:
        checked[SYMBOL] = Checked(simulate_bars(**dict(data.synth)), [])
    places = {name: Path(os.path.commonpath(paths)) for name, paths in files.items()}
    return replace(_dataset(checked, data.symbols, places), synth=data.synth if simulated else None)


def given_dataset(bars: Mapping[str, pd.DataFrame], data: Data, needed_until: int | None = None) -> Dataset:
    """Bars that a caller already holds, checked as a file's are."""
    if not isinstance(bars, Mapping) or not bars:
        raise InputError('Give the bars with their symbol, such as {"EURUSD": bars}, which sets the costs.')
    symbols = [] if data.symbols == [EVERY_SYMBOL] else data.symbols
    for symbol in (*symbols, *data.context):
        if symbol not in bars:
            raise InputError(f"data: no bars were given for {symbol}. {suggest(symbol, bars)}")
    checked = {
        name: read_frame(frame, name, data.reading(name, needed_until)) for name, frame in bars.items()
    }
    return _dataset(checked, symbols or [name for name in bars if name not in data.context], {})


def _dataset(checked: Mapping[str, Checked], traded: list[str], files: dict[str, Path]) -> Dataset:
    bars = {name: _compact(one.bars) for name, one in checked.items()}
    notes = {name: one.notes for name, one in checked.items()}
    return Dataset(bars, list(dict.fromkeys(traded)), files, notes=notes)


def _compact(bars: pd.DataFrame) -> pd.DataFrame:
    """Many ticks in 18 bytes each. The broker needs no ask, and there are few different spreads."""
    if len(bars) < MANY_TICKS or "ask" not in bars or "spread" not in bars or not holds_ticks(bars):
        return bars
    return bars.drop(columns="ask").assign(spread=bars["spread"].round(12).astype("category"))


def _nearby(symbol: str, data: Data, files: Mapping[str, list[Path]]) -> list[Path]:
    if isinstance(data.path, dict) and symbol in data.path:
        return _locate(symbol, data)
    own = [paths[0] for paths in files.values()]
    if tables := [file for file in dict.fromkeys(own) if symbol in symbols_in(file)]:
        return tables[:1]
    return bars_of_symbol(symbol, [file.parent for file in own])


def _locate(symbol: str, data: Data) -> list[Path]:
    named = data.own("path", symbol)
    return bars_of_symbol(symbol) if named is None else list_files([named_path(named)], symbol)


def has_bars(symbol: str, data: Data) -> bool:
    """In the usual folders, or beside the run's own."""
    named = data.path.values() if isinstance(data.path, dict) else filter(None, [data.path])
    paths = [Path(name).expanduser() for name in named]
    try:
        return bool(bars_of_symbol(symbol, [path if path.is_dir() else path.parent for path in paths]))
    except InputError:  # it has several series
        return True
