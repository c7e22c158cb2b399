"""Change the holdings as deals are made, and keep them in the journal."""

from typing import Any, cast

from pydantic import ConfigDict, TypeAdapter

from backtest.broker.records import Reason, Status
from backtest.broker.valuation import cents
from backtest.live.holdings import Deal, Entry, Held, Holdings, Trade
from backtest.live.journal import Journal
from backtest.live.planner import ENTERED, levels
from backtest.live.quotes import Present

_STORED = TypeAdapter(list[Holdings], config=ConfigDict(ser_json_inf_nan="constants"))
_cents = cast(Any, cents).py_func  # only compiled code can call the kernel


def stored_holdings(journal: Journal) -> Holdings | None:
    return _STORED.validate_json(kept)[0] if (kept := journal.kept("holdings")) else None


class Bookkeeper:
    def __init__(self, journal: Journal, present: Present, balance: float) -> None:
        self.journal, self.present, self._saved = journal, present, b""
        self.holdings = stored_holdings(journal) or Holdings(round(100 * balance))
        self.floating = 0  # of other people's positions

    def save(self) -> None:
        if (state := _STORED.dump_json([self.holdings])) != self._saved:
            self.journal.keep("holdings", state)
        self.journal.commit()
        self._saved = state

    def enter(self, entry: Entry, trade: Trade, bar: int) -> None:
        """It adds to the position that has its label, or that the terminal says it went into."""
        holdings, order = self.holdings, entry.order
        held = self.holder_of(trade.position) or holdings.positions.get(entry.label)
        held = held or Held(entry.number, entry.label, entry.side, entry.tag, bar, legs=entry.legs)
        holdings.positions[held.label] = held
        rate, added = self.present.rate(entry.number, bar), trade.volume * trade.price
        before = held.rate or rate
        held.rate = before + (rate - before) * added / (held.volume * held.price + added)
        volume, price = held.parts.get(trade.position, 0) + trade.volume, held.prices.get(trade.position, 0.0)
        held.parts[trade.position] = volume
        held.prices[trade.position] = price + (trade.price - price) * trade.volume / volume
        held.commission += trade.commission
        if not (entry.unwanted and held.keep):
            held.sl, held.tp = levels(order, entry.side, trade.price)
        if not entry.unwanted:
            held.keep += trade.volume
            held.trail_points, held.max_bars = order.trail_points, order.max_bars
            held.break_even = order.break_even
            held.takes, held.untaken, held.taken = entry.takes, held.keep, 0
            held.filled_at, held.filled_in, held.was_pending = trade.price, bar, bool(entry.price)
        self.filled(entry, trade.volume)
        if holdings.limits:
            holdings.limits[ENTERED] = 1
        self._record(held, trade, False, Reason.SIGNAL, 0, entry.quote)

    def filled(self, entry: Entry, volume: int) -> None:
        entry.volume -= volume
        for other in self.holdings.entries:
            if other is not entry and self._are_rivals(entry, other):
                other.cancelled = other.unwanted = True
        self.holdings.entries = [one for one in self.holdings.entries if one is not entry or entry.volume > 0]

    def leave(self, held: Held, trade: Trade, reason: int, quote: int) -> None:
        carried = _cents(trade.volume / held.volume * held.commission)
        held.commission, held.swap = held.commission - carried, held.swap - trade.swap
        held.parts[trade.position] -= trade.volume
        held.parts = {position: volume for position, volume in held.parts.items() if volume > 0}
        held.keep = min(held.keep, held.volume)
        if not held.parts:
            del self.holdings.positions[held.label]
        self._record(held, trade, True, reason, carried, quote)
        held.prices = {position: held.prices[position] for position in held.parts}

    def refuse(self, entry: Entry, status: Status) -> None:
        lots = entry.side * self.present.lots(entry.number, entry.volume) or entry.order.lots
        order = {"number": entry.number, "label": entry.label, "lots": lots, "tag": entry.tag}
        order |= {"kind": int(entry.order.kind), "status": status.name.lower()}
        self.journal.note("refusal", time=self.present.moment.time, **order)

    def holder_of(self, position: int) -> Held | None:
        return next((held for held in self.holdings.positions.values() if position in held.parts), None)

    def _are_rivals(self, one: Entry, other: Entry) -> bool:
        """Of one group, or an order and its amended copy."""
        grouped = bool(one.group) and one.group == other.group
        owners = self.present.closed.contracts["owner"]
        amended = bool(one.price) and one.label == other.label
        return amended or (grouped and owners[one.number] == owners[other.number])

    def _record(self, held: Held, trade: Trade, exit: bool, reason: int, carried: int, quote: int) -> None:
        what = held.number, held.label, held.tag, held.side, exit, int(reason), trade.volume, trade.price
        money = trade.profit, trade.commission, trade.swap, held.prices[trade.position], carried
        deal = Deal(trade.time, *what, held.sl, held.tp, *money, quote, self.present.spread(held.number))
        self.holdings.unheard = [*self.holdings.unheard[-999:], deal]
        self.journal.note("deal", **deal._asdict())
