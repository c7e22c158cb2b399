"""A table as the CSV that pandas would write, fast enough for a million trades, and safe in a spreadsheet."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_ROWS_AT_ONCE = 200_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: pd.DataFrame, file: Path) -> None:
    with file.open("wb") as out:
        out.write((",".join(map(_cell, table.columns)) + os.linesep).encode())
        columns = [_texts(column) for _, column in table.items()]
        for first in range(0, len(table), _ROWS_AT_ONCE):
            cells = [column.slice(first, _ROWS_AT_ONCE).cast("str") for column in columns]
            lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), os.linesep)[0]
            out.writelines([text.as_buffer(), os.linesep.encode()])


def _texts(column: pd.Series) -> pa.Array:
    """Each distinct value is formatted once."""
    if column.dtype == object:  # its values may be lists, or 1 beside True
        return pa.array([_cell(value) for value in column], pa.string())
    codes, values = pd.factorize(column)
    if isinstance(values, pd.DatetimeIndex) and str(values.tz) == "UTC":
        texts = _times(values.tz_localize(None).as_unit("us"))
    else:
        texts = pa.array(map(str if values.dtype.kind in "biuf" else _cell, values.tolist()), pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), texts)


def _times(times: pd.DatetimeIndex) -> pa.Array:
    """With fractions of a second in every row or in none, since one column is parsed by one format."""
    unit = "us" if times.microsecond.any() else "s"
    return pc.binary_join_element_wise(
        pa.array(times.to_numpy().astype(f"M8[{unit}]")).cast("str"), "+00:00", ""
    )


def _cell(value: object) -> str:
    if value is None or value is pd.NA or (isinstance(value, float) and np.isnan(value)):
        return ""
    # A spreadsheet would run a symbol, a tag or a setting that starts like a formula.
    text = f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else str(value)
    return '"' + text.replace('"', '""') + '"' if any(letter in text for letter in ',"\r\n') else text
