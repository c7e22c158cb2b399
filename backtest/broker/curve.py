"""Trade to the end, keeping what the figures need of the equity curve."""

from typing import NamedTuple

import numpy as np

from backtest.broker.advance import advance, close_out
from backtest.broker.book import EQUITY, EQUITY_LOW, Book, reserve
from backtest.broker.records import Kind
from backtest.jit import Array, inner_kernel, kernel

_BLOCK = 256


class Curve(NamedTuple):
    daily: Array  # the deposit, and then the equity at the end of each trading day that has bars
    max_drawdown: float  # from a peak of closing equity to the worst inside a later bar


@kernel
def finish(
    book: Book, instructions: Array, day_ends: Array, deposit: float, report_late: bool
) -> tuple[Array, float]:
    """`day_ends` are the bars that follow each day's last. Marks shorter than the book's life are used over."""
    daily, days, done = np.full(len(day_ends) + 2, deposit), 1, 0
    peak, least = deposit, 1.0
    entries = int(np.count_nonzero(instructions["kind"] == Kind.ENTRY.value))  # most find a position open
    reserve(book, len(instructions) - entries + min(entries, 100_000) + 64)  # an order and a deal for each
    while True:
        done += advance(book, instructions[done:], book.last)
        if book.bar == book.last:
            close_out(book, instructions[done:] if report_late else instructions[:0])
        closes, lows = book.marks[EQUITY][: book.bar - book.first], book.marks[EQUITY_LOW]
        peak, least = _fall(closes, lows, peak, least)
        for end in day_ends:
            if book.first < end <= book.bar and end < book.last:
                daily[days], days = closes[end - 1 - book.first], days + 1
        if book.bar == book.last:
            daily[days] = closes[-1]
            return daily[: days + 1], min(1 - least, 1.0)
        book.first = book.bar


@inner_kernel
def _fall(equity: Array, lows: Array, peak: float, least: float) -> tuple[float, float]:
    """The peak, and the least share of its peak that equity has been, after these bars too."""
    for start in range(0, len(equity), _BLOCK):
        closes, worst = equity[start : start + _BLOCK], lows[start : start + _BLOCK]
        # Positive floats are ordered as their bits are, and only extremes of integers are vectorised.
        close_bits, worst_bits = closes.view(np.int64), worst.view(np.int64)
        top = bottom = np.float64(peak).view(np.int64)
        for row in range(len(closes)):
            top, bottom = max(top, close_bits[row]), min(bottom, worst_bits[row])
        highest, lowest = np.int64(top).view(np.float64), np.int64(bottom).view(np.float64)
        if highest == peak:
            least = min(least, lowest / peak)
        elif lowest < least * highest:  # only here does the order within the block matter
            for row in range(len(closes)):
                least = min(least, worst[row] / peak)
                peak = max(peak, closes[row])
        peak = highest
    return peak, least
