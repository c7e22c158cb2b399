"""The run's recorded orders, sent to the broker again with other spreads and fill rules."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from backtest.broker.advance import finish
from backtest.broker.book import logs, open_book
from backtest.broker.ledger import Ledger, Logs
from backtest.broker.market import CLOSE, CLOSED, EVENTS, SPREAD, Market, live_bars
from backtest.broker.records import Fills, Kind, Reason, Status, new_instructions, order_of_each
from backtest.engine.stage import Stage
from backtest.engine.stitch import Stitched
from backtest.jit import Array
from backtest.research.rollover import cents_per_point

_MULTIPLES = (0, 0.5, 1, 1.5, 2, 3)
_FURTHER = (5, 10, 20, 50)  # tried only while there is still a profit


class RecordedOrders:
    """A walk-forward is replayed fold by fold. `error` is by how much a replay on the run's terms misses it."""

    def __init__(self, ledger: Ledger, stage: Stage) -> None:
        parts = ledger.parts if isinstance(ledger, Stitched) else [(stage, ledger)]
        self._parts = [(own, part.logs, recorded_instructions(own.market, part.logs)) for own, part in parts]
        self._markets, self._fills = [own.market for own, _ in parts], stage.terms.fills
        self._profit, self._trades = self._send(self._markets, self._fills)
        self.error = round(self._profit - float(ledger.profits.sum()), 2) + 0.0  # never -0.0

    def under_fills(self) -> dict[str, float]:
        return {
            fills.name.lower(): self._profit if fills == self._fills else self._send(self._markets, fills)[0]
            for fills in (Fills.WORST, Fills.BEST)
        }

    def under_default_fills(self) -> float:
        """With `fills: worst` and `slippage: null`, under which stops overshoot as they would on ticks."""
        markets = [market._replace(contracts=market.contracts.copy()) for market in self._markets]
        for market in markets:
            on_bars = ~market.contracts["ticks"]
            market.contracts["overshoots"] = on_bars
            market.contracts["slippage"][on_bars] = 0
        same = all(
            (one.contracts == own.contracts).all() for one, own in zip(markets, self._markets, strict=True)
        )
        return self._profit if same and self._fills == Fills.WORST else self._send(markets, Fills.WORST)[0]

    def against_spread(self) -> dict[str, Any]:
        """Multiples are of the run's spread, or of the instruments' usual one if the run paid none."""
        paid = any(own.deals["spread"].any() for _, own, _ in self._parts)
        spreads, curve = self._deals_spreads(paid), list[dict[str, float]]()
        for multiple in (*_MULTIPLES, *_FURTHER):
            if multiple in _FURTHER and curve[-1]["profit"] <= 0:
                break
            profit, trades = self._profit, self._trades
            if multiple != 1 or not paid:
                profit, trades = self._send(self._with_spread(multiple, paid), self._fills)
            points = float(np.rint(multiple * spreads).mean())
            curve.append({"multiple": multiple, "points": points, "profit": profit, "trades": trades})
        even = _break_even(curve)
        return {
            "paid": paid,
            "curve": curve,
            "break_even_points": even,
            "break_even_multiple": None if even is None else even / float(spreads.mean()),
        }

    def _with_spread(self, multiple: float, paid: bool) -> list[Market]:
        markets = []
        for stage, _, _ in self._parts:
            bars = stage.market.bars.copy()
            spreads = bars[:, SPREAD] if paid else _usual_spreads(stage)[:, None]
            bars[:, SPREAD] = np.rint(multiple * spreads)
            markets.append(stage.market._replace(bars=bars))
        return markets

    def _deals_spreads(self, paid: bool) -> Array:
        """In points, at each deal. A long bar's spread at its open can be far above its least."""
        spreads = [
            np.rint(2 * own.deals["spread"] / cents_per_point(own.deals))
            if paid
            else _usual_spreads(stage)[own.deals["symbol"]]
            for stage, own, _ in self._parts
        ]
        return np.concatenate(spreads)

    def _send(self, markets: list[Market], fills: Fills) -> tuple[float, int]:
        profit, trades = 0.0, 0
        for market, (stage, own, instructions) in zip(markets, self._parts, strict=True):
            terms = replace(stage.terms, fills=fills)
            book = open_book(market, terms, own.first, own.last, whole_curve=False)
            daily, _ = finish(book, instructions, stage.day_ends, float(terms.account.deposit), False)
            profit += float(daily[-1] - daily[0])
            trades += int(logs(book)[1]["exit"].sum())
        return round(profit, 2), trades


