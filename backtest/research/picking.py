"""Tell a choice among symbols that was made from their later returns.

A month's calls share one market, so they count as one call on its direction. Which symbols beat the others is
separate evidence, and shows a leak in a few dozen rebalancings.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from backtest.jit import Array
from backtest.research.price_path import PricePath

_FEWEST_SYMBOLS, _FEWEST_DATES, _MOST_DATES = 4, 10, 60
_BEST_SKILL = 0.4  # of a perfect choice, beyond that of past returns; good real signals reach 0.1
_BEYOND_REAL, _BEYOND_CHANCE = 3.0, 5.0  # in standard errors


def foreseen_span(held: Sequence[tuple[PricePath, Array]], horizons: Array) -> int | None:
    """The number of bars over which the positions pick the best symbols as no forecast could, if there is one."""
    if len(held) < _FEWEST_SYMBOLS:
        return None
    clock = max((path.time for path, _ in held), key=len)
    step = len(clock) // 20_000 + 1
    clock, found = clock[::step], []
    closes, sides = (np.full((len(clock), len(held)), np.nan) for _ in range(2))
    for column, (path, volumes) in enumerate(held):
        listed = (path.time[0] <= clock) & (clock <= path.time[-1])
        rows = path.time.searchsorted(clock[listed])
        closes[listed, column], sides[listed, column] = path.closes[rows], np.sign(volumes[rows])
    changes = np.flatnonzero(np.diff(np.nan_to_num(sides), axis=0, prepend=0).any(axis=1))
    spans = np.unique(np.maximum(horizons // step, 1))
    for bars in spans[spans * _FEWEST_DATES < len(clock)].tolist():
        rows = _apart(changes[changes + bars < len(clock)], bars)
        later = closes[rows + bars] / closes[rows]
        skill, error = _skill(sides[rows], later)
        if skill > max(_BEST_SKILL + _BEYOND_REAL * error, _BEYOND_CHANCE * error):
            past = (closes[rows] / closes[np.maximum(rows - back, 0)] for back in spans)
            plain = max(abs(_skill(_like(sides[rows], one), later)[0]) for one in past)
            if skill - plain > _BEST_SKILL + error:
                found.append((skill, bars * step))
    return max(found)[1] if found else None


def _apart(rows: Array, bars: int) -> Array:
    """Some of them, whose next `bars` hardly overlap."""
    kept = rows[np.unique(rows // bars, return_index=True)[1]]
    return kept[:: len(kept) // _MOST_DATES + 1]


def _like(sides: Array, scores: Array) -> Array:
    """The same positions at each date, given to the symbols in the order of their scores."""
    sides = np.where(np.isnan(scores), np.nan, sides)
    order = np.where(np.isnan(sides), np.nan, scores).argsort(axis=1)
    return np.take_along_axis(np.sort(sides), order.argsort(axis=1), axis=1)


def _skill(sides: Array, returns: Array) -> tuple[float, float]:
    """How well the sides follow the returns' ranks, from -1 to 1 for the best possible; and its standard error."""
    known = ~np.isnan(sides + returns)
    sides, ranks = np.where(known, sides, np.nan), pd.DataFrame(returns).where(known).rank(axis=1).to_numpy()
    counts = known.sum(axis=1, keepdims=True).clip(2)
    sides, ranks = (one - np.nansum(one, axis=1, keepdims=True) / counts for one in (sides, ranks))
    best = np.nansum(np.sort(sides) * np.sort(ranks), axis=1)
    if np.count_nonzero(chose := (best > 1e-9) & (counts[:, 0] >= _FEWEST_SYMBOLS)) < _FEWEST_DATES:
        return 0.0, np.inf
    sides, ranks, best = sides[chose], ranks[chose], best[chose]
    skills = np.nansum(sides * ranks, axis=1) / best
    shuffled = np.nansum(sides**2, axis=1) * np.nansum(ranks**2, axis=1) / (counts[chose, 0] - 1) / best**2
    return float(skills.mean()), float(np.sqrt(max(skills.var(), shuffled.mean()) / len(skills)))
