"""Read a table of forecasts that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from backtest.data.parse.numbers import decimal_mark, read_numbers
from backtest.data.parse.order_file import read_one_table, utc_times
from backtest.data.parse.tables import Table, plain_name, trimmed
from backtest.errors import InputError

_EXPECTED = ("expected", "expectedmove")  # the second is a run's own predictions.parquet


def read_predictions(path: Path, timezone: str) -> pd.DataFrame:
    """`time`, `symbol` (empty for any), `expected`, `probability`, and the `threshold` of a run of ours."""
    path = path / "predictions.parquet" if path.is_dir() else path
    table = read_one_table(path, _is_header, "predictions", "time and expected")
    names = list(map(plain_name, table.cells.columns))
    if repeated := [name for name in ("time", "symbol", "probability", *_EXPECTED) if names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}.")
    cells = table.cells.set_axis(names, axis=1)
    blank = [
        trimmed(cells[name].astype("str").fillna("")) == "" for name in ("time", *_EXPECTED) if name in names
    ]
    table = replace(table, cells=cells[~np.all(blank, 0)])
    ours, expected = "output0" in names, _numbers(table, _EXPECTED["expected" not in names])
    probability = _numbers(table, "probability") if "probability" in names else expected * np.nan
    if "probability" in names:
        table.refuse((probability - 0.5).abs() > 0.5, table.cells["probability"], "should be from 0 to 1")
    elif (
        ours
        and "score" in names
        and not np.allclose(score := _numbers(table, "score"), expected, equal_nan=True)
    ):
        probability = (1 + score) / 2
    columns = {
        "time": utc_times(table, timezone),
        "symbol": trimmed(table.cells["symbol"].astype("str").fillna("")).to_numpy()
        if "symbol" in names
        else "",
        "expected": expected.to_numpy(),
        "probability": probability.to_numpy(),
        "threshold": _numbers(table, "threshold").to_numpy() if ours and "threshold" in names else np.nan,
    }
    return pd.DataFrame(columns)


def _is_header(cells: Sequence[str]) -> bool:
    names = set(map(plain_name, cells))
    return "time" in names and not names.isdisjoint(_EXPECTED)


def _numbers(table: Table, name: str) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells := table.cells[name]):
        table.refuse(np.isinf(numbers := cells.astype(float)), cells, "should be finite")
        return numbers
    cells = trimmed(cells.astype("str").fillna(""))
    numbers = pd.Series(np.asarray(read_numbers(cells, decimal_mark([cells]) or "."), float), cells.index)
    table.refuse(
        ~np.isfinite(numbers) & ~cells.str.lower().isin(["", "nan", "na"]), cells, "should be a number"
    )
    return numbers
