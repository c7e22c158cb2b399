"""Lasting steps in price, such as an unadjusted split, which a run would take for a profit or a loss."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from backtest.data.clock import HOUR, micros, stamp
from backtest.data.damage import RowError
from backtest.data.notes import Note
from backtest.jit import Array

CONFIRMED = "Lasting steps in price that were taken as real"

# The least factors between a close and the next open. Only a night can hold a split, and 3 for 2 is the least usual.
_ANY_TIME, _OVERNIGHT, _THREE_FOR_TWO = 3, 1.8, (1.45, 1.55)
_NIGHT = 6 * HOUR
_AROUND = 5  # bars on each side


def check_steps(bars: pd.DataFrame, source: str, max_jump: float, real: Sequence[date] | str) -> list[Note]:
    """Refuse a step unless its UTC date is among the `real` ones, or those are `all`."""
    opens, closes, times = bars["open"].to_numpy(), bars["close"].to_numpy(), micros(bars.index)
    if max(opens.max(), closes.max()) < _THREE_FOR_TWO[0] * min(opens.min(), closes.min()):
        return []
    rows = [row for row in _leaps(opens, closes, times, max_jump) if _lasts(closes, row)]
    if doubted := [row for row in rows if real != "all" and stamp(times[row]).date() not in real]:
        row, dates = doubted[0], [str(stamp(time).date()) for time in times[rows]]
        fault = (
            f"on {stamp(times[row]).date()} the price steps from {closes[row - 1]:g} to {closes[row]:g} and stays "
            "there, as at a split or a change of units. Give adjusted prices, or an `Adj Close` column. If a holder "
            f"really gained or lost that, set `real_steps` to {','.join(dict.fromkeys([*dates, *map(str, real)]))} "
            "(data.real_steps for a run, --real-steps for `data`)."
        )
        raise RowError(source, fault, times[row])
    return [Note(CONFIRMED, times[rows])] if rows else []


def _leaps(opens: Array, closes: Array, times: Array, max_jump: float) -> list[int]:
    """The rows that open far from the close before them, or close `max_jump` times off it."""
    least, most = _THREE_FOR_TWO
    far = _apart(closes[:-1], opens[1:], least)
    rows = np.flatnonzero(far) + 1
    falls = closes[rows - 1] / opens[rows]
    sizes, overnight = np.maximum(falls, 1 / falls), times[rows] - times[rows - 1] >= _NIGHT
    far[rows - 1] = (sizes >= _ANY_TIME) | overnight & ((sizes >= _OVERNIGHT) | (falls > 1) & (falls < most))
    return (np.flatnonzero(far | _apart(closes[:-1], closes[1:], max_jump)) + 1).tolist()


def _apart(one: Array, other: Array, factor: float) -> Array:
    ratios = one / other
    return (ratios > factor) | (ratios < 1 / factor)


def _lasts(closes: Array, row: int) -> bool:
    """Whether the price stays near its new level, and does not move as much from bar to bar anyway."""
    before, after = np.log(closes[max(row - _AROUND, 0) : row]), np.log(closes[row : row + _AROUND])
    step = after[0] - before[-1]
    usual = max((np.median(np.abs(np.diff(side))) for side in (before, after) if len(side) > 1), default=0)
    return bool(abs(step) > max(3 * usual, 0.2) and (np.median(after) - np.median(before)) / step > 0.5)
