"""Turn a table into bars that can be trusted, or say which row cannot be."""

import numpy as np
import pandas as pd

from backtest.data.clock import micros, stamps
from backtest.data.damage import MAX_JUMP, PRICES, RowError, all_sound, check_prices
from backtest.data.notes import Checked, Note, written
from backtest.data.zones import to_utc
from backtest.errors import InputError
from backtest.jit import Array, kernel

__all__ = ["DUPLICATES", "MANY_TICKS", "PRICES", "TICK_PRICES", "check_bars", "holds_ticks"]

DUPLICATES = "Repeated rows with equal prices, of which one was kept"
_NUMBERS = {*PRICES, "volume", "spread"}
TICK_PRICES = ["bid", "ask", "trade_price"]
MANY_TICKS = 5_000_000  # from which a run saves memory
_NEARLY_EQUAL = "Repeated rows whose prices differ by rounding, of which the first was kept"
_ROUNDING = 0.01  # of a bar's range
_KNOWN = {*_NUMBERS, *TICK_PRICES, "time", "symbol"}
# It takes no memory, and pandas copies a slice of it before any write.
_ONES = pd.Series(np.broadcast_to(1.0, 1 << 40), copy=False)


def check_bars(
    table: pd.DataFrame, source: str, timezone: str | None = None, max_jump: float = MAX_JUMP
) -> Checked:
    """Clean bars, and what it took to make them so."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{source}: bars must be a DataFrame, not {type(table).__name__}.")
    bars = _tidy_names(table)
    ticks = _has_tick_prices(bars) and "close" not in bars
    if not ticks and (missing := [name for name in PRICES if name not in bars]):
        raise InputError(f"{source} lacks {', '.join(missing)}. It has: {', '.join(map(str, bars.columns))}.")
    if bars.columns.has_duplicates:
        raise InputError(f"{source} has two columns named {bars.columns[bars.columns.duplicated()][0]}.")
    if bars.empty:
        raise InputError(f"{source} holds no bars.")
    bars = bars.set_index("time") if "time" in bars else bars.copy(deep=False)
    bars.index = stamps(_utc_times(bars.index, source, timezone))
    if ticks:
        bars = _ticks_as_bars(bars, source)
    if "volume" not in bars:
        bars["volume"] = 0.0
    for name, kind in zip(bars.columns.tolist(), bars.dtypes.tolist(), strict=True):
        if name in _NUMBERS and kind != np.float64:
            try:
                bars[name] = bars[name].astype(np.float64)
            except (TypeError, ValueError) as error:
                raise InputError(f"{source}: the column {name} is not numbers ({error}).") from None
    ordered = _ascending(micros(bars.index))
    if ordered and all_sound(bars, max_jump):
        return Checked(bars, [])
    if np.isnan(closes := bars["close"].to_numpy()).any():  # as resampling leaves at weekends
        bars = bars[~np.isnan(closes) | bars[PRICES].notna().any(axis=1)]
        if bars.empty:
            raise InputError(f"{source} holds no prices.")
    bars, merges = (bars, []) if ordered else _sort_and_merge(bars, source)
    bars, repairs = check_prices(bars, source, max_jump)
    return Checked(bars, merges + repairs)


def holds_ticks(bars: pd.DataFrame) -> bool:
    quoted = _has_tick_prices(bars) or ("bid" in bars and "spread" in bars)
    return quoted and np.array_equal(bars["high"].to_numpy(), bars["low"].to_numpy())


def _has_tick_prices(bars: pd.DataFrame) -> bool:
    return ("bid" in bars and "ask" in bars) or "trade_price" in bars


def _tidy_names(table: pd.DataFrame) -> pd.DataFrame:
    """Lower-case the columns that we read, and leave the user's own as they are."""
    names = {name: str(name).strip().lower() for name in table.columns}
    changed = {old: new for old, new in names.items() if new in _KNOWN and new != old}
    return table.rename(columns=changed) if changed else table


def _utc_times(times: pd.Index, source: str, timezone: str | None) -> Array:
    if not isinstance(times, pd.DatetimeIndex):
        raise InputError(f"{source} needs a `time` column or an index of timestamps, not of {times.dtype}.")
    if times.hasnans:
        raise InputError(f"{source}: row {times.isna().argmax() + 1} has no time.")
    return micros(times) if times.tz is not None else to_utc(micros(times), timezone, source)


def _ticks_as_bars(ticks: pd.DataFrame, source: str) -> pd.DataFrame:
    """Each tick is a bar of one price. Ticks that share a time are set a microsecond apart, in their order."""
    if not ticks.index.is_monotonic_increasing:
        ticks = ticks.sort_index(kind="stable")
    rows = np.arange(len(ticks))
    times = micros(ticks.index) - rows
    np.maximum.accumulate(times, out=times)
    times += rows
    del rows
    added = dict.fromkeys(PRICES, ticks["bid" if "bid" in ticks else "trade_price"])
    if "bid" in ticks:
        added["spread"] = spread = ticks["ask"] - ticks["bid"]
        if not (sound := ((spread >= 0) & (spread < ticks["bid"])).to_numpy()).all():
            time = micros(ticks.index)[sound.argmin()]
            fault = "lacks a price, or has its ask below its bid or at over twice it"
            raise RowError(source, f"the tick at {written(time)} {fault}.", time)
    if "volume" not in ticks:
        added["volume"] = _ONES.iloc[: len(ticks)].set_axis(ticks.index)
    return ticks.assign(**added).set_axis(stamps(times))


def _sort_and_merge(bars: pd.DataFrame, source: str) -> Checked:
    bars = bars.sort_index(kind="stable")
    times = micros(bars.index)
    repeats = np.flatnonzero(times[1:] == times[:-1]) + 1
    if not len(repeats):
        return Checked(bars, [])
    later, earlier = (bars[PRICES].iloc[rows].to_numpy() for rows in (repeats, repeats - 1))
    equal = np.isclose(later, earlier, rtol=1e-12, atol=0, equal_nan=True).all(axis=1)
    near = np.abs(later - earlier).max(axis=1) <= _ROUNDING * np.ptp(earlier, axis=1)
    if not (equal | near).all():
        time = (damaged := times[repeats[~(equal | near)]])[0]
        raise RowError(source, f"there are two bars at {written(time)} with different prices.", time, damaged)
    notes = [Note(DUPLICATES, times[repeats[equal]]), Note(_NEARLY_EQUAL, times[repeats[~equal]])]
    return Checked(bars.iloc[np.delete(np.arange(len(bars)), repeats)], notes)


@kernel
def _ascending(times: Array) -> bool:
    ordered = True
    for row in range(1, len(times)):
        ordered &= times[row] > times[row - 1]
    return ordered
