"""Consecutive runs as one."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from backtest.broker.advance import Curve
from backtest.broker.book import EQUITY, EQUITY_LOW
from backtest.broker.ledger import Ledger, Logs
from backtest.broker.records import Kind
from backtest.engine.drawdown import underwater
from backtest.engine.stage import Stage


class Stitched(Ledger):
    parts: Sequence[tuple[Stage, Ledger]]


def stitch(parts: Sequence[tuple[Stage, Ledger]], whole: Stage) -> Ledger:
    """`parts` divide the bars of `whole` between them, and each starts with the balance that the last left."""
    orders, deals, reached, bar, order_count, deal_count, label = [], [], [], 0, 0, 0, 0
    listed = {one: number for number, one in enumerate(zip_longest(whole.listed, whole.owners))}
    for stage, ledger in parts:
        own_orders, own_deals = ledger.logs.orders.copy(), ledger.logs.deals.copy()
        of_pending = np.isin(own_orders["kind"], [Kind.AMEND, Kind.CANCEL])
        earlier = np.where(of_pending, order_count, deal_count)
        own_orders["ticket"] += np.where(own_orders["ticket"] < 0, 0, earlier).astype(np.int32)
        own_orders["settled"] += bar
        own_deals["ticket"] += deal_count
        numbers = np.array([listed[one] for one in zip_longest(stage.listed, stage.owners)])
        for records in (own_orders, own_deals):
            records["bar"] += bar
            records["label"][records["label"] > 0] += label
            records["symbol"] = numbers[records["symbol"]]
        orders.append(own_orders)
        deals.append(own_deals)
        reached.append(ledger.logs.reached.copy())
        reached[-1]["bar"] += bar
        label = own_orders["label"].max(initial=label)
        bar += len(stage.market.time)
        order_count, deal_count = order_count + len(own_orders), deal_count + len(own_deals)
    marks, deposit = np.hstack([ledger.logs.marks for _, ledger in parts]), whole.terms.account.deposit
    day_ends = np.union1d(whole.day_ends[whole.day_ends > 0], [bar])
    deepest = float(underwater(marks[EQUITY], deposit, marks[EQUITY_LOW]).max())
    curve = Curve(np.append(deposit, marks[EQUITY, day_ends - 1]), deepest)
    joined = (np.concatenate(records, dtype=records[0].dtype) for records in (orders, deals, reached))
    logs = Logs(next(joined), next(joined), marks, 0, bar, next(joined))
    stitched = Stitched(whole.market, logs, curve, whole.listed, whole.owners)
    stitched.parts, stitched.notes = parts, [note for _, ledger in parts for note in ledger.notes]
    return stitched
