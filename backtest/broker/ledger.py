"""A book's logs as tables in prices, lots, money and time."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray
from pandas.api.internals import create_dataframe_from_blocks

from backtest.broker.advance import Curve
from backtest.broker.market import HIGH, LOW, SPREAD, Market, opening_rows, rates_at
from backtest.broker.names import NAMES
from backtest.broker.positions import last_exits, positions_of
from backtest.broker.records import Kind, Limit, Reason, Status
from backtest.data.clock import stamp, stamps
from backtest.jit import Array

_TEXT = pd.StringDtype("pyarrow", np.nan)


class Logs(NamedTuple):
    orders: Array
    deals: Array
    marks: Array
    first: int  # the bar of the first mark
    last: int  # the bar after the last
    reached: Array  # the limits


class Ledger:
    """Tables are built when first asked for, so a caller that wants only figures pays for none."""

    notes: Sequence[Callable[[], pd.DataFrame]] = ()  # each makes some rows of `log`

    def __init__(
        self, market: Market, logs: Logs, curve: Curve, symbols: Sequence[str], owners: Sequence[str] = ()
    ) -> None:
        """In a portfolio, `owners` names the strategy of each of `symbols`."""
        self._owners = tuple(owners)
        self.logs, self.curve, self._names = logs, curve, NAMES  # they go along if it is pickled
        self._orders, self._deals, marks, first, last, _ = logs
        self._clock, self._contracts, self._symbols = market.time, market.contracts, tuple(symbols)
        self._staggered_bars = market.bars if market.contracts["staggered"].any() else None
        self._time, self._marks = market.time[first:last], marks[:, : last - first]
        self._exits = self._deals.take(np.flatnonzero(self._deals["exit"]))

    @cached_property
    def profits(self) -> Array:
        """Of each trade, net of all costs. A trade is one exit, whole or partial."""
        return net_profit(self._exits)

    @cached_property
    def position_profits(self) -> Array:
        """Of each position, in the order in which they closed."""
        return self._by_position(self.profits).round(2)

    @cached_property
    def returns(self) -> Array:
        """Each position's net profit over its value at entry."""
        return 100 * self.position_profits / self._by_position(self._exits["entry_value"])

    @cached_property
    def last_exits(self) -> Array:
        """Of the exits in its log, those that end a position."""
        return last_exits(self._exits["ticket"])

    @property
    def ambiguous_trades(self) -> int:
        return int(self._exits["ambiguous"].sum())

    @property
    def rejected_orders(self) -> int:
        return int(np.count_nonzero(self._orders["status"] >= Status.MARKET_CLOSED))

    @cached_property
    def trades(self) -> pd.DataFrame:
        exits = self._exits
        columns = {
            **self._listings(exits["symbol"]),
            "side": _named(exits["side"] < 0, ("long", "short")),
            "lots": self._lots(exits),
            "entry_time": self._times(self._openings(self._deals["bar"][exits["ticket"]], exits)),
            "entry_price": self._prices(exits, "entry_price"),
            "exit_time": self._times(self._openings(exits["bar"], exits)),
            "exit_price": self._prices(exits, "price"),
            "exit_reason": _named(exits["reason"], Reason),
            "commission": (exits["commission"] + exits["entry_commission"]) / 100,
            "swap": exits["swap"] / 100,
            "profit": self.profits,
            "spread": _money(exits["spread"] + exits["entry_spread"]),
            "slippage": _money(exits["slippage"] + exits["entry_slippage"]),
            "mfe": _money(exits["mfe"]),
            "mae": _money(exits["mae"]),
            "ambiguous": exits["ambiguous"],
            "ticket": exits["label"],
            "tag": self._tags(exits),
        }
        return self._in_order(_table(columns), "exit_time")

    @cached_property
    def positions(self) -> pd.DataFrame:
        return positions_of(self.trades)

    @cached_property
    def deals(self) -> pd.DataFrame:
        deals = self._deals
        columns = {
            "time": self._times(self._openings(deals["bar"], deals)),
            **self._listings(deals["symbol"]),
            "ticket": deals["label"],
            "action": _named((deals["side"] > 0) == deals["exit"], ("buy", "sell")),
            "direction": _named(deals["exit"], ("in", "out")),
            "lots": self._lots(deals),
            **{name: self._prices(deals, name) for name in ("price", "sl", "tp")},
            "reason": _named(deals["reason"], Reason),
            **{name: _money(deals[name]) for name in ("profit", "commission", "swap", "spread", "slippage")},
            "tag": self._tags(deals),
        }
        return self._in_order(_table(columns), "time")

    @cached_property
    def orders(self) -> pd.DataFrame:
        orders = self._orders.compress(self._orders["kind"] < Kind.TAKE)
        filled = (orders["kind"] == Kind.OPEN) & (orders["status"] == Status.DONE)
        unsized = (orders["kind"] >= Kind.TRIM) | ((orders["risk"] > 0) & ~filled)
        columns = {
            "time": self._times(orders["bar"]),
            **self._listings(orders["symbol"]),
            "kind": _named(orders["kind"], Kind),
            "lots": np.where(unsized, np.nan, orders["lots"].round(8)),
            "ticket": pd.arrays.IntegerArray(orders["label"].copy(), orders["label"] <= 0),
            **{name: self._prices(orders, name) for name in ("limit", "stop", "sl", "tp")},
            "status": _named(orders["status"], Status),
            "rejected": orders["status"] >= Status.MARKET_CLOSED,
            "settled": self._times(np.maximum(self._openings(orders["settled"], orders), orders["bar"])),
            "tag": self._tags(orders),
        }
        return _table(columns)

    @cached_property
    def stops(self) -> pd.DataFrame:
        """Each position's stop-loss and take-profit, from its entry and from each bar in which one moved."""
        orders = self._orders
        sets_stops = np.isin(orders["kind"], [Kind.OPEN, Kind.MODIFY, Kind.MOVE])
        orders = orders.compress(sets_stops & (orders["status"] == Status.DONE))
        # When netting, an order that only reduces a position leaves its stops alone.
        first = self._deals.take(orders["ticket"])
        kept = (orders["kind"] != Kind.OPEN) | (orders["lots"] * first["side"] > 0)
        settled = self._openings(orders["settled"], orders)
        rows = np.flatnonzero(kept)[np.argsort(settled[kept], kind="stable")]
        columns = {
            "time": self._times(settled[rows]),
            "symbol": _named(orders["symbol"][rows], self._symbols),
            "ticket": first["label"][rows],
            **{name: self._prices(orders, name)[rows] for name in ("sl", "tp")},
        }
        return _table(columns)

    @cached_property
    def breaches(self) -> pd.DataFrame:
        """Each time that `equity` fell to the `level` at which a `rule` with this `limit` stood."""
        reached = self.logs.reached[self.logs.reached["limit"] != Limit.PROFIT_TARGET]
        columns = {
            "time": self._times(reached["bar"]),
            "rule": _named(reached["limit"], Limit),
            "limit": _money(reached["amount"]),
            **{name: _money(reached[name]) for name in ("level", "equity")},
        }
        return _table(columns)

    @property
    def target_reached(self) -> pd.Timestamp | None:
        """The opening of the bar at whose close the profit target was reached."""
        bars = self.logs.reached["bar"][self.logs.reached["limit"] == Limit.PROFIT_TARGET]
        return stamp(self._clock[bars[0]]) if len(bars) else None

    @cached_property
    def log(self) -> pd.DataFrame:
        """What the strategies logged, plotted and prepared, by the opening of the bar that had just closed."""
        tables = [table for note in self.notes if len(table := note())]
        if not tables:
            return log_table(np.zeros(0, np.int64), "", "", np.zeros(0))
        return pd.concat(tables).sort_values("time", kind="stable", ignore_index=True)

    @cached_property
    def equity(self) -> pd.DataFrame:
        columns = _labels(("balance", "equity", "equity_low")).view()
        return create_dataframe_from_blocks([(self._marks, np.arange(3))], stamps(self._time), columns)

    def _by_position(self, values: Array) -> Array:
        tickets = self._exits["ticket"]
        return np.bincount(tickets, values)[tickets[self.last_exits]].astype(np.float64)

    def _listings(self, numbers: Array) -> dict[str, ExtensionArray]:
        owners = {"strategy": _named(numbers, self._owners)} if self._owners else {}
        return {"symbol": _named(numbers, self._symbols), **owners}

    def _tags(self, records: Array) -> ExtensionArray:
        if not records["tag"].any():
            return _named(records["tag"], ("",))
        numbers, codes = np.unique(records["tag"], return_inverse=True)
        return pd.array([self._names[number] for number in numbers], _TEXT).take(codes)

    def _openings(self, bars: Array, records: Array) -> Array:
        """What happens inside a bar has the time of its opening, whatever else is traded beside it."""
        if self._staggered_bars is None:
            return bars
        return opening_rows(self._staggered_bars, records["symbol"].astype(np.int64), bars.astype(np.int64))

    def _in_order(self, table: pd.DataFrame, time: str) -> pd.DataFrame:
        if self._staggered_bars is None:
            return table
        return table.sort_values(time, kind="stable", ignore_index=True)

    def _times(self, bars: Array) -> ExtensionArray:
        return stamps(self._clock.take(bars)).array

    def _lots(self, records: Array) -> Array:
        return (records["volume"] * self._contracts["lot_step"][records["symbol"]]).round(8)

    def _prices(self, records: Array, field: str) -> Array:
        # Dividing by a whole number gives the float nearest to the decimal price; multiplying does not.
        points_per_unit = (1 / self._contracts["point"]).round(6)[records["symbol"]]
        return np.where(records[field] > 0, records[field] / points_per_unit, np.nan)


