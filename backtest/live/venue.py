"""A live account as one strategy sees it for one symbol: its true positions, valued at the last close."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pandas as pd

from backtest.broker.market import SPREAD
from backtest.broker.names import NAMES
from backtest.broker.records import Instruction, Kind, Reason
from backtest.broker.statement import Line
from backtest.data.clock import DAY, MINUTE, SECOND, stamp
from backtest.engine.venue import Fill, Order, Position, side_name
from backtest.errors import InputError, suggest
from backtest.jit import Array
from backtest.live.holdings import Deal, Entry, Held, Holdings
from backtest.live.quotes import Present

MOST_BARS_TO_EXPIRY = 10**7  # a larger `Instruction.expires` is a time, in minutes


class LiveVenue:
    def __init__(
        self,
        holdings: Holdings,
        present: Present,
        numbers: Mapping[str, int],
        symbol: str,
        sent: list[Entry],
        worth: Callable[[], int],
    ) -> None:
        """`numbers` are the strategy's contracts, and `worth` is the equity but for our own positions."""
        self._holdings, self._present, self._sent, self._worth = holdings, present, sent, worth
        self._numbers, self._number = numbers, numbers[symbol]
        self.instrument = present.instruments[self._number]

    def send(self, instruction: Instruction, symbol: str | None = None) -> None:
        if symbol is not None and symbol not in self._numbers:
            raise InputError(f"{symbol} is not among `data.symbols`. {suggest(symbol, self._numbers)}")
        if instruction.kind == Kind.TAKE:
            self._sent[-1].takes.append((instruction.tp_points, float(instruction.lots)))
            return
        names = NAMES[instruction.tag], NAMES[max(instruction.group, 0)]
        self._sent.append(Entry(self._numbers[symbol] if symbol else self._number, instruction, *names))

    def new_ticket(self) -> int:
        self._holdings.issued += 1
        return self._holdings.issued

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        sent, start = self._sent, len(self._sent)
        try:
            yield
        finally:
            given, sent[start:] = sent[start:], []
        sent += sorted(given, key=lambda one: one.order.kind not in (Kind.AMEND, Kind.CANCEL))
        legs, left = [one for one in sent[start:] if one.order.kind not in (Kind.AMEND, Kind.CANCEL)], 0
        for leg in reversed(legs):
            left += 1 + len(leg.takes)
            leg.order, leg.legs = leg.order._replace(legs=left), self._present.moment.time + start

    def expiry(self, when: pd.Timestamp | int) -> int:
        if isinstance(when, pd.Timestamp):
            return max(-(-round(when.timestamp() * SECOND) // MINUTE), MOST_BARS_TO_EXPIRY + 1)
        return min(when, MOST_BARS_TO_EXPIRY)

    def positions(self) -> list[Position]:
        profits = self._present.profits(own := self._own(), rounded=True).tolist()
        return [_LivePosition(self, *pair) for pair in zip(own, profits, strict=True)]

    def orders(self) -> list[Order]:
        pending = [one for one in self._holdings.entries if one.price and not one.cancelled]
        return [self._order(entry) for entry in pending if entry.number == self._number]

    def fills(self) -> list[Fill]:
        deals = self._holdings.unheard
        self._holdings.unheard = [deal for deal in deals if deal.number != self._number]
        return [self._fill(deal) for deal in deals if deal.number == self._number]

    def lots(self) -> float:
        return self.in_lots(sum(held.side * held.volume for held in self._own()))

    def balance(self) -> float:
        return self._holdings.balance / 100

    def equity(self) -> float:
        return round(self._equity_in_cents()) / 100

    def spread(self) -> float:
        return self._present.closed.bars.item(self._number, SPREAD, -2) * self.instrument.point

    def statement(self) -> Array:
        line, own, now = np.zeros(len(Line), np.float32), self._own(), int(self._present.closed.time[-2])
        line[[Line.BALANCE, Line.PREVIOUS_BALANCE]] = self.balance()
        line[[Line.EQUITY, Line.PREVIOUS_EQUITY]] = self._equity_in_cents() / 100
        for held, profit in zip(own, self._present.profits(own), strict=True):
            line[Line.LONG_PROFIT if held.side > 0 else Line.SHORT_PROFIT] += profit
            line[Line.AGED_PROFIT] += abs(profit) * (now - held.time) / SECOND
        for side, column in ((1, Line.LONG_LOTS), (-1, Line.SHORT_LOTS)):
            line[column] = self.in_lots(sum(held.volume for held in own if held.side == side))
        line[Line.SPREAD] = self._present.closed.bars[self._number, SPREAD, -2]
        line[Line.DAY], line[Line.SECOND] = now // DAY, now % DAY // SECOND
        return line

    def price(self, points: float) -> float | None:
        return self._present.price(self._number, points) if points else None

    def in_lots(self, volume: int) -> float:
        return self._present.lots(self._number, volume)

    def _equity_in_cents(self) -> float:
        floating = self._present.profits(list(self._holdings.positions.values())).sum()
        return self._worth() + 100 * float(floating)

    def _own(self) -> list[Held]:
        return [held for held in self._holdings.positions.values() if held.number == self._number]

    def _order(self, entry: Entry) -> Order:
        order = entry.order
        lots, prices = None if order.risk else abs(order.lots), map(self.price, (order.limit, order.stop))
        return Order(entry.label, side_name(entry.side), lots, next(prices), next(prices), entry.tag, self)

    def _fill(self, deal: Deal) -> Fill:
        price, reason = self._present.price(self._number, deal.price), Reason(deal.reason).name.lower()
        traded = side_name(deal.side), self.in_lots(deal.volume), price
        return Fill(stamp(deal.time), deal.label, *traded, deal.exit, reason, deal.net_profit, deal.tag)


class _LivePosition(Position):
    def __init__(self, venue: LiveVenue, held: Held, profit: float) -> None:
        self._venue, self.ticket, self.side, self.tag = venue, held.label, side_name(held.side), held.tag
        self.lots, self.entry_time, self.profit = venue.in_lots(held.volume), stamp(held.time), profit
        self.entry_price = venue.price(held.price) or 0.0
        self.sl, self.tp = venue.price(held.sl), venue.price(held.tp)
