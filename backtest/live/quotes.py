"""The broker's market around the present: the last closed bars, and the newest quote as one more."""

from collections.abc import Mapping, Sequence

import numpy as np

from backtest.broker.book import open_book
from backtest.broker.conversion import conversion_rates
from backtest.broker.market import (
    ASLEEP,
    BARRED,
    CLOSED,
    EVENTS,
    NIGHT,
    SPREAD,
    WAIT,
    Listing,
    Market,
    build_market,
)
from backtest.broker.records import NEVER
from backtest.broker.statement import position_profits
from backtest.broker.terms import Terms
from backtest.data.clock import WEEK
from backtest.jit import Array
from backtest.live.bars import Moment, SeenBars, frame_of
from backtest.live.holdings import Held
from backtest.live.planner import position_records

_WEEKS = 3
_RECENT = 34  # bars, from which the broker judges how far a stop overshoots


class Present:
    def __init__(self, seen: SeenBars, listed: list[tuple[int, str]], terms: Terms, step: int) -> None:
        """`listed` is the owner and the symbol of each contract, and `step` the length of a bar."""
        self._seen, self.listed, self._terms, self.step = seen, listed, terms, step
        self.symbols = [symbol for _, symbol in listed]
        self.instruments = [terms.instruments[symbol] for symbol in self.symbols]
        self._built: Market | None = None
        self.moment, self._closed = Moment(0, {}, frozenset()), 0

    def look(self, moment: Moment) -> None:
        if moment.closed or moment.time != self.moment.time:
            self._built = None
            self._closed = max((len(one["time"]) for one in moment.closed.values()), default=0)
        self.moment = moment

    @property
    def closed(self) -> Market:
        """Its last bar is the one that is forming, at the last close."""
        if self._built is None:
            self._built = self._build()
        return self._built

    @property
    def bar(self) -> int:
        return len(self.closed.time) - 1

    def quoted(self, swaps: bool = False, bids: Mapping[int, int] = {}) -> Market:
        """Its last bar is the newest quote, or these `bids`."""
        bars = self.closed.bars.copy()
        for number, symbol in enumerate(self.symbols):
            now = bars[number, :, -1]
            now[EVENTS] = now[EVENTS] & (BARRED | WAIT) | now[EVENTS] // NIGHT * NIGHT * swaps
            if quote := self.moment.quotes.get(symbol):
                bid, ask = (self.points(number, price) for price in quote)
                now[:SPREAD], now[SPREAD] = bids.get(number, bid), ask - bid
            else:
                now[EVENTS] |= CLOSED | ASLEEP
        return self.closed._replace(bars=bars, rates=self._quoted_rates())

    def walked(self) -> Market:
        """For trading the closed bars once more, whose openings have been seen to."""
        bars = self.closed.bars.copy()
        bars[:, EVENTS] &= NIGHT - 1 - BARRED
        return self.closed._replace(bars=bars)

    def must_wait(self, number: int) -> bool:
        return self.symbols[number] not in self.moment.quotes or bool(
            self.closed.bars[number, EVENTS, -1] & WAIT
        )

    def profits(self, positions: Sequence[Held], rounded: bool = False) -> Array:
        """At the last close, with swap."""
        book = open_book(self.closed, self._terms, self.bar, self.bar + 1, True)
        return position_profits(book, position_records(positions), self.bar - 1, rounded)

    def rate(self, number: int, time: int) -> float:
        """Into the account's currency, in the bar that opened at `time`."""
        row = self.closed.contracts["conversion"][number]
        bar = max(int(self.closed.time.searchsorted(time, "right")) - 1, 0)
        return float(self._quoted_rates()[row, bar]) if row >= 0 else 1.0

    def spread(self, number: int) -> int:
        bid, ask = self.moment.quotes.get(self.symbols[number], (0, 0))
        return self.points(number, ask - bid)

    def points(self, number: int, price: float) -> int:
        return round(price / self.instruments[number].point)

    def price(self, number: int, points: float) -> float:
        return points / round(1 / self.instruments[number].point, 6)

    def volume(self, number: int, lots: float) -> int:
        return round(lots / self.instruments[number].lot_step)

    def lots(self, number: int, volume: int) -> float:
        return round(volume * self.instruments[number].lot_step, 8)

    def _quoted_rates(self) -> Array:
        """Profits convert at the newest quote, as a backtest's do at the open."""
        market, quotes, now = self.closed, self.moment.quotes, np.array([self.moment.time])
        if not len(rates := market.rates.copy()):
            return rates
        bids = {
            symbol: np.array([quotes[symbol].bid]) if symbol in quotes else bars["close"][-1:]
            for symbol, bars in self._seen.finest.items()
            if self._terms.instruments[symbol].base
        }
        pairs = {symbol: frame_of({"time": now, "open": bid, "close": bid}) for symbol, bid in bids.items()}
        for row, symbol in dict(zip(market.contracts["conversion"], self.symbols, strict=True)).items():
            if row >= 0:
                rates[row, -1:] = conversion_rates(symbol, self._terms, pairs, now, now)
        return rates

    def _build(self) -> Market:
        now = np.array([self.moment.time])
        frames = self._seen.frames(ahead=now)
        recent = {
            one: int(self._seen.finest[one]["time"][-_RECENT - self._closed :][0]) for one in self.symbols
        }
        listings = [Listing(owner, symbol, recent[symbol], now) for owner, symbol in self.listed]
        market = build_market(frames, listings, self._terms)
        market.contracts["last_bar"] = NEVER
        for number, symbol in enumerate(self.symbols if self._terms.rules.flat else ()):
            # As in a backtest, the last bar to open before a window is barred.
            if self._terms.rules.barred(np.append(now, self._next_opening(symbol) - 1))[0]:
                market.bars[number, EVENTS, -1] |= BARRED
        return market._replace(day_starts=np.full(2, NEVER))

    def _next_opening(self, symbol: str) -> int:
        """A terminal does not tell when a market closes, so it is the soonest that the last weeks have had."""
        times, then = self._seen.finest[symbol]["time"], self.moment.time - WEEK * np.arange(1, _WEEKS + 1)
        then = then[(then >= times[0]) & (then < times[-1])]
        waits = times[times.searchsorted(then, "right")] - then
        return self.moment.time + max(int(waits.min()) if len(waits) else 0, self.step)
