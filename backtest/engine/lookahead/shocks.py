"""Other futures that still look like a market's: no value stands still, and each symbol goes its own way.

Each kernel changes the rows from each of `cuts` to its one of `ends`, in place.
"""

import numpy as np

from backtest.jit import Array, kernel, lean_kernel

# A mirror turns every move round, over any horizon. A jump crosses any threshold, and moves every average: it is
# half a gap and half the first bar's body. Both it and a gap are signed. An echo is the real past, run backwards.
MIRROR, JUMP, GAP, ECHO = 0, 1, 2, 3
_WILDER, _CALMER = 8.0, 0.25  # mirrored moves, and those after a jump, as multiples of the real ones
_MOST_CODES = 12  # whole numbers that lie this close are flags or codes, which allow no other values


@kernel
def change_bars(
    opens: Array, highs: Array, lows: Array, closes: Array, cuts: Array, ends: Array, shocks: Array
) -> None:
    jump = _jump(closes)
    for number in range(len(cuts) - 1, -1, -1):  # backwards, so that each starts from a real close
        cut, shock = cuts[number], shocks[number]
        last = closes[max(cut - 1, 0)]
        for row in range(cut, ends[number]):
            opening = _moved(opens[row], last, shock, jump, row == cut)
            one, other = (
                _moved(highs[row], last, shock, jump, False),
                _moved(lows[row], last, shock, jump, False),
            )
            opens[row], closes[row] = opening, _moved(closes[row], last, shock, jump, False)
            highs[row], lows[row] = max(one, other, opening), min(one, other, opening)


@kernel
def move_prices(
    prices: Array, closes: Array, are_opens: bool, symbol: int, cuts: Array, ends: Array, shocks: Array
) -> None:
    """One price of one of many symbols, whose jumps differ so that their ranks change. `closes` has no holes."""
    jump = _jump(closes)
    for number in range(len(cuts)):
        cut, own = cuts[number], jump * (0.5 + _uniform(cuts[number], symbol))
        if cut < ends[number]:
            last = closes[cut - 1] if cut and np.isfinite(closes[cut - 1]) else closes[cut]
            for row in range(cut, ends[number]):
                price = prices[row] if np.isfinite(prices[row]) else closes[row]
                prices[row] = _moved(price, last, shocks[number], own, are_opens and row == cut)


@kernel
def fill_holes(closes: Array, symbol: int, cuts: Array, ends: Array, shocks: Array) -> None:
    """With a random walk, since when a symbol will be listed or halted is not known either."""
    lowest, highest = _extremes(closes)
    step = 2 * _jump(closes) / np.sqrt(len(closes) + 100)
    for number in range(len(cuts) if lowest <= highest else 0):
        for row in range(cuts[number], ends[number]):
            if not np.isfinite(closes[row]):
                last = closes[row - 1] if row and np.isfinite(closes[row - 1]) else (lowest + highest) / 2
                closes[row] = last * (1 + step * (_uniform(row, symbol) - 0.5))


@kernel
def change_numbers(
    values: Array, column: int, are_codes: bool, cuts: Array, ends: Array, shocks: Array
) -> None:
    """To beyond the highest or lowest that there is, but above zero if none is below. Codes go to the extremes."""
    lowest, highest = _extremes(values)
    if not lowest <= highest or (lowest == highest and not np.isnan(values).any()):
        return
    span, least = highest - lowest, lowest or _least_above_zero(values)
    are_codes = are_codes or (span <= _MOST_CODES and _are_whole(values))
    for number in range(len(cuts) - 1, -1, -1):
        last = values[max(cuts[number] - 1, 0)]
        for row in range(cuts[number], ends[number]):
            rises = values[row] <= last if shocks[number] == MIRROR else shocks[number] > 0
            draw = _uniform(row, column)
            if are_codes:
                inward = np.floor(draw**3 * (span + 1)) if row > cuts[number] else 0
                values[row] = highest - inward if rises else lowest + inward
            elif rises:
                values[row] = highest + (span or abs(highest)) * (1 + draw)
            else:
                values[row] = lowest - span * (1 + draw) if lowest < 0 else least * (1 + draw) / 4


@lean_kernel
def _moved(price: float, last: float, shock: int, jump: float, is_first_open: bool) -> float:
    """A fall divides as a rise multiplies, so prices stay above zero."""
    shift = np.sign(shock) * jump / (2 if is_first_open and abs(shock) == JUMP else 1)
    move = (-_WILDER if shock == MIRROR else _CALMER) * (price / last - 1) + shift
    return last * (1 + move) if move > 0 else last / (1 - move)


@lean_kernel
def _jump(closes: Array) -> float:
    lowest, highest = _extremes(closes)
    return min(max(2 * (highest / lowest - 1), 0.01), 1.0)


@lean_kernel
def _uniform(row: int, column: int) -> float:
    """From 0 to 1, and the same at every call. It is SplitMix64's mixing, of both numbers."""
    mixed = (np.uint64(row) + (np.uint64(column) << np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(mixed >> np.uint64(11)) * 2.0**-53


@lean_kernel
def _extremes(values: Array) -> tuple[float, float]:
    lowest, highest = np.inf, -np.inf
    for value in values:
        if (value < lowest or value > highest) and abs(value) < np.inf:
            lowest, highest = min(lowest, value), max(highest, value)
    return lowest, highest


@lean_kernel
def _least_above_zero(values: Array) -> float:
    least = np.inf
    for value in values:
        if 0 < value < least:
            least = value
    return least


@lean_kernel
def _are_whole(values: Array) -> bool:
    for value in values:  # noqa: SIM110, since numba compiles no generator
        if value - np.floor(value) > 0:
            return False
    return True
