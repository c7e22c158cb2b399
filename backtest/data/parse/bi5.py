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
from backtest.errors import InputError

_CANDLE = np.dtype([*((name, ">i4") for name in ("time", "open", "close", "low", "high")), ("volume", ">f4")])
_TICK = np.dtype([("time", ">i4"), ("ask", ">i4"), ("bid", ">i4"), ("ask_volume", ">f4"), ("volume", ">f4")])
_PATH = re.compile(
    r"([A-Z0-9]{6,})[/_-](\d{4})[/_-](?:(\d\d)[/_-])?(?:(\d\d)[/_-])?(?:(\d\d)h_ticks|\w*candles)"
)
_MONEY = (
    "(AED|AUD|CAD|CHF|CNH|CZK|DKK|EUR|GBP|HKD|HUF|ILS|JPY|MXN|NOK|NZD|PLN|RON|SAR|SEK|SGD|THB|TRY|USD|ZAR)"
)
# The decimal places of each instrument's prices, by the first pattern that fits its name. They are Dukascopy's
# own, as dukascopy-node's `decimalFactor` has them. No rule gives them, so any other name is refused.
_COINS = {
    "(BTC|ETH|BCH|LTC|YFI)(USD|EUR|GBP|CHF)": 1,
    "(AVE|CMP|MKR)USD": 2,
    "(ADA|DSH|ENJ|LNK|MAT|UNI)USD": 3,
    "EOSUSD": 4,
    "(BAT|TRX)USD|XLM(USD|EUR|GBP|CHF)": 5,
}
_PLACES = _COINS | {
    r"XAU(CZK|HUF|JPY|MXN|THB|TRY|ZAR)|\d{4}JPJPY": 1,
    "USD(AED|SAR)|SOAIDXZAR|VOLIDXUSD": 2,
    "AUDCNH|CZK(THB|TRY)|MXN(CZK|THB)": 6,
    "(DKK|HKD|MXN|NOK|SEK|THB)JPY|(AED|JPY|THB)HUF|(PLN|TRY)THB|XAUXAG": 5,
    f"{_MONEY}CZK|CZK(HUF|JPY)|MXNHUF|USDTHB|(COPPER|GAS)CMDUSD": 4,
    f"{_MONEY}(JPY|HUF|THB)|NZDHKD|XA[UG]{_MONEY}|.+(IDX|CMD|TR)({_MONEY}|USX)|.+(USUSD|(DE|FR|IT|ES|NL)EUR)": 3,
    _MONEY * 2: 5,
}
_EXAMPLE = "EURUSD/2024/00/31/BID_candles_min_1.bi5"


def read_bi5(files: Sequence[Path]) -> Iterator[tuple[Table, list[Note]]]:
    """Dukascopy's folders count months from 00. People who rename the files count from either 00 or 01."""
    members = [member for file in files for member in unpack(file)]
    renamed = all(_PATH.search(file.name) for file in files)
    january = int(renamed and all(_fits(member) for member in members))
    caution = Note(
        f"The month in the file's name was read with January as {january:02}. If that is wrong, "
        f"use Dukascopy's own folders, such as {_EXAMPLE}"
    )
    for member in members:
        if (cells := _decode(member, january)) is None:
            raise InputError(f"{member.path}: its path is not a date, with months counted from 00.")
        yield Table(member.path, cells.set_axis(cells.index + 1)), [caution] * renamed


def _fits(member: Member) -> bool:
    """With January as 01, whether the date exists and the market was open whenever something traded."""
    if (cells := _decode(member, 1)) is None:
        return False
    traded = micros(pd.DatetimeIndex(cells["time"][cells["volume"] > 0]))
    closes = not any(re.search(pattern, member.path.name) for pattern in _COINS)
    return not (closes and len(traded) and on_fx_weekend(traded).any())


def _places(symbol: str) -> int | None:
    return next((places for pattern, places in _PLACES.items() if re.fullmatch(pattern, symbol)), None)


def _decode(member: Member, january: int) -> pd.DataFrame | None:
    match = _PATH.search(member.path.resolve().as_posix())
    if not match:
        raise InputError(
            f"{member.path}: a .bi5 file needs its symbol and date in its path, as in {_EXAMPLE}."
        )
    symbol, year, month, day, hour = match.groups()
    if (places := _places(symbol)) is None:
        raise InputError(
            f"{member.path}: the scale of {symbol}'s prices is not known. Export them as CSV instead."
        )
    record, unit, prices = (_TICK, "ms", ["bid", "ask"]) if hour else (_CANDLE, "s", PRICES)
    if len(member.content) % record.itemsize:
        raise InputError(f"{member.path} is damaged: it ends inside a record.")
    try:
        start = pd.Timestamp(int(year), int(month or january) + 1 - january, int(day or 1), int(hour or 0))
    except ValueError:
        return None
    records = np.frombuffer(member.content, record)
    cells = pd.DataFrame({name: records[name].astype(float) for name in record.names or ()})
    cells[prices] /= 10**places
    return cells.assign(time=start.tz_localize("UTC") + pd.to_timedelta(cells["time"].astype(int), unit=unit))
