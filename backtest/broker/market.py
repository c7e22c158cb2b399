"""The market as the broker sees it: every symbol on one clock, in whole points."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.conversion import conversion_rates
from backtest.broker.costs import (
    WIDENING_STEP,
    Spreads,
    after_rollover,
    default_spreads,
    is_financed,
    overshoot_scales,
    swap_nights,
    widens,
)
from backtest.broker.records import CONTRACT, FARTHEST, NEVER, Conversion
from backtest.broker.terms import Terms
from backtest.data.check import PRICES, holds_ticks
from backtest.data.clock import DAY, MINUTE, bar_length, closings_of, distinct, micros
from backtest.data.instruments import Instrument
from backtest.data.symbols import currency_of
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel, lean_kernel, wide
from backtest.settings import for_symbol

# Bid prices. EVENTS adds up these, with NIGHT for each night of swap that falls due as the bar opens.
# A symbol is CLOSED wherever it has no bar, and also ASLEEP once it has had none for a while.
# Orders WAIT for the spread to come back. SPREAD is a bar's least, and a WIDENED bar has others too.
# Other symbols' bars may open inside a bar, so that it covers several rows. It is UNDERWAY in all but its first,
# and UNFINISHED in all but its last, which alone holds more than its open. Nobody thus learns its end early.
# Of the bars that end in one row, each has a TURN for every earlier time at which another closes.
OPEN, HIGH, LOW, CLOSE, SPREAD, EVENTS = range(6)
CLOSED, ASLEEP, WAIT, UNDERWAY, UNFINISHED, BARRED, WIDENED, TURN = (1 << bit for bit in range(8))
_TURNS = 256
NIGHT = _TURNS * TURN
AT_OPEN, AT_LOW = range(2)
_STILL_QUOTED = 15 * MINUTE
_NIGHTS_A_YEAR = 360  # as MetaTrader counts interest
_COARSE = 100  # points; rounding a smaller price would change it by over half a percent


class Market(NamedTuple):
    time: Array  # the fill clock: [bars], when each opens
    bars: Array  # [symbols, 6, bars]; each field has a row of its own, so that loops over it are vectorised
    contracts: Array  # [symbols] of CONTRACT
    rates: Array  # [conversions, bars], from a profit currency to the account's, known as each bar opens
    openings: Array  # symbol after symbol: the bar at which each decision bar opens, and then the end
    day_starts: Array  # the bars that open a day of the daily loss limit, and then NEVER
    widening: (
        Array  # [symbols, 2, bars]: the spread AT_OPEN and AT_LOW of WIDENED bars, as multiples of SPREAD
    )


class Bar(NamedTuple):
    open: int
    high: int
    low: int
    close: int
    spread: int
    nights: int
    live: bool  # a bar opens here. Where a symbol has no bar, its last close stands.
    underway: bool
    moves: bool  # the range of a bar is here
    turn: int
    awake: bool  # the broker could still close a position at that price
    barred: bool  # the rules want the symbol flat
    widened: bool


@lean_kernel
def bar_at(bars: Array, symbol: int, row: int) -> Bar:
    own = bars[np.uint64(symbol), :, np.uint64(row)]
    prices = wide(own[OPEN]), wide(own[HIGH]), wide(own[LOW]), wide(own[CLOSE])
    events = own[EVENTS]
    rest = (
        wide(own[SPREAD]),
        events // NIGHT,
        events & CLOSED == 0,
        events & UNDERWAY != 0,
        holds_range(events),
        events // TURN % _TURNS,
        events & ASLEEP == 0,
        events & BARRED != 0,
        events & WIDENED != 0,
    )
    return Bar(*(prices + rest))


@lean_kernel
def holds_range(events: int) -> bool:
    return events & (CLOSED | UNDERWAY | UNFINISHED) in (0, CLOSED | UNDERWAY)


@lean_kernel
def opening_row(bars: Array, symbol: int, row: int) -> int:
    """Of the bar that is underway in `row`, if one is."""
    while bars[symbol, EVENTS, row] & UNDERWAY:
        row -= 1
    return row


@kernel
def opening_rows(bars: Array, symbols: Array, rows: Array) -> Array:
    openings = np.empty(len(rows), np.int64)
    for place in range(len(rows)):
        openings[place] = opening_row(bars, wide(symbols[place]), wide(rows[place]))
    return openings


@lean_kernel
def widened_spread(market: Market, symbol: int, row: int, where: int) -> int:
    return round(market.bars[symbol, SPREAD, row] * market.widening[symbol, where, row])


@lean_kernel
def after_waiting(market: Market, symbol: int, row: int) -> int:
    """The first bar from `row` in which the symbol trades and orders need not wait."""
    events = market.bars[symbol, EVENTS]
    while row < len(events) and events[row] & (CLOSED | WAIT):
        row += 1
    return row


class Listing(NamedTuple):
    """A symbol that a strategy trades."""

    owner: int
    symbol: str
    start: int  # the time from which it does
    decisions: Array  # when the bars that it decides on open


def build_market(bars: Mapping[str, pd.DataFrame], listings: Sequence[Listing], terms: Terms) -> Market:
    """With a contract for each listing."""
    traded = [
        bars[one.symbol].iloc[micros(bars[one.symbol].index).searchsorted(one.start) :] for one in listings
    ]
    clocks = [micros(frame.index) for frame in traded]
    time = clocks[0] if len(clocks) == 1 else frozen(distinct(*clocks), np.int64)
    quotes, contracts = (
        np.empty((len(traded), EVENTS + 1, len(time)), np.int32),
        np.zeros(len(traded), CONTRACT),
    )
    coarse = any(bar_length(clock) > WIDENING_STEP for clock in clocks)
    widening = np.zeros((len(traded), 2, len(time) * coarse), np.float32)
    covers = _covers(time, clocks, [bars[one.symbol] for one in listings])
    rates: dict[object, Array] = {}
    openings = np.empty(sum(len(one.decisions) + 1 for one in listings), np.int32)
    first_opening, currency = 0, currency_of(terms.account.currency)
    for number, ((owner, symbol, _, decisions), frame) in enumerate(zip(listings, traded, strict=True)):
        instrument, clock = terms.priced(symbol), clocks[number]
        _lay_bars(quotes[number], widening[number], time, symbol, frame, terms, covers[number])
        if instrument.currency == currency or instrument.base == currency:
            conversion = int(Conversion.NONE if instrument.currency == currency else Conversion.OWN_PRICE)
        else:
            # A bar's rate stands until the symbol's next bar opens, as it does when it is traded alone.
            has_every_row = len(clock) == len(time)
            key, times = (
                (instrument.currency, time) if has_every_row else (number, _held(time, quotes[number]))
            )
            rates[key] = conversion_rates(symbol, terms, bars, times, clock)
            conversion = list(rates).index(key)
        last_opening = first_opening + len(decisions)
        _find_openings(openings[first_opening : last_opening + 1], time, clock, decisions)
        widest = for_symbol(terms.rules.max_spread, symbol)
        ticks = holds_ticks(frame)
        contracts[number] = _contract(
            instrument,
            owner=owner,
            **terms.margining(symbol)._asdict(),
            last_bar=_last_bar(quotes[number, EVENTS]),
            slippage=instrument.slippage or 0,
            overshoots=instrument.slippage is None and not ticks,
            waits=terms.rules.wait_out_rollover,
            conversion=conversion,
            max_spread=NEVER if widest is None else widest,
            ticks=ticks,
            staggered=covers[number] is not None,
            first_opening=first_opening,
            last_opening=last_opening,
            **overshoot_scales(bar_length(clock)),
        )
        first_opening = last_opening + 1
    table = np.array(list(rates.values())).reshape(len(rates), len(time))
    day_starts = np.append(terms.rules.day_starts(time), NEVER)
    return Market(time, quotes, contracts, table, openings, day_starts, widening)


def refuse_endless_wait(bars: Mapping[str, pd.DataFrame], terms: Terms) -> None:
    """It takes all of a symbol's bars, since the few of a short period may lie days apart whatever their length."""
    if not terms.rules.wait_out_rollover:
        return
    for symbol, frame in bars.items():
        clock = micros(frame.index)
        if widens(terms.instruments[symbol]) and bar_length(clock) >= DAY and after_rollover(clock).any():
            raise InputError(
                f"rules.wait_out_rollover: {symbol}'s daily bars all open at the rollover, so an order has no "
                "later price to wait for. Give finer bars, and set `data.timeframe: D1`."
            )


