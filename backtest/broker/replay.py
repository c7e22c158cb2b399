"""A book's filled orders as instructions, to send again on other terms."""

import numpy as np

from backtest.broker.ledger import Logs
from backtest.broker.market import Market, live_bars
from backtest.broker.records import BY_ORDER, Kind, Reason, Status, new_instructions
from backtest.jit import Array


def recorded_instructions(market: Market, logs: Logs) -> Array:
    """Tickets differ from one replay to the next, so each position is named by the order that opens it.

    That works because every instruction made here logs exactly one order.
    """
    orders = _as_last_amended(logs.orders)
    orders = orders[(orders["status"] == Status.DONE) & (orders["kind"] != Kind.AMEND)]
    copied = ("bar", "symbol", "kind", "lots", "ticket", "limit", "stop", "sl", "tp", "trail_points")
    sent = new_instructions(
        len(orders), expires=orders["settled"] + 1, **{name: orders[name] for name in copied}
    )
    instructions = np.concatenate([_late_closes(market, logs.deals), sent], dtype=sent.dtype)
    instructions = instructions[np.argsort(instructions["bar"], kind="stable")]
    opens = np.flatnonzero(instructions["kind"] == Kind.OPEN)
    opens = opens[
        np.argsort(instructions["expires"][opens], kind="stable")
    ]  # netting has several to a position
    tickets, firsts = np.unique(instructions["ticket"][opens], return_index=True)
    opener = np.full(len(logs.deals), len(instructions))
    opener[tickets] = opens[firsts]
    instructions["ticket"] = BY_ORDER - opener[instructions["ticket"]]
    return instructions


def _as_last_amended(orders: Array) -> Array:
    """A pending order that was moved is placed once, when and where it was last moved to."""
    orders = orders.copy()
    moves = orders[(orders["kind"] == Kind.AMEND) & (orders["status"] == Status.DONE)][::-1]
    moved, last = np.unique(moves["ticket"], return_index=True)
    for name in ("bar", "limit", "stop"):
        orders[name][moved] = moves[name][last]
    return orders


def _late_closes(market: Market, deals: Array) -> Array:
    """No order closed a position that its stop took. If it survives a replay, it is closed at the next open."""
    exits = deals[deals["exit"] & (deals["reason"] != Reason.SIGNAL)]
    closes = new_instructions(len(exits), kind=Kind.CLOSE, symbol=exits["symbol"], ticket=exits["ticket"])
    for symbol in np.unique(exits["symbol"]):
        own, opens = exits["symbol"] == symbol, np.append(live_bars(market, symbol), len(market.time))
        closes["bar"][own] = opens[opens.searchsorted(exits["bar"][own], "right")]
    return closes
