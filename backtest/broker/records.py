"""The records that the broker reads and writes.

Prices are whole points, volumes whole lot steps and money whole cents. A `bar` is a row of the fill clock.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from backtest.jit import Array

Record = Any  # one row of a record array; compiled code reads its fields as attributes
NEVER = 2**31 - 1  # as a bar, a time that does not come; as a price, a level that is not reached
FARTHEST = NEVER // 2  # the largest price or distance, so that their sum still fits
KEEP = -1  # in a change, a level that stays as it is
ALL = -1  # as a ticket, every position or pending order of the symbol
JOIN = -1  # as a group: the order adds to the symbol's position, as if the account were netting


class Kind(IntEnum):
    OPEN = 0  # trade `lots`, signed: at once, or pending if there is a `limit` or a `stop` or both
    CLOSE = 1  # `lots` of position `ticket`, or all of it if `lots` is 0
    MODIFY = 2  # new stops for position `ticket`
    AMEND = 3  # new prices for pending order `ticket`
    CANCEL = 4
    TARGET = 5  # hold `lots` in the symbol; stops go on what is opened
    FOLLOW = 6  # the same, and held positions follow: the stop only tightens, the target moves either way
    ENTRY = 7  # OPEN, but only while the symbol is flat
    TRIM = 8  # hold at most the signed share `lots` of equity, unless it is within `risk` of that
    TOP_UP = 9  # the same, at least
    TAKE = 10  # for the order before it: `tp_points` from the fill, the share `lots` should have been closed
    MOVE = 11  # only in the log: the broker moved a stop-loss


class Status(IntEnum):
    DONE = 0
    PENDING = 1
    CANCELLED = 2
    EXPIRED = 3
    MARKET_CLOSED = 4  # this and all that follow are rejections
    INVALID_VOLUME = 5
    INVALID_PRICE = 6
    INVALID_STOPS = 7
    NO_MONEY = 8
    NO_POSITION = 9
    NO_ORDER = 10
    LOSS_LIMIT = 11
    FLAT_WINDOW = 12
    SPREAD_TOO_WIDE = 13
    AFTER_LAST_BAR = 14
    BEFORE_FIRST_BAR = 15
    OTHER_LEG = 16
    TARGET_REACHED = 17


class Limit(IntEnum):
    DAILY_LOSS = 0
    TOTAL_LOSS = 1
    TRAILING_LOSS = 2
    PROFIT_TARGET = 3


class Reason(IntEnum):
    SIGNAL = 0
    SL = 1
    TP = 2
    STOP_OUT = 3
    RULE = 4
    END = 5


class Fills(IntEnum):
    WORST = 0
    BEST = 1
    MT5 = 2


class Conversion(IntEnum):
    """How profit becomes account currency. A contract's value of 0 or more is a row of `Market.rates`."""

    NONE = -1
    OWN_PRICE = -2


