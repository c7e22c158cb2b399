"""What `on_bar` may see and do."""

from dataclasses import dataclass, field
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.book import BALANCE, EQUITY, logs
from backtest.broker.ledger import net_profit
from backtest.broker.market import SPREAD
from backtest.broker.records import ALL, FARTHEST, KEEP, Kind, Reason, Record
from backtest.broker.statement import position_profits
from backtest.data.clock import micros
from backtest.engine.desk import Desk
from backtest.engine.history import Cursor, history
from backtest.errors import InputError, suggest
from backtest.jit import Array


class Fill(NamedTuple):
    time: pd.Timestamp
    ticket: int  # of the position
    side: str  # of the position: long or short
    lots: float
    price: float
    exit: bool
    reason: str
    profit: float  # of an exit, net of all costs


@dataclass(slots=True)
class Position:
    ticket: int
    side: str
    lots: float
    entry_time: pd.Timestamp
    entry_price: float
    sl: float | None
    tp: float | None
    profit: float  # floating, with swap
    _context: "Context" = field(repr=False)

    def close(self, lots: float | None = None) -> None:
        self._context._send(Kind.CLOSE, _positive("lots", lots), self.ticket)

    def modify(
        self, *, sl: float | None = None, tp: float | None = None, trail_points: float | None = None
    ) -> None:
        """What is not given stays, and 0 removes it."""
        ctx = self._context
        trail = KEEP if trail_points is None else _whole("trail_points", trail_points)
        ctx._send(Kind.MODIFY, 0.0, self.ticket, (0, 0, 0, *ctx._changes(sl=sl, tp=tp), 0, 0, trail, 0))


@dataclass(slots=True)
class Order:
    """A pending order."""

    ticket: int
    side: str
    lots: float | None  # None when it is sized by risk
    limit: float | None
    stop: float | None
    _context: "Context" = field(repr=False)

    def cancel(self) -> None:
        self._context._send(Kind.CANCEL, 0.0, self.ticket)

    def modify(
        self,
        *,
        limit: float | None = None,
        stop: float | None = None,
        sl: float | None = None,
        tp: float | None = None,
    ) -> None:
        """What is not given stays, and 0 removes it."""
        ctx = self._context
        ctx._send(
            Kind.AMEND,
            0.0,
            self.ticket,
            (*ctx._changes(limit=limit, stop=stop), 0, *ctx._changes(sl=sl, tp=tp), 0, 0, 0, 0),
        )


def _value_of(name: str) -> Any:
    return property(lambda ctx: ctx._values[name][ctx.index], doc=f"The {name} of the bar that just closed.")


