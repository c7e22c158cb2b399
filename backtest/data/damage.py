"""Tell prices that are a hair off from prices that are damaged."""

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.data.notes import Checked, Note, written
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel, lean_kernel

PRICES = ["open", "high", "low", "close"]
MAX_JUMP = 8.0  # a lost decimal mark is a factor of ten at least
WIDENED = "Bars whose high or low was widened to hold the open and close"
_HAIR = 0.005  # of the price, and no more than a typical bar's range
_ROUNDING = 2e-5
_MOST_HAIRS = 0.25  # with more, the columns are in another order
_NEIGHBOURS = np.arange(1, 6)


class RowError(InputError):
    """A fault in the row at `time`, to which a reader can add the line. Without the `damaged` rows, it is gone."""

    def __init__(self, source: str, fault: str = "", time: int = 0, damaged: Array | None = None) -> None:
        super().__init__(f"{source}: {fault}" if fault else source)
        self.fault, self.time, self.damaged = fault, time, damaged


def all_sound(bars: pd.DataFrame, max_jump: float) -> bool:
    opens, highs, lows, closes = (frozen(bars[name].to_numpy(), np.float64) for name in PRICES)
    return _all_sound(opens, highs, lows, closes, max_jump)


def check_prices(bars: pd.DataFrame, source: str, max_jump: float) -> Checked:
    if all_sound(bars, max_jump):
        return Checked(bars, [])
    opens, highs, lows, closes = prices = [bars[name].to_numpy() for name in PRICES]
    tops, bottoms = np.maximum.reduce(prices), np.minimum.reduce(prices)
    possible = (bottoms > 0) & (tops < np.inf) & (lows <= highs)
    with np.errstate(invalid="ignore"):
        misses = np.maximum(tops - highs, lows - bottoms)
    typical = np.median(highs[possible] - lows[possible]) if possible.any() else 0
    hairs = possible & (misses > 0) & (misses <= np.clip(typical, _ROUNDING * closes, _HAIR * closes))
    impossible = ~possible | (misses > 0) & ~hairs
    if (impossible | hairs & (misses > 1e-6 * closes)).sum() > max(2, _MOST_HAIRS * len(bars)):
        advice = "So many suggest that the columns are in another order: name them with `columns`."
        error = _refusal(bars, impossible | hairs, "is impossible", advice, source)
        raise RowError(source, error.fault, error.time)
    wild = _wild(tops, bottoms, opens / 2 + closes / 2, max_jump)
    if (damaged := impossible | wild).any():
        if impossible[damaged.argmax()]:
            raise _refusal(bars, damaged, "is impossible", "", source)
        fault = f"has a price over {max_jump:g} times off those around it"
        advice = "A decimal mark may have been lost; if the move was real, raise `max_jump`."
        raise _refusal(bars, damaged, fault, advice, source)
    return Checked(bars.assign(high=tops, low=bottoms), [Note(WIDENED, micros(bars.index)[hairs])])


def _wild(tops: Array, bottoms: Array, levels: Array, max_jump: float) -> Array:
    """Far from the bars both before and after. A split or a crash does not come back, and is a step."""
    wild = np.zeros(len(tops), bool)
    reach = np.column_stack([levels, np.roll(levels, 1), np.roll(levels, -1)])
    rows = np.flatnonzero((tops > max_jump * reach.min(axis=1)) | (bottoms * max_jump < reach.max(axis=1)))
    padded = np.pad(levels, len(_NEIGHBOURS), mode="reflect")
    sides = [
        np.median(padded[rows[:, None] + len(_NEIGHBOURS) + way * _NEIGHBOURS], axis=1) for way in (-1, 1)
    ]
    wild[rows] = (tops[rows] > max_jump * np.maximum(*sides)) | (
        bottoms[rows] * max_jump < np.minimum(*sides)
    )
    return wild


def _refusal(bars: pd.DataFrame, damaged: Array, fault: str, advice: str, source: str) -> RowError:
    row, times = int(damaged.argmax()), micros(bars.index)
    fault = "lacks a price" if bars[PRICES].iloc[row].hasnans else fault
    if bars[PRICES].iloc[row].min() <= 0:
        fault = "is impossible to trade, with a price of zero or less"
    prices = ", ".join(f"{name} {bars[name].iloc[row]}" for name in PRICES)
    others = times[damaged][1:]
    more = f"Damaged bars after it: {len(others):,}, the next at {written(others[0])}." if len(others) else ""
    text = " ".join(filter(None, [f"the bar at {written(times[row])} {fault} ({prices}).", more, advice]))
    return RowError(source, text, times[row], times[damaged])


@kernel
def _all_sound(opens: Array, highs: Array, lows: Array, closes: Array, max_jump: float) -> bool:
    sound, following = _possible(opens[-1], highs[-1], lows[-1], closes[-1], max_jump), opens[1:]
    for row in range(len(following)):  # without branches, so that it is vectorised; NaN fails every test
        sound &= _possible(opens[row], highs[row], lows[row], closes[row], max_jump)
        sound &= (following[row] < max_jump * closes[row]) & (closes[row] < max_jump * following[row])
    return sound


@lean_kernel
def _possible(first: float, high: float, low: float, last: float, max_jump: float) -> bool:
    return (low <= first) & (low <= last) & (first <= high) & (last <= high) & (high < max_jump * low)
