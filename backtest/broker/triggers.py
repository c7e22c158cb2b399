"""What the price itself sets off, at the open and inside the bar."""

from backtest.broker.book import Book
from backtest.broker.dealing import close_position
from backtest.broker.limits import TRAILING, enforce_limits
from backtest.broker.managing import manage, move_stop
from backtest.broker.margin import least_equity
from backtest.broker.market import AT_LOW, bar_at, widened_spread
from backtest.broker.orders import close, set_off, withdraw
from backtest.broker.overshoot import overshoot
from backtest.broker.records import NEVER, Fills, Reason, Record, Status
from backtest.broker.valuation import (
    can_trigger,
    closing_price,
    equity,
    is_active,
    is_exposed,
    next_target,
    note_quote,
    pending_level,
    sum_exposure,
)
from backtest.jit import lean_kernel, wide

_NOTHING, _STOP, _TARGET, _PENDING = range(4)


@lean_kernel
def expire_orders(book: Book, symbol: int) -> None:
    for slot in range(book.pending_count - 1, -1, -1):
        if book.pending[slot].symbol == symbol and 0 < book.pending[slot].expires <= book.bar:
            withdraw(book, slot, Status.EXPIRED)


@lean_kernel
def expire_positions(book: Book, symbol: int) -> None:
    slot = 0
    while slot < book.position_count:
        position = book.positions[slot]
        if position.symbol == symbol and position.expires <= book.bar:
            close(book, slot, float(position.volume))
        else:
            slot += 1


@lean_kernel
def trigger_at_open(book: Book, symbol: int) -> None:
    """Fill what the market has gapped past: at the open, or under `mt5` at its own price."""
    exposure = book.exposures[symbol]
    at_level = book.fills == Fills.MT5 and not book.contracts[symbol].ticks
    while True:
        event, slot, _, level = _next_trigger(book, symbol, exposure.bid, True)
        if event == _NOTHING:
            return
        _fire(book, event, slot, level if at_level else exposure.bid, wide(0), wide(0))


@lean_kernel
def walk_bar(book: Book) -> None:
    """Walk the bars that end in this slot, in the order in which they close."""
    last = 0
    for exposure in book.exposures:
        last = max(last, exposure.turn)
    for turn in range(last + 1):
        _wake(book, turn)
        _walk(book, turn)


@lean_kernel
def _wake(book: Book, turn: int) -> None:
    """While other prices move, a bar's open or close is no price at which the broker could close a position.

    Nor is its open for a limit that was reached since, so such a position waits for the next bar.
    """
    for exposure in book.exposures:
        if exposure.live or exposure.underway:
            exposure.awake = exposure.moves and exposure.turn == turn
            if exposure.awake and (exposure.underway or turn > 0) and is_active(exposure):
                exposure.awake = not (exposure.owed or _is_ruined(book))


@lean_kernel
def _is_ruined(book: Book) -> bool:
    return equity(book) <= least_equity(book, book.bar)


@lean_kernel
def _walk(book: Book, turn: int) -> None:
    """Move each price from its open through both extremes to its close.

    A peak that lifts the trailing loss limit may have come first, so at worst the first extreme is visited again.
    """
    floor = book.levels[TRAILING]
    for leg in range(4):
        if leg == 2 and not (book.levels[TRAILING] > floor and book.fills == Fills.WORST):
            continue
        for symbol, exposure in enumerate(book.exposures):
            if exposure.turn != turn:
                continue
            bar = bar_at(book.market.bars, symbol, book.bar)
            if leg == 0:
                exposure.low_first = _low_comes_first(book, symbol)
                if bar.widened:
                    ask = bar.low + widened_spread(book.market, symbol, book.bar, wide(AT_LOW))
                    exposure.least_ask = min(ask, bar.open + exposure.spread, bar.close + bar.spread)
                    exposure.spread = bar.spread
            goal = bar.close if leg == 3 else bar.low if exposure.low_first == (leg != 1) else bar.high
            if leg == 2 and goal == bar.open:
                continue
            if exposure.moves and is_active(exposure):
                _move(book, symbol, wide(goal))
                if leg == 1:
                    _settle_changed(book, symbol)
            exposure.bid = goal
            if leg == 3 and exposure.trailing and exposure.moves:
                _trail_stops(book, symbol)


