"""Dates and times as they are written. A file repeats few of each, so each is parsed once."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from backtest.data.clock import DAY, HOUR, MINUTE, SECOND, micros
from backtest.data.parse.numbers import read_numbers
from backtest.data.parse.tables import trimmed
from backtest.errors import InputError
from backtest.jit import Array

DateOrder = Literal["dmy", "mdy", "ymd"]

DATE = r"\d{8}|(?:\d{1,4}|[A-Za-z]{3,9})[-./ ]+(?:\d{1,2}|[A-Za-z]{3,9})[-./, ]+\d{1,4}"
CLOCK = (
    r"[ T_,]*(?:(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d)[.,: ]?(?P<fraction>\d*))?"
    r" ?(?P<half>[AaPp][Mm])?)? ?(?P<utc>Z|UTC|GMT)?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?: UTC)? *"
)
_FORMATS: dict[DateOrder, list[str]] = {
    "ymd": ["%Y %m %d", "%Y%m%d", "%Y %b %d", "%y %m %d"],
    "dmy": ["%d %m %Y", "%d %b %Y", "%d %B %Y", "%d %m %y", "%d %b %y"],
    "mdy": ["%m %d %Y", "%b %d %Y", "%B %d %Y", "%m %d %y"],
}
_NUMBER = r"-?\d+([.,]\d+)?"
_PLAIN_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
_WHOLE_HOUR = r"^([ T_,]*\d\d?)[- ]?([AaPp][Mm])"  # as in 09-AM
_COMPACT = r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d(\d\d){0,2})?"  # as Unix seconds, ten such digits are after 2030
_HOUR_ALONE = r"[ T_,]*([01]?\d|2[0-3])"
_WEEKDAY = r"(?i)^\s*(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+"
_SPREADSHEET_1970 = 25569  # spreadsheets count days from the end of 1899
_LONGEST = 200  # letters in a time
_LAST = 200 * 365 * DAY


class Times(NamedTuple):
    micros: Array  # UTC where `zoned`, and else as the clock on the wall read
    valid: Array
    zoned: Array
    from_epoch: bool = False


def read_times(cells: pd.Series, clocks: pd.Series | None, order: DateOrder | None, source: object) -> Times:
    """`cells` hold whole times, or only the dates if there are `clocks`."""
    if clocks is None and pd.api.types.is_datetime64_any_dtype(cells):
        index = pd.DatetimeIndex(cells)
        return Times(micros(index), index.notna(), np.full(len(index), index.tz is not None))
    if cells.empty:
        return Times(np.zeros(0, np.int64), np.zeros(0, bool), np.zeros(0, bool))
    top = (str(cell).strip() for cell in cells.iloc[:200])
    sample = next((cell for cell in top if re.search(r"\d\d", cell)), "")
    if re.match(_WEEKDAY, sample):
        cells, sample = cells.str.replace(_WEEKDAY, "", regex=True), re.sub(_WEEKDAY, "", sample)
    if clocks is None and re.fullmatch(_NUMBER, sample) and not re.fullmatch(_COMPACT, sample):
        return _from_numbers(read_numbers(cells, "," if "," in sample else ".").to_numpy())
    if clocks is None:
        (date_rows, dates), (clock_rows, clock_texts) = _split(cells.astype("str").fillna(""), sample)
    else:
        (date_rows, dates), (clock_rows, clock_texts) = _distinct(cells), _distinct(clocks)
        dates = _extract(trimmed(dates), f"(?P<date>{DATE}).*")["date"].fillna("")
    days, (seconds, valid, zoned, _) = _read_dates(dates, order, source), _read_clocks(clock_texts)
    if clocks is not None:
        valid = valid & (trimmed(clock_texts) != "").to_numpy()
    return Times(
        micros(days)[date_rows] + seconds[clock_rows],
        days.notna()[date_rows] & valid[clock_rows],
        zoned[clock_rows],
    )


def are_clocks(cells: pd.Series) -> bool:
    """Whether they hold times of day, without dates."""
    sample = [str(cell).strip(' "') for cell in cells.iloc[:20]]
    pattern = rf"\d{{1,6}}|{_WHOLE_HOUR}|(?!\d{{10}})(?=\d){CLOCK}"
    return any(re.fullmatch(pattern, cell) for cell in sample)


def _from_numbers(numbers: Array) -> Times:
    valid = np.isfinite(numbers)
    numbers = np.where(valid, numbers, numbers[valid.argmax()] if valid.any() else 0)
    largest = np.abs(numbers).max()
    if largest < 1e8:
        milliseconds = np.rint((numbers - _SPREADSHEET_1970) * (DAY // 1000)).astype(np.int64)
        valid &= (numbers > 10_000) & (numbers < 100_000)
        nearest = (milliseconds + 500) // 1000 * 1000  # days are often saved with too few decimals
        return Times(nearest * 1000, valid, np.zeros(len(numbers), bool))
    # Binance changed its unit in 2025, so each row has its own; but around 1970 size says nothing.
    sizes = numbers if numbers.min() > 0 else largest
    scaled = numbers * np.array([1e6, 1e3, 1, 1e-3])[np.searchsorted([1e11, 1e14, 1e17], sizes)]
    valid &= (np.abs(scaled) < _LAST) & (numbers != 0) | (numbers == 0) & (numbers.min() < 0)
    return Times(np.rint(np.where(valid, scaled, 0)).astype(np.int64), valid, np.ones(len(valid), bool), True)


def _distinct(text: pd.Series) -> tuple[Array, pd.Series]:
    rows, values = text.factorize(use_na_sentinel=False)
    return rows, pd.Series(values.astype("str"), dtype="str").fillna("")


def _split(text: pd.Series, sample: str) -> tuple[tuple[Array, pd.Series], tuple[Array, pd.Series]]:
    """The dates and the times of day. Cutting every cell where `sample`'s date ends is quickest."""
    if (match := re.match(DATE, sample)) and text.str.isascii().all():
        dates, clocks = _cut(text, 0, match.end()), _cut(text, match.end(), _LONGEST)
        if dates[1].str.fullmatch(DATE).all() and not clocks[1].str.match(r"\d").any():
            return dates, clocks
    parts = _extract(trimmed(text), f"(?P<date>{DATE})(?P<clock>.*)")
    return _distinct(parts["date"].fillna("")), _distinct(parts["clock"].fillna(""))


