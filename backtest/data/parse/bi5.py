"""Dukascopy's binary files, whose date and scale are in their path alone."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.data.damage import PRICES
from backtest.data.holes import on_fx_weekend
from backtest.data.notes import Note
from backtest.data.parse.archives import Member, unpack
from backtest.data.parse.tables import Table
from backtest.data.symbols import named_pair
from backtest.errors import InputError

_CANDLE = np.dtype([*((name, ">i4") for name in ("time", "open", "close", "low", "high")), ("volume", ">f4")])
_TICK = np.dtype([("time", ">i4"), ("ask", ">i4"), ("bid", ">i4"), ("ask_volume", ">f4"), ("volume", ">f4")])
_PATH = re.compile(r"([A-Z]{6})[/_-](\d{4})[/_-](?:(\d\d)[/_-])?(?:(\d\d)[/_-])?(?:(\d\d)h_ticks|\w*candles)")
_THREE_PLACES = re.compile("JPY|HUF|XAU|XAG")
_EXAMPLE = "EURUSD/2024/00/31/BID_candles_min_1.bi5"


def read_bi5(files: Sequence[Path]) -> Iterator[tuple[Table, list[Note]]]:
    """Dukascopy's folders count months from 00. People who rename the files count from either 00 or 01."""
    members = [member for file in files for member in unpack(file)]
    renamed = all(_PATH.search(file.name) for file in files)
    january = int(renamed and all(_fits(_decode(member, 1)) for member in members))
    caution = Note(
        f"The month in the file's name was read with January as {january:02}. If that is wrong, "
        f"use Dukascopy's own folders, such as {_EXAMPLE}"
    )
    for member in members:
        if (cells := _decode(member, january)) is None:
            raise InputError(f"{member.path}: its path is not a date, with months counted from 00.")
        yield Table(member.path, cells.set_axis(cells.index + 1)), [caution] * renamed


def _fits(cells: pd.DataFrame | None) -> bool:
    """Whether the date exists, and the market was open whenever something traded."""
    if cells is None:
        return False
    traded = micros(pd.DatetimeIndex(cells["time"][cells["volume"] > 0]))
    return not (len(traded) and on_fx_weekend(traded).any())


def _decode(member: Member, january: int) -> pd.DataFrame | None:
    match = _PATH.search(member.path.resolve().as_posix())
    if not match or not named_pair(match[1]) or re.search("BTC|ETH|CZK", match[1]):
        raise InputError(
            f"{member.path}: a .bi5 file needs an FX pair's or metal's path, such as {_EXAMPLE}."
        )
    symbol, year, month, day, hour = match.groups()
    record, unit, prices = (_TICK, "ms", ["bid", "ask"]) if hour else (_CANDLE, "s", PRICES)
    if len(member.content) % record.itemsize:
        raise InputError(f"{member.path} is damaged: it ends inside a record.")
    try:
        start = pd.Timestamp(int(year), int(month or january) + 1 - january, int(day or 1), int(hour or 0))
    except ValueError:
        return None
    records = np.frombuffer(member.content, record)
    cells = pd.DataFrame({name: records[name].astype(float) for name in record.names or ()})
    cells[prices] /= 1e3 if _THREE_PLACES.search(symbol) else 1e5
    return cells.assign(time=start.tz_localize("UTC") + pd.to_timedelta(cells["time"].astype(int), unit=unit))
