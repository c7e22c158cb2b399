"""All that the interactive charts and the table of trades show. The page draws only what is in view."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, MINUTE, SECOND, bar_length, timeframe_length, timeframe_name
from backtest.engine.drawdown import underwater
from backtest.jit import Array
from backtest.metrics.record import Candles, Description
from backtest.reports.indicators import indicators
from backtest.reports.labels import EXIT_REASONS, RULES
from backtest.reports.packing import Numbers, extreme_rows, micros_of, pack, time_unit, times
from backtest.reports.terms import size_unit

_MOST_BYTES, _MOST_BARS = 4_200_000, 2_000_000  # beyond either, neighbouring bars are merged
_NEVER_MERGED = 6_000  # bars of one symbol, which is over twenty years of days
_EQUITY_BUCKETS = 40_000
_CENT = 0.01
_CLOCKS = {DAY: 10, MINUTE: 16, SECOND: 19}  # the letters of an ISO time that show such a unit


def chart_data(
    description: Description, tables: Mapping[str, pd.DataFrame], candles: Mapping[str, Candles]
) -> dict[str, Any]:
    settings, point = description["settings"], min(10.0 ** -_digits(own.point) for own in candles.values())
    timeframe = settings["data"]["timeframe"]
    named = {"": timeframe} | {
        one["name"]: one["data"]["timeframe"] for one in settings.get("strategies", ())
    }
    timeframes = {member: timeframe_length(name) for member, name in named.items()}
    bars, lines = _symbols(candles), indicators(tables, candles, timeframes)
    marks = [(fold["test"]["first_bar"], f"Fold {fold['fold']}") for fold in description["folds"]]
    marks += [(breach["time"], RULES[breach["rule"]]) for breach in description["breaches"]]
    return {
        "currency": settings["account"]["currency"],
        "deposit": settings["account"]["deposit"],
        "size": size_unit(description),
        "timeframe": timeframe,
        "clock": _CLOCKS.get(min(time_unit(own.times) for own in candles.values()), 23),
        "reasons": EXIT_REASONS,
        "marks": [(pd.Timestamp(time).value // 1000, text) for time, text in marks],
        "symbols": [own | {"lines": lines.get(own["name"], [])} for own in bars],
        "equity": _equity(tables["equity"], settings["account"]["deposit"]),
        "trades": _trades(tables["trades"], point),
        "stops": _stops(tables["stops"], point) if "stops" in tables else None,
        "pending": _pending(tables["orders"], point),
        "strategies": _strategies(tables["strategy_daily"]) if "strategy_daily" in tables else [],
    }


def _symbols(candles: Mapping[str, Candles]) -> list[dict[str, Any]]:
    long = {name: own for name, own in candles.items() if len(own.times) > _NEVER_MERGED}
    symbols = {name: _symbol(own, 1) for name, own in candles.items() if name not in long}
    merged = -(-sum(len(own.times) for own in long.values()) // _MOST_BARS)
    while long:
        symbols |= {name: _symbol(own, merged) for name, own in long.items()}
        if (size := sum(len(symbols[name]["bars"]["bytes"]) for name in long)) <= _MOST_BYTES:
            break
        merged *= -(-size // _MOST_BYTES)
    return [{"name": name, **symbols[name]} for name in candles]


def _symbol(candles: Candles, merged: int) -> dict[str, Any]:
    """Each `merged` bars become one, with their low and high."""
    (opens, highs, lows, closes), starts = candles.prices, np.arange(0, len(candles.times), merged)
    ends, length = np.minimum(starts + merged, len(closes)) - 1, bar_length(candles.times)
    ticks = length < MINUTE and np.array_equal(highs, lows)
    highs, lows = np.maximum.reduceat(highs, starts), np.minimum.reduceat(lows, starts)
    opens, closes, decides = opens[starts], closes[ends], np.zeros(len(starts) + 1)
    decides[candles.decisions // merged] = 1
    columns = {
        "time": times(candles.times[starts]),
        "gap": Numbers(opens - np.append(0, closes[:-1])),
        "body": Numbers(closes - opens),
        "above": Numbers(highs - np.maximum(opens, closes)),
        "below": Numbers(np.minimum(opens, closes) - lows),
        "spread": Numbers(candles.spreads[ends], drifts=True),
        "decides": Numbers(decides[:-1]),
    }
    timeframe = "Tick" if ticks else timeframe_name(length)
    return {
        "timeframe": timeframe if merged == 1 else f"{merged} \N{MULTIPLICATION SIGN} {timeframe}",
        "length": 0 if ticks else length * merged,
        "merged": merged,
        "point": candles.point,
        "digits": _digits(candles.point),
        "bars": pack(columns),
    }


def _digits(point: float) -> int:
    return len(f"{point:.12f}".rstrip("0").partition(".")[2])


def equity_rows(equity: pd.DataFrame, deposit: float, buckets: int) -> tuple[Array, Array]:
    """The rows that keep the extremes of equity and drawdown and the steps of balance; and their drawdowns."""
    closes, clock = equity["equity"].to_numpy(), micros_of(equity.index)
    falls = underwater(closes, deposit, equity["equity_low"].to_numpy())
    if len(closes) <= 4 * buckets:
        return np.arange(len(closes)), falls
    pauses = np.flatnonzero(np.diff(clock) > (clock[-1] - clock[0]) / 1000)
    deals = np.flatnonzero(np.diff(equity["balance"].to_numpy())) + 1
    rows = np.r_[extreme_rows(closes, buckets), extreme_rows(falls, buckets), pauses]
    rows = np.union1d(rows, deals if len(deals) <= buckets else rows)
    return rows, falls[rows]


def _equity(equity: pd.DataFrame, deposit: float) -> dict[str, Any]:
    rows, falls = equity_rows(equity, deposit, _EQUITY_BUCKETS)
    money = {name: Numbers(equity[name].to_numpy()[rows], _CENT, True) for name in ("equity", "balance")}
    clock = times(micros_of(equity.index)[rows])
    return pack({"time": clock, **money, "drawdown": Numbers(-falls, 1e-5, True)})


def _trades(trades: pd.DataFrame, point: float) -> dict[str, Any]:
    own = {name: column.to_numpy() for name, column in trades.select_dtypes("number").items()}
    opened, closed = micros_of(trades["entry_time"]), micros_of(trades["exit_time"])
    own["costs"] = own["spread"] + own["slippage"] + own["commission"] - own["swap"]
    texts = ("symbol", "side", "exit_reason", "tag", "strategy")
    columns = {
        "ticket": Numbers(own["ticket"], drifts=True),
        "lots": Numbers(own["lots"], 1e-8, True),
        "exit_time": times(closed),
        "held": times(closed - opened, drifts=False),
        "exit_price": Numbers(own["exit_price"], point, True),
        "move": Numbers(own["exit_price"] - own["entry_price"], point),
        **{name: Numbers(own[name], _CENT) for name in ("profit", "mfe", "mae", "costs")},
    }
    return pack(columns | {name: trades[name] for name in texts if name in trades})


def _stops(stops: pd.DataFrame, point: float) -> dict[str, Any]:
    order = np.argsort(stops["ticket"].to_numpy(), kind="stable")
    levels = {name: Numbers(stops[name].to_numpy()[order], point, True) for name in ("sl", "tp")}
    tickets = Numbers(stops["ticket"].to_numpy()[order], drifts=True)
    return pack({"ticket": tickets, "time": times(micros_of(stops["time"])[order]), **levels})


def _pending(orders: pd.DataFrame, point: float) -> dict[str, Any]:
    """A row for each stretch of time in which a pending order stood at one price."""
    orders = orders[(orders["limit"].notna() | orders["stop"].notna()) & ~orders["rejected"]]
    orders = orders[orders["ticket"].notna() & orders["kind"].isin(["open", "amend"])].sort_values(
        "ticket", kind="stable"
    )
    placed = orders.groupby("ticket")[["lots", "status", "settled"]].transform("first", skipna=False)
    levels = orders.groupby("ticket")[["limit", "stop"]].ffill()
    until = orders.groupby("ticket")["time"].shift(-1).fillna(placed["settled"])
    side = np.sign(placed["lots"]).map({1: "Buy", -1: "Sell"}).fillna("Pending").astype(str)
    kind = np.select([levels["stop"].isna(), levels["limit"].isna()], [" limit", " stop"], " stop-limit")
    columns = {
        "ticket": Numbers(orders["ticket"].to_numpy(np.int64), drifts=True),
        "time": times(micros_of(orders["time"])),
        "until": times(micros_of(until)),
        "price": Numbers(levels["stop"].fillna(levels["limit"]).to_numpy(), point, True),
    }
    return pack(columns | {"symbol": orders["symbol"], "kind": side + kind, "status": placed["status"]})


def _strategies(daily: pd.DataFrame) -> list[dict[str, Any]]:
    days = times(micros_of(daily.index))
    return [
        {"name": name, "table": pack({"time": days, "value": Numbers(own.to_numpy(), _CENT, True)})}
        for name, own in daily.fillna(0).cumsum().items()
    ]
