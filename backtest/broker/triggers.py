"""What the price itself sets off: stops, targets and the stop-out, at the open and inside the bar."""

import numpy as np

from backtest.broker.book import Book
from backtest.broker.dealing import close_at_market, close_position
from backtest.broker.market import Market
from backtest.broker.orders import close
from backtest.broker.records import Fills, Reason, Record
from backtest.broker.valuation import (
    closing_price,
    equity,
    is_exposed,
    note_extremes,
    position_profit,
    stop_out_equity,
)
from backtest.jit import inner_kernel


@inner_kernel
def can_trigger(exposure: Record, low: int, high: int, spread: int) -> bool:
    """Whether a bid between `low` and `high` reaches any of the symbol's stops or targets."""
    return (
        low <= exposure.bid_floor
        or high >= exposure.bid_ceiling
        or low + spread <= exposure.ask_floor
        or high + spread >= exposure.ask_ceiling
    )


@inner_kernel
def _reached(position: Record, low: int, high: int) -> tuple[bool, bool]:
    """Whether a closing price between `low` and `high` reaches the stop, and the target."""
    if position.side > 0:
        return low <= position.sl, 0 < position.tp <= high
    return 0 < position.sl <= high, low <= position.tp


@inner_kernel
def trigger_at_open(book: Book, symbol: int) -> None:
    """Close what the market has gapped past, and what has run out of time."""
    exposure = book.exposures[symbol]
    if exposure.expires > book.bar and not can_trigger(exposure, exposure.bid, exposure.bid, exposure.spread):
        return
    slot = 0
    while slot < book.position_count:
        position, count = book.positions[slot], book.position_count
        if position.symbol == symbol:
            price = closing_price(exposure, position.side)
            stopped, taken = _reached(position, price, price)
            if stopped or taken:
                if book.fills == Fills.MT5:
                    price = position.sl if stopped else position.tp
                close_position(book, slot, position.volume, price, Reason.SL if stopped else Reason.TP)
            elif position.expires <= book.bar:
                close(book, slot, float(position.volume))
        slot += book.position_count == count


@inner_kernel
def stop_out(book: Book) -> None:
    """Close the worst position in an open market until the margin level recovers."""
    while book.position_count and equity(book) <= stop_out_equity(book):
        worst, least = -1, np.inf
        for slot in range(book.position_count):
            position = book.positions[slot]
            if book.exposures[position.symbol].live and position_profit(book, position) < least:
                worst, least = slot, position_profit(book, position)
        if worst < 0:
            break
        close_at_market(book, worst, book.positions[worst].volume, Reason.STOP_OUT)
    book.low = min(book.low, equity(book))


@inner_kernel
def walk_bar(market: Market, book: Book) -> None:
    """Move each price from its open through both extremes to its close."""
    for leg in range(3):
        for symbol, exposure in enumerate(book.exposures):
            bar = market.bars[symbol, book.bar]
            if leg == 0:
                exposure.low_first = _low_comes_first(market, book, symbol)
            goal = bar.close if leg == 2 else bar.low if exposure.low_first == (leg == 0) else bar.high
            if exposure.live and is_exposed(exposure):
                _move(book, symbol, bar, np.int64(goal))
            exposure.bid = goal


@inner_kernel
def _low_comes_first(market: Market, book: Book, symbol: int) -> bool:
    if book.fills != Fills.MT5:
        exposure = book.exposures[symbol]
        return (exposure.long_volume >= exposure.short_volume) == (book.fills == Fills.WORST)
    bar, previous = market.bars[symbol, book.bar], market.bars[symbol, max(book.bar - 1, 0)]
    return bar.close > bar.open if bar.close != bar.open else previous.close < previous.open


@inner_kernel
def _move(book: Book, symbol: int, bar: Record, goal: int) -> None:
    """Slide the bid to `goal`, stopping at each level on the way."""
    exposure = book.exposures[symbol]
    while is_exposed(exposure):
        start = exposure.bid
        slot, end, reason, ambiguous = _next_trigger(book, symbol, bar, goal)
        exposure.bid = end
        if equity(book) <= stop_out_equity(book):
            exposure.bid = _stop_out_bid(book, exposure, start, end)
        note_extremes(exposure, exposure.bid, exposure.bid, exposure.spread)
        if slot >= 0 and exposure.bid == end:
            position = book.positions[slot]
            price = closing_price(exposure, position.side)
            close_position(book, slot, position.volume, price, reason).ambiguous = ambiguous
        stop_out(book)
        if slot < 0 and exposure.bid == goal:
            return


@inner_kernel
def _next_trigger(book: Book, symbol: int, bar: Record, goal: int) -> tuple[int, int, Reason, bool]:
    """The first position whose level lies between the bid and `goal`, and the bid at which it is reached."""
    exposure = book.exposures[symbol]
    low, high = min(exposure.bid, goal), max(exposure.bid, goal)
    first, nearest, reason, ambiguous = -1, goal, Reason.SL, False
    if not can_trigger(exposure, low, high, exposure.spread):
        return first, nearest, reason, ambiguous
    for slot in range(book.position_count):
        position = book.positions[slot]
        if position.symbol != symbol:
            continue
        offset = 0 if position.side > 0 else exposure.spread
        stopped, taken = _reached(position, low + offset, high + offset)
        stop_in_bar, target_in_bar = _reached(position, bar.low + offset, bar.high + offset)
        both = stop_in_bar and target_in_bar
        # With hedged positions no one path is worst or best for all, so each is held to its own outcome.
        stopped &= not (both and book.fills == Fills.BEST)
        taken &= not (both and book.fills == Fills.WORST)
        if stopped or taken:
            bid = (position.sl if stopped else position.tp) - offset
            if first < 0 or abs(bid - exposure.bid) < abs(nearest - exposure.bid):
                first, nearest, reason, ambiguous = slot, bid, Reason.SL if stopped else Reason.TP, both
    return first, nearest, reason, ambiguous


@inner_kernel
def _stop_out_bid(book: Book, exposure: Record, safe: int, ruinous: int) -> int:
    """The first point from `safe` towards `ruinous` at which the account is stopped out."""
    threshold = stop_out_equity(book)
    while abs(ruinous - safe) > 1:
        exposure.bid = (safe + ruinous) // 2
        if equity(book) <= threshold:
            ruinous = exposure.bid
        else:
            safe = exposure.bid
    return ruinous
