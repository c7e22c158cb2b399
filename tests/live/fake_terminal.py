"""A stand-in for the MetaTrader5 package, with its own clock. It keeps the package's rules, and our broker fills.

Through a bar the quote stays at its open. As the bar ends, the broker walks it, and sets off what it reaches.
"""

import sys
from collections import namedtuple
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from backtest.api.periods import Period, span_of
from backtest.api.run import Stages, load_job_bars, make_job
from backtest.broker.advance import advance
from backtest.broker.book import holdings, logs, send
from backtest.broker.market import CLOSED, EVENTS, NIGHT, OPEN, SPREAD
from backtest.broker.records import INSTRUCTION, NEVER, Instruction, Kind, Reason, Status
from backtest.broker.statement import position_profits
from backtest.data.clock import SECOND, bar_length, find_zone, micros, stamps
from backtest.engine.strategy import Strategy
from backtest.jit import kernel

Tick = namedtuple("Tick", "time time_msc bid ask last volume flags volume_real")
Result = namedtuple("Result", "retcode deal order volume price bid ask comment")
Position = namedtuple(
    "Position", "ticket identifier type magic volume price_open sl tp profit swap symbol comment"
)
Order = namedtuple("Order", "ticket type state magic volume_current price_open sl tp symbol comment")
Deal = namedtuple(
    "Deal",
    "ticket order position_id time_msc type entry reason magic volume price commission fee swap profit symbol",
)
COLUMNS = ["time", "open", "high", "low", "close", "tick_volume", "spread", "real_volume"]
RATES = np.dtype({"names": COLUMNS, "formats": ["i8", "f8", "f8", "f8", "f8", "u8", "i4", "u8"]})
FLOATS = {"volume", "price", "stoplimit", "sl", "tp"}
INTEGERS = {"action", "type", "deviation", "magic", "type_filling", "type_time", "order", "position"}
CODES = {Status.INVALID_VOLUME: 10014, Status.INVALID_PRICE: 10015, Status.INVALID_STOPS: 10016}
CODES |= {
    Status.NO_MONEY: 10019,
    Status.MARKET_CLOSED: 10018,
    Status.NO_POSITION: 10036,
    Status.NO_ORDER: 10013,
}
REASONS = {Reason.SL: 4, Reason.TP: 5, Reason.STOP_OUT: 6}
LENGTHS = {1: 60, 5: 300, 15: 900, 30: 1800, 16385: 3600, 16388: 14400, 16408: 86400}  # seconds
ROLLED_OVER = 7_000_000  # a position's ticket is not its identifier


class Killed(BaseException):
    """The process has ended, with no chance to tidy up."""


@dataclass
class Faults:
    """The chance of each: for a request, a bar, or any call."""

    requote: float = 0
    partial: float = 0
    timeout: float = 0  # and it was not carried out
    silent: float = 0  # it was, and the answer is lost
    late: float = 0  # the same, some seconds after the answer
    lateness: int = 10
    lagging: float = 0  # its deals show some seconds after its position
    lag: int = 20
    outage: float = 0
    by_hand: float = 0
    kill: float = 0
    kill_when_sending: float = 0  # at a commit of the journal, or just before or after a request
    kill_at: int = 0  # the number of the one such step at which it is certain


@kernel
def _rewind(book):
    book.bar -= 1


def _combined(rates, firsts, length):
    coarser = rates[firsts]
    coarser["time"] -= coarser["time"] % length
    for column, fold in (("high", np.maximum), ("low", np.minimum), ("tick_volume", np.add)):
        coarser[column] = fold.reduceat(rates[column], firsts)
    for column in ("close", "spread"):
        coarser[column] = rates[column][np.append(firsts[1:], len(rates)) - 1]
    return coarser


