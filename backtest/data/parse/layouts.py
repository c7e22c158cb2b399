"""Which column is which, and what else a file's layout implies. The layouts themselves are in layouts.yaml."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from backtest.data.damage import PRICES
from backtest.data.parse.dates import DATE
from backtest.data.parse.numbers import decimal_mark, read_numbers
from backtest.data.parse.options import ReadOptions
from backtest.data.parse.tables import Table, plain_name
from backtest.errors import InputError, suggest
from backtest.settings import read_yaml

BIDS, ASKS = ([f"{side}_{name}" for name in PRICES] for side in ("bid", "ask"))
SAYS_UTC = re.compile(r"(utc|gmt)(?! ?[-+]?\d)", re.IGNORECASE)
_WIDEST_SPREAD = 0.1  # of the price
_SHAPES = {
    "d": rf"(?=(19|20)\d{{6}}$|.*\D)({DATE})",
    "e": r"\d{9,19}|\d{10}[.,]\d+",
    "c": r"\d\d?:\d\d.*",
    "s": rf"({DATE})[ T_,]+\d.*",
    "n": r"[-\d.,' \xa0eE+]+",
    "w": ".+",
}


class Layout(ReadOptions):
    """The user's settings, over those that the file's layout implies."""

    name: str = "table"
    local_epoch: bool = False  # MetaTrader counts seconds from 1970 on the broker's clock
    daily_timezone: str | None = None  # of dates without a time of day, unless `timezone` is set
    fills_weekends: bool = False  # with flat bars that have no volume
    named_side: str | None = None


@cache
def _described() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("layouts.yaml"))


@cache
def _names() -> dict[str, list[str]]:
    return {ours: list(map(plain_name, theirs)) for ours, theirs in _described()["names"].items()}


@cache
def _left_out() -> set[str]:
    """Other spellings of what the bars hold already."""
    spare = [name for ours in ("time", "date", *ASKS) for name in _names()[ours]]
    return {*spare, *_described()["ignored"]}


@lru_cache(maxsize=64)
def are_our_names(names: tuple[Any, ...]) -> bool:
    """Whether these are the columns of bars, of which none would be renamed or left out."""
    known = _left_out().union(*_names().values())
    others = map(plain_name, set(names) - {*PRICES, "volume", "spread", "bid", "ask", "trade_price"})
    return (
        len(set(names)) == len(names)
        and set(names) >= set(PRICES)
        and not any(name in known or (name.startswith("volume") and "volume" not in names) for name in others)
    )


def other_spellings(ours: str) -> list[str]:
    return _names()[ours]


def is_symbol_column(name: str) -> bool:
    return plain_name(name) in _names()["symbol"]


def is_header(cells: Sequence[str], reading: ReadOptions) -> bool:
    names = set(map(plain_name, cells))
    if isinstance(reading.columns, dict) and names >= set(map(plain_name, reading.columns.values())):
        return True
    found = sum(not names.isdisjoint(theirs) for theirs in _names().values())
    return found >= 3 or (found == 2 and not any(map(names.isdisjoint, _described()["trades"].values())))


def find_layout(table: Table, reading: ReadOptions) -> Layout:
    row = [] if table.has_header else [cell.strip() for cell in table.written.iloc[0]]
    shape = "".join(next((key for key in _SHAPES if re.fullmatch(_SHAPES[key], cell)), "_") for cell in row)
    facts = {
        "file": table.path.name,
        "header": ",".join(map(str, table.cells.columns)),
        "row": ";".join(row),
        # After the time, a large number is a volume.
        "shape": (shape[:2] + re.sub("[de]", "n", shape[2:])).rstrip("_"),
    }
    settings: dict[str, Any] = {}
    for layout in _described()["layouts"]:
        tests = {key: f"^{test}$" if key == "shape" else test for key, test in layout.items() if key in facts}
        if all(re.search(test, facts[key], re.IGNORECASE) for key, test in tests.items()):
            settings = {key: value for key, value in layout.items() if key not in facts} | settings
    settings["named_side"] = settings.pop("side", None)
    if not table.has_header and "ask" in settings.get("columns", ()):
        settings["columns"] = _quotes_or_trades(table, settings["columns"])
    return Layout(**settings | reading.model_dump(exclude_none=True))


def _quotes_or_trades(table: Table, names: list[str]) -> list[str]:
    """An ask lies close to its bid, and a trade's size has nothing to do with its price."""
    at = names.index("bid")
    cells = [table.cells.iloc[:100, place] for place in (at, at + 1)]
    bids, asks = (read_numbers(column, decimal_mark(cells) or ".") for column in cells)
    if ((asks / bids - 1).abs() > _WIDEST_SPREAD).mean() > 0.5:
        return [*names[:at], "trade_price", "volume"]
    return names


