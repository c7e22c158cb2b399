"""Pass quickly over the bars in which nothing can happen."""

import numpy as np

from backtest.broker.book import BALANCE, EQUITY, EQUITY_LOW, Book
from backtest.broker.limits import TRAILING, is_cashing_in, target_level
from backtest.broker.margin import least_equity
from backtest.broker.market import BARRED, CLOSE, EVENTS, HIGH, LOW, SPREAD, bar_at
from backtest.broker.records import NEVER, Record
from backtest.broker.valuation import (
    can_trigger,
    floating,
    holding,
    is_active,
    is_exposed,
    note_extremes,
    rate_at,
)
from backtest.jit import Array, lean_kernel, narrow, wide

_LONGEST = 512  # bounds the looking ahead that one symbol wastes when another triggers sooner
_BLOCK = 32  # loops run over whole blocks, since their ragged ends would cost more than the rest


@lean_kernel
def mark_quiet_bars(book: Book, until: int, opened: bool) -> int:
    """Write the marks of the bars ahead, and return the first that needs attention. Nothing else changes.

    `opened` says that the next bar's swap and rules have been seen to.
    """
    start = book.bar
    if is_cashing_in(book):
        return start
    until = min(until, start + _LONGEST, book.next_day, book.last, book.first + book.marks.shape[1])
    for symbol, exposure in enumerate(book.exposures):
        if exposure.owed or (opened and exposure.turn and is_active(exposure)):
            return start
        if is_active(exposure):
            until = min(until, exposure.expires, book.contracts[symbol].last_bar)
            until = _first_eventful(book.market.bars[symbol], exposure, start, until, opened)
    count = _mark(book, until - start) if until > start else 0
    if book.amounts[TRAILING] < np.inf or target_level(book) < np.inf:
        count = _before_new_heights(book, count)
    return start + count


@lean_kernel
def _before_new_heights(book: Book, count: int) -> int:
    """Of `count` marked bars, those before the profit target or a peak that lifts the trailing loss limit."""
    closes, target = book.marks[EQUITY][book.bar - book.first :], (target_level(book) - 1) / 100
    for row in range(count):
        if closes[row] >= target:
            count = row
            break
    if book.amounts[TRAILING] == np.inf or not book.position_count:
        return count
    for bar in range(book.bar, book.bar + count):
        best = float(book.balance)
        for symbol, exposure in enumerate(book.exposures):
            if is_exposed(exposure):
                contract, quote = book.contracts[symbol], bar_at(book.market.bars, symbol, bar)
                held = holding(contract, exposure)
                bid = quote.high if held[0] >= 0 else quote.low
                best += floating(held, bid, quote.spread, rate_at(book, contract, bar))
        if best - book.amounts[TRAILING] > book.levels[TRAILING]:
            return bar - book.bar
    return count


@lean_kernel
def skip_quiet_bars(book: Book, until: int) -> None:
    """Move on to `until`, over bars that have just been marked as quiet."""
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            _note_all_extremes(exposure, book.market.bars[symbol], book.bar, until)
        last = bar_at(book.market.bars, symbol, until - 1)
        exposure.bid, exposure.spread = last.close, last.spread
        exposure.rate = rate_at(book, book.contracts[symbol], until - 1)
    book.bar = until


@lean_kernel
def _first_eventful(bars: Array, exposure: Record, start: int, until: int, opened: bool) -> int:
    """Bars are searched a block at a time, because a loop that can stop early is not vectorised."""
    for block in range(start, until, _BLOCK):
        lows, highs, spreads, events = (
            bars[LOW][block:],
            bars[HIGH][block:],
            bars[SPREAD][block:],
            bars[EVENTS][block:],
        )
        first, seen_to = narrow(_BLOCK), narrow(start - block if opened else -1)
        for row in range(min(_BLOCK, len(lows))):
            due = (events[row] >= narrow(BARRED)) & (narrow(row) != seen_to)
            eventful = due | can_trigger(exposure, lows[row], highs[row], spreads[row])
            first = min(first, narrow(row if eventful else _BLOCK))
        if first < _BLOCK:
            return min(block + first, until)
    return until


@lean_kernel
def _note_all_extremes(exposure: Record, bars: Array, start: int, until: int) -> None:
    lows, highs, spreads = bars[LOW][start:], bars[HIGH][start:], bars[SPREAD][start:]
    bid_low = ask_low = narrow(NEVER)
    bid_high = ask_high = narrow(0)
    for row in range(min(_in_blocks(until - start), len(lows))):
        low, high, spread, inside = lows[row], highs[row], spreads[row], row < until - start
        bid_low = min(bid_low, low if inside else narrow(NEVER))
        bid_high = max(bid_high, high if inside else narrow(0))
        ask_low = min(ask_low, narrow(low + spread if inside else NEVER))
        ask_high = max(ask_high, narrow(high + spread if inside else 0))
    note_extremes(exposure, wide(bid_low), wide(bid_high), wide(ask_low), wide(ask_high))


@lean_kernel
def _mark(book: Book, count: int) -> int:
    """Mark `count` bars, and count those that come before any stop-out or loss limit."""
    # The surplus of the last block is marked again later.
    span = slice(book.bar - book.first, min(book.bar + _in_blocks(count), book.last) - book.first)
    closes, lows = book.marks[EQUITY][span], book.marks[EQUITY_LOW][span]
    balances, balance = book.marks[BALANCE][span], book.balance / 100
    base = float(book.balance) if book.position_count else balance
    for row in range(len(closes)):
        balances[row], closes[row], lows[row] = balance, base, base
    if not book.position_count:  # live, a server's stop-loss may just have left the balance below a limit
        return count if book.balance > book.floor else 0
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            _add_floating(book, symbol, closes, lows)
    threshold, quiet = least_equity(book, book.bar + count), count
    for row in range(len(closes)):  # three passes, because one that touches so many arrays is not vectorised
        close, low = closes[row], lows[row]
        quiet = min(quiet, row if low <= threshold else count)
        closes[row], lows[row] = np.rint(close) / 100, np.rint(low if low < close else close) / 100
    return quiet


@lean_kernel
def _in_blocks(count: int) -> int:
    return (count + _BLOCK - 1) & -_BLOCK


@lean_kernel
def _add_floating(book: Book, symbol: int, closes: Array, lows: Array) -> None:
    contract, bars, start = book.contracts[symbol], book.market.bars[symbol], book.bar
    held, converted = holding(contract, book.exposures[symbol]), contract.conversion >= 0
    bids, worst, spreads = (
        bars[CLOSE][start:],
        bars[LOW if held[0] >= 0 else HIGH][start:],
        bars[SPREAD][start:],
    )
    rates = (
        book.market.rates[contract.conversion][start:] if converted else book.marks[BALANCE]
    )  # or any array
    for row in range(len(closes)):
        rate = rates[row] if converted else 1.0
        closes[row] += floating(held, bids[row], spreads[row], rate)
        lows[row] += floating(held, worst[row], spreads[row], rate)
