"""Turn a table into bars that can be trusted, or say which row cannot be."""

import numpy as np
import pandas as pd

from backtest.data.clock import micros, stamps
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel

PRICES = ["open", "high", "low", "close"]
_KNOWN = {*PRICES, "time", "volume", "spread", "symbol", "bid", "ask"}


def tidy_names(table: pd.DataFrame) -> pd.DataFrame:
    """Lower-case the columns that we read, and leave the user's own as they are."""
    names = {name: str(name).strip().lower() for name in table.columns}
    changed = {old: new for old, new in names.items() if new in _KNOWN and new != old}
    return table.rename(columns=changed) if changed else table


def clean_bars(table: pd.DataFrame, source: str, timezone: str | None = None) -> pd.DataFrame:
    """Bars in time order on a UTC index, with float prices and a volume column."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{source}: bars must be a DataFrame, not {type(table).__name__}.")
    bars = tidy_names(table)
    if "bid" in bars and "ask" in bars and "close" not in bars:
        bars = _ticks_as_bars(bars, source, timezone)
    if missing := [name for name in PRICES if name not in bars]:
        raise InputError(f"{source} lacks {', '.join(missing)}. It has: {', '.join(map(str, bars.columns))}.")
    if bars.columns.has_duplicates:
        raise InputError(f"{source} has two columns named {bars.columns[bars.columns.duplicated()][0]}.")
    if bars.empty:
        raise InputError(f"{source} holds no bars.")
    bars = bars.set_index("time") if "time" in bars else bars.copy(deep=False)
    bars.index = stamps(micros(to_utc(bars.index, source, timezone)))
    if "volume" not in bars:
        bars["volume"] = 0.0
    for name in [*PRICES, "volume", "spread"]:
        if name in bars and bars[name].dtype != np.float64:
            try:
                bars[name] = bars[name].astype(np.float64)
            except (TypeError, ValueError) as error:
                raise InputError(f"{source}: the column {name} is not numbers ({error}).") from None
    if not _ascending(micros(bars.index)):
        bars = _sort_and_merge(bars, source)
    row = _first_impossible(*(frozen(bars[name], np.float64) for name in PRICES))
    if row >= 0:
        prices = ", ".join(f"{name} {bars[name].iloc[row]}" for name in PRICES)
        raise InputError(f"{source}: the bar at {bars.index[row]} is impossible ({prices}).")
    return bars


def holds_ticks(bars: pd.DataFrame) -> bool:
    return "bid" in bars and "ask" in bars and bars["high"].equals(bars["low"])


def _ticks_as_bars(ticks: pd.DataFrame, source: str, timezone: str | None) -> pd.DataFrame:
    """Each tick is a bar of one price. Ticks that share a time are set a microsecond apart, in their order."""
    ticks = ticks.set_index("time") if "time" in ticks else ticks
    times = micros(to_utc(ticks.index, source, timezone))
    order, rows = np.argsort(times, kind="stable"), np.arange(len(times))
    ticks = ticks.iloc[order].set_axis(stamps(np.maximum.accumulate(times[order] - rows) + rows))
    spread = ticks["ask"] - ticks["bid"]
    if not (sound := spread >= 0).all():
        raise InputError(
            f"{source}: the tick at {sound.idxmin()} lacks a price, or has its ask below its bid."
        )
    return ticks.assign(**dict.fromkeys(PRICES, ticks["bid"]), spread=spread, volume=ticks.get("volume", 1.0))


def to_utc(times: pd.Index, source: str, timezone: str | None) -> pd.DatetimeIndex:
    if not isinstance(times, pd.DatetimeIndex):
        raise InputError(f"{source} needs a `time` column or an index of timestamps, not of {times.dtype}.")
    if times.hasnans:
        raise InputError(f"{source}: row {times.isna().argmax() + 1} has no time.")
    if times.tz is not None:
        return times
    if timezone is None:
        raise InputError(
            f"{source}: its times name no zone. Set `timezone` in the data settings: "
            "UTC, a name such as Europe/London, or NY+7 for the usual broker clock."
        )
    if timezone.upper() == "NY+7":
        times, timezone = times - pd.Timedelta(hours=7), "America/New_York"
    try:
        return times.tz_localize(timezone, ambiguous="infer")
    except (KeyError, ValueError) as error:
        raise InputError(f"{source}: its times cannot be read in the zone {timezone} ({error}).") from None


def _sort_and_merge(bars: pd.DataFrame, source: str) -> pd.DataFrame:
    bars = bars.sort_index(kind="stable")
    bars = bars[~bars[PRICES].reset_index().duplicated().to_numpy()]
    if bars.index.has_duplicates:
        time = bars.index[bars.index.duplicated()][0]
        raise InputError(f"{source} has two bars at {time} with different prices.")
    return bars


@kernel
def _ascending(times: Array) -> bool:
    ordered = True
    for row in range(1, len(times)):
        ordered &= times[row] > times[row - 1]
    return ordered


@kernel
def _first_impossible(opens: Array, highs: Array, lows: Array, closes: Array) -> int:
    sound = np.empty(len(opens), np.bool_)
    for row in range(len(opens)):  # without branches, so that it is vectorised; NaN fails every test
        first, high, low, last = opens[row], highs[row], lows[row], closes[row]
        sound[row] = (
            (low > 0) & (low <= first) & (low <= last) & (first <= high) & (last <= high) & (high < np.inf)
        )
    return -1 if np.count_nonzero(sound) == len(sound) else int(np.argmin(sound))
