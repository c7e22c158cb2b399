"""Tell a value that was made from later prices, such as a centred mean, from one that only foretells them."""

import numpy as np
import pandas as pd

from backtest.data.check import PRICES
from backtest.data.clock import micros
from backtest.jit import Array

_WINDOWS, _LONGEST, _FOLDS, _MOST_ROWS = 14, 500, 5, 2000
_FEWEST_ROWS, _FEWEST_TURNS, _FEWEST_PERIODS = 100, 60, 5
# The share of the error that later prices must leave. A real signal with a Sharpe ratio of 5 leaves twice these.
_ERROR_LEFT, _WRONG_SIGNS_LEFT = 0.15, 0.28


def made_from_later_prices(values: Array, prices: Array, signs: bool) -> bool:
    """Whether means of later prices explain nearly all that means of earlier ones leave unexplained.

    No forecast does that, since most of every move is noise. With `signs`, the values are only +1 and -1.
    """
    longest = np.clip(len(prices) // 12, 1, _LONGEST)
    windows = np.unique(np.geomspace(1, longest, _WINDOWS).round().astype(int))
    rows = np.arange(windows[-1], len(prices) - windows[-1])
    rows = rows[np.isfinite(values[rows])]
    if len(rows) < _FEWEST_ROWS or np.count_nonzero(np.diff(values[rows])) < _FEWEST_TURNS:
        return False
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    sums, now, wanted = np.append(0, prices.cumsum()), rows[:, None], values[rows]
    earlier = (sums[now] - sums[now - windows]) / windows - prices[now]
    later = (sums[now + 1 + windows] - sums[now + 1]) / windows - prices[now]
    constant = np.full((len(rows), 1), np.abs(earlier).mean())
    inputs = [constant, earlier, later]
    blind, past, both = (_error(np.hstack(inputs[:count]), wanted, signs) for count in (1, 2, 3))
    return past > 0.1 * blind and both < min(past, blind) * (_WRONG_SIGNS_LEFT if signs else _ERROR_LEFT)


def known_too_early(values: Array, bars: pd.DataFrame, starts: Array) -> str | None:
    """The figure of a whole period, such as its high, that `values` already hold at the period's first bar."""
    period = starts.searchsorted(micros(bars.index), "right")
    first = np.flatnonzero(np.diff(period, prepend=-1))
    if np.count_nonzero(np.nan_to_num(np.diff(values))) > 2 * len(first):  # it would hold one number a period
        return None
    groups, quoted = bars.groupby(period), bars[list(PRICES)].to_numpy()[first].T
    high, low, closes = groups["high"].max(), groups["low"].min(), groups["close"]
    figures = {"high": high, "low": low, "mid-range": (high + low) / 2}
    figures |= {"close": closes.last(), "mean": closes.mean(), "median": closes.median()}
    for name, figure in figures.items():
        to_come = ~np.isclose(quoted, figure, rtol=1e-7).any(0) & (groups.size().to_numpy() > 1)
        held = np.isclose(values[first], figure, rtol=1e-7)[to_come]
        if held.sum() >= max(_FEWEST_PERIODS, 0.7 * len(held)):
            return name
    return None


def _error(inputs: Array, wanted: Array, signs: bool) -> float:
    """Of a linear fit, on stretches that it was not fitted to."""
    error, products, moments = 0.0, inputs.T @ inputs, inputs.T @ wanted
    for held, truth in zip(np.array_split(inputs, _FOLDS), np.array_split(wanted, _FOLDS), strict=True):
        fitted = held @ np.linalg.lstsq(products - held.T @ held, moments - held.T @ truth)[0]
        error += np.count_nonzero(np.sign(fitted) != truth) if signs else np.sum((fitted - truth) ** 2)
    return error
