"""Pass quickly over the bars in which nothing can happen."""

import numpy as np

from backtest.broker.book import BALANCE, EQUITY, EQUITY_LOW, Book
from backtest.broker.records import Record
from backtest.broker.valuation import can_trigger, floating, is_active, is_exposed, least_equity, note_extremes, rate_at
from backtest.jit import Array, lean_kernel

_LONGEST = 512  # bounds the looking ahead that one symbol wastes when another triggers sooner


@lean_kernel
def mark_quiet_bars(book: Book, until: int, opened: bool) -> int:
    """Write the marks of the bars ahead, and return the first that needs attention. Nothing else changes.

    `opened` says that the next bar's swap and rules have been seen to.
    """
    start = book.bar
    until = min(until, start + _LONGEST, book.next_day, book.first + book.marks.shape[1])
    if book.halted and book.position_count + book.pending_count:
        return start
    for symbol, exposure in enumerate(book.exposures):
        if is_active(exposure):
            until = _first_eventful(book.market.bars[symbol], exposure, start, min(until, exposure.expires), opened)
    return start + _mark(book, until - start) if until > start else start


@lean_kernel
def coast(book: Book, until: int) -> None:
    """Move on to `until`, over bars that have just been marked as quiet."""
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            _note_all_extremes(exposure, book.market.bars[symbol, book.bar : until])
        last = book.market.bars[symbol, until - 1]
        exposure.bid, exposure.spread = last.close, last.spread
        exposure.rate = rate_at(book, book.contracts[symbol], until - 1)
    book.bar = until


@lean_kernel
def _first_eventful(bars: Array, exposure: Record, start: int, until: int, opened: bool) -> int:
    for row in range(start, until):
        bar = bars[np.uint64(row)]
        due = (bar.nights != 0) | bar.barred
        if (due | can_trigger(exposure, bar.low, bar.high, bar.spread)) and not (
            opened and row == start and not can_trigger(exposure, bar.low, bar.high, bar.spread)
        ):
            return row
    return until


@lean_kernel
def _note_all_extremes(exposure: Record, bars: Array) -> None:
    for bar in bars:
        note_extremes(exposure, bar.low, bar.high, bar.spread)


@lean_kernel
def _mark(book: Book, count: int) -> int:
    """Mark `count` bars, and count those that come before any stop-out or loss limit."""
    start = book.bar
    span = slice(start - book.first, start - book.first + count)
    balances, closes, lows = book.marks[BALANCE][span], book.marks[EQUITY][span], book.marks[EQUITY_LOW][span]
    balance = book.balance / 100
    if not book.position_count:
        for row in range(count):
            balances[row] = closes[row] = lows[row] = balance
        return count
    for row in range(count):
        balances[row], closes[row], lows[row] = balance, book.balance, book.balance
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            contract, bars = book.contracts[symbol], book.market.bars[symbol][start:]
            net_long = exposure.long_volume >= exposure.short_volume
            for row in range(count):
                bar, rate = bars[row], rate_at(book, contract, start + row)
                closes[row] += floating(contract, exposure, bar.close, bar.spread, rate)
                lows[row] += floating(contract, exposure, bar.low if net_long else bar.high, bar.spread, rate)
    threshold, quiet = least_equity(book), count
    for row in range(count):
        quiet = min(quiet, row if lows[row] <= threshold else count)
        closes[row], lows[row] = np.rint(closes[row]) / 100, np.rint(min(lows[row], closes[row])) / 100
    return quiet
