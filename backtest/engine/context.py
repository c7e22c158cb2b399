"""What `on_bar` may see and do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from backtest.broker.records import ALL, Instruction, Kind
from backtest.data.clock import micros, stamp
from backtest.engine.history import Cursor, history
from backtest.engine.stage import Stage
from backtest.engine.venue import Order, Position, Venue, positive, whole
from backtest.errors import InputError, suggest
from backtest.jit import Array

_OF_A_TARGET = {"sl", "tp", "sl_points", "tp_points", "trail_points", "max_bars", "symbol"}


def _value_of(name: str) -> Any:
    return property(lambda ctx: ctx._values[name][ctx.index], doc=f"The {name} of the bar that just closed.")


class Context(Cursor):
    """One symbol at the close of a bar. Orders are carried out as its next bar opens, in the order given."""

    __slots__ = ("_others", "_stage", "_times", "_values", "_venue", "bars", "point", "position", "symbol")

    open, high, low, close, volume = map(_value_of, ("open", "high", "low", "close", "volume"))

    def __init__(self, venue: Venue, stage: Stage, symbol: str, indicators: dict[str, Array]) -> None:
        bars = stage.bars[symbol]
        self.symbol, self.point = symbol, venue.instrument.point
        self.position = 0.0  # lots held, long less short
        self.bars = history(bars, indicators, self)
        self._venue, self._stage, self._times = venue, stage, micros(bars.index).data
        self._values = {
            name: bars[name].to_numpy().data for name in ("open", "high", "low", "close", "volume")
        }
        self._others: dict[tuple[str | None, str | None], Any] = {}

    @property
    def time(self) -> pd.Timestamp:
        """When the bar that just closed opened, in UTC."""
        return stamp(self._times[self.index])

    @property
    def spread(self) -> float:
        """In price units, as the broker last charged it."""
        return self._venue.spread()

    @property
    def balance(self) -> float:
        return self._venue.balance()

    @property
    def equity(self) -> float:
        return self._venue.equity()

    @property
    def positions(self) -> Sequence[Position]:
        """The symbol's, oldest first."""
        return self._venue.positions()

    @property
    def orders(self) -> list[Order]:
        """The symbol's pending orders, oldest first."""
        return self._venue.orders()

    def other(self, symbol: str | None = None, timeframe: str | None = None) -> Any:
        """The closed bars of another symbol or timeframe."""
        if (symbol, timeframe) not in self._others:
            times = np.asarray(self._times)
            bars, closed = self._stage.closed_bars(self.symbol, times, symbol or self.symbol, timeframe)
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
        if unknown := stops.keys() - _OF_A_TARGET:
            raise InputError(f"`target` trades at the market, and takes no `{unknown.pop()}`.")
        self._order(Kind.TARGET, -1.0 if lots < 0 else float(lots != 0), abs(lots) or 1.0, **stops)

    def close_all(self) -> None:
        """Close the symbol's positions. Its pending orders stay."""
        self._venue.send(Instruction(Kind.TARGET))

    def cancel_all(self) -> None:
        self._venue.send(Instruction(Kind.CANCEL, ticket=ALL))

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
        point = self._stage.instruments[symbol].point if symbol in self._stage.numbers else self.point
        instruction = Instruction(
            kind,
            side * (positive("lots", lots) or 1.0),
            positive("risk", risk),
            limit=0 if limit is None else whole("limit", positive("limit", limit), point),
            stop=0 if stop is None else whole("stop", positive("stop", stop), point),
            expires=0 if expires is None and good_for is None else self._expiry(expires, good_for),
            sl=whole("sl", sl, point),
            tp=whole("tp", tp, point),
            sl_points=whole("sl_points", sl_points),
            tp_points=whole("tp_points", tp_points),
            trail_points=whole("trail_points", trail_points),
            max_bars=whole("max_bars", max_bars),
        )
        self._venue.send(instruction, symbol)

    def _expiry(self, expires: Any, good_for: int | None) -> int:
        if expires is None:
            return self._venue.expiry(whole("good_for", positive("good_for", good_for)))
        if isinstance(expires, int | float):
            raise InputError("`expires` is a time. For a number of bars, use `good_for`.")
        return self._venue.expiry(pd.to_datetime([expires], utc=True)[0])