def name_columns(table: Table, layout: Layout) -> tuple[Table, Layout]:
    """Our names for the columns that we read, and their own for the others. A time's name may give its zone."""
    theirs = [str(name) for name in table.cells.columns]
    if isinstance(layout.columns, list):
        if len(layout.columns) > len(theirs) + 1:  # a volume may be missing
            raise InputError(
                f"{table.path} has {len(theirs)} columns; `columns` names {len(layout.columns)}."
            )
        theirs = (layout.columns + [""] * len(theirs))[: len(theirs)]
    elif not table.has_header:
        raise InputError(
            f"{table.path} has no header, and its layout is not one that we know. "
            "Name its columns in order with `columns`, such as date,time,open,high,low,close,volume."
        )
    places = _places(theirs, layout.columns if isinstance(layout.columns, dict) else {}, table.path)
    names = {place: ours for ours, place in places.items()}
    # A tick's flags only say which of its prices changed.
    left_out = _left_out() | ({"flags"} if "bid" in places else set())
    for place, name in enumerate(theirs):
        if place not in names and name.strip("_") and plain_name(name) not in left_out:
            taken = name in names.values() or name.lower() in _names()
            names[place] = f"{name}.{place}" if taken else name
    cells, top = (
        part.iloc[:, list(names)].set_axis(list(names.values()), axis=1)
        for part in (table.cells, table.written)
    )
    if any(SAYS_UTC.search(theirs[places[ours]]) for ours in ("date", "time") if ours in places):
        layout = layout.model_copy(update={"timezone": "UTC"})
    return replace(table, cells=cells, top=top), layout


def _places(theirs: list[str], given: dict[str, str], path: Path) -> dict[str, int]:
    plain, places = list(map(plain_name, theirs)), {}
    for ours, name in given.items():
        if ours not in _names():
            raise InputError(f"columns: unknown key '{ours}'. {suggest(ours, _names())}")
        if name not in theirs and plain_name(name) not in plain:
            raise InputError(f"{path} has no column '{name}'. {suggest(name, theirs)}")
        places[ours] = theirs.index(name) if name in theirs else plain.index(plain_name(name))
    free = [None if place in places.values() else name for place, name in enumerate(plain)]
    for ours, names in _names().items():
        if ours not in places and (found := next((name for name in names if name in free), None)):
            if free.count(found) > 1 and ours != "volume":
                raise InputError(f"{path} has two columns named {theirs[free.index(found)]}.")
            places[ours] = free.index(found)
    if volumes := [place for place, name in enumerate(free) if name and name.startswith("volume")]:
        places.setdefault("volume", volumes[0])  # such as `Volume ETH`
    if "time" not in places and "date" not in places and plain[0] in ("", "index", "price", "unnamed0"):
        places = {ours: place for ours, place in places.items() if place} | {"time": 0}  # a saved index
    price, size = (
        next((free.index(name) for name in names if name in free), None)
        for names in _described()["trades"].values()
    )
    if (
        price is not None
        and size is not None
        and not places.keys() & {"open", "high", "bid", "bid_high", "ask_high"}
    ):
        places = {"trade_price": price, "volume": size} | places
    return _with_one_set_of_prices(places, theirs, path)


def _with_one_set_of_prices(places: dict[str, int], theirs: list[str], path: Path) -> dict[str, int]:
    choices = [BIDS, PRICES, ASKS, *([["bid", "ask"], ["trade_price"]] if "high" not in places else [])]
    prices = next((names for names in choices if places.keys() >= set(names)), PRICES)
    needed = [*prices, *([] if "date" in places else ["time"])]
    if missing := [name for name in needed if name not in places]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. It has: {', '.join(theirs)}. "
            f"If one is there under another name, say so with `columns`, such as {missing[0]}=NAME."
        )
    wanted = {*needed, "time", "date", "symbol", "volume", "spread", "bid", "ask", "trade_price"}
    wanted |= {"adj_close"} if prices is PRICES else {"ask_open", "ask_close"} if prices is BIDS else set()
    return {ours: place for ours, place in places.items() if ours in wanted}
