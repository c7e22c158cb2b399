"""Make a terminal's positions and orders what the holdings want, one request at a time.

A request has no key by which a second copy would be refused. So each is in the journal before it is sent, and
nothing more is sent for the same order or position until its effect has been seen or has long been looked for.
"""

from collections import deque
from typing import Any, NamedTuple

from backtest.broker.records import Instruction, Kind, Reason, Status
from backtest.data.clock import DAY, MINUTE, SECOND
from backtest.live.bookkeeper import Bookkeeper
from backtest.live.holdings import Entry, Held, Trade
from backtest.live.planner import levels
from backtest.live.terminal import Halt, Terminal, now

SETTLING = 15 * SECOND  # for which an order of unknown outcome is looked for
_LAG = 2 * MINUTE  # by which one deal may show later than the next
_PAUSE, _TRIES, _DEVIATION = 5 * SECOND, 3, 20
_HISTORY = 3 * 3600  # seconds of deals that are read again, which covers a change of the server's clock
_DEAL, _PENDING, _SLTP, _REMOVE = 1, 5, 6, 8
_FOK, _IOC, _RETURN = 0, 1, 2
_MARKET_EXECUTION, _CREDIT, _IN, _OUT = 2, 3, 0, 1
_DONE = {10008, 10009, 10010}
_REQUOTED = {10004, 10020, 10021}
_LATER = {10018: MINUTE} | dict.fromkeys((10024, 10029, *_REQUOTED), _PAUSE)  # how long to wait
_FORBIDDEN = {10017, 10026, 10027, 10032, 10042, 10043, 10044, 10045, 10046}
_REFUSED = dict.fromkeys(
    (10006, 10007, 10013, 10015, 10022, 10030, 10033, 10035, 10040, 10041), Status.INVALID_PRICE
)
_REFUSED |= dict.fromkeys((10014, 10034, 10038), Status.INVALID_VOLUME)
_REFUSED |= {10016: Status.INVALID_STOPS, 10019: Status.NO_MONEY}
_REASONS = {4: Reason.SL, 5: Reason.TP, 6: Reason.STOP_OUT}


class Guards(NamedTuple):
    magic: int
    real: bool = False
    max_lots: float = 10  # of one symbol, held and on order
    max_orders: int = 30  # to buy or sell, in a minute