@lean_kernel
def _low_comes_first(book: Book, symbol: int) -> bool:
    exposure = book.exposures[symbol]
    first = _first_of_a_group(book, symbol) if exposure.pending_count else -1
    if book.fills != Fills.MT5:
        if first >= 0:
            return not pending_level(book.pending[first])[1]
        lean = exposure.long_volume - exposure.short_volume or -exposure.pending_lean
        return (lean >= 0) == (book.fills == Fills.WORST)
    bar = bar_at(book.market.bars, symbol, book.bar)
    if bar.close != bar.open or not exposure.moves:
        return bar.close > bar.open
    for row in range(book.bar - 1, -1, -1):
        previous = bar_at(book.market.bars, symbol, row)
        if previous.moves:
            return previous.close < previous.open
    return False


@lean_kernel
def _first_of_a_group(book: Book, symbol: int) -> int:
    """Of the grouped orders that this bar reaches, the slot of the worst or the best by its close; or -1."""
    bar, sign = bar_at(book.market.bars, symbol, book.bar), (1 if book.fills == Fills.WORST else -1)
    first, least, above, below = -1, NEVER, False, False
    for slot in range(book.pending_count):
        order = book.pending[slot]
        price, rising = pending_level(order)
        level = price - (bar.spread if order.lots > 0 else 0)
        if order.group > 0 and order.symbol == symbol and bar.low <= level <= bar.high:
            above, below = above or rising, below or not rising
            gain = sign * (bar.close - price if order.lots > 0 else price - bar.close - bar.spread)
            if gain < least:
                first, least = slot, gain
    book.exposures[symbol].contested = above and below
    return first


@lean_kernel
def _move(book: Book, symbol: int, goal: int) -> None:
    """Slide the bid to `goal`, stopping at each level on the way."""
    exposure = book.exposures[symbol]
    travel = 1 if goal > exposure.bid else -1
    while is_active(exposure):
        start = exposure.bid
        event, slot, end, level = _next_trigger(book, symbol, goal, False)
        exposure.bid = end
        ruined = is_exposed(exposure) and _is_ruined(book)
        if ruined:  # unless it was already, with nothing that the broker could close
            exposure.bid = start
            ruined = not _is_ruined(book)
        exposure.bid = _ruinous_bid(book, exposure, start, end) if ruined else end
        if event != _NOTHING and exposure.bid == end:
            if event != _PENDING:
                _judge(book, book.positions[slot], start != end)
            _cross(book, symbol, event, slot, level, goal, travel)
        else:
            if ruined:  # the broker's own stop overshoots like any other
                exposure.bid += travel * overshoot(book, symbol, wide(exposure.bid), goal, travel)
            note_quote(exposure)
        enforce_limits(book)
        if event == _NOTHING and exposure.bid == goal:
            return


@lean_kernel
def _cross(book: Book, symbol: int, event: int, slot: int, level: int, goal: int, travel: int) -> None:
    """Fill a level that the bid has reached on its way to `goal`. The tick that crosses a stop lands past it."""
    exposure, past = book.exposures[symbol], 0
    bid, newborn = exposure.bid, event != _PENDING and book.positions[slot].born == book.bar
    if event == _TARGET or (event == _PENDING and not book.pending[slot].stop):
        bid = bid if newborn else level  # it gains nothing from an overshoot that passed it
    elif (event == _PENDING or not _stillborn(book, book.positions[slot])) and travel * (bid - level) >= 0:
        if newborn and book.positions[slot].rising != (travel > 0):
            # It is stopped on the way back, and the extreme on that side may have come before it was opened.
            close = bar_at(book.market.bars, symbol, book.bar).close
            goal = min(goal, close) if travel > 0 else max(goal, close)
        past = max(overshoot(book, symbol, level, goal, travel) - travel * (bid - level), 0)
        exposure.bid += travel * past
    note_quote(exposure)
    _fire(book, event, slot, bid, past, travel)


