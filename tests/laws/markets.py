"""Simulated markets that mix pairs, coins and stocks of several zones. The bars are built with pandas alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

PRICES = ["open", "high", "low", "close"]
NEW_YORK = "America/New_York"
LENGTHS = {
    name: pd.Timedelta(length)
    for name, length in {
        "M1": "1min",
        "M5": "5min",
        "M30": "30min",
        "H1": "1h",
        "H4": "4h",
        "D1": "24h",
        "W1": "168h",
    }.items()
}


class Symbol(NamedTuple):
    kind: str  # pair, coin or stock
    price: float
    digits: int
    lots: float  # worth a few thousand dollars
    contract: float
    currency: str = "USD"
    zone: str = "UTC"
    session: tuple[float, float] = (0, 24)  # in local hours


SYMBOLS = {
    "EURUSD": Symbol("pair", 1.1, 5, 0.04, 100_000),
    "GBPUSD": Symbol("pair", 1.3, 5, 0.04, 100_000),
    "USDJPY": Symbol("pair", 150, 3, 0.04, 100_000, "JPY"),
    "USDHKD": Symbol("pair", 7.8, 5, 0.04, 100_000, "HKD"),
    "XAUUSD": Symbol("pair", 2000, 2, 0.04, 100),
    "BTCUSD": Symbol("coin", 60_000, 2, 0.08, 1),
    "ETHUSD": Symbol("coin", 3000, 2, 1.2, 1),
    "AAPL": Symbol("stock", 180, 2, 20, 1, "USD", NEW_YORK, (9.5, 16)),
    "MSFT": Symbol("stock", 400, 2, 12, 1, "USD", NEW_YORK, (9.5, 16)),
    "XOM": Symbol("stock", 110, 2, 40, 1, "USD", NEW_YORK, (9.5, 16)),
    "SAP.DE": Symbol("stock", 170, 2, 20, 1, "EUR", "Europe/Berlin", (9, 17.5)),
    "0005.HK": Symbol("stock", 165, 2, 200, 1, "HKD", "Asia/Hong_Kong", (9.5, 16)),
    "7203.T": Symbol("stock", 3000, 2, 200, 1, "JPY", "Asia/Tokyo", (9, 15)),
}
CONVERTERS = {"EUR": "EURUSD", "HKD": "USDHKD", "JPY": "USDJPY"}


@dataclass(frozen=True)
class Listing:
    """`listed` and `delisted` are shares of the test period."""

    symbol: str
    finest: str
    holes: bool = False
    listed: float | None = None
    delisted: float | None = None


@dataclass(frozen=True)
class Market:
    listings: tuple[Listing, ...]
    timeframe: str
    start: str  # of the test
    history: int  # bars' time before it
    length: int  # of the test, likewise
    seed: int = 0
    hours_from_the_open: bool = False  # a stock's H1 bars open at half past, as Yahoo's do
    one_price: bool = False  # in the test, a bar does not move after its open

    @property
    def symbols(self):
        return [listing.symbol for listing in self.listings]

    @property
    def test_start(self):
        return pd.Timestamp(self.start, tz="UTC")

    @property
    def test_length(self):
        return self.length * LENGTHS[self.timeframe]

    def finest(self, symbol):
        """A pair that only converts a currency has the finest bars of all."""
        own = [listing.finest for listing in self.listings if listing.symbol == symbol]
        return own[0] if own else min((listing.finest for listing in self.listings), key=LENGTHS.get)

    def bars(self):
        """By symbol, with the pairs that convert their profits. Those cover the whole period."""
        converters = {CONVERTERS.get(SYMBOLS[symbol].currency) for symbol in self.symbols} - {None}
        listings = {listing.symbol: listing for listing in self.listings}
        listings |= {symbol: Listing(symbol, self.finest(symbol)) for symbol in sorted(converters)}
        step = min(LENGTHS["M30"], *(LENGTHS[listing.finest] for listing in listings.values()))
        first = self.test_start - self.history * LENGTHS[self.timeframe]
        times = pd.date_range(
            first, self.test_start + self.test_length, freq=step, inclusive="left", unit="us"
        )
        # They share a part of each move, so that one symbol's bar tells of another's.
        common = np.random.default_rng(self.seed).normal(size=len(times))
        return {symbol: self._bars_of(listing, times, common) for symbol, listing in listings.items()}

    def closings(self, symbol, bars):
        """When each of the symbol's finest bars has closed. A change of the clocks may cut one short."""
        following = np.append(bars.index[1:], bars.index[-1] + pd.Timedelta(days=365))
        return pd.DatetimeIndex(np.minimum(bars.index + LENGTHS[self.finest(symbol)], following))

    def _bars_of(self, listing, times, common):
        symbol = SYMBOLS[listing.symbol]
        random = np.random.default_rng([self.seed, list(SYMBOLS).index(listing.symbol)])
        size = 0.008 * np.sqrt((times[1] - times[0]) / max(LENGTHS[self.timeframe], LENGTHS["D1"]))
        close = symbol.price * np.exp(size * (0.6 * common + 0.8 * random.normal(size=len(times))).cumsum())
        opens = np.append(symbol.price, close[:-1]) * np.exp(0.1 * size * random.normal(size=len(times)))
        wicks = np.exp(0.4 * size * np.abs(random.normal(size=(2, len(times)))))
        columns = opens, np.maximum(opens, close) * wicks[0], np.minimum(opens, close) / wicks[1], close
        fine = pd.DataFrame(dict(zip(PRICES, columns, strict=True)), times)[_is_open(symbol, times)]
        grouped = fine.groupby(self._openings(listing, fine.index))
        bars = grouped.agg({"open": "first", "high": "max", "low": "min", "close": "last"})
        bars = bars.round(symbol.digits).assign(volume=grouped.size() * 100.0).rename_axis("time")
        if self.one_price:
            tested = bars.index >= self.test_start
            bars.loc[tested, PRICES[1:]] = bars.loc[tested, ["open"] * 3].to_numpy()
        return bars[self._kept(listing, bars.index, random)]

    def _openings(self, listing, times):
        symbol, length = SYMBOLS[listing.symbol], LENGTHS[listing.finest]
        if listing.finest == "H1" and symbol.kind == "stock" and self.hours_from_the_open:
            late = pd.Timedelta(hours=symbol.session[0] % 1)
            return (times - late).floor(length) + late
        if listing.finest != "D1" or symbol.kind == "coin":
            return times.floor(length)
        if symbol.kind == "stock":
            return times.tz_convert(symbol.zone).tz_localize(None).normalize().tz_localize("UTC")
        return (
            (_server_time(times).normalize() - pd.Timedelta(hours=7)).tz_localize(NEW_YORK).tz_convert("UTC")
        )

    def _kept(self, listing, times, random):
        share = (times - self.test_start) / self.test_length
        kept = np.ones(len(times), bool)
        if listing.holes:
            hole = random.uniform(-0.1, 0.9)
            kept &= (random.random(len(times)) > 0.04) & ((share < hole) | (share > hole + 0.08))
        if listing.listed is not None:
            kept &= share >= listing.listed
        if listing.delisted is not None:
            kept &= share < listing.delisted
        return kept


