"""Read a MetaTrader 5 tester report. Its labels follow the terminal's language, so rows are known by shape."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from backtest.comparison.metatrader_summary import RELATIVE_DRAWDOWN, printed_figures
from backtest.errors import InputError
from backtest.jit import Array

SUFFIXES = (".html", ".htm", ".xlsx")
_TIME = re.compile(r"\d{4}[.-]\d\d[.-]\d\d \d\d:\d\d(:\d\d)?")
_PERIOD = re.compile(r"(\w+) \((\d{4}\.\d\d\.\d\d) - (\d{4}\.\d\d\.\d\d)\)")
_DIRECTIONS = ("in", "out", "in/out", "inout", "out by")
_CENT = 0.016  # with room for rounding
_HOW = "In the tester's Backtest tab, right-click and choose Report, as HTML or Open XML."
Rows = list[list[str]]


@dataclass(frozen=True)
class TesterReport:
    expert: str
    timeframe: str
    start: pd.Timestamp  # times are on the broker's clock, which the report does not name
    end: pd.Timestamp
    server: str
    symbols: list[str]
    currency: str
    leverage: float | None
    inputs: dict[str, str]
    deposit: float
    transfers: float  # paid in or taken out after the start; they are not among the deals
    printed: dict[str, float]  # the figures that deals do not determine
    deals: pd.DataFrame


def read_tester_report(path: Path) -> TesterReport:
    rows = read_cells(path)
    filled = [[cell for cell in row if cell] for row in rows]
    at = next((number for number, row in enumerate(filled) if _PERIOD.fullmatch(row[-1])), 0)
    first = next((number for number, row in enumerate(rows) if _is_dated(row) and not row[2]), 0)
    if not (period := _PERIOD.fullmatch(filled[at][-1]) if 2 <= at < first else None):
        raise InputError(f"{path} is not a MetaTrader 5 tester report with a table of deals. {_HOW}")
    values = [row[-1] for row in filled[:first]]
    leverage = next((row for row in range(at, first) if re.fullmatch(r"1:\d+", values[row])), None)
    table = _deal_table(path, [row for row in rows[first:] if _is_dated(row)])
    _check_balances(path, table)
    transfers = (table["action"] == table["action"].iloc[0]).to_numpy()
    deals = table[~transfers].reset_index(drop=True)
    last = max(number for number, row in enumerate(rows) if _is_dated(row))
    _check_totals(path, table, transfers, filled[leverage:first], filled[last + 1 :])
    if " " in (currency := values[leverage - 2] if leverage else ""):
        raise InputError(
            f"{path} gives '{currency}' as its currency, so its profits are not money, and leave out swap and "
            "commission. In the tester's settings, untick 'profit in pips for faster calculations' and test again."
        )
    inputs = (value.partition("=") for value in values[at + 1 : leverage])
    return TesterReport(
        expert=values[at - 2],
        timeframe=period[1],
        start=pd.Timestamp(period[2]),
        end=pd.Timestamp(period[3]),
        server=values[at - 4].partition(" (")[0] if at >= 4 else "",
        symbols=sorted(set(deals["symbol"]) - {""}) or [values[at - 1]],
        currency=currency,
        leverage=float(values[leverage][2:]) if leverage else None,
        inputs={name: value for name, equals, value in inputs if equals and name.isidentifier()},
        deposit=float(table["balance"].iloc[0]),
        transfers=float(table["profit"][transfers].iloc[1:].sum()),
        printed=printed_figures([row for row in filled[leverage:first] if not _TIME.fullmatch(row[0])]),
        deals=deals,
    )


def read_cells(path: Path) -> Rows:
    """The text of every row that has any, from the first column that has any."""
    try:
        rows = _sheet_cells(path) if path.suffix.lower() == ".xlsx" else _page_cells(path)
    except (OSError, BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). {_HOW}") from None
    rows = [row for row in ([" ".join(cell.split()) for cell in row] for row in rows) if any(row)]
    margin = min((list(map(bool, row)).index(True) for row in rows), default=0)
    return [row[margin:] for row in rows]


def _sheet_cells(path: Path) -> Rows:
    import openpyxl  # MetaTrader writes the workbook's parts in UTF-16, which calamine cannot read

    with warnings.catch_warnings(action="ignore"):  # about the styles that MetaTrader leaves out
        sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    return [["" if cell is None else str(cell) for cell in row] for sheet in sheets for row in sheet.values]


def _page_cells(path: Path) -> Rows:
    from lxml import etree

    page = etree.HTML(path.read_bytes())
    rows = [] if page is None else page.iter("tr")
    return [["".join(cell.itertext()) for cell in row.iterchildren("td", "th")] for row in rows]


def _is_dated(row: list[str]) -> bool:
    return len(row) >= 12 and bool(_TIME.fullmatch(row[0]))


def _deal_table(path: Path, rows: Rows) -> pd.DataFrame:
    """After the order's number come commission, perhaps a fee, then swap, profit, balance and comment."""
    width = 14 if rows[0][11:12] == rows[0][12:13] else 13  # in the deposit's row, profit equals balance
    cells = pd.DataFrame([[*row, "", ""][:width] for row in rows], dtype=str)

    def check(column: int, valid: pd.Series, wanted: str) -> None:
        if not valid.all():
            row = cells[~valid].iloc[0]
            raise InputError(f"{path}: deal {row[1]} has '{row[column]}' where {wanted} should be. {_HOW}")

    def numbers(column: int) -> pd.Series:
        values = pd.to_numeric(cells[column].str.replace(" ", "").replace("", "0"), errors="coerce")
        check(column, np.isfinite(values), "a number such as 1 234.50")
        return values.astype(float)

    times = pd.to_datetime(cells[0].str.replace(".", "-"), format="ISO8601", errors="coerce")
    actions, directions = cells[3].str.lower(), cells[4].str.lower()
    check(0, times.notna(), "a time")
    check(4, directions.isin(_DIRECTIONS) | (cells[2] == ""), "in or out")
    check(3, actions.isin(["buy", "sell"]) | (directions == ""), "buy or sell")
    table = {"time": times, "deal": cells[1], "symbol": cells[2], "action": actions, "direction": directions}
    columns = {"lots": 5, "price": 6, "swap": width - 4, "profit": width - 3, "balance": width - 2}
    return pd.DataFrame(
        table
        | {name: numbers(column) for name, column in columns.items()}
        | {"commission": -sum(map(numbers, range(8, width - 4)))}
    )