def _usual_spreads(stage: Stage) -> Array:
    prices = np.median(stage.market.bars[:, CLOSE], axis=1) * stage.market.contracts["point"]
    instruments = (stage.instruments[symbol] for symbol in stage.listed)
    return np.maximum([one.usual_spreads(prices)[number] for number, one in enumerate(instruments)], 1)


def _break_even(curve: list[dict[str, float]]) -> float | None:
    """Where the profit first falls to zero. None if there is none without a spread, or it outlasts the curve."""
    if curve[0]["profit"] <= 0:
        return None
    for before, after in pairwise(curve):
        if after["profit"] <= 0:
            share = before["profit"] / (before["profit"] - after["profit"])
            return before["points"] + share * (after["points"] - before["points"])
    return None


def recorded_instructions(market: Market, logs: Logs) -> Array:
    """The orders that were carried out, under their own labels."""
    orders = _as_last_amended(logs.orders)
    owners = orders.take(order_of_each(orders))
    kept = (owners["status"] == Status.DONE) & ~np.isin(orders["kind"], [Kind.AMEND, Kind.MOVE])
    orders, takes = orders.compress(kept), orders["kind"][kept] == Kind.TAKE
    copied = ("symbol", "kind", "lots", "limit", "stop", "sl", "tp", "trail_points", "break_even", "group")
    fields = {name: orders[name] for name in copied} | {"bar": owners["bar"][kept], "ticket": orders["label"]}
    sent = new_instructions(
        len(orders), expires=orders["settled"] + 1, tp_points=orders["tp"] * takes, **fields
    )
    # Only a leg is carried out where no bar of its symbol opens.
    sent["legs"] = (market.bars[sent["symbol"], EVENTS, sent["bar"]] & CLOSED != 0) & ~takes
    _measure_from_the_fill(sent, orders, logs.deals)
    instructions = np.concatenate([_late_closes(market, logs.deals), sent], dtype=sent.dtype)
    return instructions.take(np.argsort(instructions["bar"], kind="stable"))


def _measure_from_the_fill(sent: Array, orders: Array, deals: Array) -> None:
    """A pending order that filled far past its price may have stops that were not valid there. They go in points."""
    prices = np.where(orders["limit"] > 0, orders["limit"], orders["stop"])
    rows = np.flatnonzero((orders["kind"] == Kind.OPEN) & (prices > 0))
    first = deals[orders["ticket"][rows]]
    opened = first["label"] == orders["label"][rows]
    rows, fills = rows[opened], first["price"][opened]
    for name, away in (("sl", -1), ("tp", 1)):
        levels, signs = orders[name][rows], away * np.sign(orders["lots"][rows])
        from_fill, from_price = signs * (levels - fills), signs * (levels - prices[rows])
        moved = (levels > 0) & (from_fill > 0) & (from_price < from_fill / 2)
        sent[f"{name}_points"][rows[moved]], sent[name][rows[moved]] = from_fill[moved], 0


def _as_last_amended(orders: Array) -> Array:
    """A pending order that was moved is placed once, when and where it was last moved to."""
    moves = orders[(orders["kind"] == Kind.AMEND) & (orders["status"] == Status.DONE)][::-1]
    orders = orders.copy() if len(moves) else orders
    moved, last = np.unique(moves["ticket"], return_index=True)
    for name in ("bar", "limit", "stop") if len(moves) else ():
        orders[name][moved] = moves[name][last]
    return orders


def _late_closes(market: Market, deals: Array) -> Array:
    """No order closed a position that its stop took. If it survives a replay, it is closed at the next open."""
    lasts = len(deals) - 1 - np.unique(deals["ticket"][::-1], return_index=True)[1]
    exits = deals[np.sort(lasts[deals["reason"][lasts] != Reason.SIGNAL])]
    closes = new_instructions(len(exits), kind=Kind.CLOSE, symbol=exits["symbol"], ticket=exits["label"])
    for symbol in np.unique(exits["symbol"]):
        own, opens = exits["symbol"] == symbol, np.append(live_bars(market, symbol), len(market.time))
        closes["bar"][own] = opens[opens.searchsorted(exits["bar"][own], "right")]
    return closes