def log_table(times: Array, symbol: str, names: str | Sequence[str], values: Array) -> pd.DataFrame:
    """Missing values are left out. `value` is of floats, or of objects if any is text."""
    rows = np.flatnonzero(pd.notna(values))
    first = np.zeros(len(rows), np.int32)
    columns = {
        "time": stamps(times[rows]).array,
        "symbol": _named(first, (symbol,)),
        "name": _named(first, (names,)) if isinstance(names, str) else pd.array(names, _TEXT).take(rows),
    }
    return _table(columns | {"value": values[rows]})


def net_profit(exits: Array) -> Array:
    return (exits["profit"] + exits["swap"] - exits["commission"] - exits["entry_commission"]) / 100


def _table(columns: dict[str, Any]) -> pd.DataFrame:
    """`pd.DataFrame(columns)` without its guessing at types, which takes as long as a thousand trades."""
    blocks = [
        (values[None] if isinstance(values, np.ndarray) else values, np.array([place]))
        for place, values in enumerate(columns.values())
    ]
    rows = pd.RangeIndex(len(next(iter(columns.values()))))
    return create_dataframe_from_blocks(blocks, rows, _labels(tuple(columns)).view())


def _named(codes: Array, names: tuple[str, ...] | type[IntEnum]) -> ExtensionArray:
    return pd.arrays.ArrowStringArray(_words(names).take(pa.array(codes.astype(np.int32))), dtype=_TEXT)