class _Cover(NamedTuple):
    """For each of a symbol's bars, the last row of the clock that it covers, and its turn there."""

    lasts: Array
    turns: Array


def _covers(time: Array, clocks: list[Array], frames: list[pd.DataFrame]) -> Sequence[_Cover | None]:
    """None for all, if every bar has one row and those of a row close together. `frames` have the warm-up too."""
    if len(clocks) == 1:
        return [None]
    lengths = [1 if holds_ticks(frame) else bar_length(micros(frame.index)) for frame in frames]
    if len(set(lengths)) == 1 and (
        all(len(one) == len(time) for one in clocks) or np.diff(time).min() >= lengths[0]
    ):
        return [None] * len(clocks)
    closings = [closings_of(clock, length) for clock, length in zip(clocks, lengths, strict=True)]
    moments, covers, is_staggered = distinct(*closings), [], False
    over = moments.searchsorted(time, "right")
    for clock, own in zip(clocks, closings, strict=True):
        lasts = time.searchsorted(own) - 1
        turns = np.minimum(moments.searchsorted(own) - over[lasts], _TURNS - 1)
        covers.append(_Cover(lasts, turns))
        is_staggered |= bool(turns.any() or (time[lasts] > clock).any())
    return covers if is_staggered else [None] * len(clocks)


