"""What `ctx` talks to. The simulator is one venue, and a live account is another."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Protocol

import pandas as pd

from backtest.broker.records import FARTHEST, KEEP, Instruction, Kind
from backtest.data.instruments import Instrument
from backtest.errors import InputError
from backtest.jit import Array

_MODIFY = Kind.MODIFY  # an enum's members are slow to look up


class Fill(NamedTuple):
    time: pd.Timestamp
    ticket: int  # of the position
    side: str  # of the position: long or short
    lots: float
    price: float
    exit: bool
    reason: str
    profit: float  # of an exit, net of all costs
    tag: str = ""  # of the position


class Venue(Protocol):
    """An account as one strategy sees it for one symbol, at the close of the bar that is being decided on."""

    instrument: Instrument

    def send(self, instruction: Instruction, symbol: str | None = None) -> None:
        """It is carried out as the next bar opens. `symbol` is another that the strategy trades.

        Instructions of kind TAKE belong to the order sent just before them. Names are in `broker.names`.
        """

    def new_ticket(self) -> int:
        """For an order to buy or sell. The pending order, its position and their fills all report it."""

    def all_or_none(self) -> AbstractContextManager[None]:
        """The trades that are sent inside it are made together, or none is."""

    def expiry(self, when: pd.Timestamp | int) -> int:
        """`Instruction.expires` for a time, or for a number of bars from now."""

    def positions(self) -> Sequence["Position"]: ...

    def orders(self) -> list["Order"]: ...

    def fills(self) -> list[Fill]:
        """Those since the last call."""

    def lots(self) -> float:
        """Held, long less short."""

    def balance(self) -> float: ...

    def equity(self) -> float: ...

    def spread(self) -> float: ...

    def statement(self) -> Array:
        """The numbers of `broker.statement.Line`. The previous balance and equity are the present ones."""


class Position:
    """As it was when it was read. Each venue has a subclass that gives the values."""

    __slots__ = ("_venue",)
    _venue: Venue
    ticket: int
    side: str
    lots: float
    entry_time: pd.Timestamp
    entry_price: float
    sl: float | None
    tp: float | None
    profit: float  # floating, with swap
    tag: str

    def close(self, lots: float | None = None, *, share: float | None = None) -> None:
        """All of it, some `lots`, or a `share` rounded down to the lot step."""
        if share is not None:
            if lots is not None or not 0 < share <= 1:
                raise InputError(
                    f"`share` should be above 0 and at most 1, and given without `lots`; not {share}."
                )
            step = self._venue.instrument.lot_step
            # Less than a step is sent as it is, so that its refusal is on record.
            lots = int(share * self.lots / step + 1e-6) * step or share * self.lots
        self._venue.send(Instruction(Kind.CLOSE, positive("lots", lots), ticket=self.ticket))

    def modify(
        self, *, sl: float | None = None, tp: float | None = None, trail_points: float | None = None
    ) -> None:
        """What is not given stays, and 0 removes it."""
        point = self._venue.instrument.point
        sl, tp, trail = (
            _change("sl", sl, point),
            _change("tp", tp, point),
            _change("trail_points", trail_points),
        )
        self._venue.send(Instruction(_MODIFY, ticket=self.ticket, sl=sl, tp=tp, trail_points=trail))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Position) and self.ticket == other.ticket

    def __hash__(self) -> int:
        return self.ticket

    def __repr__(self) -> str:
        names = [name for name in Position.__annotations__ if not name.startswith("_")]
        return f"Position({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


@dataclass(slots=True)
class Order:
    """A pending order."""

    ticket: int
    side: str
    lots: float | None  # None when it is sized by risk
    limit: float | None
    stop: float | None
    tag: str
    _venue: Venue = field(repr=False)

    def cancel(self) -> None:
        self._venue.send(Instruction(Kind.CANCEL, ticket=self.ticket))

    def modify(
        self,
        *,
        limit: float | None = None,
        stop: float | None = None,
        sl: float | None = None,
        tp: float | None = None,
    ) -> None:
        """What is not given stays, and 0 removes it."""
        prices = {"limit": limit, "stop": stop, "sl": sl, "tp": tp}
        changes = {name: _change(name, price, self._venue.instrument.point) for name, price in prices.items()}
        self._venue.send(Instruction(Kind.AMEND, ticket=self.ticket, **changes))


def side_name(sign: float) -> str:
    return "long" if sign > 0 else "short"


def positive(name: str, value: float | None) -> float:
    """0 for None."""
    if value is not None and not 0 < value < inf:
        raise InputError(f"`{name}` should be above zero, not {value}.")
    return value or 0.0


def whole(name: str, value: float | None, unit: float = 1.0) -> int:
    """A price in whole points, or a count; 0 for none."""
    if not value:
        return 0
    points = round(float(positive(name, value)) / unit)  # NumPy's floats round ten times as slowly
    return points or 1 if points < FARTHEST else FARTHEST


def _change(name: str, value: float | None, unit: float = 1.0) -> int:
    return KEEP if value is None else whole(name, value, unit)