@lru_cache
def _words(names: tuple[str, ...] | type[IntEnum]) -> pa.Array:
    words = [member.name.lower() for member in names] if isinstance(names, type) else names
    return pa.array(words, pa.large_string())


@lru_cache
def _labels(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def _money(cents: Array) -> Array:
    return np.rint(cents) / 100 + 0.0  # adding zero turns -0.0 into 0.0


def margin_by_bar(logs: Logs, market: Market) -> Array:
    """In account currency. For what follows the market, that of the positions left in each bar, at its worst price."""
    deals, contracts, bars = logs.deals, market.contracts, np.arange(logs.first, logs.last)
    marked = contracts["marked"][deals["symbol"]]
    margin = margin_at_entry(logs._replace(deals=deals[~marked]), contracts)
    for symbol in np.unique(deals["symbol"][marked]):
        own, quotes = deals[deals["symbol"] == symbol], market.bars[symbol, :, logs.first : logs.last]
        volumes = np.where(own["exit"], -1, 1) * own["volume"]
        long, short = (
            np.bincount(own["bar"] - logs.first, volumes * (own["side"] == side), len(bars)).cumsum()
            for side in (1, -1)
        )
        points = np.maximum(long * quotes[LOW], short * (quotes[HIGH] + quotes[SPREAD]))
        value = contracts["point_value"][symbol] * rates_at(market, symbol, bars)
        margin += points * value / contracts["leverage"][symbol] / 100
    return margin


def margin_at_entry(logs: Logs, contracts: Array) -> Array:
    """The most in use at any moment of each bar, with every position valued at its entry."""
    deals = logs.deals
    values, changes = np.where(deals["exit"], -1, 1) * deals["entry_value"], np.zeros(len(deals))
    for symbol in np.unique(deals["symbol"]):
        own = deals["symbol"] == symbol
        long, short = (np.cumsum(values[own] * (deals["side"][own] == side)) for side in (1, -1))
        changes[own] = np.diff(np.maximum(long, short), prepend=0)  # a hedge is charged for its larger side
    leverages = contracts["leverage"][deals["symbol"]]
    after = np.append(0, (changes / leverages).cumsum().round(3)) / 100
    margin = after[deals["bar"].searchsorted(np.arange(logs.first, logs.last))]
    np.maximum.at(margin, deals["bar"] - logs.first, after[1:])
    return margin