@lean_kernel
def _fire(book: Book, event: int, slot: int, bid: int, past: int, travel: int) -> None:
    """Only a stop slips: a target is a limit order."""
    if event == _PENDING:
        order = book.pending[slot]
        set_off(
            book, slot, bid + (book.exposures[order.symbol].spread if order.lots > 0 else 0), past, travel
        )
        return
    position = book.positions[slot]
    quote = bid + (0 if position.side > 0 else book.exposures[position.symbol].spread)
    # A server closes all of a position at a gap beyond its take-profit, before a part could be taken.
    is_past_tp = position.tp > 0 and position.side * (quote - position.tp) >= 0
    if event == _TARGET and next_target(position) != position.tp and not is_past_tp:
        manage(book, slot, quote, travel != 0 or position.born == book.bar)
        return
    slippage = past + book.contracts[position.symbol].slippage if event == _STOP else 0
    close_position(book, slot, position.volume, quote, slippage, Reason.SL if event == _STOP else Reason.TP)


@lean_kernel
def _next_trigger(book: Book, symbol: int, goal: int, at_open: bool) -> tuple[int, int, int, int]:
    """The first event from the bid to `goal`: its slot, the bid there, and its level as a bid.

    At one price, exits come before entries. Of the levels that a gap has passed, the first passed comes first.
    """
    exposure = book.exposures[symbol]
    bid, low, high = exposure.bid, min(exposure.bid, goal), max(exposure.bid, goal)
    first, first_slot, first_level, nearest = _NOTHING, -1, goal, 2**62
    if not can_trigger(exposure, low, high, exposure.spread):
        return first, first_slot, goal, first_level
    for slot in range(book.position_count):
        position = book.positions[slot]
        if position.symbol != symbol:
            continue
        offset = 0 if position.side > 0 else exposure.spread
        lowest = low if position.side > 0 else max(low + offset, exposure.least_ask)
        event = _reached(position, lowest, high + offset)
        if event != _NOTHING and not (at_open or book.fills == Fills.MT5 or _stillborn(book, position)):
            # With several positions no one path is worst or best for all, so each is held to its own outcome.
            event = _outcome(book, position, book.fills == Fills.WORST)
            on_the_way = (
                _stopped(position, lowest, high + offset)
                if event == _STOP
                else _taken(position, lowest, high + offset)
            )
            event = event if on_the_way else _NOTHING
        if event == _NOTHING:
            continue
        level = (position.sl if event == _STOP else next_target(position)) - offset
        distance = (level - bid) * (position.side if event == _TARGET else -position.side)
        if distance < nearest:
            first, first_slot, first_level, nearest = event, slot, level, distance
    for slot in range(book.pending_count):
        order = book.pending[slot]
        price, rising = pending_level(order)
        level = price - (exposure.spread if order.lots > 0 else 0)
        distance = level - bid if rising else bid - level
        reached = (
            level <= high if rising else level >= low and (order.lots < 0 or price >= exposure.least_ask)
        )
        if reached and order.bar > book.bar:  # a stop-limit that a jump has passed is sure only of the close
            close = bar_at(book.market.bars, symbol, book.bar).close
            reached = level <= close if rising else level >= close
        if order.symbol == symbol and reached and distance < nearest:
            first, first_slot, first_level, nearest = _PENDING, slot, level, distance
    return first, first_slot, first_level if nearest > 0 else bid, first_level


@lean_kernel
def _reached(position: Record, low: int, high: int) -> int:
    """What a closing price between `low` and `high` reaches; the stop, if both."""
    if _stopped(position, low, high):
        return _STOP
    return _TARGET if _taken(position, low, high) else _NOTHING


@lean_kernel
def _stopped(position: Record, low: int, high: int) -> bool:
    return low <= position.sl if position.side > 0 else 0 < position.sl <= high