def _record(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


# A symbol as one strategy trades it. Two strategies on one symbol have a contract each, so everywhere in the
# broker, the `symbol` of an order or position is the number of its contract, and also says whose it is.
CONTRACT = _record(
    owner="i8",  # the strategy's place among those on the account
    point="f8",
    tick="i8",  # the points from one price that an order may have to the next
    point_value="f8",  # of one lot step, in cents of the profit currency
    lot_step="f8",
    min_volume="i8",
    max_volume="i8",
    stops_level="i8",
    leverage="f8",  # the account's, or less if the symbol's margin rate says so
    marked="?",  # its margin follows the market price, as a share's does; a CFD's stays at the entry
    paid_for="?",  # a long position borrows nothing
    long_stop_out="f8",  # the part of a long position's margin that equity must exceed
    slippage="i8",
    overshoots="?",  # its stops slip by the model
    least_tick="f8",  # the model's bounds on one tick's move, as shares of a bar's usual range
    greatest_tick="f8",
    half_jump="f8",  # the range, in usual ones, of a bar that it takes to be half jump
    wick_share="f8",  # how much of the way from the close to the extreme a jump may have gone
    waits="?",  # orders wait out the rollover
    max_spread="i8",
    commission="f8",  # cents per lot step
    commission_share="f8",  # of a deal's value
    swap_long="f8",
    swap_short="f8",
    swap_long_share="f8",  # of the price, each night
    swap_short_share="f8",
    interest_share="f8",  # of the money borrowed, each night
    conversion="i8",
    ticks="?",  # its bars are single quotes
    staggered="?",  # on this market, bars open or close inside other symbols' bars
    first_opening="i8",  # its part of `Market.openings`
    last_opening="i8",
    last_bar="i8",  # where its bars end, if the others go on; else NEVER
)


class Instruction(NamedTuple):
    """Stops are levels (`sl`, `tp`) or distances from the fill (`sl_points`, `tp_points`). Everywhere, 0 is none."""

    kind: int
    lots: float = 0.0
    risk: float = 0.0  # size so that the stop loses this share of equity; `lots` then gives the side
    ticket: int = 0  # the label of what it opens or concerns; the broker labels an order that has none
    limit: int = 0
    stop: int = 0
    expires: int = 0  # the bar at whose open a pending order lapses
    sl: int = 0
    tp: int = 0
    sl_points: int = 0
    tp_points: int = 0
    trail_points: int = 0
    max_bars: int = 0  # decision bars after which the position is closed
    break_even: int = 0  # points of profit at which the stop-loss moves to the entry
    tag: int = 0  # the number of a name
    group: int = 0  # likewise. The first of a strategy's group to fill cancels the rest.
    legs: int = 0  # of instructions that are carried out all or none, how many are left, with this one


# An instruction for a symbol, to be carried out as `bar` opens.
# A pending order waits in the book as its instruction, with the row of its order as `ticket`.
INSTRUCTION = _record(
    bar="i4",
    symbol="i2",
    **{name: "f8" if kind is float else "i4" for name, kind in Instruction.__annotations__.items()}
    | {"kind": "u1"},
)

POSITION = _record(
    ticket="i8",  # the row of its first deal
    label="i8",  # the ticket that users see: that of the order which opened it
    tag="i8",
    symbol="i8",
    side="i8",  # +1 long, -1 short
    volume="i8",
    price="f8",  # an average, when netting has added to it
    sl="i8",
    tp="i8",
    trail_points="i8",
    expires="i8",
    swap="i8",
    margin="f8",
    commission="i8",  # these four are the part of its entries' that no exit has carried off yet
    spread="f8",
    slippage="f8",
    value="f8",
    lowest="i8",  # of the price at which it would close
    highest="i8",
    born="i8",  # the bar inside which a pending order opened it, or -1
    filled_at="i8",  # the price from which its partial take-profits are measured
    untaken="i8",  # the volume that they are shares of
    taken="i8",
    take_row="i8",  # the next of them among the orders
    take_at="i8",
    even_at="i8",  # the price at which its stop-loss moves to the entry
    next_level="i8",  # the nearer of those two
    managed="i8",  # the last bar inside which it reached one, or -1
    evened="i8",  # the same for the break-even alone
    former_sl="i8",  # until then
    rising="?",  # whether the price rose to that order
    ambiguous="?",
)

# One symbol's quote and the sum of its positions, so that a quiet bar costs the same however many are open.
EXPOSURE = _record(
    live="?",
    underway="?",
    moves="?",
    turn="u1",
    awake="?",
    owed="?",  # a loss limit was reached while it slept
    barred="?",
    low_first="?",  # the order in which this bar's extremes are visited
    trailing="?",
    contested="?",  # this bar reaches more than one order of a group
    bid="i8",
    spread="i8",
    least_ask="i8",  # inside a bar whose low may be the rollover's dip; else 0
    rate="f8",
    long_volume="i8",
    short_volume="i8",
    cost="f8",  # the sum of side * volume * price
    swap="i8",
    long_margin="f8",  # at the entry
    short_margin="f8",
    pending_count="i8",
    pending_lean="i8",  # buys less sells
    bid_floor="i8",  # the nearest levels at which something triggers
    bid_ceiling="i8",
    ask_floor="i8",
    ask_ceiling="i8",
    expires="i8",
    bid_low="i8",  # extremes not yet handed to the positions
    bid_high="i8",
    ask_low="i8",
    ask_high="i8",
)

ORDER = _record(
    bar="i4",
    symbol="i2",
    kind="u1",
    status="u1",
    lots="f8",
    risk="f8",
    ticket="i4",  # the row of the position's first deal; for an amendment, that of the pending order
    label="i4",
    tag="i4",
    group="i4",
    break_even="i4",
    settled="i4",  # the bar in which it got its status
    limit="i4",
    stop="i4",
    sl="i4",
    tp="i4",
    trail_points="i4",
)

DEAL = _record(
    bar="i4",
    symbol="i2",
    side="i1",  # of the position
    reason="u1",
    ticket="i4",
    label="i4",
    tag="i4",
    exit="?",
    ambiguous="?",
    volume="i8",
    price="i4",
    sl="i4",
    tp="i4",
    profit="i8",  # from prices alone
    commission="i8",  # paid
    swap="i8",  # received
    spread="f8",  # paid, as half of the spread on each deal; already in the price
    slippage="f8",
    entry_price="f8",  # an exit also has its share of what the entries paid
    entry_commission="i8",
    entry_spread="f8",
    entry_slippage="f8",
    entry_value="f8",  # an entry has its own
    mfe="f8",
    mae="f8",
)

# Equity has reached the `level` that a limit of `amount` stood at.
REACHED = _record(bar="i8", limit="i8", amount="f8", level="f8", equity="f8")


def new_instructions(count: int, **fields: Any) -> Array:
    instructions = np.zeros(count, INSTRUCTION)
    for name, values in fields.items():
        instructions[name] = values
    return instructions


def whole_points(points: Array) -> Array:
    """NaN is none, and nothing above zero is rounded to none."""
    return np.fmin(np.fmax(np.rint(points), points > 0), FARTHEST)


def order_of_each(orders: Array) -> Array:
    """Each row's own number; for a partial take-profit, that of the order which it belongs to."""
    return np.maximum.accumulate(np.arange(len(orders)) * (orders["kind"] != Kind.TAKE))


def in_order(parts: list[Array]) -> Array:
    """Several lists of instructions, each in order of its bars, as one."""
    if len(parts) == 1:
        return parts[0]
    instructions = np.concatenate([np.empty(0, INSTRUCTION), *parts], dtype=INSTRUCTION)
    return instructions[np.argsort(instructions["bar"], kind="stable")]
