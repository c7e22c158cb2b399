"""Test orders that were made elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd

from backtest.broker.names import number_of
from backtest.broker.records import ALL, Kind, new_instructions, whole_points
from backtest.data.clock import micros
from backtest.data.parse.order_file import read_orders
from backtest.data.parse.timed_table import Headings
from backtest.data.symbols import meant_symbol
from backtest.data.table_times import order_times
from backtest.engine.stage import Stage
from backtest.engine.strategy import ScriptedStrategy
from backtest.errors import InputError, suggest
from backtest.jit import Array

_BEFORE_FIRST_BAR = -1  # the broker rejects what is sent there


class Replay(ScriptedStrategy):
    orders: Path
    timezone: str = "UTC"  # of the file's times that name no offset
    ignore_columns: Headings = ()

    def instructions(self, stage: Stage) -> Array:
        orders = read_orders(self.orders, self.timezone, self.ignore_columns)
        symbols = self._symbols(orders["symbol"], stage)
        orders = orders.sort_values("time", kind="stable").assign(symbol=symbols, place=range(len(orders)))
        parts, places = [new_instructions(0)], [np.zeros(0, int)]
        for symbol, own in orders.groupby("symbol"):
            bars = micros(stage.finest[symbol].index)
            times = order_times(micros(pd.DatetimeIndex(own["time"])), bars, stage.instruments[symbol])
            own, times = own[times >= stage.start], times[times >= stage.start]
            if len(own) and (symbol in stage.symbols or symbol not in stage.named):  # else it has no bars now
                self._check(own, stage, symbol)
                rows = np.where(times < bars[0], _BEFORE_FIRST_BAR, stage.bars_from(symbol, times))
                parts.append(_instructions(own, rows, stage, symbol))
                places.append(own["place"].to_numpy())
        instructions = np.concatenate(parts, dtype=parts[0].dtype)
        # Within a bar they keep the list's order, since one may free the money for the next.
        return instructions[np.lexsort((np.concatenate(places), instructions["bar"]))]

    def _symbols(self, named: pd.Series, stage: Stage) -> pd.Series:
        known = {name: meant_symbol(name, stage.finest) for name in named.unique()}
        matched = named.map(known | {"": stage.symbols[0] if len(stage.named) == 1 else None})
        if matched.isna().any():
            raise self._not_traded(line := matched.isna().idxmax(), named[line], stage)
        return matched

    def _not_traded(self, line: int, name: str, stage: Stage) -> InputError:
        what = f"{name} is not traded here" if name else "the order names no symbol"
        way_on = "Add it to `data.symbols`, or take its rows out." if name else "Give it a column `symbol`."
        return InputError(f"{self.orders}, line {line}: {what}. {suggest(name, stage.symbols)} {way_on}")

    def _check(self, orders: pd.DataFrame, stage: Stage, symbol: str) -> None:
        if symbol not in stage.symbols:
            raise self._not_traded(orders.index[0], symbol, stage)
        if (heading := orders["size_heading"].iloc[0]) and (lot := stage.instruments[symbol].contract) != 1:
            raise InputError(
                f"{self.orders}: '{heading}' could count lots or units, and a lot of {symbol} is {lot:g} units. "
                "Write lots, under the heading `lots`."
            )


def _instructions(orders: pd.DataFrame, bars: Array, stage: Stage, symbol: str) -> Array:
    point = stage.instruments[symbol].point
    return new_instructions(
        len(orders),
        bar=bars,
        symbol=stage.numbers[symbol],
        kind=np.where(orders["action"] == "close", Kind.CLOSE, Kind.OPEN),
        lots=orders["lots"].fillna(0) * np.where(orders["action"] == "sell", -1, 1),
        ticket=ALL,
        tag=list(map(number_of, orders["tag"])),
        **{name: whole_points(orders[name].to_numpy() / point) for name in ("limit", "stop", "sl", "tp")},
        **{name: whole_points(orders[name].to_numpy()) for name in ("sl_points", "tp_points")},
    )