class FakeTerminal:
    def __init__(self, bars, start, zone="NY+7", pace=60, faults=None, seed=0, symbols=(), **sections):
        """It starts as the bar at `start` opens, and each sleep takes `pace` seconds."""
        _, job = make_job(Strategy, {"data": {"symbols": list(symbols)}} | sections)
        stages, whole = Stages(job, load_job_bars(job, bars)), span_of(Period())
        self.stage = stages.stage(whole, whole.start)
        self.stage.market.contracts["last_bar"] = NEVER  # a market that closes early is not delisted
        self.market, self.book = self.stage.market, self.stage.open_book()
        self.step, self.netting = bar_length(self.market.time), job.account.mode == "netting"
        self.zone, self.pace, self.faults = zone, pace, faults or Faults()
        self.random = np.random.default_rng(seed)
        self.account = SimpleNamespace(
            login=1001, server="Fake-Demo", currency=job.account.currency, trade_mode=0
        )
        vars(self.account).update(margin_mode=0 if self.netting else 2, trade_allowed=True, trade_expert=True)
        vars(self.account).update(leverage=int(job.account.leverage), balance=float(job.account.deposit))
        self.terminal = SimpleNamespace(
            connected=True, trade_allowed=True, tradeapi_disabled=False, maxbars=100_000
        )
        self.filling_mode, self.selected, self.error, self.is_open = 2, set(), (1, "Success"), False
        self.requests, self.executed, self.deals, self.magics, self.placed = [], [], [], {}, {}
        self.on_bar, self.on_end, self.on_change = (lambda: None,) * 3
        self.frozen_at = self.clock_error = self._down_until = self._tickets = self._logged = self._steps = 0
        self._shown_at, self._delayed, self._grouped = {}, [], {}
        self._rates = {name: self._rates_of(name) for name in self.stage.symbols}
        self._ahead = self._offsets(stamps(self.market.time))
        self.bar = int(self.market.time.searchsorted(start.value // 1000))
        self.now, self.ended = int(self.market.time[self.bar]), False
        self.market.bars[:, EVENTS, : self.bar] |= CLOSED  # so that stops slip as in a backtest from here
        advance(self.book, self.bar)
        self._at_open()

    # The clock

    def time(self):
        return (self.now + self.clock_error) / SECOND

    def sleep(self, _):
        self.now += self.pace * SECOND
        for when, request in [one for one in self._delayed if one[0] <= self.now]:
            self._delayed.remove((when, request))
            self._execute(request)
        if self.now < self.market.time[self.bar] + self.step:
            return
        if self.bar + 1 == len(self.market.time):
            self.now, self.ended = self.now - self.pace * SECOND, True
            self.on_end()
            return
        advance(self.book, self.bar + 1)
        self._collect(int(self.market.time[self.bar]) + self.step - SECOND)
        self.bar += 1
        self.now = int(self.market.time[self.bar])
        self._at_open()
        if self._happens("outage"):
            self.disconnect(self.random.integers(5, 200))
        if self._happens("by_hand") and (ours := [one for one in self.open_positions() if one.magic > 1]):
            self.close_by_hand(ours[0], self.random.choice([ours[0].volume, 0.01]))
        self.on_bar()

    def disconnect(self, seconds):
        self._down_until = self.now + int(seconds) * SECOND

    @contextmanager
    def installed(self, package=None):
        package = package or self
        with ExitStack() as stack:
            stack.callback(sys.modules.pop, "MetaTrader5")
            sys.modules["MetaTrader5"] = package
            for module in ("terminal", "session", "feed", "fetch"):
                stack.enter_context(patch(f"backtest.live.{module}.time", package))
            yield self

    # The package

    def initialize(self):
        self.is_open = True
        return True

    def shutdown(self):
        self.is_open = False

    def last_error(self):
        return self.error

    def terminal_info(self):
        return SimpleNamespace(**vars(self.terminal) | {"connected": self._is_up()}) if self.is_open else None

    def account_info(self):
        return SimpleNamespace(**vars(self.account)) if self._is_up() else None

    def symbol_select(self, name, enable):
        self.selected.add(name)
        return name in self.stage.symbols

    def symbol_info(self, name):
        terms = self.stage.terms.priced(name)
        lots = {"volume_min": terms.min_lots, "volume_max": terms.max_lots, "volume_step": terms.lot_step}
        swaps = {
            "swap_mode": 1,
            "swap_long": terms.swap_long,
            "swap_short": terms.swap_short,
            "swap_rollover3days": 3,
        }
        sizes = {"point": terms.point, "trade_tick_size": terms.tick_size or terms.point}
        sizes |= {"trade_contract_size": terms.contract, "trade_stops_level": terms.stops_level}
        modes = {"trade_exemode": 2, "filling_mode": self.filling_mode, "currency_profit": terms.currency}
        return SimpleNamespace(**lots, **swaps, **sizes, **modes)

    def symbol_info_tick(self, name):
        if not self._is_up() or name not in self.selected:
            return None
        number, rates = self.stage.numbers[name], self._rates[name]
        bid, spread, events = self.market.bars[number, [OPEN, SPREAD, EVENTS], self.bar].tolist()
        time = (
            self._server(self.now)
            if not events & CLOSED
            else int(rates["time"][self._count(name) - 1]) * 1000
        )
        return Tick(
            time // 1000, time, self._price(number, bid), self._price(number, bid + spread), 0.0, 0, 6, 0.0
        )

    def copy_rates_from_pos(self, name, timeframe, start, count):
        if not self._is_up() or not self._accepts(timeframe, start, count) or count > 50_000:
            return None
        length, end = LENGTHS[timeframe], self._count(name)
        finest = self._rates[name]
        firsts = self._firsts(name, length)
        firsts = firsts[: firsts.searchsorted(end)][-self.terminal.maxbars :]
        edges = np.append(firsts, end)[max(len(firsts) - start - count, 0) : max(len(firsts) - start, 0) + 1]
        own, firsts = finest[edges[0] : edges[-1]].copy(), edges[:-1] - edges[0]
        if len(own) and own["time"][-1] * 1000 == self._server(self.market.time[self.bar]):
            own["high"][-1] = own["low"][-1] = own["close"][-1] = own["open"][-1]
        return _combined(own, firsts, length) if len(own) and length * SECOND > self.step else own

    def copy_rates_range(self, name, timeframe, first, last):
        if not self._is_up() or not self._accepts(timeframe, first, last):
            return None
        rates = self._rates[name][: self._count(name)][-self.terminal.maxbars :]
        return rates[(rates["time"] >= first) & (rates["time"] <= last)]

    def positions_get(self):
        return self.open_positions() if self._is_up() else None

    def orders_get(self):
        return self.pending_orders() if self._is_up() else None

    def history_deals_get(self, first, last):
        if not self._is_up() or not self._accepts(first, last):
            return None
        recent = []
        for deal in reversed(self.deals):
            if deal.time_msc < first * 1000:
                break
            if deal.time_msc <= last * 1000 and self._shown_at.get(deal.ticket, 0) <= self.now:
                recent.append(deal)
        return tuple(reversed(recent))

    def order_send(self, request):
        self.maybe_kill("kill_when_sending")
        if not self._is_up():
            return None
        kinds = {name: float if name in FLOATS else int if name in INTEGERS else str for name in request}
        if (
            any(type(request[name]) is not kind for name, kind in kinds.items())
            or len(request.get("comment", "")) > 29
        ):
            self.error = -2, "Invalid argument"
            return None
        self.requests.append(request)
        result = self._answer(request)
        self.maybe_kill("kill_when_sending")
        return result

    # What others do

    def maybe_kill(self, chance="kill"):
        self._steps += (counts := chance == "kill_when_sending" and self.faults.kill_at > 0)
        if self._happens(chance) or (counts and self._steps == self.faults.kill_at):
            raise Killed

    def close_by_hand(self, position, lots):
        request = {"action": 1, "symbol": position.symbol, "type": 1 - position.type, "volume": float(lots)}
        self._execute(request | {"position": position.ticket, "magic": 0})

    def trade_as(self, magic, symbol, **request):
        return self._execute(
            {"action": 1, "symbol": symbol, "type": 0, "volume": 0.05, "magic": magic} | request
        )

    def open_positions(self):
        found = []
        for name, number in self.stage.numbers.items():
            held = holdings(self.book, number)[0]
            for one, profit in zip(
                held, position_profits(self.book, held, self.bar - 1, True).tolist(), strict=True
            ):
                label = int(one["label"])
                prices = (self._price(number, one[field]) for field in ("price", "sl", "tp"))
                what = label + ROLLED_OVER, label, int(one["side"] < 0), self.magics[label]
                money = profit - one["swap"] / 100, float(one["swap"] / 100)
                found.append(
                    Position(*what, self._lots(number, one["volume"]), *prices, *money, name, "[broker]")
                )
        return tuple(found)

    def pending_orders(self):
        found = []
        for name, number in self.stage.numbers.items():
            for one in holdings(self.book, number)[1]:
                kind = int(one["lots"] < 0) + 2 * bool(one["limit"]) + 4 * bool(one["stop"])
                prices = (
                    self._price(number, price)
                    for price in (one["stop"] or one["limit"], one["sl"], one["tp"])
                )
                ticket = int(one["ticket"])
                found.append(
                    Order(ticket, kind, 1, self.magics[ticket], abs(one["lots"]), *prices, name, "[broker]")
                )
        return tuple(found)

    # The server

    def _answer(self, request):
        deals = request["action"] == 1
        if not self.terminal.trade_allowed:
            return self._result(10027)
        allowed = [mode for bit, mode in ((1, 0), (2, 1)) if self.filling_mode & bit] if deals else [2]
        if request["action"] in (1, 5) and request.get("type_filling", 0) not in allowed:
            return self._result(10030)
        if deals and self._happens("requote"):
            return self._result(int(self.random.choice([10004, 10020, 10021, 10024])))
        lost = (
            None
            if self.random.random() < 0.3
            else self._result(int(self.random.choice([10012, 10031, 10011])))
        )
        self.error = -10005, "IPC timeout"
        if self._happens("timeout"):
            return lost
        if self._happens("late"):
            self._delayed.append((self.now + self.faults.lateness * SECOND, request))
            return lost
        if (
            partly := deals
            and request["type_filling"] == 1
            and request["volume"] > 0.02
            and self._happens("partial")
        ):
            request = request | {"volume": round(request["volume"] * 50 // 1 / 100, 2), "partly": True}
        before, result = len(self.deals), self._execute(request)
        if self._happens("lagging"):
            self._shown_at |= {
                deal.ticket: self.now + self.faults.lag * SECOND for deal in self.deals[before:]
            }
        if self._happens("silent"):
            return lost
        return result._replace(retcode=10010) if partly and result.retcode == 10009 else result

    def _execute(self, request):
        self._tickets += 1
        ticket, action, magic = self._tickets, request["action"], request.get("magic", 0)
        name = request.get("symbol") or next(
            (one.symbol for one in self.pending_orders() if one.ticket == request["order"]), None
        )
        if name is None:
            return self._result(10013)
        number, position = self.stage.numbers[name], request.get("position", ROLLED_OVER) - ROLLED_OVER
        points = {key: round(request.get(key, 0) / self.stage.instruments[name].point) for key in FLOATS}
        kind, stops = request.get("type", 0), {"sl": points["sl"], "tp": points["tp"]}
        lots = request.get("volume", 0) * (-1 if kind % 2 else 1)
        if action == 8:
            order = Instruction(Kind.CANCEL, ticket=request["order"])
        elif action == 6:
            order = Instruction(Kind.MODIFY, ticket=position, **stops)
        elif position:
            order = Instruction(Kind.CLOSE, abs(lots), ticket=position)
        else:
            limit, stop = [
                (0, 0),
                (points["price"], 0),
                (0, points["price"]),
                (points["stoplimit"], points["price"]),
            ][kind // 2]
            order, self.magics[ticket] = Instruction(Kind.OPEN, lots, 0, ticket, limit, stop, **stops), magic
        before = len(logs(self.book)[0])
        self._at_open(np.array([(self.bar, number, *order)], INSTRUCTION), ticket, magic)
        status = Status(logs(self.book)[0][before:]["status"].max(initial=0))
        if status == Status.PENDING:
            self.placed[ticket] = round(lots / self.stage.instruments[name].lot_step)
        if status <= Status.PENDING:
            self.executed.append((self.bar, request))
        return self._result(CODES.get(status, 10009), ticket * (status <= Status.PENDING))

    def _at_open(self, instructions=None, ticket=0, magic=None):
        """The broker trades the bar as if it never moved, and is then set back to its open."""
        bar = self.market.bars[:, :, self.bar]
        whole, bar[:, :SPREAD] = bar.copy(), bar[:, :1].copy()
        if instructions is not None:
            send(self.book, instructions)
        advance(self.book, self.bar + 1)
        _rewind(self.book)
        bar[:] = whole
        bar[:, EVENTS] %= NIGHT
        self._collect(self.now, ticket, magic)

    def _collect(self, time, ticket=0, magic=None):
        orders, deals = logs(self.book)[:2]
        for deal in deals[self._logged :]:
            label, number, order = int(deal["label"]), int(deal["symbol"]), ticket
            if not ticket and deal["reason"] == Reason.SIGNAL:
                order = self._set_off(deal, orders) if self.netting else label
            whose = self.magics.get(order, self.magics[label]) if magic is None else magic
            kinds = (
                int((deal["side"] > 0) == deal["exit"]),
                int(deal["exit"]),
                REASONS.get(deal["reason"], 3 * bool(whose)),
            )
            traded = self._lots(number, deal["volume"]), self._price(number, deal["price"])
            money = [float(one) / 100 for one in (-deal["commission"], 0, deal["swap"], deal["profit"])]
            self.account.balance = round(self.account.balance + sum(money), 2)
            numbers = len(self.deals) + 1, order or 10**6 + len(self.deals), label, self._server(time)
            self.deals.append(Deal(*numbers, *kinds, whose, *traded, *money, self.stage.listed[number]))
        self._logged = len(deals)
        self.on_change()

    def _set_off(self, deal, orders):
        """The pending order that made a deal. Under netting, its position does not tell."""
        done = orders["label"][(orders["status"] == Status.DONE) & (orders["settled"] == deal["bar"])]
        steps = int(deal["volume"] * deal["side"]) * (-1 if deal["exit"] else 1)
        ticket = next(one for one in done.tolist() if self.placed.get(one, 0) * steps > 0)
        self.placed[ticket] -= steps
        return ticket

    def _result(self, code, order=0):
        return Result(code, 0, order, 0.0, 0.0, 0.0, 0.0, "")

    def _happens(self, fault):
        return (chance := getattr(self.faults, fault)) and self.random.random() < chance

    def _is_up(self):
        self.maybe_kill()
        self.error = (
            (1, "Success") if self.is_open and self.now >= self._down_until else (-10004, "No IPC connection")
        )
        return self.error[0] == 1

    def _accepts(self, *numbers):
        if not (fine := all(type(number) is int for number in numbers)):
            self.error = -2, "Invalid argument"
        return fine

    def _count(self, name):
        return int(
            self._rates[name]["time"].searchsorted(self._server(self.frozen_at or self.now) // 1000, "right")
        )

    def _firsts(self, name, length):
        """The first row of each bar of that many seconds. Its own bars stand for any that are shorter."""
        if (name, length) not in self._grouped:
            times = self._rates[name]["time"]
            groups = times // length if length * SECOND > self.step else times
            self._grouped[name, length] = np.flatnonzero(np.diff(groups, prepend=-1))
        return self._grouped[name, length]

    def _server(self, time):
        """In milliseconds, as if its wall clock were UTC."""
        return (int(time) + int(self._ahead[self.bar])) // 1000

    def _offsets(self, index):
        zone, ahead = find_zone(self.zone)
        return micros(index.tz_convert(zone).tz_localize(None)) - micros(index) + ahead

    def _rates_of(self, name):
        bars, number = self.stage.finest[name], self.stage.numbers[name]
        rates = np.zeros(len(bars), RATES)
        for column in ("open", "high", "low", "close"):
            rates[column] = bars[column]
        rates["time"] = (micros(bars.index) + self._offsets(bars.index)) // SECOND
        rates["tick_volume"] = bars["volume"].fillna(0)
        rates["spread"] = self.market.bars[number, SPREAD, self.market.time.searchsorted(micros(bars.index))]
        return rates

    def _price(self, number, points):
        return float(points / round(1 / self.market.contracts[number]["point"], 6))

    def _lots(self, number, volume):
        return round(float(volume * self.market.contracts[number]["lot_step"]), 8)
