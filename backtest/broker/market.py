"""The market as the broker sees it: every symbol on one clock, in whole points."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.broker.costs import Costs, default_spreads, swap_nights
from backtest.broker.records import BAR, CONTRACT, NEVER, Conversion
from backtest.data.check import PRICES
from backtest.data.clock import micros
from backtest.data.instruments import Instrument
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel


class Market(NamedTuple):
    time: Array  # the fill clock: [bars], when each opens
    bars: Array  # [symbols, bars] of BAR
    contracts: Array  # [symbols] of CONTRACT
    rates: Array  # [conversions, bars], from a profit currency to the account's, known as each bar opens


def build_market(
    bars: Mapping[str, pd.DataFrame], instruments: Mapping[str, Instrument], costs: Costs, currency: str
) -> Market:
    clocks = [micros(frame.index) for frame in bars.values()]
    time = clocks[0] if len(clocks) == 1 else frozen(np.unique(np.concatenate(clocks)), np.int64)
    quotes = np.empty((len(bars), len(time)), BAR)
    contracts = np.zeros(len(bars), CONTRACT)
    rates: list[Array] = []
    for number, (symbol, frame) in enumerate(bars.items()):
        given = costs.given_for(symbol)
        terms = instruments[symbol].model_copy(update=given)
        spreads = np.full(len(frame), terms.spread) if "spread" in given else default_spreads(frame, terms)
        prices = tuple(frozen(frame[name], np.float64) for name in PRICES)
        if not _quantise(
            quotes[number], time, clocks[number], prices, frozen(spreads, np.int32), terms.point
        ):
            raise InputError(
                f"{symbol}: prices from {frame['low'].min():g} to {frame['high'].max():g} do not fit "
                f"the instrument's point of {terms.point:g}. Are these the right bars?"
            )
        np.add.at(quotes["nights"][number], *swap_nights(time, terms.calendar))
        if terms.currency == currency:
            conversion = int(Conversion.NONE)
        elif terms.base == currency:
            conversion = int(Conversion.OWN_PRICE)
        else:
            conversion = len(rates)
            rates.append(_conversion_rates(symbol, currency, bars, instruments, time))
        contracts[number] = _contract(terms, conversion)
    return Market(time, quotes, contracts, np.array(rates).reshape(len(rates), len(time)))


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
    return (bars["spread"] + 2 * (contract["slippage"] + commission)) * contract["point"]


def _contract(terms: Instrument, conversion: int) -> tuple[float, ...]:
    derived = {
        "point_value": round(100 * terms.point * terms.contract * terms.lot_step, 12),
        "min_volume": max(1, round(terms.min_lots / terms.lot_step)),
        "max_volume": round(terms.max_lots / terms.lot_step),
        "commission": 100 * terms.commission * terms.lot_step,
        "conversion": conversion,
    }
    return tuple((dict(terms) | derived)[name] for name in CONTRACT.names or ())


def _conversion_rates(
    symbol: str,
    currency: str,
    bars: Mapping[str, pd.DataFrame],
    instruments: Mapping[str, Instrument],
    time: Array,
) -> Array:
    earned = instruments[symbol].currency
    for pair, frame in bars.items():
        if {instruments[pair].base, instruments[pair].currency} == {earned, currency}:
            latest = np.searchsorted(micros(frame.index), time, side="right") - 1
            if latest[np.searchsorted(time, micros(bars[symbol].index)[0])] < 0:
                raise InputError(f"{pair} converts the profit of {symbol}, so its bars must start as early.")
            prices = frame["open"].to_numpy()[np.maximum(latest, 0)]
            return prices if instruments[pair].base == earned else 1 / prices
    raise InputError(
        f"{symbol} earns {earned} and the account is in {currency}. "
        f"Add the bars of {currency}{earned} or {earned}{currency} to convert it."
    )


@kernel
def _quantise(
    bars: Array, clock: Array, times: Array, prices: tuple[Array, ...], spreads: Array, point: float
) -> bool:
    """Lay one symbol's bars on the clock. False if a price is under one point or too large to hold."""
    opens, highs, lows, closes = prices
    scale, row, fits = 1 / point, -1, True
    for slot in range(len(clock)):
        bar = bars[slot]
        bar.live = row + 1 < len(times) and times[row + 1] == clock[slot]
        row += bar.live
        latest = max(row, 0)
        bar.close, bar.spread, bar.nights = np.rint(closes[latest] * scale), spreads[latest], 0
        if bar.live:
            bar.open = np.rint(opens[row] * scale)
            bar.high, bar.low = np.rint(highs[row] * scale), np.rint(lows[row] * scale)
            fits &= lows[row] * scale >= 1 and highs[row] * scale < NEVER // 2
        else:
            bar.open = bar.high = bar.low = bar.close
    return fits
