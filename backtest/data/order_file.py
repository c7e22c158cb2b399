"""Read a file of orders, as people type it or a spreadsheet saves it."""

import csv
import io
import re
from pathlib import Path

import pandas as pd

from backtest.data.check import to_utc
from backtest.errors import InputError, suggest

_NUMBERS = ["lots", "price", "sl", "tp"]
_COLUMNS = ["time", "action", "symbol", "type", *_NUMBERS]
_WORDS = {"action": ["buy", "sell", "close"], "type": ["market", "limit", "stop"]}
_ALIKE = {"sl": "sl", "stoploss": "sl", "tp": "tp", "takeprofit": "tp", "lot": "lots", "volume": "lots"}


def read_orders(path: Path, timezone: str) -> pd.DataFrame:
    """One row for each order, indexed by its line, with every column present."""
    cells = _read_cells(path)

    def refuse(wrong: pd.Series, name: str, reason: str) -> None:
        if wrong.any():
            line = wrong.idxmax()
            raise InputError(f"{path}, line {line}: {name} '{cells[name][line]}' {reason}.")

    orders = cells.assign(
        action=cells["action"].str.lower(), type=cells["type"].str.lower().replace("", "market")
    )
    for name, words in _WORDS.items():
        refuse(~orders[name].isin(words), name, f"should be one of {', '.join(words)}")
    for name in _NUMBERS:
        refuse(
            cells[name].str.fullmatch(r"[1-9]\d{0,2},\d{3}"),
            name,
            "could have a decimal comma or a thousands mark",
        )
        orders[name] = pd.to_numeric(cells[name].str.replace(",", "."), errors="coerce").astype(float)
        refuse(
            (cells[name] != "") & ~orders[name].between(0, 1e15), name, "should be a number, and not negative"
        )
    closes = orders["action"] == "close"
    refuse(~(orders["lots"] > 0) & (~closes | orders["lots"].notna()), "lots", "should be above zero")
    refuse((orders["type"] != "market") & ~(orders["price"] > 0), "price", "is needed for a pending order")
    refuse((orders["type"] != "market") & closes, "type", "cannot close: `close` trades at the market")
    # Day-first and month-first dates cannot be told apart.
    times = pd.to_datetime(
        cells["time"].str.removesuffix(" UTC"), format="ISO8601", utc=True, errors="coerce"
    )
    refuse(
        times.isna() | cells["time"].str.fullmatch(r"\d{1,7}"),
        "time",
        "should be written as 2025-01-31 14:30",
    )
    local = ~cells["time"].str.contains(r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$")
    times[local] = to_utc(pd.DatetimeIndex(times[local]).tz_localize(None), str(path), timezone).tz_convert(
        "UTC"
    )
    return orders.assign(time=times)


def _read_cells(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    header = re.search(r"^(?=.*\btime\b)(?=.*\baction\b).*?([,;\t|]).*$", text, re.IGNORECASE | re.MULTILINE)
    if not header:
        raise InputError(f"{path} needs a header line with the columns time, action and lots.")
    reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=header[1], skipinitialspace=True)
    names, skipped = [name.strip().lower() for name in next(reader)], text.count("\n", 0, header.start())
    for name in set(names) - {""}:
        if names.count(name) > 1:
            raise InputError(f"{path} has two columns named {name}.")
        if name not in _COLUMNS and re.sub(r"[\W_]", "", name) in _ALIKE:  # ignoring it would drop a stop
            raise InputError(
                f"{path}: unknown column '{name}'. {suggest(_ALIKE[re.sub(r'[^a-z]', '', name)], _COLUMNS)}"
            )
    rows = {}
    for row in reader:
        if any(cell.strip() for cell in row[len(names) :]):
            raise InputError(f"{path}, line {skipped + reader.line_num}: more cells than the header has.")
        if any(cell.strip() for cell in row):
            rows[skipped + reader.line_num] = dict(zip(names, map(str.strip, row), strict=False))
    return pd.DataFrame(list(rows.values()), list(rows), _COLUMNS, dtype="str").fillna("")