class TerminalDealer:
    def __init__(self, terminal: Terminal, keeper: Bookkeeper, guards: Guards) -> None:
        self._terminal, self._keeper, self._guards = terminal, keeper, guards
        self._holdings, self._present = keeper.holdings, keeper.present
        self._specifications = [terminal.symbol(symbol) for symbol in self._present.symbols]
        self._positions: dict[int, Any] = {}
        self._orders: dict[int, Any] = {}
        self._unbooked: set[str] = set()  # symbols in which a deal of ours is yet to show
        self._entered: deque[int] = deque(maxlen=guards.max_orders)
        self.connected_at = now()

    def begin(self) -> None:
        """In a new folder. What happened on the account before is none of its business."""
        recent = now() // SECOND - DAY // SECOND
        self._holdings.deals_seen = {0: recent} | {
            deal.ticket: deal.time_msc // 1000 for deal in self._deals(recent)
        }
        self._holdings.balance = round(100 * self._terminal.account().balance)
        self.read()
        if found := [
            one for one in (*self._positions.values(), *self._orders.values()) if self._is_ours(one)
        ]:
            raise Halt(
                f"{found[0].symbol} already has a position or order with the magic number {self._guards.magic}. "
                "Carry on from that run's folder with --out, or choose another --magic."
            )

    def read(self, until: int | None = None) -> None:
        holdings, terminal = self._holdings, self._terminal
        since = max(holdings.deals_seen.values()) - _HISTORY
        # These come first, so that whatever they show is also among the deals.
        positions, orders = terminal.ask("positions_get"), terminal.ask("orders_get")
        deals = [deal for deal in self._deals(since) if deal.ticket not in holdings.deals_seen]
        terminal.check_same_account()
        self._unbooked = set()
        for deal in sorted(deals, key=lambda deal: (deal.time_msc, deal.ticket)):
            if self._precedes_its_entry(deal):
                self._unbooked.add(deal.symbol)
            elif until is None or terminal.utc(deal.time_msc) < until:
                self._book(deal)
        holdings.deals_seen = {ticket: at for ticket, at in holdings.deals_seen.items() if at >= since}
        self._positions = {one.identifier: one for one in positions}
        self._orders = {one.ticket: one for one in orders}
        # A position can be there before its deal is.
        unheld = [one for one in positions if not self._keeper.holder_of(one.identifier)]
        self._unbooked |= {one.symbol for one in unheld if self._is_ours(one)}
        others = [one for one in positions if not self._is_ours(one)]
        self._keeper.floating = round(100 * sum(one.profit + one.swap for one in others))
        for held in holdings.positions.values() if until is None else ():
            held.swap = round(
                100 * sum(self._positions[one].swap for one in held.parts if one in self._positions)
            )

    def act(self) -> None:
        self._account_for_orders()
        while closings := self._holdings.closings:
            label, keep, reason = closings.pop(0)
            if held := self._holdings.positions.get(label):
                held.reason = reason
                self._close(held, keep)
        for held in list(self._holdings.positions.values()):
            self._close(held)
            self._move_stops(held)
        for entry in list(self._holdings.entries):
            if entry.cancelled and entry.ticket in self._orders and now() >= entry.wait_until:
                self._request({"action": _REMOVE, "order": entry.ticket}, entry, "wait_until")
        for entry in list(self._holdings.entries):
            if not (entry.sent or entry.cancelled) and now() >= entry.wait_until and self._may_enter(entry):
                self._enter(entry)
                for held in list(self._holdings.positions.values()):
                    self._move_stops(held)

    def _deals(self, since: int) -> Any:
        """The server's clock is ahead of ours, so the range ends well in the future."""
        return self._terminal.ask("history_deals_get", int(since), (now() + 2 * DAY) // SECOND)

    def _is_ours(self, record: Any) -> bool:
        if self._keeper.holder_of(getattr(record, "identifier", 0)):
            return True
        return record.magic == self._guards.magic and record.symbol in self._present.symbols

    def _precedes_its_entry(self, deal: Any) -> bool:
        """Whether it closes more than has been seen to open, while an order that may have opened that is out."""
        known, held = self._positions.get(deal.position_id), self._keeper.holder_of(deal.position_id)
        is_old = now() - self._terminal.utc(deal.time_msc) > _LAG
        if deal.entry != _OUT or is_old or (known and not self._is_ours(known)):
            return False
        booked = self._present.lots(held.number, held.parts[deal.position_id]) if held else 0
        return deal.volume > booked + 1e-9 and any(
            one.sent and self._present.symbols[one.number] == deal.symbol and (one.side > 0) == deal.type
            for one in self._holdings.entries
        )

    def _book(self, deal: Any) -> None:
        held = self._keeper.holder_of(deal.position_id) if deal.type <= 1 else None
        if held and deal.entry == _IN and deal.magic != self._guards.magic and self._is_still_open(deal):
            raise Halt(
                f"Someone else has added to our {deal.symbol} position, which a netting account shares. "
                "Close it by hand, and carry on."
            )
        lots = deal.volume
        if held and deal.entry != _IN:
            # On a netting account, an order to open may close instead.
            by_an_order = (
                deal.magic == self._guards.magic and deal.reason not in _REASONS and held.closing <= 0
            )
            entry = self._entry_by_ticket(deal) or (self._unanswered(deal) if by_an_order else None)
            lots -= self._present.lots(held.number, volume := self._book_exit(held, deal))
            if entry and self._terminal.mode == "netting":
                entry.ticket = deal.order
                self._keeper.filled(entry, volume)
        opens = deal.type <= 1 and lots > 1e-9 and self._is_ours(deal) and (held or deal.entry == _IN)
        if opens and (entry := self._entry_of(deal)):
            trade = self._trade(entry.number, deal, lots)
            trade = trade if deal.entry == _IN else trade._replace(profit=0, commission=0, swap=0)
            self._keeper.enter(entry, trade, trade.time - trade.time % self._present.step)
        if deal.type != _CREDIT:
            self._holdings.balance += round(100 * (deal.profit + deal.swap + deal.commission + deal.fee))
        self._holdings.deals_seen[deal.ticket] = deal.time_msc // 1000

    def _book_exit(self, held: Held, deal: Any) -> int:
        trade = self._trade(held.number, deal, deal.volume)
        trade = trade._replace(volume=min(trade.volume, held.parts[deal.position_id]))
        if reason := _REASONS.get(deal.reason):
            self._keeper.leave(held, trade, reason, 0)
        elif deal.magic == self._guards.magic:
            # On a netting account, a pending order may close what nobody asked to.
            why = (held.reason, held.quote) if held.closing > 0 else (Reason.SIGNAL, 0)
            held.closing -= trade.volume
            held.close_after *= held.closing > 0
            self._keeper.leave(held, trade, *why)
        else:
            self._keeper.journal.note(
                "notice", text=f"Position {held.label} of {deal.symbol} was closed by hand."
            )
            self._keeper.leave(held, trade, Reason.SIGNAL, 0)
        return trade.volume

    def _trade(self, number: int, deal: Any, lots: float) -> Trade:
        size = self._present.volume(number, lots), self._present.points(number, deal.price)
        money = (round(100 * amount) for amount in (deal.profit, -deal.commission - deal.fee, deal.swap))
        return Trade(self._terminal.utc(deal.time_msc), deal.position_id, *size, *money)

    def _is_still_open(self, deal: Any) -> bool:
        return any(one.identifier == deal.position_id for one in self._terminal.ask("positions_get"))

    def _entry_of(self, deal: Any) -> Entry | None:
        """None for what another program opened, once that is gone."""
        if entry := self._entry_by_ticket(deal) or self._unanswered(deal):
            entry.ticket = deal.order
            return entry
        if not self._expects_a_late_order() and not self._is_still_open(deal):
            return None
        self._refuse_another_copy(deal)
        self._holdings.issued += 1
        order, number = Instruction(Kind.OPEN, 1.0 - 2 * deal.type), self._present.symbols.index(deal.symbol)
        return Entry(number, order, "", "", label=self._holdings.issued, unwanted=True)

    def _entry_by_ticket(self, deal: Any) -> Entry | None:
        return next((one for one in self._holdings.entries if one.ticket == deal.order != 0), None)

    def _unanswered(self, record: Any) -> Entry | None:
        """Brokers change comments, so it is known by its symbol and side. A symbol has only one such order."""
        for entry in self._holdings.entries:
            alike = (
                self._present.symbols[entry.number] == record.symbol and (entry.side < 0) == record.type % 2
            )
            if alike and entry.sent and not entry.ticket:
                return entry
        return None

    def _expects_a_late_order(self) -> bool:
        return now() - self._holdings.gave_up_at <= DAY

    def _refuse_another_copy(self, record: Any) -> None:
        if not self._expects_a_late_order():
            raise Halt(
                f"Another program is trading {record.symbol} with the magic number {self._guards.magic}. "
                "Stop it, close what it has opened, and carry on."
            )
        self._keeper.journal.note(
            "notice", text=f"An order for {record.symbol} came late, and is being undone."
        )

    def _account_for_orders(self) -> None:
        holdings = self._holdings
        for order in filter(self._is_ours, self._orders.values()):
            entry = next((one for one in holdings.entries if one.ticket == order.ticket), None)
            if not (entry := entry or self._unanswered(order)):
                self._refuse_another_copy(order)
                number = self._present.symbols.index(order.symbol)
                stray = Instruction(Kind.OPEN, 1.0 - 2 * (order.type % 2))
                holdings.issued += 1
                entry = Entry(
                    number, stray, "", "", [], holdings.issued, 1 << 40, cancelled=True, unwanted=True
                )
                holdings.entries.append(entry)
            entry.ticket, entry.sent, entry.seen_at = order.ticket, True, now()
        for entry in list(holdings.entries):
            looked = now() >= max(entry.seen_at, self.connected_at) + SETTLING
            if entry.sent and looked and self._present.symbols[entry.number] not in self._unbooked:
                if entry.ticket:
                    self._drop(entry)
                else:
                    entry.sent, holdings.gave_up_at = False, now()
            if not entry.sent and (entry.cancelled or (now() > entry.deadline and not entry.price)):
                self._give_up(entry, None if entry.cancelled else Status.MARKET_CLOSED)

    def _drop(self, entry: Entry) -> None:
        self._holdings.entries = [one for one in self._holdings.entries if one is not entry]

    def _give_up(self, entry: Entry, status: Status | None) -> None:
        """The other legs of an all-or-none order are undone."""
        self._drop(entry)
        if status is None:
            return
        self._keeper.refuse(entry, status)
        for other in self._holdings.entries if entry.legs else ():
            if other.legs == entry.legs:
                other.cancelled = other.unwanted = True
        for held in self._holdings.positions.values() if entry.legs else ():
            if held.legs == entry.legs:
                held.keep = 0

    def _close(self, held: Held, keep: int = 0) -> None:
        """Down to the volume that is wanted, or for now only to `keep`."""
        if self._present.symbols[held.number] not in self._present.moment.quotes:  # its market is closed
            return
        for _ in range(_TRIES + len(held.parts)):
            there = {one: self._volume(held, one) for one in held.parts if one in self._positions}
            position, excess = next(iter(there), 0), sum(there.values()) - max(keep, held.keep)
            if excess <= 0 or not self._has_settled(held.close_after):
                return
            price, volume = self._quote(held.number, -held.side), min(excess, there[position])
            request = self._deal(held.number, -held.side, volume, price, f"close {held.label}")
            held.quote, held.closing = price, volume
            code = self._request(
                request | {"position": self._positions[position].ticket}, held, "close_after"
            )
            if code in _REFUSED:
                held.close_after = now() + MINUTE
        held.close_after = held.close_after or now() + _PAUSE

    def _volume(self, held: Held, position: int) -> int:
        return min(held.parts[position], self._present.volume(held.number, self._positions[position].volume))

    def _has_settled(self, moment: int) -> bool:
        """Just after connecting, the terminal may not yet show what an earlier request did."""
        return not moment or now() >= max(moment, self.connected_at + SETTLING)

    def _move_stops(self, held: Held) -> None:
        for position in filter(None, map(self._positions.get, list(held.parts))):
            sl, tp = (self._present.points(held.number, price) for price in (position.sl, position.tp))
            if (sl, tp) == (held.sl, held.tp) or not held.keep or now() < held.modify_after:
                continue
            request = {"action": _SLTP, "symbol": position.symbol, "position": position.ticket}
            code = self._request(request | self._stops(held.number, held.sl, held.tp), held, "modify_after")
            if code in _DONE:
                held.modify_after = 0
            elif code in _REFUSED and held.sl and not sl:
                self._keeper.journal.note(
                    "notice", text=f"Position {held.label} can have no stop-loss, so it is closed."
                )
                held.keep, held.reason = 0, Reason.SL
                self._close(held)
            elif code in _REFUSED:
                held.sl, held.tp = sl, tp

    def _may_enter(self, entry: Entry) -> bool:
        """Not before all that comes first for its symbol has been done."""
        symbols, holdings = self._present.symbols, self._holdings
        symbol = symbols[entry.number]
        closing = any(
            symbols[one.number] == symbol and one.volume > one.keep for one in holdings.positions.values()
        )
        others = [one for one in holdings.entries if symbols[one.number] == symbol and one.sent]
        return not closing and not any(
            not one.ticket or (one.cancelled and one.ticket in self._orders) for one in others
        )

    def _enter(self, entry: Entry) -> None:
        self._check_caps(entry)
        for _ in range(_TRIES):
            entry.quote = entry.price or self._quote(entry.number, entry.side)
            request = self._deal(entry.number, entry.side, entry.volume, entry.quote, f"order {entry.serial}")
            request |= self._stops(entry.number, *levels(entry.order, entry.side, entry.quote))
            request |= self._pending(entry) if entry.price else {}
            entry.sent, entry.seen_at = True, now()
            code = self._request(request, entry, "wait_until")
            if code not in _REQUOTED:
                break
        if code in _REFUSED:
            self._give_up(entry, _REFUSED[code])
        elif code in _LATER:
            entry.wait_until = now() + _LATER[code]
        else:
            self._entered.append(now())

    def _check_caps(self, entry: Entry) -> None:
        guards, holdings, symbols = self._guards, self._holdings, self._present.symbols
        symbol = symbols[entry.number]
        on_order = [
            one for one in holdings.entries if (one.sent and one.price and not one.cancelled) or one is entry
        ]
        held: list[Held | Entry] = [*holdings.positions.values(), *on_order]
        same = [one for one in held if symbols[one.number] == symbol and one.side == entry.side]
        cause = None
        if (lots := self._present.lots(entry.number, sum(one.volume for one in same))) > guards.max_lots:
            cause = f"An order would bring {symbol} to {lots:g} lots, and --max-lots is {guards.max_lots:g}."
        elif len(self._entered) == guards.max_orders and now() - self._entered[0] < MINUTE:
            cause = f"The strategy has sent {guards.max_orders} orders in a minute, which is --max-orders."
        elif self._terminal.mode == "netting" and any(
            one.symbol == symbol and not self._is_ours(one) for one in self._positions.values()
        ):
            cause = f"Someone else holds {symbol}, and on a netting account our order would change their position."
        if cause:
            self._give_up(entry, Status.INVALID_VOLUME)
            self._keeper.save()
            raise Halt(cause)

    def _quote(self, number: int, side: int) -> int:
        tick = self._terminal.ask("symbol_info_tick", self._present.symbols[number])
        return self._present.points(number, tick.ask if side > 0 else tick.bid)

    def _deal(self, number: int, side: int, volume: int, price: int, comment: str) -> dict[str, Any]:
        """The package takes only Python's own `int` and `float`."""
        terms = self._specifications[number]
        modes = [mode for bit, mode in ((1, _FOK), (2, _IOC)) if terms.filling_mode & bit]
        modes.append(_FOK if terms.trade_exemode == _MARKET_EXECUTION else _RETURN)
        return {
            "action": _DEAL,
            "symbol": self._present.symbols[number],
            "type": int(side < 0),
            "volume": float(self._present.lots(number, volume)),
            "price": float(self._present.price(number, price)),
            "deviation": _DEVIATION,
            "magic": self._guards.magic,
            "comment": f"backtest {comment}",
            "type_filling": modes[0],
        }

    def _pending(self, entry: Entry) -> dict[str, Any]:
        """It never lapses at the terminal, which counts no bars."""
        limit, stop = (
            float(self._present.price(entry.number, one)) for one in (entry.order.limit, entry.order.stop)
        )
        kind = (entry.side < 0) + 2 * bool(limit) + 4 * bool(stop)
        terms = {
            "action": _PENDING,
            "type": kind,
            "price": stop or limit,
            "type_filling": _RETURN,
            "type_time": 0,
        }
        return terms | ({"stoplimit": limit} if stop and limit else {})

    def _stops(self, number: int, sl: int, tp: int) -> dict[str, float]:
        return {"sl": float(self._present.price(number, sl)), "tp": float(self._present.price(number, tp))}

    def _request(self, request: dict[str, Any], subject: Entry | Held, timer: str) -> int:
        """`timer` names the subject's time before which no like request may follow."""
        journal, opens = self._keeper.journal, "position" not in request and "order" not in request
        try:
            self._terminal.check_may_trade(self._guards.real)
        except Exception:
            if opens and isinstance(subject, Entry):
                subject.sent = False
            raise
        setattr(subject, timer, now() + SETTLING)
        journal.note("request", **request)
        self._keeper.save()
        code, ticket = self._terminal.send(request)
        journal.note("answer", code=code, order=ticket)
        declined = code in _LATER or code in _REFUSED or code in _FORBIDDEN
        if declined:
            setattr(subject, timer, 0 if code in _REQUOTED else now() + _LATER.get(code, _PAUSE))
        if opens and isinstance(subject, Entry):
            subject.sent, subject.ticket, subject.seen_at = not declined, ticket * (code in _DONE), now()
            subject.wait_until *= declined
        self._keeper.save()
        if code in _FORBIDDEN:
            raise Halt(
                f"The broker does not allow this trade in {request.get('symbol', 'the account')} (code {code})."
            )
        self.read()
        return code