def _cut(text: pd.Series, start: int, stop: int) -> tuple[Array, pd.Series]:
    """As bytes, which is several times faster than counting letters."""
    pieces = pc.binary_slice(pa.array(text).cast(pa.large_binary()), start, stop)
    return _distinct(pd.Series(pieces.cast(pa.large_string()), dtype="str"))


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    return pa.Table.from_struct_array(pc.extract_regex(pa.array(text), f"^{pattern}$")).to_pandas()


def _read_dates(text: pd.Series, order: DateOrder | None, source: object) -> pd.DatetimeIndex:
    words = text.str.replace(r"[-./, ]+", " ", regex=True)
    if not (short := words.str.fullmatch(r"\d\d? \d\d? \d\d")).all() and words.str.match(r"\d{4}").any():
        order = "ymd"
    elif order is None and text[~short].str.contains(r"\d\.\d+\.").any():
        order = "dmy"  # nobody writes the month first with dots
    readings = {name: _parse(words, _FORMATS[name]) for name in ([order] if order else _FORMATS)}
    most = max(days.notna().sum() for days in readings.values())
    fitting = {name: days for name, days in readings.items() if days.notna().sum() == most}
    if most >= 8:  # so many dates are not in order by chance
        fitting = {name: days for name, days in fitting.items() if _in_order(days.dropna())} or fitting
    first, *others = fitting.values()
    for other in others:
        if (differ := first.notna() & (first != other)).any():
            row = differ.argmax()
            raise InputError(
                f"{source}: the date '{text[row]}' could be {first[row]:%d %B %Y} or {other[row]:%d %B %Y}. "
                f"Write dates as 2025-01-31 or, for bars, set `dates` to {' or '.join(fitting)}."
            )
    return first


def _in_order(days: pd.DatetimeIndex) -> bool:
    return days.is_monotonic_increasing or days.is_monotonic_decreasing


def _parse(words: pd.Series, formats: list[str]) -> pd.DatetimeIndex:
    days = pd.Series(pd.NaT, words.index, "datetime64[us]")
    for spelling in formats:
        if (left := days.isna()).any():
            days[left] = pd.to_datetime(words[left], format=spelling, errors="coerce")
    return pd.DatetimeIndex(days)


def _read_clocks(text: pd.Series) -> Times:
    """Times since midnight, less any offset."""
    text = trimmed(text)
    if text.str.fullmatch(
        _PLAIN_CLOCK
    ).all():  # nearly every tick has a time of its own, so this must be quick
        since = pa.array("1970-01-01 " + text).cast(pa.timestamp("us")).cast(pa.int64())
        return Times(np.asarray(since), np.ones(len(text), bool), np.zeros(len(text), bool))
    if (text.str.fullmatch(_HOUR_ALONE) | (text == "")).all():  # and not the first minutes after midnight
        text = text.mask(text != "", text + ":00")
    if (digits := text.str.fullmatch(r"\d{1,6}")).any():  # a spreadsheet drops the zeros that lead 000500
        text = text.mask(digits, text[digits].str.zfill(6 if text[digits].str.len().max() > 4 else 4))
    parts = _extract(text.str.replace(_WHOLE_HOUR, r"\1:00 \2", regex=True), CLOCK)
    matched, parts = parts["hour"].notna().to_numpy(), parts.fillna("")
    parts["fraction"] = parts["fraction"].str.pad(6, "right", "0").str.slice(0, 6)
    hour, minute, second, fraction, hours, minutes = (
        pa.array("0" + parts[name]).cast(pa.int64()).to_numpy()
        for name in ("hour", "minute", "second", "fraction", "hours", "minutes")
    )
    half = parts["half"].str.lower()
    valid = matched & (hour < 24) & (minute < 60) & (second < 60) & (hours < 15)
    valid &= ((half != "am") | (hour <= 12)).to_numpy()
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm").to_numpy())
    offset = np.where(parts["sign"] == "-", -1, 1) * (hours * HOUR + minutes * MINUTE)
    zoned = ((parts["utc"] != "") | (parts["sign"] != "")).to_numpy()
    return Times(hour * HOUR + minute * MINUTE + second * SECOND + fraction - offset, valid, zoned)
