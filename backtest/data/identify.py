"""Settle the terms of a run's symbols from their names, the user's entries and their bars; or ask."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.data.evidence import Prices, calendar_shown, keeps_us_sessions, trades_on_weekends
from backtest.data.instruments import (
    ANY_OTHER,
    IN_POINTS,
    Draft,
    Instrument,
    as_entry,
    built_in,
    checked_entry,
    described,
    in_other_points,
    is_ticker,
    of_kind,
    stated_for,
    unknown,
    users_entries,
    usual_price,
    with_entries,
)
from backtest.data.symbols import BUILT_IN, EXCHANGES, currency_of, exchange_of, plain_name, root_name
from backtest.errors import InputError

_A_LIST = 3  # so many tickers that keep no other market's sessions are a list of stocks


class Identified(NamedTuple):
    instrument: Instrument
    taken_for: str
    sources: dict[str, str]  # of each term that is not a default


def identify(
    bars: Mapping[str, pd.DataFrame], traded: Collection[str], given: Mapping[str, Any]
) -> dict[str, Identified]:
    """Nothing is asked about a symbol that is only looked at."""
    entries = users_entries(given)
    stated = {symbol: stated_for(symbol, entries) for symbol in bars}
    drafts = {symbol: described(symbol, stated[symbol]) for symbol in bars}
    undescribed = {symbol: bars[symbol] for symbol, draft in drafts.items() if not draft}
    evidence, identified = _Evidence(undescribed), {}
    for symbol, frame in bars.items():
        own = stated[symbol]
        if not (draft := drafts[symbol] or evidence.recognise(symbol)):
            own = _for_any_other(entries) | {f"{source} ": entry for source, entry in own.items()}
            draft = described(symbol, own)
        if not draft and symbol in traded:
            raise evidence.question(symbol)
        draft = draft or Draft(symbol, terms={"currency": "USD", "contract": 1, "spread": 0})
        _settle_point(with_entries(draft, own), frame, symbol in traded)
        _settle_calendar(draft, frame)
        sources = {key: source.strip() for key, source in draft.sources.items()}
        identified[symbol] = Identified(draft.instrument(), draft.taken_for, sources)
    return identified


def foreign_currencies(symbol: str, given: Mapping[str, Any], currency: str) -> set[str]:
    """Before its bars are read: those that the symbol may earn, and cannot itself convert to `currency`."""
    entries, currency = users_entries(given), currency_of(currency)
    stated = stated_for(symbol, entries)
    draft = described(symbol, stated) or built_in(symbol)
    layers = [*([draft.terms] if draft else _for_any_other(entries).values()), *stated.values()]
    terms = {key: value for layer in layers for key, value in layer.items()}
    return set() if terms.get("base") == currency else {terms.get("currency", "USD")} - {currency}


def _for_any_other(entries: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    own = {source: own[ANY_OTHER] for source, own in entries.items() if ANY_OTHER in own}
    return {source: checked_entry(entry, f"{source}: {ANY_OTHER}") for source, entry in own.items()}


class _Evidence:
    """What the names and bars of the symbols that the user has not described say that they are."""

    def __init__(self, bars: Mapping[str, pd.DataFrame]) -> None:
        self._bars, self._named = bars, {symbol: built_in(symbol) for symbol in bars}
        known = [symbol for symbol, draft in self._named.items() if draft and draft.kind == "stock"]
        self._aliases = [symbol for symbol in bars if is_ticker(symbol) and symbol not in (*known, "SYNTH")]
        self._sessions = {symbol: keeps_us_sessions(micros(bars[symbol].index)) for symbol in self._aliases}
        tickers = [
            symbol for symbol in self._aliases if not self._named[symbol] and self._may_be_stock(symbol)
        ]
        self._stocks = {*known, *tickers}

    def recognise(self, symbol: str) -> Draft | None:
        named, name = self._named[symbol], plain_name(symbol)
        among_stocks = len(self._stocks | {symbol}) >= _A_LIST and self._may_be_stock(symbol)
        if named and (symbol not in self._aliases or not self._contradiction(symbol)):
            return None if among_stocks and name in BUILT_IN["shared"].split() else named
        if not named and self._may_be_stock(symbol) and self._sessions[symbol]:
            return of_kind(symbol, "stock", "a US stock, since its bars keep New York's sessions")
        if among_stocks:
            return of_kind(symbol, "stock", "a US stock, since it is one of a list of tickers")
        if not named and name.endswith("USD") and trades_on_weekends(micros(self._bars[symbol].index)):
            base = name.removesuffix("USD").rstrip("-_/")
            return of_kind(symbol, "coin", "a coin, since it trades at weekends", {"base": base})
        return None

    def question(self, symbol: str) -> InputError:
        if named := self._named[symbol]:
            stock, usual = (as_entry(symbol, {"like": like}) for like in ("stock", root_name(symbol)))
            return InputError(
                f"{symbol} usually means {named.taken_for}, but "
                f"{self._contradiction(symbol) or 'a US stock has that name too'}. Say which it is, in "
                f"datasets/instruments.yaml or under `instruments`: `{stock}` for a US stock, or `{usual}`."
            )
        calendar = calendar_shown(micros(self._bars[symbol].index))
        many = f" An entry named '{ANY_OTHER}' describes every such symbol." * (len(self._bars) > 1)
        if EXCHANGES.get(exchange_of(symbol) or "") == "GBP":
            terms = {"like": "stock", "currency": "GBP", "contract": 0.01}
            return unknown(
                symbol, "", terms, f"That is for prices in pence; for pounds, `contract` is 1.{many}"
            )
        if calendar == "crypto":
            advice = f"Correct the `currency` of its price.{many}"
            return unknown(symbol, ", and trades at weekends", {"like": "coin", "currency": "USD"}, advice)
        other = {"currency": "USD", "contract": 1, "spread_percent": 0.02}
        advice = "Correct the `currency` of its price, and the units in one lot, its `contract`."
        if calendar == "fx" or not is_ticker(symbol) or plain_name(symbol) in BUILT_IN["not_stocks"].split():
            return unknown(symbol, "", other, advice + many)
        advice = f"If it is no stock, write `{as_entry(symbol, other)}`. {advice}{many}"
        return unknown(
            symbol, ", and its bars do not show a US stock", {"like": "stock", "currency": "USD"}, advice
        )

    def _may_be_stock(self, symbol: str) -> bool:
        denied = self._sessions.get(symbol, False) is False
        return not denied and plain_name(symbol) not in BUILT_IN["not_stocks"].split()

    def _contradiction(self, symbol: str) -> str | None:
        """Why the bars are not those of the built-in symbol that has this name."""
        named, bars = self._named[symbol], self._bars[symbol]
        if named and named.kind == "coin":
            closed = trades_on_weekends(micros(bars.index)) is False or self._sessions[symbol]
            return "its bars stop at weekends or at night" if closed else None
        usual, price = usual_price(symbol), float(np.median(Prices.of(bars).sample))
        return f"its prices are near {price:.4g}" if usual and not 0.1 < price / usual < 10 else None


def _settle_point(draft: Draft, bars: pd.DataFrame, traded: bool) -> None:
    """A known point stays while the prices fit it, since strategies and costs are written in points."""
    prices, point = Prices.of(bars), draft.terms.get("point")
    if point and (not traded or prices.fit(point)):
        return
    # Costs that were stated in points mean the bars' own last digit. A share of the price needs finer steps.
    needed = prices.point(100 if not point and any(map(draft.terms.get, IN_POINTS)) else 10_000)
    if point and needed >= point:
        return
    if point and draft.sources["point"] != "built-in":
        own = {key: value for key, value in draft.terms.items() if draft.sources.get(key) != "built-in"}
        entry = own | {"point": needed} | in_other_points(own, point / needed)
        entry = {key: value for key, value in entry.items() if value or key in ("spread", "slippage")}
        raise InputError(
            f"instruments.{draft.symbol}.point: {point:g} would round prices such as {prices.least:g}. Write "
            f"`{as_entry(draft.symbol, entry)}`, which keeps the value of its costs."
        )
    draft.state({"point": needed}, "bars")


def _settle_calendar(draft: Draft, bars: pd.DataFrame) -> None:
    if draft.kind in ("pair", "metal") or draft.sources.get("calendar", "built-in") != "built-in":
        return
    times = micros(bars.index)
    if draft.kind in ("stock", "coin"):
        weekends = trades_on_weekends(times)
        shown = "crypto" if weekends else "fx" if weekends is False and draft.kind == "coin" else None
    else:
        shown = calendar_shown(times)
    if shown:
        draft.state({"calendar": shown}, "bars")
    elif draft.kind is None and not draft.terms.get("base"):
        draft.terms["calendar"] = "stocks"
