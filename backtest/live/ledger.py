"""A journal's deals as a ledger, so that a live run has the tables, metrics and report of any other."""

import json
from collections import Counter
from itertools import zip_longest
from typing import Any

import numpy as np

from backtest.broker.advance import Curve
from backtest.broker.ledger import Ledger, Logs
from backtest.broker.market import CLOSE, HIGH, LOW, SPREAD, Market, rates_at
from backtest.broker.names import NAMES, number_of
from backtest.broker.records import DEAL, ORDER, REACHED, Kind, Reason, Status
from backtest.data.clock import bar_length, micros
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.live.bookkeeper import stored_holdings
from backtest.live.holdings import Deal
from backtest.live.journal import Journal

_AS_THEY_ARE = [name for name in Deal._fields if name in (DEAL.names or ()) and name not in ("tag", "spread")]


def note_contracts(journal: Journal, stage: Stage) -> None:
    """What the `number` of each event stands for."""
    journal.keep("contracts", json.dumps(_contracts(stage)))


def noted_contracts(journal: Journal, stage: Stage) -> list[tuple[int, str]]:
    """The owner and the symbol of each `number`. A journal keeps the order that it began with."""
    if not journal.kept("contracts"):
        note_contracts(journal, stage)
    owners = list(stage.members) or [""]
    return [(owners.index(owner), symbol) for symbol, owner in json.loads(journal.kept("contracts"))]


def _contracts(stage: Stage) -> list[list[str]]:
    return [list(pair) for pair in zip_longest(stage.listed, stage.owners, fillvalue="")]


def _events(journal: Journal, kind: str, stage: Stage) -> list[dict[str, Any]]:
    """Those in its bars, with its own numbers. It has no contract for a symbol that has had no bar."""
    ours, journals = _contracts(stage), json.loads(journal.kept("contracts"))
    end = stage.market.time[-1] + min(bar_length(micros(stage.finest[one].index)) for one in stage.symbols)
    return [
        event | {"number": ours.index(contract)}
        for event in journal.events(kind)
        if event["time"] < end and (contract := journals[event["number"]]) in ours
    ]


def note_deals(journal: Journal, ledger: Ledger, market: Market) -> None:
    """The simulator's, as if a terminal had made them."""
    for deal in ledger.logs.deals:
        number, bar = int(deal["symbol"]), int(deal["bar"])
        fields = {name: deal[name].item() for name in _AS_THEY_ARE}
        where = {"time": int(market.time[bar]), "number": number, "tag": NAMES[deal["tag"]]}
        slipped = deal["slippage"] / (deal["volume"] * _point_values(market, number, np.array([bar]))[0])
        quote = int(deal["price"] - round(slipped) * int(deal["side"]) * (-1 if deal["exit"] else 1))
        journal.note("deal", **fields, **where, quote=quote, spread=int(market.bars[number, SPREAD, bar]))


def deals_on(journal: Journal, stage: Stage) -> list[Deal]:
    return [Deal(**details) for details in _events(journal, "deal", stage)]


def ledger_of(journal: Journal, stage: Stage) -> Ledger:
    """As in a backtest, what is still open counts as closed at the last price."""
    market, deposit = stage.market, stage.terms.account.deposit
    made = deals_on(journal, stage)
    deals = _records(made + _closing(made, _swaps(journal, len(made)), market), market)
    marks = _marks(deals, market, deposit)
    balance, equity, lows = marks
    daily = [deposit, *equity[[end - 1 for end in stage.day_ends if 0 < end < len(equity)]], equity[-1]]
    peaks = np.maximum.accumulate(np.append(deposit, equity))[:-1]
    curve = Curve(np.array(daily), float(np.clip(1 - (lows / peaks).min(), 0, 1)))
    limits = [(_bar(market, one["time"]), *one["reached"]) for one in journal.events("limit")]
    orders = _orders(deals, _events(journal, "refusal", stage), market)
    logs = Logs(orders, deals, marks, 0, len(balance), np.array(limits, REACHED))
    return Ledger(market, logs, curve, stage.listed, stage.owners)


def _bar(market: Market, time: int) -> int:
    return max(int(market.time.searchsorted(time, "right")) - 1, 0)


def _point_values(market: Market, number: int, bars: Array) -> Array:
    return market.contracts[number]["point_value"] * rates_at(market, number, bars)


def _swaps(journal: Journal, booked: int) -> Counter[int]:
    """Of the positions that were open after the first `booked` deals."""
    holdings = stored_holdings(journal)
    swaps = Counter({label: held.swap for label, held in holdings.positions.items()} if holdings else {})
    for deal in journal.events("deal")[booked:]:
        swaps[deal["label"]] += deal["swap"]
    return swaps