@lean_kernel
def _taken(position: Record, low: int, high: int) -> bool:
    return 0 < next_target(position) <= high if position.side > 0 else low <= next_target(position)


@lean_kernel
def _stillborn(book: Book, position: Record) -> bool:
    """Whether a pending order has just filled with its stop inside the spread."""
    price = int(position.price) - position.side * book.exposures[position.symbol].spread
    return position.born == book.bar != position.evened and _stopped(position, price, price)


@lean_kernel
def _outcome(book: Book, position: Record, worst: bool) -> int:
    """The worst or best that can happen to a position in this bar.

    One that was opened inside the bar is sure to see only the extreme that lay beyond its price, and the close.
    One whose stop-loss has moved to the entry inside the bar may have seen the other extreme before that.
    """
    bar = bar_at(book.market.bars, position.symbol, book.bar)
    offset = 0 if position.side > 0 else bar.spread
    low, high = bar.low + offset, bar.high + offset
    if position.side < 0:
        low = max(low, book.exposures[position.symbol].least_ask)
    sure_low, sure_high = low, high
    if position.born == book.bar:
        sure_low, sure_high = (bar.close + offset, high) if position.rising else (low, bar.close + offset)
    if position.evened == book.bar:
        former, close = position.former_sl, bar.close + offset
        if not (sure_low <= former if position.side > 0 else 0 < former <= sure_high):
            sure_low, sure_high = (close, sure_high) if position.side > 0 else (sure_low, close)
    if worst:
        return _STOP if _stopped(position, low, high) else _reached(position, sure_low, sure_high)
    return _TARGET if _taken(position, low, high) else _reached(position, sure_low, sure_high)


@lean_kernel
def _judge(book: Book, position: Record, in_doubt: bool) -> None:
    position.ambiguous |= in_doubt and _outcome(book, position, True) != _outcome(book, position, False)


@lean_kernel
def _settle_changed(book: Book, symbol: int) -> None:
    """A position that was opened or managed on the way may have seen the first extreme after all."""
    slot = 0
    while slot < book.position_count:
        position, event = book.positions[slot], _NOTHING
        if position.symbol == symbol and book.bar in (position.born, position.managed):
            _judge(book, position, True)
            event = _outcome(book, position, book.fills == Fills.WORST) if book.fills != Fills.MT5 else event
            if event != _NOTHING:
                offset = 0 if position.side > 0 else book.exposures[symbol].spread
                level, past = (position.sl if event == _STOP else next_target(position)) - offset, 0
                if event == _STOP:
                    close = bar_at(book.market.bars, symbol, book.bar).close
                    past = overshoot(book, symbol, level, wide(close), wide(-position.side))
                _fire(book, event, slot, level, past, wide(0))
                enforce_limits(book)
        slot += event == _NOTHING


@lean_kernel
def _trail_stops(book: Book, symbol: int) -> None:
    """At the close, and never past it. Moving stops inside the bar would sell its high to any tight one."""
    exposure, bar = book.exposures[symbol], bar_at(book.market.bars, symbol, book.bar)
    least = max(book.contracts[symbol].stops_level, 1)
    for position in book.positions[: book.position_count]:
        if position.symbol == symbol and position.trail_points:
            side, price = position.side, closing_price(exposure, position.side)
            best = price if position.born == book.bar else bar.high if side > 0 else bar.low + bar.spread
            level = side * min(side * best - position.trail_points, side * price - least)
            if side * (level - position.sl) > 0:
                move_stop(book, position, level)
    sum_exposure(book, symbol)


@lean_kernel
def _ruinous_bid(book: Book, exposure: Record, safe: int, ruinous: int) -> int:
    """The first point from `safe` towards `ruinous` at which the stop-out or a loss limit is reached."""
    while abs(ruinous - safe) > 1:
        exposure.bid = (safe + ruinous) // 2
        if _is_ruined(book):
            ruinous = exposure.bid
        else:
            safe = exposure.bid
    return ruinous
