"""Numbers as they are written around the world."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from backtest.data.parse.tables import trimmed

EITHER_MARK = r"-?[1-9]\d{0,2}[.,]\d{3}"
_NOTHING = ["", "-", "null", "nan", "none", "n/a", "na", "#n/a"]
_DECORATION = "[ '\u2019\xa0\u202f$€£¥]"  # thousands marks that are never decimal, and currency signs
_LAKHS = r"[1-9]\d?(?:,\d\d)+,\d{3}"  # as India groups digits
_POWERS = {"K": "e3", "M": "e6", "B": "e9"}


def plain_numbers(cells: pd.Series) -> pd.Series | None:
    """The quick way, for a column that has nothing but digits and decimal points."""
    if cells.dtype == np.float64:
        return cells
    try:
        # A failed cast costs many times a good one, so try a few cells first.
        pa.array(cells.iloc[:100]).cast(pa.float64(), safe=False)
        numbers = pa.array(cells).cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return None
    return pd.Series(numbers.to_numpy(zero_copy_only=False), cells.index, name=cells.name, copy=False)


def sample_of(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: len(cells) // 2000 + 1]


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The mark that more cells can only be read with. None if all are like 12 or 1,234."""
    votes = {".": 0, ",": 0}
    for cells in columns:
        text = _bare(sample_of(cells))
        text = text[~text.str.fullmatch(EITHER_MARK) & text.str.contains("[.,]")]
        for mark in votes:
            votes[mark] += text.str.fullmatch(_pattern(mark)).sum()
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def read_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """NaN where a cell is not a number with that decimal `mark`."""
    if (mark == "." or cells.dtype != "str") and (numbers := plain_numbers(cells)) is not None:
        return numbers
    text = _bare(cells)
    text = text.where(text.str.fullmatch(_pattern(mark)), "nan")
    for old, new in [("," if mark == "." else ".", ""), (",", "."), *_POWERS.items()]:
        text = text.str.replace(old, new)
    return plain_numbers(text)


def is_blank(cells: pd.Series) -> pd.Series:
    return cells.isna() | trimmed(cells.astype("str")).str.lower().isin(_NOTHING)


def decimal_places(cells: pd.Series, numbers: pd.Series) -> int:
    """How many places prices are quoted to. Written zeros count, and a float's noise does not."""
    if cells.dtype == "str":
        written = trimmed(cells.iloc[:1000]).str.replace(r"^.*[.,]|^\d+$", "", regex=True).str.len().max()
        if written <= 8:
            return int(written)
    prices = numbers.dropna().to_numpy()[:10_000]
    return next((n for n in range(10) if np.allclose(prices.round(n), prices, rtol=1e-7, atol=0)), 10)


def _bare(cells: pd.Series) -> pd.Series:
    return trimmed(cells.astype("str")).str.replace(_DECORATION, "", regex=True).str.replace("\u2212", "-")


def _pattern(mark: str) -> str:
    thousands, lakhs = (",", f"|{_LAKHS}") if mark == "." else (r"\.", "")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+{lakhs})"
    return rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+|[KMB])?".replace(r"\d", "[0-9]")
