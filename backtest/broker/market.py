"""The market as the broker sees it: every symbol on one clock, in whole points."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.conversion import conversion_rates
from backtest.broker.costs import default_spreads, swap_nights
from backtest.broker.records import BAR, CONTRACT, FARTHEST, NEVER, Conversion
from backtest.broker.terms import Terms
from backtest.data.check import PRICES, holds_ticks
from backtest.data.clock import micros
from backtest.data.instruments import Instrument
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel
from backtest.settings import for_symbol

_COARSE = 100  # points; rounding a smaller price would change it by over half a percent


class Market(NamedTuple):
    time: Array  # the fill clock: [bars], when each opens
    bars: Array  # [symbols, bars] of BAR
    contracts: Array  # [symbols] of CONTRACT
    rates: Array  # [conversions, bars], from a profit currency to the account's, known as each bar opens
    openings: Array  # symbol after symbol: the bar at which each decision bar opens, and then the end
    day_starts: Array  # the bars that open a day of the daily loss limit, and then NEVER


def build_market(
    bars: Mapping[str, pd.DataFrame], decisions: Mapping[str, Array], start: int, terms: Terms
) -> Market:
    """The symbols in `decisions` trade from `start`, deciding on bars that open at those times."""
    traded = {symbol: bars[symbol].iloc[micros(bars[symbol].index).searchsorted(start) :] for symbol in decisions}
    clocks = [micros(frame.index) for frame in traded.values()]
    time = clocks[0] if len(clocks) == 1 else frozen(np.unique(np.concatenate(clocks)), np.int64)
    quotes, contracts = np.empty((len(traded), len(time)), BAR), np.zeros(len(traded), CONTRACT)
    rates: dict[str, Array] = {}
    openings = np.empty(sum(len(times) + 1 for times in decisions.values()), np.int32)
    first_opening, currency = 0, terms.account.currency
    for number, (symbol, frame) in enumerate(traded.items()):
        instrument, clock = terms.priced(symbol), clocks[number]
        _lay_bars(quotes[number], time, symbol, frame, terms)
        if instrument.currency == currency or instrument.base == currency:
            conversion = int(Conversion.NONE if instrument.currency == currency else Conversion.OWN_PRICE)
        else:
            rates[instrument.currency] = conversion_rates(symbol, currency, bars, terms.instruments, time, clock[0])
            conversion = list(rates).index(instrument.currency)
        last_opening = first_opening + len(decisions[symbol])
        _find_openings(openings[first_opening : last_opening + 1], time, clock, decisions[symbol])
        widest = for_symbol(terms.rules.max_spread, symbol)
        contracts[number] = _contract(
            instrument,
            conversion=conversion,
            max_spread=NEVER if widest is None else widest,
            ticks=holds_ticks(frame),
            first_opening=first_opening,
            last_opening=last_opening,
        )
        first_opening = last_opening + 1
    table = np.array(list(rates.values())).reshape(len(rates), len(time))
    return Market(time, quotes, contracts, table, openings, np.append(terms.rules.day_starts(time), NEVER))


def openings_of(market: Market, symbol: int) -> Array:
    contract = market.contracts[symbol]
    return market.openings[contract["first_opening"] : contract["last_opening"] + 1]


def rates_at(market: Market, symbol: int, rows: Array) -> Array:
    """From the symbol's profit currency to the account's."""
    contract = market.contracts[symbol]
    if contract["conversion"] == Conversion.OWN_PRICE:
        return 1 / (market.bars["close"][symbol, rows] * contract["point"])
    return market.rates[contract["conversion"], rows] if contract["conversion"] >= 0 else np.ones(len(rows))


def round_trip(market: Market, symbol: int, rows: Array) -> Array:
    """The move in price that pays for the spread, and for slippage and commission on both sides."""
    contract, bars = market.contracts[symbol], market.bars[symbol, rows]
    commission = contract["commission"] / (contract["point_value"] * rates_at(market, symbol, rows))
    commission += contract["commission_share"] * bars["close"]
    return (bars["spread"] + 2 * (contract["slippage"] + commission)) * contract["point"]


def _contract(instrument: Instrument, **fields: float) -> tuple[float, ...]:
    fields |= {
        "point_value": round(100 * instrument.point * instrument.contract * instrument.lot_step, 14),
        "min_volume": max(1, round(instrument.min_lots / instrument.lot_step)),
        "max_volume": round(instrument.max_lots / instrument.lot_step),
        "commission": 100 * instrument.commission * instrument.lot_step,
        "commission_share": instrument.commission_percent / 100,
    }
    return tuple(fields[name] if name in fields else getattr(instrument, name) for name in CONTRACT.names or ())


def _lay_bars(quotes: Array, time: Array, symbol: str, frame: pd.DataFrame, terms: Terms) -> None:
    instrument, clock = terms.priced(symbol), micros(frame.index)
    flat = "spread" in terms.costs.given_for(symbol)
    spreads = np.full(len(frame), instrument.spread, np.int32) if flat else default_spreads(frame, instrument)
    prices = tuple(frozen(frame[name], np.float64) for name in PRICES)
    if not _quantise(quotes, time, clock, prices, frozen(spreads, np.int32), instrument.point):
        raise InputError(
            f"{symbol}: prices from {frame['low'].min():g} to {frame['high'].max():g} do not fit the instrument's "
            f"point of {instrument.point:g}. If these are the right bars, set `instruments.{symbol}.point`."
        )
    if instrument.swap_long or instrument.swap_short:
        np.add.at(quotes["nights"], *swap_nights(time, instrument.calendar))
    if terms.rules.flat:
        quotes["barred"][time.searchsorted(clock[terms.rules.barred(clock)])] = True


@kernel
def _quantise(bars: Array, clock: Array, times: Array, prices: tuple[Array, ...], spreads: Array, point: float) -> bool:
    """Lay one symbol's bars on the clock. False if a price is too small for its point, or too large to hold."""
    opens, highs, lows, closes = prices
    scale, row, fits = 1 / point, -1, True
    for slot in range(len(clock)):
        bar = bars[slot]
        bar.live = len(times) == len(clock) or (row + 1 < len(times) and times[row + 1] == clock[slot])
        row += bar.live
        latest = np.uint64(max(row, 0))
        bar.close, bar.spread, bar.nights, bar.barred = closes[latest] * scale + 0.5, spreads[latest], 0, False
        if bar.live:
            high, low = highs[latest] * scale, lows[latest] * scale
            bar.open, bar.high, bar.low = opens[latest] * scale + 0.5, high + 0.5, low + 0.5
            if low < _COARSE or high >= FARTHEST:
                fits &= high < FARTHEST and bar.low >= 1 and abs(low - bar.low) < 1e-3
        else:
            bar.open = bar.high = bar.low = bar.close
    return fits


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