def _held(time: Array, bars: Array) -> Array:
    """The clock, standing still until the next of `bars` opens."""
    return time[np.maximum.accumulate(np.arange(len(time)) * (bars[EVENTS] & CLOSED == 0))]


def _last_bar(events: Array) -> int:
    is_over = events[-1] & (ASLEEP | UNDERWAY) == ASLEEP
    return int(np.flatnonzero(events & (CLOSED | UNDERWAY) != CLOSED)[-1]) if is_over else NEVER


def openings_of(market: Market, symbol: int) -> Array:
    contract = market.contracts[symbol]
    return market.openings[contract["first_opening"] : contract["last_opening"] + 1]


def live_bars(market: Market, symbol: int) -> Array:
    """The rows of the clock at which the symbol's own bars open."""
    return np.flatnonzero(market.bars[symbol, EVENTS] & CLOSED == 0)


def whole_bars(market: Market, symbol: int) -> Array:
    """For each of its `live_bars`, the row that has the whole range."""
    events = market.bars[symbol, EVENTS]
    return np.flatnonzero((events & (CLOSED | UNDERWAY) != CLOSED) & (events & UNFINISHED == 0))


def rates_at(market: Market, symbol: int, rows: Array) -> Array:
    """From the symbol's profit currency to the account's."""
    contract = market.contracts[symbol]
    if contract["conversion"] == Conversion.OWN_PRICE:
        return 1 / (market.bars[symbol, CLOSE, rows] * contract["point"])
    return market.rates[contract["conversion"], rows] if contract["conversion"] >= 0 else np.ones(len(rows))


def opening_spreads(market: Market, symbol: int, rows: Array) -> Array:
    """In points, what an order pays as each of `rows` opens."""
    bars = market.bars[symbol]
    spreads, widened = bars[SPREAD, rows], bars[EVENTS, rows] & WIDENED != 0
    spreads[widened] = np.rint(spreads[widened] * market.widening[symbol, AT_OPEN, rows[widened]])
    return spreads


def round_trip(market: Market, symbol: int, rows: Array) -> Array:
    """The move in price that pays for the spread, and for slippage and commission on both sides."""
    contract, bars = market.contracts[symbol], market.bars[symbol]
    commission = contract["commission"] / (contract["point_value"] * rates_at(market, symbol, rows))
    commission += contract["commission_share"] * bars[CLOSE, rows]
    points = opening_spreads(market, symbol, rows) + 2 * (contract["slippage"] + commission)
    return points * contract["point"]


def _contract(instrument: Instrument, **fields: float) -> tuple[float, ...]:
    fields |= {
        "point_value": round(100 * instrument.point * instrument.contract * instrument.lot_step, 14),
        "min_volume": max(1, round(instrument.min_lots / instrument.lot_step)),
        "max_volume": round(instrument.max_lots / instrument.lot_step),
        "commission": 100 * instrument.commission * instrument.lot_step,
        "commission_share": instrument.commission_percent / 100,
        "tick": instrument.tick_points,
        "swap_long_share": instrument.swap_long_percent / 100 / _NIGHTS_A_YEAR,
        "swap_short_share": instrument.swap_short_percent / 100 / _NIGHTS_A_YEAR,
        "interest_share": instrument.interest_percent / 100 / _NIGHTS_A_YEAR,
    }
    return tuple(
        fields[name] if name in fields else getattr(instrument, name) for name in CONTRACT.names or ()
    )


