"""Read a file of orders, as people type it or a spreadsheet saves it."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from backtest.data.parse.timed_table import TimedTable, find_table, full_name, ignoring, spellings
from backtest.errors import InputError

_SL, _TP = "sl stoploss", "tp takeprofit profittarget"
_COLUMNS = {
    "action": spellings("- order trade", "action side direction") | {"buysell", "signal"},
    "type": spellings("- order ord trade", "type"),
    "lots": spellings("lots lot lotsize contracts")
    | spellings("volume size quantity qty", "lots")
    | {"volume"},
    "units": spellings("- order", "quantity qty size") | {"shares", "units"},
    "price": spellings("- entry order", "price", "- usd") | {"entry"},
    "limit": spellings("limit lmt", "- price"),
    "stop": spellings("stop", "- price"),
    "stop_entry": spellings("stopentry entrystop trigger", "- price"),
    "sl": spellings(_SL, "- price level"),
    "tp": spellings(_TP, "- price level") | {"targetprice"},
    "sl_points": spellings(_SL, "points pts"),
    "tp_points": spellings(_TP, "points pts"),
    "tag": spellings("tag label comment comments note notes remark remarks"),
}
_LEGEND = (
    "time (in `params.timezone`), action, lots, symbol, type, price, sl and tp (prices), "
    "sl_points and tp_points (distances in points), and tag"
)
_ACTIONS = {"buy": "buy long b", "sell": "sell short s", "close": "close exit"}
_TYPES = {"market": "market mkt", "limit": "limit lmt", "stop": "stop stp", "stop_limit": "stoplimit stplmt"}
_STOPS = ["sl", "tp", "sl_points", "tp_points"]
_LEVELS = ["price", "limit", "stop", "stop_entry", *_STOPS]


def read_orders(path: Path, timezone: str, ignored: Iterable[str] = ()) -> pd.DataFrame:
    """One row for each order, indexed by its line, with every column present and NaN for no number.

    `size_heading` names the column of its `lots`, if that may count units instead.
    """
    found = find_table(path, _COLUMNS["action"] | _COLUMNS["type"], "orders", "time, action and lots")
    table = TimedTable.of(found, _COLUMNS, ignored, _LEGEND)
    times, (action, kind) = table.times(timezone), _action_and_type(table)
    size, closes = table.one_of("lots", "units") or "lots", action == "close"
    numbers = table.numbers([size, *_LEVELS])
    for name, column in numbers.items():
        table.refuse((column < 0) | (column > 1e15), name, "should be a number, and not negative")
    lots = numbers[size]
    table.refuse(~(lots > 0) & (~closes | lots.notna()), size, "should be above zero")
    levels = pd.DataFrame({name: numbers[name].where(numbers[name] > 0) for name in _LEVELS})  # 0 is none
    table.refuse(closes & ~kind.isin(["", "market"]), "type", "cannot close: `close` trades at the market")
    for name in _LEVELS:
        _refuse_unused(table, closes & levels[name].notna(), name, "on a `close`, which trades at the market")
    for name in ("sl", "tp"):
        both = levels[name].notna() & levels[f"{name}_points"].notna()
        table.refuse(both, f"{name}_points", f"is given beside a price for `{name}`. Keep one")
    return levels[_STOPS].assign(
        **_pending_prices(table, kind, levels),
        time=times,
        action=action,
        lots=lots,
        size_heading=table.columns[size].name if size == "units" else "",
        symbol=table.text("symbol"),
        tag=table.text("tag"),
    )


def _action_and_type(table: TimedTable) -> tuple[pd.Series, pd.Series]:
    """Either column may hold both, as MetaTrader's `buy limit` does. The type is empty where none is given."""
    actions, kinds = (
        {"": ""} | {word: ours for ours, words in known.items() for word in words.split()}
        for known in (_ACTIONS, _TYPES)
    )
    meanings = {one + other: (actions[one], kinds[other]) for one in actions for other in kinds}
    read = []
    for name, known in (("action", _ACTIONS), ("type", _TYPES)):
        words = table.text(name).map(full_name)
        table.refuse(~words.isin(meanings), name, f"should be one of {', '.join(known)}")
        read.append(pd.DataFrame([meanings[word] for word in words], words.index, ["action", "type"], "str"))
    first, second = read
    table.refuse(
        ((first != second) & (first != "") & (second != "")).any(axis=1), "type", "contradicts its action"
    )
    merged = first.where(first != "", second)
    if "action" not in table.columns and (merged["action"] == "").any():
        raise InputError(f"{table.table.path} needs a column `action`, with {', '.join(_ACTIONS)}.")
    table.refuse(merged["action"] == "", "action", f"should be one of {', '.join(_ACTIONS)}")
    return merged["action"], merged["type"]


def _pending_prices(table: TimedTable, kind: pd.Series, levels: pd.DataFrame) -> dict[str, pd.Series]:
    """The `limit` and the `stop`, from their own columns or from `type` and `price`."""
    stop = table.one_of("stop_entry", "stop") or "stop"
    if stop == "stop":  # beside a column for the stop-loss, it can only be the entry
        is_entry = kind.isin(["stop", "stop_limit"]) | bool(table.columns.keys() & {"sl", "sl_points"})
        reason = "could be a stop-loss or the price of a stop order. Name the column `sl` or `stop_entry`"
        table.refuse(levels["stop"].notna() & ~is_entry, "stop", reason)
    price, prices = levels["price"], {}
    for ours, name in (("limit", "limit"), ("stop", stop)):
        own, needed = levels[name], kind.isin([ours, "stop_limit"])
        _refuse_unused(table, own.notna() & ~needed & (kind != ""), name, "on an order of this type")
        prices[ours] = own.fillna(price.where(kind == ours))
        missing = needed & prices[ours].isna()
        table.refuse(
            missing & (kind == ours),
            name if name in table.columns else "price",
            "is needed for a pending order",
        )
        table.refuse(missing, name, "is needed for a stop-limit order")
    unused = price.notna() & (price != prices["limit"]) & (price != prices["stop"])
    pending = prices["limit"].notna() | prices["stop"].notna()
    _refuse_unused(table, unused & pending, "price", "beside another price for the same order")
    where = (
        "on a market order, which fills at the next open. To wait for that price, set `type` to limit or stop"
    )
    _refuse_unused(table, unused, "price", where)
    return prices


def _refuse_unused(table: TimedTable, unused: pd.Series, name: str, where: str) -> None:
    way_on = f"Empty the cell, or to leave out the whole column, {ignoring(table.text(name).name)}"
    table.refuse(unused, name, f"has no effect {where}. {way_on}")
