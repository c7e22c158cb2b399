"""The rates at which a symbol's profit becomes the account's currency."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from backtest.broker.terms import Terms
from backtest.data.clock import DAY, HOUR, bar_length, micros
from backtest.data.instruments import Instrument
from backtest.data.symbols import currency_of
from backtest.errors import InputError
from backtest.jit import Array

_STALE = 7 * DAY  # longer than any weekend with its holidays


def conversion_route(earned: str, currency: str, instruments: Mapping[str, Instrument]) -> list[str] | None:
    """The pair between two currencies, or else the two pairs that join them through the dollar."""

    def pair(one: str, other: str) -> str | None:
        return next(
            (name for name, terms in instruments.items() if {terms.base, terms.currency} == {one, other}),
            None,
        )

    if direct := pair(earned, currency):
        return [direct]
    first, second = pair(earned, "USD"), pair("USD", currency)
    return [first, second] if first and second else None


def conversion_rates(
    symbol: str, terms: Terms, bars: Mapping[str, pd.DataFrame], time: Array, own: Array
) -> Array:
    """As known when each bar of `time` opens. The symbol's `own` bars are those that need a rate."""
    currency, instruments = currency_of(terms.account.currency), terms.instruments
    held, rates = instruments[symbol].currency, np.ones(len(time))
    route = conversion_route(held, currency, instruments)
    if route is None:
        raise InputError(
            f"{symbol} earns {held} and the account is in {currency}. "
            f"Add the bars of {currency}{held} or {held}{currency} to convert it."
        )
    for pair in route:
        quoted, times = instruments[pair], micros(bars[pair].index)
        if not len(times) or times[0] > own[0] + HOUR or times[-1] < own[-1] - _STALE:
            raise InputError(
                f"{pair} converts the profit of {symbol}, so its bars must cover the same period."
            )
        latest = np.maximum(np.searchsorted(times, time, side="right") - 1, 0)
        closed = time >= times[latest] + bar_length(times)
        prices = np.where(
            closed, bars[pair]["close"].to_numpy()[latest], bars[pair]["open"].to_numpy()[latest]
        )
        rates, held = (
            (rates * prices, quoted.currency) if quoted.base == held else (rates / prices, str(quoted.base))
        )
    return rates
