"""The broker as a venue. Python enters compiled code only when something is due."""

from bisect import bisect_left
from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import starmap
from operator import itemgetter
from struct import Struct
from typing import Any, cast

import numpy as np
import pandas as pd

from backtest.broker.advance import advance_and_peek
from backtest.broker.book import BALANCE, EQUITY, Book, holdings, logs, send
from backtest.broker.ledger import net_profit
from backtest.broker.market import SPREAD, opening_rows, openings_of
from backtest.broker.names import NAMES
from backtest.broker.records import INSTRUCTION, POSITION, Instruction, Kind, Reason, Record
from backtest.broker.statement import Line, position_profits, write_statement
from backtest.data.clock import SECOND, stamp
from backtest.engine.stage import Stage
from backtest.engine.venue import Fill, Order, Position, side_name
from backtest.errors import InputError, suggest
from backtest.jit import Array, direct

NO_INSTRUCTIONS = np.zeros(0, INSTRUCTION)
Sent = list[tuple[Any, ...]]  # rows of INSTRUCTION
_BY_BAR = itemgetter(0)
_KIND = (INSTRUCTION.names or ()).index("kind")
# Four times as fast as `np.array` of the rows. Both align fields as C does.
_PACK = Struct("".join(INSTRUCTION[name].char for name in INSTRUCTION.names or ()) + "0d").pack
_FEW = 8  # positions, for which a plain list is quicker than a lazy one


class Simulator:
    """One account, shared by all that trade on it."""

    def __init__(self, book: Book, stage: Stage) -> None:
        self.book, self.unsent, self.on_deals = book, Sent(), list[Callable[[], None]]()
        self.changes = self._deal_count = 0  # `changes` grows whenever positions or orders may have changed
        self.quiet = -1  # until this bar opens, nothing changes but the marks, which are written ahead
        owners = stage.market.contracts["owner"].tolist()
        self._turn = (lambda row: (row[0], owners[row[1]])) if any(owners) else _BY_BAR

    def send_ahead(self, instructions: Array) -> None:
        """Those that are known beforehand, in order of their bars."""
        if len(instructions):
            send(self.book, instructions)
            self.quiet = -1

    @cached_property
    def _advance(self) -> Callable[..., tuple[int, int]]:
        return direct(advance_and_peek, self.book, NO_INSTRUCTIONS, 0)

    def catch_up(self, bar: int) -> None:
        self.quiet, deal_count = self._advance(self.book, self.take_unsent(), bar)
        self.changes += 1
        if deal_count != self._deal_count:
            self._deal_count = deal_count
            for listener in self.on_deals:
                listener()

    def take_unsent(self) -> Array:
        if not (unsent := self.unsent):
            return NO_INSTRUCTIONS
        self.unsent = []
        unsent.sort(key=self._turn)
        return np.frombuffer(bytearray().join(starmap(_PACK, unsent)), INSTRUCTION)