def _check_balances(path: Path, table: pd.DataFrame) -> None:
    """Rows that were deleted, sorted or cut off would silently give other figures."""
    results = table["profit"] + table["swap"] - table["commission"]
    wrong = np.abs(np.diff(table["balance"], prepend=0) - results) > _CENT
    if wrong.any():
        raise InputError(
            f"{path}: the balance after deal {table['deal'][wrong].iloc[0]} does not follow from the one "
            f"before, so rows are missing or changed. {_HOW}"
        )
    if table["balance"].iloc[0] <= 0:
        raise InputError(f"{path}: the deals do not start with a deposit. {_HOW}")


def _check_totals(path: Path, table: pd.DataFrame, transfers: Array, summary: Rows, footer: Rows) -> None:
    """The row under the deals repeats the last balance, and the summary gives the net profit."""
    balance = table["balance"].iloc[-1]
    totals = [row for row in footer if len(row) >= 4 and not _TIME.fullmatch(row[0])]
    if not any(abs(_number(cell) - balance) < _CENT for row in totals for cell in row):
        raise InputError(f"{path} is cut short: the deals do not end with their totals. {_HOW}")
    # Net profit is two rows above the relative drawdowns.
    at = next((number for number, row in enumerate(summary) if any(map(RELATIVE_DRAWDOWN.fullmatch, row))), 0)
    printed = _number(summary[at - 2][1]) if at >= 2 and len(summary[at - 2]) == 6 else np.nan
    made, gained = balance - table["profit"][transfers].sum(), balance - table["balance"].iloc[0]
    if abs(printed - made) > _CENT and abs(printed - gained) > _CENT:
        raise InputError(
            f"{path} prints a net profit of {printed:,.2f} and its deals make {made:,.2f}, so rows are missing or "
            f"changed. {_HOW}"
        )


def _number(cell: str) -> float:
    return float(pd.to_numeric(cell.replace(" ", ""), errors="coerce"))
