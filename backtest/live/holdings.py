"""Our part of a live account: what is held, what is wanted of it, and the orders on their way.

As in the broker, prices are whole points, volumes whole lot steps and money whole cents.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from backtest.broker.records import Instruction

Takes = list[tuple[int, float]]  # points from the fill, and the share that should have been closed there


@dataclass
class Entry:
    """An order to buy or sell, at the market or pending."""

    number: int  # of the contract
    order: Instruction  # `expires` is a number of bars, or a time in minutes
    tag: str
    group: str
    takes: Takes = field(default_factory=list)
    label: int = 0
    serial: int = 0  # its own, where the label may be that of a position to which it adds
    volume: int = 0  # still to fill
    time: int = 0  # the opening of the bar in which it was planned
    deadline: int = 0  # for sending it at the market
    legs: int = 0  # shared by those that are made all or none
    delayed: bool = False  # it has had to wait while its market was open
    quote: int = 0  # when it was sent
    ticket: int = 0  # the terminal's, once it has accepted the order
    sent: bool = False
    seen_at: int = 0  # when it was sent, or last seen at the terminal
    wait_until: int = 0  # before anything more is sent for it
    cancelled: bool = False
    unwanted: bool = False  # if it fills even so, its position is closed

    @property
    def side(self) -> int:
        return 1 if self.order.lots > 0 else -1

    @property
    def price(self) -> int:
        """0 for an order at the market."""
        return self.order.limit or self.order.stop


@dataclass
class Held:
    """A position. One that was added to on a hedging account is several at the terminal."""

    number: int
    label: int
    side: int
    tag: str
    time: int
    parts: dict[int, int] = field(default_factory=dict)  # the volume of each of the terminal's positions
    keep: int = 0  # the volume that is wanted; the rest is being closed
    prices: dict[int, float] = field(default_factory=dict)  # at which each of them was opened
    rate: float = 0.0  # into the account's currency, at its entries; 0 in a journal of 0.3.0
    commission: int = 0  # of its entries, that no exit has carried off yet
    swap: int = 0
    sl: int = 0
    tp: int = 0
    trail_points: int = 0
    max_bars: int = 0
    break_even: int = 0
    takes: Takes = field(default_factory=list)
    filled_at: int = 0
    filled_in: int = 0  # the bar
    was_pending: bool = False
    legs: int = 0
    untaken: int = 0
    taken: int = 0
    reason: int = 0  # for the closing that is wanted
    quote: int = 0  # when that was sent
    closing: int = 0  # the volume that was asked for, and has not been seen to close
    close_after: int = 0
    modify_after: int = 0

    @property
    def volume(self) -> int:
        return sum(self.parts.values())

    @property
    def price(self) -> float:
        return sum(volume / self.volume * self.prices[part] for part, volume in self.parts.items())


class Trade(NamedTuple):
    """One fill, as whoever made it tells of it."""

    time: int
    position: int  # the terminal's
    volume: int
    price: int
    profit: int = 0
    commission: int = 0
    swap: int = 0


class Deal(NamedTuple):
    """A fill with all that the journal keeps of it."""

    time: int
    number: int
    label: int
    tag: str
    side: int
    exit: bool
    reason: int
    volume: int
    price: int
    sl: int
    tp: int
    profit: int
    commission: int
    swap: int
    entry_price: float
    entry_commission: int
    quote: int  # the price that was asked for, or 0
    spread: int

    @property
    def net_profit(self) -> float:
        """Of an exit, in money."""
        return (self.profit + self.swap - self.commission - self.entry_commission) / 100 * self.exit


@dataclass
class Holdings:
    balance: int
    positions: dict[int, Held] = field(default_factory=dict)  # by label, oldest first
    entries: list[Entry] = field(default_factory=list)
    waiting: list[Entry] = field(default_factory=list)  # instructions that cannot be planned yet
    # The closings that are planned, in order: a position's label, the volume that it keeps, and the reason.
    closings: list[tuple[int, int, int]] = field(default_factory=list)
    unheard: list[Deal] = field(default_factory=list)  # by `on_fill`
    issued: int = 0  # the last label
    entered: int = 0  # the last serial
    limits: list[float] = field(default_factory=list)  # where the account's rules stand
    planned_at: int = 0
    deals_seen: dict[int, int] = field(default_factory=dict)  # the latest tickets, with the server's seconds
    gave_up_at: int = 0  # on an order of which nothing was heard
