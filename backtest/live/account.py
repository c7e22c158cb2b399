"""A live account. Strategies see its true positions, the broker's rules plan what to do, and a dealer does it."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from backtest.broker.market import ASLEEP, CLOSED, EVENTS, WAIT, Market
from backtest.broker.records import ALL, Instruction, Kind, Record, Status
from backtest.broker.rules import Rules
from backtest.broker.terms import Terms
from backtest.data.clock import DAY, MINUTE
from backtest.engine.stage import Stage
from backtest.live.bars import Chart, Moment
from backtest.live.bookkeeper import Bookkeeper
from backtest.live.holdings import Entry, Trade
from backtest.live.planner import NO_TRAILING, Plan, Question, plan
from backtest.live.venue import MOST_BARS_TO_EXPIRY, LiveVenue

_LATEST = 10 * MINUTE  # after its bar opened, an order is no longer sent
_BY_RULES = (Status.LOSS_LIMIT, Status.TARGET_REACHED, Status.FLAT_WINDOW, Status.SPREAD_TOO_WIDE)


class Dealer(Protocol):
    def read(self, until: int | None = None) -> None:
        """Book the deals that were made before `until`."""

    def act(self) -> None:
        """Make the terminal's positions and orders what the holdings want."""


class LiveAccount:
    def __init__(self, keeper: Bookkeeper, terms: Terms, dealer: Dealer | None) -> None:
        """Without a `dealer`, the broker's own fills are taken as real."""
        self._keeper, self._present, self._holdings = keeper, keeper.present, keeper.holdings
        self._terms, self._dealer = terms, dealer
        self._charts: dict[int, Chart] = {}
        self._sent: list[Entry] = []  # by strategies
        for one in self._holdings.waiting:  # after a restart, it is too late to open what they would
            one.deadline = one.deadline or 1
        self._planned_on: object = None

    def venue(self, stage: Stage, chart: Chart, symbol: str) -> LiveVenue:
        owner = stage.market.contracts[stage.numbers[symbol]]["owner"]
        numbers = {one: number for number, (whose, one) in enumerate(self._present.listed) if whose == owner}
        self._charts[numbers[symbol]] = chart
        return LiveVenue(self._holdings, self._present, numbers, symbol, self._sent, self._worth)

    def close_bars(self, moment: Moment) -> None:
        self._present.look(moment)
        if self._dealer:
            self._dealer.read(moment.time)
        trails = any(held.trail_points for held in self._holdings.positions.values())
        if moment.closed and (trails or not self._dealer):
            self._walk(min(int(rows["time"][0]) for rows in moment.closed.values()))
        if self._dealer and self._is_new_day():
            self._start_day()

    def trade(self, moment: Moment) -> None:
        self._present.look(moment)
        try:
            if self._dealer:
                self._dealer.read()
        finally:
            # What was decided is planned even if the link has just broken, so that its orders get their deadline.
            has_news = self._dealer and (self._holdings.waiting or moment.quotes != self._planned_on)
            if moment.quotes and (moment.opened or has_news):
                self._planned_on = moment.quotes
                self._plan_now()
        if self._dealer:
            self._dealer.act()
        if self._keeper.journal.has_changes:
            self._keeper.save()

    def rule_in_force(self, number: int) -> Status | None:
        """What `rules` would say to an order as the next bar opens, at the last close."""
        present, rules = self._present, self._terms.rules
        if rules == Rules():
            return None
        probe = Entry(number, Instruction(Kind.OPEN, present.instruments[number].min_lots), "", "")
        market = present.closed._replace(bars=present.closed.bars.copy())
        market.bars[:, EVENTS] &= ~(WAIT | CLOSED | ASLEEP)
        question = self._question(market, present.bar, present.bar + 1)
        orders = plan(question._replace(new_day=self._is_new_day(), instructions=[probe]), self._terms).orders
        status = Status(orders[(orders["kind"] == Kind.OPEN) & (orders["bar"] == present.bar)]["status"][-1])
        return status if status in _BY_RULES else None

    def drop_sent(self) -> None:
        """For an account that someone else trades. The rules are still applied to it."""
        self._sent[:] = [Entry(0, Instruction(Kind.CANCEL, ticket=ALL), "", "")]

    def _is_new_day(self) -> bool:
        now, before = self._present.moment.time, self._holdings.planned_at
        return now > before and 1 in self._terms.rules.day_starts(np.array([before or now - 2 * DAY, now]))

    def _start_day(self) -> None:
        """Before the deals of its first tick are read, so that a stop-loss at a gap counts against this day."""
        present, holdings = self._present, self._holdings
        question = self._question(present.closed, present.bar, present.bar)._replace(new_day=True)
        holdings.limits = plan(question, self._terms).limits.tolist()
        holdings.planned_at = present.moment.time

    def _worth(self) -> int:
        """The balance, with what other people's positions would add to it."""
        return self._holdings.balance + self._keeper.floating

    def _question(self, market: Market, first: int, last: int) -> Question:
        holdings = self._holdings
        positions = list(holdings.positions.values())
        pending = [entry for entry in holdings.entries if entry.price and not entry.cancelled]
        account = self._worth(), holdings.issued, holdings.limits
        question = Question(market, first, last, *account, False, positions, pending)
        return question._replace(floating=self._keeper.floating, stops_out=not self._dealer)

    def _walk(self, since: int) -> None:
        """Through the bars that have just closed. At a terminal, all that is taken from it is the trailing."""
        market, last = self._present.walked(), self._present.bar
        first = max(int(market.time.searchsorted(since)), 1)
        if not self._dealer:
            question = self._question(market, first, last)
            self._carry_out(question, plan(question, self._terms, trailing=True))
            return
        for held in self._holdings.positions.values():
            if held.trail_points and held.keep:
                start = min(max(first, int(market.time.searchsorted(held.filled_in))), last)
                alone = replace(held, tp=0, takes=[], break_even=0)
                question = Question(market, start, last, 1 << 50, 0, positions=[alone])
                after = plan(question, replace(self._terms, rules=Rules()), trailing=True).positions
                held.sl = int(after["sl"][0]) if len(after) else held.sl

    def _plan_now(self) -> None:
        holdings, present, rules = self._holdings, self._present, self._terms.rules
        instructions, now = self._ready(), present.moment.time
        if not (instructions or holdings.positions or holdings.entries or rules != Rules()):
            return
        is_new = now != holdings.planned_at
        market = present.quoted(swaps=is_new and not self._dealer)
        question = self._question(market, present.bar, present.bar + 1)
        due = {
            held.label: self._is_due(held.number, held.filled_in, held.max_bars)
            for held in question.positions
        }
        due |= {one.label: self._has_expired(one) for one in question.pending}
        question = question._replace(new_day=self._is_new_day(), instructions=instructions, due=due)
        holdings.planned_at = now
        self._carry_out(question, plan(question, self._terms))

    def _ready(self) -> list[Entry]:
        """Instructions wait for a quote, and for an earlier order's outcome. A later decision replaces its like."""
        sent, self._sent[:] = list(self._sent), []
        # One that waits for its market to open is not late, and a backtest fills it too.
        late = [one for one in self._holdings.waiting if one.deadline or one.delayed]
        likes = {_likeness(one) for one in sent}
        replaced = {_block(one) for one in late if _likeness(one) in likes}
        waiting = [one for one in self._holdings.waiting if _block(one) not in replaced] + sent
        # Those that fall due now are served member by member, after those that are overdue.
        overdue = {_block(one) for one in late}
        waiting.sort(key=lambda one: -1 if _block(one) in overdue else self._owner(one))
        busy = {entry.number for entry in self._holdings.entries if not entry.price}
        for one in sent:
            one.deadline = self._deadline(one.number) * (one.number in busy)
        held_up = [one for one in waiting if one.number in busy or self._present.must_wait(one.number)]
        for one in held_up:
            one.delayed |= self._present.symbols[one.number] in self._present.moment.quotes
        blocked = {_block(one) for one in held_up}
        self._holdings.waiting = [one for one in waiting if _block(one) in blocked]
        return [one for one in waiting if _block(one) not in blocked]

    def _owner(self, entry: Entry) -> int:
        return self._present.listed[entry.number][0]

    def _is_due(self, number: int, since: int, bars: int) -> bool:
        present = self._present
        if not bars or present.must_wait(number):
            return False
        return self._charts[number].opened_since(present.symbols[number], since, present.moment.time) >= bars

    def _has_expired(self, entry: Entry) -> bool:
        if (expires := entry.order.expires) > MOST_BARS_TO_EXPIRY:
            return expires * MINUTE <= self._present.moment.time
        return self._is_due(entry.number, entry.time, expires)

    def _carry_out(self, question: Question, made: Plan) -> None:
        holdings, given = self._holdings, [*question.pending, *question.instructions]
        holdings.issued, holdings.limits = made.issued, made.limits.tolist()
        for bar, *limit in made.reached.tolist():
            self._keeper.journal.note("limit", time=int(question.market.time[bar]), reached=limit)
        self._follow_orders(question, made)
        opening = [one for one in made.orders if one["kind"] == Kind.OPEN and one["status"] == Status.DONE]
        planned: dict[int, Entry] = {}
        for deal in made.deals:
            if deal["exit"]:
                self._leave(question, deal, planned)
                continue
            place = next(n for n, one in enumerate(opening) if _opened(one, deal))
            source = int(opening.pop(place)["tag"])
            if source >= len(question.pending):
                entry = self._entry(
                    given[source], made.given[source], int(deal["label"]), int(deal["volume"])
                )
                entry.order = entry.order._replace(lots=float(deal["side"]), limit=0, stop=0)
                holdings.entries.append(entry)
                planned[entry.label] = entry
            else:
                entry = given[source]
            if not self._dealer:
                trade = self._taken_as_real(question, deal)
                self._keeper.enter(entry, trade, trade.time)
        self._follow_positions(question, made, planned)

    def _entry(self, draft: Entry, rounded: Instruction, label: int, volume: int) -> Entry:
        order = rounded._replace(kind=Kind.OPEN, tag=0, group=min(rounded.group, 0), legs=0)
        order = order._replace(expires=draft.order.expires)
        now, deadline = self._present.moment.time, draft.deadline or self._deadline(draft.number)
        self._holdings.entered += 1
        entry = replace(draft, order=order, label=label, volume=volume, time=now, deadline=deadline)
        return replace(entry, serial=self._holdings.entered)

    def _deadline(self, number: int) -> int:
        return self._present.moment.time + min(self._charts[number].timeframe, _LATEST + self._present.step)

    def _leave(self, question: Question, deal: Record, planned: dict[int, Entry]) -> None:
        label, volume = int(deal["label"]), int(deal["volume"])
        if (held := self._holdings.positions.get(label)) and not self._dealer:
            self._keeper.leave(held, self._taken_as_real(question, deal), deal["reason"], 0)
            return
        if held and held.keep:
            closed = min(volume, held.keep)
            held.keep, held.reason, volume = held.keep - closed, int(deal["reason"]), volume - closed
            self._holdings.closings.append((label, held.keep, held.reason))
        if entry := planned.get(label):  # the rest is of an order that has yet to be sent
            entry.volume -= volume
            entry.cancelled = entry.volume <= 0

    def _taken_as_real(self, question: Question, deal: Record) -> Trade:
        numbers = (int(deal[name]) for name in ("label", "volume", "price", "profit", "commission", "swap"))
        trade = Trade(int(question.market.time[deal["bar"]]), *numbers)
        self._holdings.balance += trade.profit + trade.swap - trade.commission
        return trade

    def _follow_orders(self, question: Question, made: Plan) -> None:
        """Those that were refused, placed, amended or withdrawn."""
        holdings, given = self._holdings, [*question.pending, *question.instructions]
        resting = {int(made.orders[row["ticket"]]["label"]): row for row in made.pending}
        for order in made.orders[made.orders["kind"] < Kind.TAKE]:
            status, label = Status(order["status"]), int(order["label"])
            draft = given[order["tag"]] if order["kind"] in (Kind.OPEN, Kind.AMEND) else None
            if status >= Status.MARKET_CLOSED:
                lots = Instruction(Kind(order["kind"]), float(order["lots"]))
                self._keeper.refuse(
                    Entry(int(order["symbol"]), lots, draft.tag if draft else "", "", [], label), status
                )
            if draft is None:
                continue
            is_old, amended = order["tag"] < len(question.pending), order["kind"] == Kind.AMEND
            if is_old and (status == Status.DONE if amended else status > Status.PENDING):
                draft.cancelled = True
                draft.unwanted |= not amended  # a closed market keeps it, and may fill it as it opens
            if is_old and status == Status.DONE and not self._dealer:
                draft.cancelled = True  # it may have only reduced a netted position, and made no entry
            if label in resting and (status == Status.DONE if amended else not is_old):
                entry = self._entry(draft, Instruction(*resting.pop(label).tolist()[2:]), label, 0)
                entry.time, entry.ticket, entry.sent = draft.time if is_old else entry.time, 0, False
                entry.volume, entry.cancelled, entry.wait_until = self._volume_of(question, entry), False, 0
                holdings.entries.append(entry)
        for entry in question.pending:
            if entry.label in resting and not resting[entry.label]["stop"]:
                entry.order = entry.order._replace(stop=0)
        if not self._dealer:
            holdings.entries = [entry for entry in holdings.entries if not entry.cancelled]

    def _volume_of(self, question: Question, pending: Entry) -> int:
        """An order at the terminal needs its size now, so one that is sized by risk is tried at its own price."""
        present, number = self._present, pending.number
        if not pending.order.risk:
            return present.volume(number, abs(pending.order.lots))
        market = present.quoted(bids={number: pending.price - present.spread(number) * (pending.side > 0)})
        equity = self._worth() + round(100 * present.profits(question.positions).sum())
        at_market = replace(pending, order=pending.order._replace(limit=0, stop=0), takes=[])
        alone = Question(market, present.bar, present.bar + 1, equity, 0, instructions=[at_market])
        return present.volume(number, abs(plan(alone, replace(self._terms, rules=Rules())).orders["lots"][0]))

    def _follow_positions(self, question: Question, made: Plan, planned: dict[int, Entry]) -> None:
        """Their stops, and how far their take-profits have come."""
        changes = made.orders[(made.orders["kind"] == Kind.MODIFY) & (made.orders["status"] == Status.DONE)]
        for position in made.positions:
            label, sl, tp = (int(position[name]) for name in ("label", "sl", "tp"))
            trail_points = int(position["trail_points"]) % NO_TRAILING
            if self._dealer and (entry := planned.get(label)):
                if label in changes["label"]:
                    stops = {"sl": sl, "tp": tp, "sl_points": 0, "tp_points": 0, "trail_points": trail_points}
                    entry.order = entry.order._replace(**stops)
            elif held := self._holdings.positions.get(label):
                held.sl, held.tp, held.trail_points = sl, tp, trail_points
                held.takes, held.taken = made.takes(position["take_row"]), int(position["taken"])
                held.break_even *= bool(position["even_at"])
                held.swap = held.swap if self._dealer else int(position["swap"])


def _opened(order: Record, deal: Record) -> bool:
    return order["ticket"] == deal["ticket"] and order["lots"] * deal["side"] > 0


def _block(entry: Entry) -> int:
    """The same for the legs of one `all_or_none`, and else the entry's own."""
    return entry.legs or -id(entry)


def _likeness(entry: Entry) -> tuple[int, int, int]:
    order = entry.order
    return entry.number, order.kind, 0 if order.kind == Kind.OPEN else order.ticket