def _closing(deals: list[Deal], swaps: Counter[int], market: Market) -> list[Deal]:
    volumes, paid, last = Counter[int](), Counter[int](), {deal.label: deal for deal in deals}
    cost = dict.fromkeys(last, 0.0)
    for deal in deals:
        cost[deal.label] += deal.volume * (-deal.entry_price if deal.exit else deal.price)
        volumes[deal.label] += -deal.volume if deal.exit else deal.volume
        paid[deal.label] += -deal.entry_commission if deal.exit else deal.commission
    closing = []
    for label, volume in (+volumes).items():
        deal, quote = last[label], market.bars[last[label].number, :, -1]
        if abs(cost[label] / volume - deal.entry_price) > 1e-6:  # it is several positions at the terminal
            deal = deal._replace(entry_price=cost[label] / volume)
        contract = market.contracts[deal.number]
        price = int(quote[CLOSE] + quote[SPREAD] * (deal.side < 0) - deal.side * contract["slippage"])
        value = _point_values(market, deal.number, np.array([-1]))[0]
        profit = round(deal.side * (price - deal.entry_price) * volume * value)
        commission = round(volume * (contract["commission"] + contract["commission_share"] * price * value))
        money = {
            "profit": profit,
            "commission": commission,
            "swap": swaps[label],
            "entry_commission": paid[label],
        }
        end = deal._replace(
            time=int(market.time[-1]), exit=True, reason=Reason.END, volume=volume, price=price
        )
        closing.append(end._replace(quote=0, spread=int(quote[SPREAD]), **money))
    return closing


def _records(deals: list[Deal], market: Market) -> Array:
    records, firsts = np.zeros(len(deals), DEAL), dict[int, int]()
    for row, (record, deal) in enumerate(zip(records, deals, strict=True)):
        for name in _AS_THEY_ARE:
            record[name] = getattr(deal, name)
        bar, first = _bar(market, deal.time), records[firsts.setdefault(deal.label, row)]
        record["bar"], record["symbol"], record["ticket"] = bar, deal.number, firsts[deal.label]
        per_point = deal.volume * _point_values(market, deal.number, np.array([bar]))[0]
        record["tag"], record["spread"] = number_of(deal.tag), deal.spread * per_point / 2
        record["slippage"] = slippage(deal) * per_point
        record["entry_value"] = per_point * (deal.entry_price if deal.exit else deal.price)
        if deal.exit:
            share, bars = deal.volume / first["volume"], market.bars[deal.number, :, first["bar"] : bar]
            record["entry_spread"], record["entry_slippage"] = (
                share * first["spread"],
                share * first["slippage"],
            )
            prices = np.append(bars[[HIGH, LOW]] + bars[SPREAD] * (deal.side < 0), deal.price)
            gains = np.append(deal.side * (prices - deal.entry_price) * per_point, 0)
            record["mfe"], record["mae"] = gains.max(), gains.min()
    return records


def slippage(deal: Deal) -> int:
    """In points against us, from the price that was asked for or the stop-loss."""
    asked = deal.quote or (deal.sl if deal.reason == Reason.SL else 0) or deal.price
    return (deal.price - asked) * deal.side * (-1 if deal.exit else 1)


def _marks(deals: Array, market: Market, deposit: float) -> Array:
    count = len(market.time)

    def running(own: Array, values: Array) -> Array:
        return np.bincount(own["bar"], values, count).cumsum()

    balance = 100 * deposit + running(deals, deals["profit"] + deals["swap"] - deals["commission"])
    equity, lows = balance.astype(float), balance.astype(float)
    for number in np.unique(deals["symbol"]):
        own, bars = deals[deals["symbol"] == number], market.bars[number]
        volumes = own["volume"] * own["side"] * np.where(own["exit"], -1, 1)
        net, short = running(own, volumes), -running(own, volumes * (own["side"] < 0))
        cost = (
            running(own, volumes * np.where(own["exit"], own["entry_price"], own["price"]))
            + short * bars[SPREAD]
        )
        values = _point_values(market, number, np.arange(count))
        equity += (net * bars[CLOSE] - cost) * values
        lows += (net * np.where(net > 0, bars[LOW], bars[HIGH]) - cost) * values
    return np.rint([balance, equity, np.minimum(lows, equity)]) / 100


def _orders(deals: Array, refusals: list[dict[str, Any]], market: Market) -> Array:
    """Those that were filled or refused."""
    asked = deals[deals["reason"] == Reason.SIGNAL]
    done, refused = np.zeros(len(asked), ORDER), np.zeros(len(refusals), ORDER)
    for name in ("bar", "symbol", "ticket", "label", "tag", "sl", "tp"):
        done[name] = asked[name]
    done["kind"] = np.where(asked["exit"], Kind.CLOSE, Kind.OPEN)
    steps = asked["volume"] * asked["side"] * np.where(asked["exit"], -1, 1)
    done["lots"] = steps * market.contracts["lot_step"][asked["symbol"]]
    for order, one in zip(refused, refusals, strict=True):
        order["bar"], order["symbol"], order["lots"] = _bar(market, one["time"]), one["number"], one["lots"]
        order["label"], order["tag"] = one["label"], number_of(one["tag"])
        order["kind"] = one.get("kind", Kind.OPEN)
        order["status"], order["ticket"] = Status[one["status"].upper()], -1
    orders = np.concatenate([done, refused], dtype=ORDER)
    orders["settled"] = orders["bar"]
    return orders[np.argsort(orders["bar"], kind="stable")]
