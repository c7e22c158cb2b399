"""A symbol's moves in the test period, and the part of them that needs no foresight."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, HOUR, MINUTE, Calendar, day_ends, micros
from backtest.data.synth import SYMBOL
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.metrics.trading import next_rollovers

_LOOKBACKS = np.union1d([60], np.geomspace(1, 1000, 28).astype(int))
_MOST_ROWS = 100_000  # to choose a lookback on
_MODEL_OVER_RULE = 2.5  # how much more of a trend a model may find than a plain rule does
_BEFORE, _AFTER = 10 * MINUTE, 90 * MINUTE  # around the FX rollover, the bid sinks as the spread opens


class PricePath(NamedTuple):
    time: Array
    known: Array  # the close before each bar
    body: Array  # each bar's own move; 0 in the rollover's dip
    closes: Array  # before each bar and after the last; NaN in the rollover's dip
    trend: Array  # at the same moments, the sum of the moves that past prices foretell
    trending: bool  # more than any real market does

    def moves(self, rows: Array, ends: Array) -> tuple[Array, Array]:
        """From the closes before `rows` to those before `ends`: the price's move, and the trend's."""
        move = self.closes[ends] - self.closes[rows]
        return np.where(np.isnan(move), 0, move), self.trend[ends] - self.trend[rows]

    def period_ends(self, rows: Array, starts: Array) -> Array:
        """The row that follows the period of the bar before each of `rows`."""
        following = starts.searchsorted(self.time[np.maximum(rows - 1, 0)], "right")
        return self.time.searchsorted(starts[following])

    def middles(self, rows: Array, starts: Array) -> Array:
        """From the closes before `rows` to their period's mean and mid-range: [so far or at its end, 2, rows]."""
        edges = np.unique(np.r_[0, np.minimum(self.time.searchsorted(starts[1:]) + 1, len(self.time))])
        prices, period = self.known, edges.searchsorted(rows, "right") - 1
        steps = np.repeat(np.arange(len(edges) - 1) * 2 * np.ptp(prices), np.diff(edges))
        # The steps start each period's running extremes anew.
        highs, lows = np.maximum.accumulate(prices + steps), np.minimum.accumulate(prices - steps)
        sums, first = np.append(0, prices.cumsum()), edges[period]
        middles = [
            [(sums[last + 1] - sums[first]) / (last + 1 - first), (highs[last] + lows[last]) / 2]
            for last in (rows, edges[period + 1] - 1)
        ]
        distances = np.array(middles) - self.closes[rows]
        return np.where(np.abs(distances) > 1e-7 * prices[rows], distances, 0)  # less is rounding


def price_path(stage: Stage, symbol: str) -> PricePath:
    bars, first = stage.bars[symbol], stage.first_row(symbol)
    times, opens, closes = micros(bars.index)[first:], bars["open"].to_numpy(), bars["close"].to_numpy()
    body, closes = (closes - opens)[first:], np.append(opens[0], closes)[first:]
    source = stage.finest[symbol] if symbol == SYMBOL else bars  # its edge is planted in its minutes
    trend = np.append(0, _trend(source, micros(source.index).searchsorted(times[0])).cumsum())
    trend = trend[np.append(micros(source.index).searchsorted(times), len(source))]
    dip = _in_rollover_dip(times, stage.timeframe, stage.instruments[symbol].calendar)
    trending = np.abs(np.diff(trend)).sum() > 0.2 * np.abs(body).sum()
    body = body * ~(dip[:-1] | dip[1:])
    return PricePath(times, closes[:-1], body, np.where(dip, np.nan, closes), trend, trending)


def period_starts(stage: Stage) -> dict[str, Array]:
    """The times that `resample` divides bars at, from before the first bar to after the last."""
    time = stage.market.time
    first, last = time[0] // DAY * DAY, time[-1] + 1
    months = np.arange(*np.array([first, last + 200 * DAY], "M8[us]").astype("M8[M]") + np.array([-2, 0]))
    starts = {
        "hour": np.arange(first, last + HOUR, HOUR),
        "four hours": np.arange(first, last + 4 * HOUR, 4 * HOUR),
        "day": np.arange(first, last + DAY, DAY),
        "trading day": day_ends(stage.calendar, time).ends,
        "week": np.arange(first - (first // DAY + 3) % 7 * DAY, last + 7 * DAY, 7 * DAY),
        "month": months.astype("M8[us]").view(np.int64),
        "quarter": months[months.view(np.int64) % 3 == 0].astype("M8[us]").view(np.int64),
    }
    return {name: times for name, times in starts.items() if times[1] - times[0] > 1.5 * stage.timeframe}


def _in_rollover_dip(times: Array, timeframe: int, calendar: Calendar) -> Array:
    """For the close before each bar, and that after the last. The verdict names this cause by itself."""
    dip = np.zeros(len(times) + 1, bool)
    if calendar == "fx" and timeframe <= HOUR:
        dip[1:] = times + timeframe >= next_rollovers(times + timeframe, _AFTER) - _BEFORE
    return dip


def _trend(bars: pd.DataFrame, first: int) -> Array:
    """Of each bar's move, what the plain rule of momentum or reversal that does best from `first` foretells."""

    def rule(rows: Array, lookback: int) -> Array:
        return np.sign(closes.take(rows - 1, mode="clip") - closes.take(rows - 1 - lookback, mode="clip"))

    closes = bars["close"].to_numpy()
    moves, rows = closes - bars["open"].to_numpy(), np.arange(len(closes))
    sample = rows[first :: (len(rows) - first) // _MOST_ROWS + 1]
    ups = np.sign(moves[sample])
    agreements = np.array([rule(sample, lookback) @ ups for lookback in _LOOKBACKS])
    best, moved = np.abs(agreements).argmax(), np.count_nonzero(ups)
    if abs(agreements[best]) <= 3.5 * moved**0.5:
        return np.zeros(len(rows))
    usual = pd.Series(np.abs(moves)).ewm(span=60).mean().shift(fill_value=0).to_numpy()
    return _MODEL_OVER_RULE * agreements[best] / moved * rule(rows, _LOOKBACKS[best]) * usual
