"""The lines that explain a strategy's decisions: what it plotted or logged, and a model's forecast."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.jit import Array
from backtest.metrics.record import Candles
from backtest.reports.packing import Numbers, micros_of, pack, times

_MOST_VALUES = 800_000  # beyond it, lines keep every nth value, and those on which orders were decided
_FEW_VALUES = 50_000  # up to here there is room for two more digits
_EXACT_DIGITS = 13  # that packing keeps, with room for outliers
_AT_PRICE, _NEAR_PRICE = 0.02, 0.3  # as shares of the close


class _Line(NamedTuple):
    symbol: str
    name: str
    known: Array  # the last moment of the bar at whose close each value was known
    values: Array
    pane: str | None = None  # that it shares with others
    mirrored: bool = False  # it also counts with the other sign
    member: str = ""  # of a portfolio


def indicators(
    tables: Mapping[str, pd.DataFrame], candles: Mapping[str, Candles], timeframes: Mapping[str, int]
) -> dict[str, list[dict[str, Any]]]:
    """`timeframes` are by a portfolio's members, or else under an empty name."""
    lines = [
        line._replace(name=f"{member}: {line.name}", pane=line.pane and f"of {member}", member=member)
        if member
        else line
        for name, read in (("log", _logged), ("predictions", _forecasts))
        if name in tables
        for member, own in (
            tables[name].groupby("strategy") if "strategy" in tables[name] else [("", tables[name])]
        )
        for line in read(own, timeframes.get(member, 0))
    ]
    if not (lines := [line for line in lines if line.symbol in candles and len(line.known)]):
        return {}
    count = sum(len(line.known) for line in lines)
    every, orders = -(-count // _MOST_VALUES), tables["orders"]
    sent, rows_of = micros_of(orders["time"]), orders.groupby("symbol").indices
    packed: dict[str, list[dict[str, Any]]] = {}
    for line in lines:
        decided = line.known.searchsorted(sent[rows_of.get(line.symbol, [])]) - 1
        kept = np.zeros(len(line.known), bool)
        kept[:: every if len(kept) > 1000 else 1] = kept[decided] = True
        own = _describe(line, kept, candles[line.symbol], 5 if count <= _FEW_VALUES and not line.pane else 3)
        packed.setdefault(line.symbol, []).append(own | {"member": line.member})
    return packed


def _logged(log: pd.DataFrame, timeframe: int) -> Iterator[_Line]:
    closings, values = micros_of(log["time"]) + timeframe, log["value"].to_numpy()
    for (symbol, name), rows in log.groupby(["symbol", "name"]).indices.items():
        own = pd.Series(values[rows]).infer_objects()
        own = own.to_numpy() if own.dtype.kind == "f" else own.astype(str).to_numpy(object)
        yield _Line(symbol, name, _last_moments(closings[rows], timeframe), own)


def _forecasts(predictions: pd.DataFrame, timeframe: int) -> Iterator[_Line]:
    for symbol, own in predictions.groupby("symbol"):
        known = _last_moments(micros_of(own["time"]) + timeframe, timeframe)
        values = {name: own[name].to_numpy(float) for name in {"score", "conviction", "threshold"} & {*own}}
        values = {name: column for name, column in values.items() if np.isfinite(column).any()}
        if {"conviction", "score"} <= values.keys():
            moves = np.copysign(values["conviction"], values["score"])
            yield _Line(symbol, "Forecast / cost", known, moves, "forecast")
            if "threshold" in values:
                yield _Line(symbol, "Threshold", known, values["threshold"], "forecast", mirrored=True)
        elif "score" in values:
            yield _Line(symbol, "Forecast score", known, values["score"], "forecast")


def _last_moments(closings: Array, timeframe: int) -> Array:
    """A bar may be short, as most months are, so it ends no later than the next one opens."""
    following = np.append(closings[1:] - timeframe, closings[-1])
    return np.minimum(closings, np.where(following > closings - timeframe, following, closings)) - 1


def _describe(line: _Line, kept: Array, candles: Candles, precision: int) -> dict[str, Any]:
    values, columns = line.values[kept], {"time": times(line.known[kept] + 1)}
    if values.dtype == object:
        return {"name": line.name, "pane": "text", "table": pack(columns | {"value": pd.Series(values)})}
    rows = np.flatnonzero(np.isfinite(line.values))
    rows = rows[:: len(rows) // 2000 + 1]
    closes = (
        candles.prices[-1].take(candles.times.searchsorted(line.known[rows], "right") - 1) * candles.point
    )
    on_prices = line.pane is None and _follows(line.values[rows], closes)
    digits = (
        1 - int(np.floor(np.log10(candles.point))) if on_prices else _digits(line.values[rows], precision)
    )
    return {
        "name": line.name,
        "pane": "price" if on_prices else line.pane,
        "digits": max(digits, 0),
        "mirrored": line.mirrored,
        # What is logged now and then, or takes few values, holds until it changes.
        "steps": bool(2 * len(line.known) < len(candles.decisions) or len(set(line.values[rows])) < 20),
        "table": pack(columns | {"value": Numbers(values, 10.0**-digits, True)}),
    }


def _follows(values: Array, closes: Array) -> bool:
    """Whether these are prices, as averages and bands are. An RSI of 50 is not, even on a stock at 50."""
    if not len(values) or (distance := np.median(np.abs(values / closes - 1))) > _NEAR_PRICE:
        return False
    if distance < _AT_PRICE or not (np.ptp(values) and np.ptp(closes)):
        return bool(distance < _AT_PRICE or values.min() != round(values.min()))
    smooth = np.abs(np.diff(values)).mean() < 1.5 * np.abs(np.diff(closes)).mean()
    return bool(smooth or np.corrcoef(values, closes)[0, 1] > 0.7)


def _digits(values: Array, precision: int) -> int:
    """Enough decimals to show how the values vary."""
    if not len(values):
        return 0
    scale = np.ptp(np.quantile(values, [0.05, 0.95])) or np.abs(values).max() or 1
    room = _EXACT_DIGITS - np.log10(np.abs(values).max() or 1)
    return int(min(np.clip(precision - np.floor(np.log10(scale)), 0, 20), np.floor(room)))
