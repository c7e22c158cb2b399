"""The records that the broker reads and writes.

Prices are whole points, volumes whole lot steps and money whole cents. A `bar` is a row of the fill clock.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from backtest.jit import Array

Record = Any  # one row of a record array; compiled code reads its fields as attributes
NEVER = 2**31 - 1  # as a bar, a time that does not come; as a price, a level that is not reached


class Kind(IntEnum):
    OPEN = 0  # a new position of `lots`, signed
    CLOSE = 1  # `lots` of position `ticket`, or all of it if `lots` is 0
    MODIFY = 2  # new stops for position `ticket`
    TARGET = 3  # hold `lots` in the symbol; stops go on what is opened
    TRAIL = 4  # the same, and held positions follow: the stop only tightens, the target moves either way
    ENTRY = 5  # OPEN, but only while the symbol is flat


class Status(IntEnum):
    DONE = 0
    MARKET_CLOSED = 1
    INVALID_VOLUME = 2
    INVALID_STOPS = 3
    NO_MONEY = 4
    NO_POSITION = 5


class Reason(IntEnum):
    SIGNAL = 0
    SL = 1
    TP = 2
    STOP_OUT = 3
    END = 4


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


# Bid prices. Where a symbol has no bar, `live` is false and its last close stands.
# `nights` of swap fall due as the bar opens.
BAR = _record(open="i4", high="i4", low="i4", close="i4", spread="i4", nights="i2", live="?")

CONTRACT = _record(
    point="f8",
    point_value="f8",  # of one lot step, in cents of the profit currency
    lot_step="f8",
    min_volume="i8",
    max_volume="i8",
    stops_level="i8",
    slippage="i8",
    commission="f8",  # cents per lot step
    swap_long="f8",
    swap_short="f8",
    conversion="i8",
)

# Stops are levels (`sl`, `tp`) or distances from the fill (`sl_points`, `tp_points`); 0 is none.
INSTRUCTION = _record(
    bar="i4",  # it is carried out as this bar opens
    symbol="i2",
    kind="u1",
    lots="f8",
    risk="f8",  # if not 0, size so that the stop loses this share of equity; `lots` then gives the side
    ticket="i4",
    sl="i4",
    tp="i4",
    sl_points="i4",
    tp_points="i4",
    expires="i4",  # if not 0, the bar at whose open the position is closed
)

POSITION = _record(
    ticket="i8",  # the row of its opening deal
    symbol="i8",
    side="i8",  # +1 long, -1 short
    volume="i8",
    price="i8",
    sl="i8",
    tp="i8",
    expires="i8",
    commission="i8",  # the part of the entry's that no exit has carried off yet
    swap="i8",
    margin="f8",
    lowest="i8",  # of the price at which it would close
    highest="i8",
)

# One symbol's quote and the sum of its positions, so that a quiet bar costs the same however many are open.
EXPOSURE = _record(
    live="?",
    low_first="?",  # the order in which this bar's extremes are visited
    bid="i8",
    spread="i8",
    rate="f8",
    long_volume="i8",
    short_volume="i8",
    cost="i8",  # the sum of side * volume * price
    swap="i8",
    long_margin="f8",
    short_margin="f8",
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

ORDER = _record(bar="i4", symbol="i2", kind="u1", status="u1", lots="f8", ticket="i4", sl="i4", tp="i4")

DEAL = _record(
    bar="i4",
    symbol="i2",
    side="i1",  # of the position
    reason="u1",
    ticket="i4",  # its own row for an entry
    ambiguous="?",
    volume="i8",
    price="i8",
    sl="i4",
    tp="i4",
    value="f8",  # of the volume at this price
    profit="i8",  # from prices alone
    commission="i8",  # paid
    entry_commission="i8",  # an exit's share of what its entry paid
    swap="i8",  # received
    spread="f8",  # paid, as half of the spread on each deal; already in the price
    slippage="f8",
    mfe="f8",
    mae="f8",
)


def new_instructions(count: int, **fields: Any) -> Array:
    instructions = np.zeros(count, INSTRUCTION)
    for name, values in fields.items():
        instructions[name] = values
    return instructions


def in_order(parts: list[Array]) -> Array:
    """Several lists of instructions, each in order of its bars, as one."""
    if len(parts) == 1:
        return parts[0]
    instructions = np.concatenate(parts, dtype=INSTRUCTION)
    return instructions[np.argsort(instructions["bar"], kind="stable")]