def _lay_bars(
    quotes: Array,
    widening: Array,
    time: Array,
    symbol: str,
    frame: pd.DataFrame,
    terms: Terms,
    cover: _Cover | None,
) -> None:
    instrument, clock = terms.priced(symbol), micros(frame.index)
    own = quotes if len(clock) == len(time) else np.empty((len(quotes), len(clock)), np.int32)
    for row, name in enumerate(PRICES):
        if not _quantise(own[row], frozen(frame[name].to_numpy(), np.float64), instrument.point):
            raise InputError(
                f"{symbol}: prices from {frame['low'].min():g} to {frame['high'].max():g} do not fit the instrument's "
                f"point of {instrument.point:g}. If these are the right bars, set `instruments.{symbol}.point`."
            )
    if instrument.slippage and instrument.slippage >= (highest := own[HIGH].max()):
        raise InputError(
            f"{symbol}: a slippage of {instrument.slippage:,} points is its whole price. "
            f"It should be under {highest:,}, and may be given for each symbol."
        )
    own[EVENTS] = BARRED * terms.rules.barred(clock) if terms.rules.flat else 0
    if "spread" in terms.costs.given_for(symbol):
        own[SPREAD] = instrument.spread
    else:
        spreads = default_spreads(frame, instrument)
        own[SPREAD] = spreads.least
        if spreads.widest is not spreads.least:
            widening[:, time.searchsorted(clock)] = _widen(own, spreads)
    if terms.rules.wait_out_rollover and widens(instrument):
        own[EVENTS, after_rollover(clock)] |= WAIT
    if own is not quotes:
        _spread_over(quotes, time, own, clock, max(_STILL_QUOTED, bar_length(clock)))
    if cover:
        _stretch(quotes, widening, time.searchsorted(clock), *cover)
    if is_financed(instrument):
        rows, nights = swap_nights(clock if cover else time, instrument)
        if cover:  # not inside a bar, where the position may already have been closed
            rows = time.searchsorted(clock[rows])
        np.add.at(quotes[EVENTS], rows, (NIGHT * nights).astype(np.int32))


def _widen(bars: Array, spreads: Spreads) -> Array:
    """Mark the bars inside which the spread changes, and return their rows of `Market.widening`."""
    widened = spreads.widest > spreads.least
    bars[EVENTS, widened] |= WIDENED
    bars[SPREAD] = np.maximum(bars[SPREAD], widened)  # a multiple of nothing would be nothing
    # A low that is this near the price at the rollover may be the dip, in which the ask did not fall.
    near = np.where(spreads.opening > spreads.least, bars[OPEN], bars[CLOSE])
    at_low = np.where(near - bars[LOW] <= spreads.widest - spreads.least, spreads.widest, spreads.least)
    return np.array([spreads.opening, at_low]) / np.maximum(bars[SPREAD], 1)


@kernel
def _quantise(points: Array, prices: Array, point: float) -> bool:
    """False if a price is too small for its point, or too large to hold."""
    scale, fits = 1 / point, True
    for row in range(len(points)):
        exact = prices[row] * scale
        points[row] = np.int32(np.rint(exact))
        fits &= (exact < FARTHEST) & (
            (exact >= _COARSE) | ((exact > 0.5) & (abs(exact - np.rint(exact)) < 1e-3))
        )
    return fits


@kernel
def _spread_over(bars: Array, clock: Array, own: Array, times: Array, quoted_for: int) -> None:
    """Lay a symbol's `own` bars, which open at `times`, on a clock that has more."""
    row = -1
    for slot in range(len(clock)):
        live = row + 1 < len(times) and times[row + 1] == clock[slot]
        row += live
        for field in range(SPREAD):
            bars[field, slot] = own[field, row] if live else own[CLOSE, row] if row >= 0 else own[OPEN, 0]
        bars[SPREAD, slot], bars[EVENTS, slot] = (
            own[SPREAD, max(row, 0)],
            own[EVENTS, row]
            if live
            else CLOSED + ASLEEP * (row < 0 or clock[slot] - times[row] >= quoted_for),
        )


@kernel
def _stretch(bars: Array, widening: Array, firsts: Array, lasts: Array, turns: Array) -> None:
    """Move the range of each bar from its first row to its last. Until then, its opening quote stands."""
    for number, first in enumerate(firsts):
        last = lasts[number]
        for row in range(last, first - 1, -1):
            for field in range(SPREAD):
                bars[field, row] = bars[field if row == last else OPEN, first]
            events = bars[EVENTS, first] + (turns[number] * TURN if row == last else UNFINISHED)
            bars[EVENTS, row] = events + (CLOSED + ASLEEP + UNDERWAY) * (row > first)
            if events & WIDENED:
                for where in (AT_OPEN, AT_LOW):
                    widening[where, row] = widening[where, first]


@kernel
def _find_openings(openings: Array, clock: Array, times: Array, decisions: Array) -> None:
    """Where on the clock a symbol, whose bars open at `times`, first trades in each decision bar."""
    openings[-1] = len(clock)
    if len(decisions) == len(clock):
        for number in range(len(decisions)):
            openings[number] = number
        return
    row = slot = 0
    for number, opening in enumerate(decisions):
        while times[row] < opening:
            row += 1
        while clock[slot] < times[row]:
            slot += 1
        openings[number] = slot