def _server_time(times):
    return times.tz_convert(NEW_YORK).tz_localize(None) + pd.Timedelta(hours=7)


def _is_open(symbol, times):
    if symbol.kind == "coin":
        return np.ones(len(times), bool)
    if symbol.kind == "pair":
        return _server_time(times).day_of_week < 5
    local = times.tz_convert(symbol.zone)
    hours = local.hour + local.minute / 60
    return (local.day_of_week < 5) & (hours >= symbol.session[0]) & (hours < symbol.session[1])


def another_future(market, bars, moment, seed):
    """The same bars up to `moment`. One that has opened by then keeps its open."""
    changed = {}
    for number, (symbol, own) in enumerate(bars.items()):
        random, later = np.random.default_rng([seed, number]), market.closings(symbol, own) > moment
        usual = np.log(own["close"]).diff().abs().mean() + 1e-4
        steps = random.normal(size=later.sum())
        steps[:1] = random.choice([-4, 4])
        prices = own.loc[later, PRICES].mul(np.exp(usual * steps.cumsum()), axis=0)
        prices["open"] = prices["open"].where(prices.index > moment, own.loc[later, "open"])
        prices = prices.assign(high=prices.max(axis=1), low=prices.min(axis=1)).round(SYMBOLS[symbol].digits)
        changed[symbol] = own.copy()
        changed[symbol].loc[later, PRICES] = prices
        changed[symbol].loc[later, "volume"] *= 3
    return changed