class SimulatedVenue:
    """The driver sets `bar`, the market's next to open. Every instruction is added to `sent`, if given."""

    bar: int

    def __init__(self, simulator: Simulator, stage: Stage, symbol: str, sent: Sent | None = None) -> None:
        self.simulator, self.stage, self.sent = simulator, stage, sent
        self.instrument, self._symbol, self._number = stage.instruments[symbol], symbol, stage.numbers[symbol]
        self._scale = round(1 / self.instrument.point, 6)  # dividing by it gives the nearest float to a price
        self._marks, self._holdings = logs(simulator.book)[2], direct(holdings, simulator.book, 0)
        exposures, issued = self._holdings(simulator.book, 0)[2:]
        self._issued = issued.data
        self._longs, self._shorts = exposures["long_volume"].data, exposures["short_volume"].data
        self._heard, self._read_at = 0, -1
        self._is_staggered = bool(stage.market.contracts["staggered"][self._number])
        self._profits: tuple[Array | None, int, Array] = None, 0, np.zeros(0)

    def send(self, instruction: Instruction, symbol: str | None = None) -> None:
        simulator, bar, number = self.simulator, self.bar, self._number
        if symbol is not None and symbol != self._symbol:
            bar, number = self._route(symbol)
        simulator.unsent.append(row := (bar, number, *instruction))
        if bar < simulator.quiet:
            simulator.quiet = bar
        if self.sent is not None:
            self.sent.append(row)

    def new_ticket(self) -> int:
        self._issued[0] += 1
        return self._issued[0]

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """The legs wait for the last of their symbols to open."""
        unsent, start = self.simulator.unsent, len(self.simulator.unsent)
        try:
            yield
        finally:
            rows, unsent[start:] = unsent[start:], []
        unsent += [row for row in rows if row[_KIND] in (Kind.AMEND, Kind.CANCEL)]
        legs = [row for row in rows if row[_KIND] not in (Kind.AMEND, Kind.CANCEL)]
        bar = max(map(_BY_BAR, legs), default=0)
        unsent += [(bar, *row[1:-1], len(legs) - done) for done, row in enumerate(legs)]

    def expiry(self, when: pd.Timestamp | int) -> int:
        if isinstance(when, pd.Timestamp):
            return max(int(self.stage.market.time.searchsorted(round(when.timestamp() * SECOND))), 1)
        openings = openings_of(self.stage.market, self._number).data
        return int(openings[min(bisect_left(openings, self.bar) + when, len(openings) - 1)])

    def positions(self) -> Sequence[Position]:
        if self._read_at != self.simulator.changes:
            self._read()
        if (rows := self._rows) is None:
            return self._many_positions(self._positions, self.bar)
        positions: list[Position] = []
        for row in rows:  # a comprehension is a call of its own, and this runs at every bar
            positions.append(_Held(self, row, self._positions, self.bar))
        return positions

    def _many_positions(self, held: Array, bar: int) -> Sequence[Position]:
        return _LazyList(len(held), lambda slot: _Held(self, held.item(slot), held, bar))

    def orders(self) -> list[Order]:
        if self._read_at != self.simulator.changes:
            self._read()
        if not len(self._pending):
            return []
        price, rows = self.price, self._pending[["ticket", "lots", "risk", "limit", "stop", "tag"]].tolist()
        return [
            Order(
                ticket,
                side_name(lots),
                None if risk else abs(lots),
                price(limit),
                price(stop),
                NAMES[tag],
                self,
            )
            for ticket, lots, risk, limit, stop, tag in rows
        ]

    def fills(self) -> list[Fill]:
        deals = logs(self.simulator.book)[1][self._heard :]
        self._heard += len(deals)
        return [self._fill(deal) for deal in deals if deal["symbol"] == self._number]

    def lots(self) -> float:
        return self.in_lots(self._longs[self._number] - self._shorts[self._number])

    def balance(self) -> float:
        return self._marks.item(BALANCE, self.bar - 1)

    def equity(self) -> float:
        return self._marks.item(EQUITY, self.bar - 1)

    def spread(self) -> float:
        return self.stage.market.bars.item(self._number, SPREAD, self.bar - 1) * self.instrument.point

    def statement(self) -> Array:
        if logs(book := self.simulator.book)[4] < self.bar:
            self.simulator.catch_up(self.bar)
        write_statement(book, self._number, lines := np.zeros((1, len(Line)), np.float32), 0)
        return lines[0]

    def price(self, points: float) -> Any:
        return points / self._scale if points else None

    def in_lots(self, volume: int) -> float:
        return round(volume * self.instrument.lot_step, 8)

    def opened(self, ticket: int) -> pd.Timestamp:
        return self._time_of(logs(self.simulator.book)[1][ticket])

    def profit(self, held: Array, ticket: int, bar: int) -> float:
        if self._profits[0] is not held or self._profits[1] != bar:
            self._profits = held, bar, position_profits(self.simulator.book, held, bar - 1, True)
        return self._profits[2].item(bisect_left(held["ticket"].data, ticket))

    def _read(self) -> None:
        self._read_at = self.simulator.changes
        self._positions, self._pending, _, _ = self._holdings(self.simulator.book, self._number)
        self._rows = self._positions.tolist() if len(self._positions) <= _FEW else None

    def _route(self, symbol: str) -> tuple[int, int]:
        stage, bar = self.stage, self.bar
        if symbol not in stage.named:
            raise InputError(f"{symbol} is not among `data.symbols`. {suggest(symbol, stage.named)}")
        if symbol not in stage.numbers:  # it has no open in this period, so the order lapses
            return len(stage.market.time), self._number
        if bar < len(stage.market.time):
            bar = int(stage.bars_from(symbol, stage.market.time[bar : bar + 1])[0])
        return bar, stage.numbers[symbol]

    def _time_of(self, deal: Record) -> pd.Timestamp:
        market, bar = self.stage.market, deal["bar"]
        if self._is_staggered:
            (bar,) = opening_rows(market.bars, *np.array([[self._number], [bar]], np.int64))
        return stamp(market.time[bar])

    def _fill(self, deal: Record) -> Fill:
        return Fill(
            self._time_of(deal),
            int(deal["label"]),
            side_name(deal["side"]),
            self.in_lots(int(deal["volume"])),
            self.price(int(deal["price"])),
            bool(deal["exit"]),
            Reason(deal["reason"]).name.lower(),
            float(net_profit(deal)) if deal["exit"] else 0.0,
            NAMES[deal["tag"]],
        )


def _field(name: str, convert: Callable[[SimulatedVenue, Any], Any]) -> Any:
    place = (POSITION.names or ()).index(name)
    return property(lambda position: convert(position._venue, position._row[place]))


def _price_field(name: str) -> Any:
    place = (POSITION.names or ()).index(name)
    return property(lambda position: position._row[place] / position._venue._scale or None)


class _Held(Position):
    """Only what is read is converted."""

    __slots__ = ("_bar", "_held", "_row")
    _venue: SimulatedVenue

    def __init__(self, venue: SimulatedVenue, row: tuple[Any, ...], held: Array, bar: int) -> None:
        self._venue, self._row, self._held, self._bar = venue, row, held, bar

    ticket, _first_deal = (_field(name, lambda _, number: number) for name in ("label", "ticket"))
    tag = _field("tag", lambda _, tag: NAMES[tag])
    side = _field("side", lambda _, side: side_name(side))
    lots = _field("volume", SimulatedVenue.in_lots)
    entry_time = _field("ticket", SimulatedVenue.opened)
    entry_price, sl, tp = map(_price_field, ("price", "sl", "tp"))
    profit = cast(Any, property(lambda self: self._venue.profit(self._held, self._first_deal, self._bar)))


class _LazyList(UserList[Position]):
    """Its length and single items cost the same however long it is."""

    def __init__(self, length: int, item: Callable[[int], Position]) -> None:
        self._length, self._item = length, item

    @cached_property
    def data(self) -> list[Position]:  # type: ignore[override]
        return list(map(self._item, range(self._length)))

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else self._length

    def __getitem__(self, place: Any) -> Any:
        if "data" in vars(self):
            return self.data[place]
        slots = range(self._length)[place]
        return list(map(self._item, slots)) if isinstance(slots, range) else self._item(slots)

    def __add__(self, other: Any) -> Any:
        return [*self, *other]

    def __radd__(self, other: Any) -> Any:
        return [*other, *self]

    def copy(self) -> Any:
        return list(self)
