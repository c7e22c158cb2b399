"""The one loop behind every way of running."""

import numpy as np

from backtest.broker.book import BALANCE, EQUITY, EQUITY_LOW, Book
from backtest.broker.dealing import charge_swap, close_at_market
from backtest.broker.market import Market
from backtest.broker.orders import execute
from backtest.broker.records import Reason
from backtest.broker.triggers import can_trigger, stop_out, trigger_at_open, walk_bar
from backtest.broker.valuation import equity, floating, is_exposed, note_extremes, rate_at, stop_out_equity
from backtest.jit import Array, inner_kernel, kernel

_LONGEST_COAST = 1024  # bounds the looking ahead that one symbol wastes when another triggers sooner


@kernel
def advance(market: Market, book: Book, instructions: Array, until: int) -> None:
    """Trade every bar before `until`, carrying out `instructions`, which are in order of their bars."""
    until = min(until, book.first + book.marks.shape[1])
    done = 0
    while book.bar < until:
        due = min(instructions[done].bar, until) if done < len(instructions) else until
        if due > book.bar and _coast(market, book, min(due, book.bar + _LONGEST_COAST)):
            continue
        _open_bar(market, book)
        while done < len(instructions) and instructions[done].bar <= book.bar:
            execute(book, instructions[done])
            done += 1
        stop_out(book)
        walk_bar(market, book)
        _mark(book)
        book.bar += 1


@kernel
def close_out(book: Book) -> None:
    """Close what is still open at the last price."""
    if book.position_count:
        book.bar -= 1
        book.low = 100 * book.marks[EQUITY_LOW, book.bar - book.first]
        while book.position_count:
            close_at_market(book, 0, book.positions[0].volume, Reason.END)
        _mark(book)
        book.bar += 1


@inner_kernel
def _open_bar(market: Market, book: Book) -> None:
    book.low = np.inf
    for symbol, exposure in enumerate(book.exposures):
        bar = market.bars[symbol, book.bar]
        if bar.nights and is_exposed(exposure):
            charge_swap(book, symbol, bar.nights)
        exposure.live, exposure.bid, exposure.spread = bar.live, bar.open, bar.spread
        exposure.rate = rate_at(market, book.contracts[symbol], book.bar)
        if bar.live and is_exposed(exposure):
            note_extremes(exposure, exposure.bid, exposure.bid, exposure.spread)
            trigger_at_open(book, symbol)
    stop_out(book)


@inner_kernel
def _mark(book: Book) -> None:
    row, closing = book.bar - book.first, equity(book)
    book.marks[BALANCE, row] = book.balance / 100
    book.marks[EQUITY, row] = np.rint(closing) / 100
    book.marks[EQUITY_LOW, row] = np.rint(min(book.low, closing)) / 100


@inner_kernel
def _coast(market: Market, book: Book, until: int) -> bool:
    """Pass over the bars before `until` in which nothing can happen. False if the very next is not one."""
    start = book.bar
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            until = _first_eventful(market.bars[symbol], exposure, start, min(until, exposure.expires))
    until = start + _mark_quiet_bars(market, book, until)
    if until == start:
        return False
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            for bar in market.bars[symbol, start:until]:
                note_extremes(exposure, bar.low, bar.high, bar.spread)
        last = market.bars[symbol, until - 1]
        exposure.bid, exposure.spread = last.close, last.spread
        exposure.rate = rate_at(market, book.contracts[symbol], until - 1)
    book.bar = until
    return True


@inner_kernel
def _first_eventful(bars: Array, exposure: Array, start: int, until: int) -> int:
    for row in range(start, until):
        bar = bars[row]
        if bar.nights or can_trigger(exposure, bar.low, bar.high, bar.spread):
            return row
    return max(start, until)


@inner_kernel
def _mark_quiet_bars(market: Market, book: Book, until: int) -> int:
    """Mark the bars up to `until`, and count those that come before any stop-out."""
    start, count = book.bar, until - book.bar
    span = slice(start - book.first, until - book.first)
    balances, closes, lows = book.marks[BALANCE][span], book.marks[EQUITY][span], book.marks[EQUITY_LOW][span]
    balance = float(book.balance)
    for row in range(count):
        balances[row], closes[row], lows[row] = balance / 100, balance, balance
    for symbol, exposure in enumerate(book.exposures):
        if is_exposed(exposure):
            contract, bars = book.contracts[symbol], market.bars[symbol]
            net_long = exposure.long_volume >= exposure.short_volume
            for row in range(count):
                bar, rate = bars[start + row], rate_at(market, contract, start + row)
                closes[row] += floating(contract, exposure, bar.close, bar.spread, rate)
                lows[row] += floating(contract, exposure, bar.low if net_long else bar.high, bar.spread, rate)
    threshold = stop_out_equity(book) if book.position_count else -np.inf
    for row in range(count):
        if lows[row] <= threshold:
            return row
        closes[row], lows[row] = np.rint(closes[row]) / 100, np.rint(min(lows[row], closes[row])) / 100
    return count
