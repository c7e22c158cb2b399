"""Read a table of forecasts that were made elsewhere."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from backtest.data.parse.archives import SHEETS
from backtest.data.parse.timed_table import TimedTable, find_table, full_name, spellings
from backtest.errors import InputError

_UNITS = {
    "pct": 100,
    "percent": 100,
    "permille": 1000,
    "bp": 10_000,
    "bps": 10_000,
    "basispoints": 10_000,
}  # to a fraction of 1
_IN_A_CELL = r"(?i)\s*(%|bps?)$"
_ANY_UNIT = ("- in", f"- fraction {' '.join(_UNITS)}")
_COLUMNS = {
    "expected": spellings("expected forecast", "- return move", *_ANY_UNIT)
    | spellings("predictedreturn predictedmove", *_ANY_UNIT),
    "probability": spellings("probability prob proba", "- up rise", *_ANY_UNIT) | {"pup"},
}
_LEGEND = (
    "time (in `params.timezone`), symbol, expected (a return, as a fraction), expected_pct, expected_bp "
    "and probability"
)
# A run's own table also records how its forecasts were made and how they fared.
_OF_A_RUN = {"score": ["score"], "threshold": ["threshold"]}
_RECORDS = re.compile(r"move|baseline|conviction|output\d+")


def read_predictions(path: Path, timezone: str, ignored: Iterable[str] = ()) -> pd.DataFrame:
    """`time`, `symbol` (empty for any), `expected`, `probability`, and the `threshold` of a run of ours."""
    found = find_table(path, _COLUMNS["expected"], "predictions", "time and expected")
    names = list(map(full_name, found.cells.columns))
    if ours := "output0" in names:
        ignored = [*ignored, *filter(_RECORDS.fullmatch, names), *["expectedmove"] * ("expected" in names)]
    table = TimedTable.of(found, _COLUMNS | (_OF_A_RUN if ours else {}), ignored, _LEGEND)
    if "expected" not in table.columns:
        raise InputError(f"{path} needs a column `expected`.")
    times, numbers = table.times(timezone), table.numbers([*_COLUMNS, *_OF_A_RUN], _IN_A_CELL)
    expected, probability = (numbers[name] / _parts_of_one(table, name, numbers[name]) for name in _COLUMNS)
    # A logarithmic return may be below -1 now and then, and an earlier release kept a model's own units.
    if not ours and (expected < -1).mean() > 0.01:
        reason = (
            "is a fall of over 100%. Head the column with its unit, as in `expected (%)` or `expected_bp`"
        )
        table.refuse(expected < -1, "expected", reason)
    reason = "should be from 0 to 1, unless the column is headed `probability (%)`"
    table.refuse((probability - 0.5).abs() > 0.5, "probability", reason)
    if "probability" not in table.columns and not np.allclose(numbers["score"], expected, equal_nan=True):
        probability = (1 + numbers["score"]) / 2
    if ((symbols := table.text("symbol")) != "").any():
        table.refuse(symbols == "", "symbol", "is empty, though other rows name theirs")
    columns = {"symbol": symbols, "expected": expected, "probability": probability}
    return pd.DataFrame(columns).assign(threshold=numbers["threshold"], time=times)


def _parts_of_one(table: TimedTable, name: str, numbers: pd.Series) -> float | pd.Series:
    """By the unit in the column's heading, or in each cell."""
    if (cells := table.columns.get(name)) is None:
        return 1
    headed = next((parts for unit, parts in _UNITS.items() if full_name(cells.name).endswith(unit)), None)
    if cells.dtype == "str" and cells.str.contains("[%pPsS]$").any():
        own = cells.str.extract(_IN_A_CELL, expand=False).map(
            lambda unit: _UNITS.get(full_name(unit), np.nan)
        )
        if headed:
            table.refuse(own.notna() & (own != headed), name, "has another unit than its heading")
        else:
            table.refuse(own.isna() & (numbers.abs() > 0), name, "has no unit, though other cells have one")
        return own.fillna(headed or 1)
    if headed == 100 and table.table.path.suffix.lower() in SHEETS:
        raise InputError(
            f"{table.table.path}: a workbook's cell that shows 1% holds 0.01, so '{cells.name}' could be in "
            f"either unit. Save it as CSV, or write fractions under the heading `{name}`."
        )
    return headed or 1
