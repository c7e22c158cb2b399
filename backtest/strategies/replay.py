"""Test orders that were made elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd

from backtest.broker.records import ALL, Kind, in_order, new_instructions, whole_points
from backtest.data.clock import micros
from backtest.data.parse.order_file import read_orders
from backtest.engine.stage import Stage
from backtest.engine.strategy import ScriptedStrategy
from backtest.errors import InputError, suggest
from backtest.jit import Array

_BEFORE_FIRST_BAR = -1  # the broker rejects what is sent there


class Replay(ScriptedStrategy):
    orders: Path
    timezone: str = "UTC"  # of the file's times that name no offset

    def instructions(self, stage: Stage) -> Array:
        orders = read_orders(self.orders, self.timezone)
        orders["symbol"] = self._match_symbols(orders["symbol"], stage.symbols)
        orders = orders[micros(pd.DatetimeIndex(orders["time"])) >= stage.start].sort_values(
            "time", kind="stable"
        )
        return in_order(
            [_instructions(orders[orders["symbol"] == name], stage, name) for name in stage.symbols]
        )

    def _match_symbols(self, named: pd.Series, symbols: list[str]) -> pd.Series:
        known = {symbol.upper(): symbol for symbol in symbols} | (
            {"": symbols[0]} if len(symbols) == 1 else {}
        )
        matched = named.str.upper().map(known)
        if matched.isna().any():
            line = matched.isna().idxmax()
            what = f"{named[line]} is not traded here" if named[line] else "the order names no symbol"
            raise InputError(f"{self.orders}, line {line}: {what}. {suggest(named[line], symbols)}")
        return matched


def _instructions(orders: pd.DataFrame, stage: Stage, symbol: str) -> Array:
    price, sl, tp = (
        whole_points(orders[name].to_numpy() / stage.instruments[symbol].point)
        for name in ("price", "sl", "tp")
    )
    closes = (orders["action"] == "close").to_numpy()
    times = micros(pd.DatetimeIndex(orders["time"]))
    early = times < micros(stage.finest[symbol].index)[0]
    return new_instructions(
        len(orders),
        bar=np.where(early, _BEFORE_FIRST_BAR, stage.bars_from(symbol, times)),
        symbol=stage.numbers[symbol],
        kind=np.where(closes, Kind.CLOSE, Kind.OPEN),
        lots=orders["lots"].fillna(0) * np.where(orders["action"] == "sell", -1, 1),
        ticket=ALL,
        limit=price * (orders["type"] == "limit"),
        stop=price * (orders["type"] == "stop"),
        sl=sl,
        tp=tp,
    )