class Context(Cursor):
    """One symbol at the close of a bar. Orders are carried out as its next bar opens, in the order given."""

    __slots__ = (
        "_desk",
        "_first",
        "_lot_step",
        "_next_bars",
        "_number",
        "_others",
        "_times",
        "_values",
        "bars",
        "point",
        "position",
        "symbol",
    )

    open, high, low, close, volume = map(_value_of, ("open", "high", "low", "close", "volume"))

    def __init__(self, desk: Desk, symbol: str, indicators: dict[str, Array]) -> None:
        stage = desk.stage
        bars, terms = stage.bars[symbol], stage.instruments[symbol]
        self.symbol, self.point, self._lot_step = symbol, terms.point, terms.lot_step
        self.position = 0.0  # lots held, long less short
        self.bars = history(bars, indicators, self)
        self._desk, self._number, self._first = desk, stage.symbols.index(symbol), stage.first_row(symbol)
        self._next_bars = stage.fill_bars(symbol, np.arange(self._first, len(bars))).data
        self._values = {
            name: bars[name].to_numpy().data for name in ("open", "high", "low", "close", "volume")
        }
        self._times = micros(bars.index).data
        self._others: dict[tuple[str | None, str | None], Any] = {}

    @property
    def time(self) -> pd.Timestamp:
        """When the bar that just closed opened, in UTC."""
        return _stamp(self._times[self.index])

    @property
    def spread(self) -> float:
        """In price units, as the broker last charged it."""
        return self._desk.stage.market.bars.item(self._number, SPREAD, self._next_bar() - 1) * self.point

    @property
    def balance(self) -> float:
        return self._desk.marks.item(BALANCE, self._next_bar() - 1)

    @property
    def equity(self) -> float:
        return self._desk.marks.item(EQUITY, self._next_bar() - 1)

    @property
    def positions(self) -> list[Position]:
        """The symbol's, oldest first."""
        desk, positions = self._desk, self._desk.holdings()[0]
        if not len(positions):
            return []
        times, profits = position_profits(desk.book, self._next_bar() - 1)
        rows = positions[["symbol", "ticket", "side", "volume", "price", "sl", "tp"]].tolist()
        price = self._price
        return [
            Position(
                ticket,
                _side(side),
                self._lots(volume),
                _stamp(time),
                price(entry),
                price(sl),
                price(tp),
                profit,
                self,
            )
            for (symbol, ticket, side, volume, entry, sl, tp), time, profit in zip(
                rows, times.tolist(), profits.tolist(), strict=True
            )
            if symbol == self._number
        ]

    @property
    def orders(self) -> list[Order]:
        """The symbol's pending orders, oldest first."""
        rows = self._desk.holdings()[1][["symbol", "ticket", "lots", "risk", "limit", "stop"]].tolist()
        return [
            Order(
                ticket, _side(lots), None if risk else abs(lots), self._price(limit), self._price(stop), self
            )
            for symbol, ticket, lots, risk, limit, stop in rows
            if symbol == self._number
        ]

    def other(self, symbol: str | None = None, timeframe: str | None = None) -> Any:
        """The closed bars of another symbol or timeframe."""
        if (symbol, timeframe) not in self._others:
            stage = self._desk.stage
            bars, closed = stage.closed_bars(
                self.symbol, np.asarray(self._times), symbol or self.symbol, timeframe
            )
            self._others[symbol, timeframe] = history(bars, {}, self, closed)
        return self._others[symbol, timeframe]

    def buy(self, lots: float | None = None, **options: Any) -> None:
        """Size by `lots` or `risk`. With `limit`, `stop` or both it is pending, until `expires` or for `good_for` bars.

        `sl`, `tp`, `sl_points`, `tp_points`, `trail_points` and `max_bars` go on the position.
        """
        self._order(Kind.OPEN, 1.0, lots, **options)

    def sell(self, lots: float | None = None, **options: Any) -> None:
        """The mirror of `buy`. When hedging, it opens a short beside any long."""
        self._order(Kind.OPEN, -1.0, lots, **options)

    def target(self, lots: float, **stops: Any) -> None:
        """Hold `lots`, signed, closing or opening whatever that takes."""
        if unknown := stops.keys() - {
            "sl",
            "tp",
            "sl_points",
            "tp_points",
            "trail_points",
            "max_bars",
            "symbol",
        }:
            raise InputError(f"`target` trades at the market, and takes no `{unknown.pop()}`.")
        self._order(Kind.TARGET, -1.0 if lots < 0 else float(lots != 0), abs(lots) or 1.0, **stops)

    def close_all(self) -> None:
        """Close the symbol's positions. Its pending orders stay."""
        self._send(Kind.TARGET, 0.0, 0)

    def cancel_all(self) -> None:
        self._send(Kind.CANCEL, 0.0, ALL)

    def _order(
        self,
        kind: Kind,
        side: float,
        lots: float | None,
        *,
        risk: float | None = None,
        limit: float | None = None,
        stop: float | None = None,
        expires: Any = None,
        good_for: int | None = None,
        sl: float | None = None,
        tp: float | None = None,
        sl_points: float | None = None,
        tp_points: float | None = None,
        trail_points: float | None = None,
        max_bars: int | None = None,
        symbol: str | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            name = next(iter(unknown))
            raise InputError(
                f"An order has no option `{name}`. {suggest(name, Context._order.__kwdefaults__ or ())}"
            )
        if (lots is None) == (risk is None):
            raise InputError("An order needs either `lots` or `risk`.")
        if (sl and sl_points) or (tp and tp_points):
            raise InputError("An order takes a stop or target as a price or in points, not both.")
        bar, number, point = self._next_bars[self.index - self._first], self._number, self.point
        if symbol is not None and symbol != self.symbol:
            bar, number, point = self._route(symbol, bar)
        self._desk.send((
            bar, number, kind, side * (_positive("lots", lots) or 1.0), _positive("risk", risk), 0,
            0 if limit is None else _whole("limit", _positive("limit", limit), point),
            0 if stop is None else _whole("stop", _positive("stop", stop), point),
            self._expiry(expires, good_for) if expires is not None or good_for is not None else 0,
            _whole("sl", sl, point) if sl else 0,
            _whole("tp", tp, point) if tp else 0,
            _whole("sl_points", sl_points) if sl_points else 0,
            _whole("tp_points", tp_points) if tp_points else 0,
            _whole("trail_points", trail_points) if trail_points else 0,
            _whole("max_bars", max_bars) if max_bars else 0,
        ))  # fmt: skip

    def _route(self, symbol: str, bar: int) -> tuple[int, int, float]:
        stage = self._desk.stage
        if symbol not in stage.symbols:
            raise InputError(f"{symbol} is not among `data.symbols`. {suggest(symbol, stage.symbols)}")
        if bar < len(stage.market.time):
            bar = int(stage.bars_from(symbol, stage.market.time[bar : bar + 1])[0])
        return bar, stage.symbols.index(symbol), stage.instruments[symbol].point

    def _expiry(self, expires: Any, good_for: int | None) -> int:
        if expires is None:
            row = self.index - self._first + _whole("good_for", _positive("good_for", good_for))
            return int(self._next_bars[min(row, len(self._next_bars) - 1)])
        if isinstance(expires, int | float):
            raise InputError("`expires` is a time. For a number of bars, use `good_for`.")
        time = micros(pd.to_datetime([expires], utc=True))[0]
        return max(int(self._desk.stage.market.time.searchsorted(time)), 1)

    def _send(self, kind: Kind, lots: float, ticket: int, rest: tuple[int, ...] = (0,) * 9) -> None:
        self._desk.send((self._next_bar(), self._number, kind, lots, 0.0, ticket, *rest))

    def _next_bar(self) -> int:
        return self._next_bars[self.index - self._first]

    def _changes(self, **prices: float | None) -> list[int]:
        return [KEEP if price is None else _whole(name, price, self.point) for name, price in prices.items()]

    def _price(self, points: float) -> Any:
        return points / round(1 / self.point, 6) if points else None

    def _lots(self, volume: int) -> float:
        return round(volume * self._lot_step, 8)

    def _fills_from(self, first: int) -> list[Fill]:
        deals: list[Record] = [
            deal for deal in logs(self._desk.book)[1][first:] if deal["symbol"] == self._number
        ]
        return [
            Fill(
                _stamp(self._desk.stage.market.time[deal["bar"]]),
                int(deal["ticket"]),
                _side(deal["side"]),
                self._lots(int(deal["volume"])),
                self._price(int(deal["price"])),
                bool(deal["exit"]),
                Reason(deal["reason"]).name.lower(),
                float(net_profit(deal)) if deal["exit"] else 0.0,
            )
            for deal in deals
        ]


def _positive(name: str, value: float | None) -> float:
    if value is not None and not 0 < value < np.inf:
        raise InputError(f"`{name}` should be above zero, not {value}.")
    return value or 0.0


def _whole(name: str, value: float, unit: float = 1.0) -> int:
    return min(round(_positive(name, value) / unit) or 1, FARTHEST) if value else 0


def _side(sign: float) -> str:
    return "long" if sign > 0 else "short"


def _stamp(time: int) -> pd.Timestamp:
    return pd.Timestamp(time, unit="us", tz=UTC)
