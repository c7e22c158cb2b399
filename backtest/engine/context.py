"""What `on_bar` may see and do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from numbers import Real
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from backtest.broker.names import number_of
from backtest.broker.records import ALL, Instruction, Kind
from backtest.data.clock import micros, stamp
from backtest.data.instruments import Instrument
from backtest.engine.history import Cursor, History, history
from backtest.engine.notes import Logged
from backtest.engine.signals import check_shares, take_pairs
from backtest.engine.stage import Stage
from backtest.engine.venue import Order, Position, Venue, positive, whole
from backtest.errors import InputError, suggest
from backtest.jit import Array

_OPEN = Kind.OPEN  # an enum's members are slow to look up
_CLOSE_ALL, _CANCEL_ALL = Instruction(Kind.TARGET), Instruction(Kind.CANCEL, ticket=ALL)


class PositionOptions(TypedDict, total=False):
    sl: float | None
    tp: float | None
    sl_points: float | None
    tp_points: float | None
    trail_points: float | None
    max_bars: int | None
    take: Sequence[tuple[float, float]] | None  # points from the fill, and the share to close there
    break_even: float | None  # points of profit at which the stop-loss moves to the entry
    tag: str | None
    symbol: str | None


class OrderOptions(PositionOptions, total=False):
    risk: float | None
    limit: float | None
    stop: float | None
    expires: datetime | np.datetime64 | str | None
    good_for: int | None
    oco: str | None


def _value_of(name: str) -> Any:
    return property(lambda ctx: ctx._values[name][ctx.index], doc=f"The {name} of the bar that just closed.")


class Context(Cursor):
    """One symbol at the close of a bar. Orders are carried out as its next bar opens, in the order given."""

    __slots__ = (
        "_in_legs",
        "_logged",
        "_others",
        "_stage",
        "_times",
        "_values",
        "_venue",
        "bars",
        "point",
        "position",
        "symbol",
    )

    open: float = _value_of("open")
    high: float = _value_of("high")
    low: float = _value_of("low")
    close: float = _value_of("close")
    volume: float = _value_of("volume")

    def __init__(
        self,
        venue: Venue,
        stage: Stage,
        symbol: str,
        indicators: dict[str, Array],
        logged: Logged | None = None,
    ) -> None:
        self._venue, self._in_legs = venue, False
        self.symbol, self.point = symbol, venue.instrument.point
        self.position = 0.0  # lots held, long less short
        self.bars = history(stage.bars[symbol], indicators, self)
        self._others: dict[tuple[str | None, str | None], History] = {}
        self._read(stage, logged)

    def _read(self, stage: Stage, logged: Logged | None) -> None:
        bars = stage.bars[self.symbol]
        self._stage, self._logged, self._times = stage, logged, micros(bars.index).data
        self._values = {
            name: bars[name].to_numpy().data for name in ("open", "high", "low", "close", "volume")
        }

    def _move_to(self, stage: Stage, indicators: dict[str, Array], logged: Logged | None) -> None:
        """The next fold's bars. A strategy may have kept the context or its histories, so they stay themselves."""
        self._read(stage, logged)
        self.bars.__class__ = type(history(stage.bars[self.symbol], indicators, self))
        for key, other in self._others.items():
            other.__class__ = type(self._history_of(*key))

    def _history_of(self, symbol: str | None, timeframe: str | None) -> History:
        asked = self.symbol, np.asarray(self._times), symbol or self.symbol, timeframe
        bars, closed = self._stage.closed_bars(*asked)
        return history(bars, {}, self, closed, self._stage.stale(*asked))

    @property
    def time(self) -> pd.Timestamp:
        """When the bar that just closed opened, in UTC."""
        return stamp(self._times[self.index])

    @property
    def instrument(self) -> Instrument:
        """The symbol's terms, such as its `contract`, `lot_step` and `min_lots`."""
        return self._venue.instrument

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

    def other(self, symbol: str | None = None, timeframe: str | None = None) -> History:
        """The closed bars of another symbol or timeframe. After a week without one, they end with a row of NaN."""
        if (symbol, timeframe) not in self._others:
            self._others[symbol, timeframe] = self._history_of(symbol, timeframe)
        return self._others[symbol, timeframe]

    def log(self, /, **values: object) -> None:
        """Keep numbers or text for this bar, in the run's `log`."""
        if self._logged is not None:
            self._logged += [
                (self.index, name, value if isinstance(value, float | Real | np.bool_) else str(value))
                for name, value in values.items()
                if value is not None
            ]

    def buy(self, lots: float | None = None, **options: Unpack[OrderOptions]) -> int:
        """Size by `lots` or `risk`. With `limit`, `stop` or both it is pending, until `expires` or for `good_for` bars.

        Returns the ticket of the order, which is also that of the position that it opens.
        """
        return self._order(_OPEN, 1.0, lots, **options)

    def sell(self, lots: float | None = None, **options: Unpack[OrderOptions]) -> int:
        """The mirror of `buy`. When hedging, it opens a short beside any long."""
        return self._order(_OPEN, -1.0, lots, **options)

    def target(self, lots: float, **stops: Unpack[PositionOptions]) -> None:
        """Hold `lots`, signed, closing or opening whatever that takes."""
        if unknown := stops.keys() - PositionOptions.__optional_keys__:
            raise InputError(f"`target` trades at the market, and takes no `{unknown.pop()}`.")
        self._order(Kind.TARGET, -1.0 if lots < 0 else float(lots != 0), abs(lots) or 1.0, **stops)

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """The market orders given inside it are all carried out at one moment, or else none is."""
        if self._in_legs:
            raise InputError("One `all_or_none` cannot be inside another.")
        self._in_legs = True
        try:
            with self._venue.all_or_none():
                yield
        finally:
            self._in_legs = False

    def close_all(self) -> None:
        """Close the symbol's positions. Its pending orders stay."""
        self._venue.send(_CLOSE_ALL)

    def cancel_all(self) -> None:
        self._venue.send(_CANCEL_ALL)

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
        take: Sequence[tuple[float, float]] | None = None,
        break_even: float | None = None,
        tag: str | None = None,
        oco: str | None = None,
        symbol: str | None = None,
        **unknown: Any,
    ) -> int:
        if unknown:
            name = next(iter(unknown))
            raise InputError(
                f"An order has no option `{name}`. {suggest(name, Context._order.__kwdefaults__ or ())}"
            )
        if (lots is None) == (risk is None):
            raise InputError("An order needs either `lots` or `risk`.")
        if (sl and sl_points) or (tp and tp_points):
            raise InputError("An order takes a stop-loss or take-profit as a price or in points, not both.")
        if self._in_legs and (limit, stop, oco) != (None, None, None):
            raise InputError("`all_or_none` is for market orders, so they take no `limit`, `stop` or `oco`.")
        takes = () if take is None else _takes(take)
        other = self._stage.instruments.get(symbol) if symbol else None
        point = other.point if other else self.point
        instruction = Instruction(  # by position, since keywords would double its cost
            kind,
            side * (positive("lots", lots) or 1.0),
            0.0 if risk is None else positive("risk", risk),
            self._venue.new_ticket() if kind is _OPEN else 0,
            0 if limit is None else whole("limit", limit or positive("limit", limit), point),
            0 if stop is None else whole("stop", stop or positive("stop", stop), point),
            0 if expires is None and good_for is None else self._expiry(expires, good_for),
            whole("sl", sl, point) if sl else 0,
            whole("tp", tp, point) if tp else 0,
            whole("sl_points", sl_points) if sl_points else 0,
            whole("tp_points", tp_points) if tp_points else 0,
            whole("trail_points", trail_points) if trail_points else 0,
            whole("max_bars", max_bars) if max_bars else 0,
            whole("break_even", break_even) if break_even else 0,
            0 if tag is None else number_of(str(tag)),
            0 if oco is None else number_of(f"{self.symbol} {oco}"),  # each symbol's copy has its own groups
        )
        self._venue.send(instruction, symbol)
        for one in takes:
            self._venue.send(one, symbol)
        return instruction.ticket

    def _expiry(self, expires: Any, good_for: int | None) -> int:
        if expires is None:
            return self._venue.expiry(whole("good_for", positive("good_for", good_for)))
        if good_for is not None:
            raise InputError("An order takes either `expires` or `good_for`, not both.")
        if isinstance(expires, int | float):
            raise InputError("`expires` is a time. For a number of bars, use `good_for`.")
        return self._venue.expiry(pd.to_datetime([expires], utc=True)[0])


def _takes(take: object) -> list[Instruction]:
    pairs = take_pairs(take)
    levels = sorted(
        (whole("take", positive("take", points)), positive("take", share)) for points, share in pairs
    )
    totals = np.cumsum([share for _, share in levels])
    check_shares(totals)
    return [
        Instruction(Kind.TAKE, total, tp_points=points)
        for (points, _), total in zip(levels, totals, strict=True)
    ]
