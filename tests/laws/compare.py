"""Equality of results, with messages that show the first difference."""

import numpy as np
import pandas as pd
import pytest

TRADE = ["exit_time", "entry_time", "symbol", "side", "lots", "entry_price", "exit_price", "exit_reason"]
TRADE += ["profit", "tag"]


def same_rows(expected, got, what):
    """In any order."""
    expected, got = (_plain(table) for table in (expected, got))
    shared = min(len(expected), len(got))
    equal = (expected[:shared] == got[:shared]) | (expected[:shared].isna() & got[:shared].isna())
    row = next(iter(np.flatnonzero(~equal.all(axis=1))), shared)
    assert row == len(expected) == len(got), (
        f"{what} differ from row {row} of {len(expected)} and {len(got)}. Expected\n"
        f"{expected[row : row + 3].to_string()}\nand got\n{got[row : row + 3].to_string()}"
    )


def same_trades(expected, got, columns=TRADE):
    same_rows(expected.trades[columns], got.trades[columns], "The trades")


def same_figures(expected, got, names=None):
    """To a millionth, since sums may be taken in another order."""
    for name in names or expected:
        wanted, found = (np.nan if pd.isna(one[name]) else one[name] for one in (expected, got))
        assert found == pytest.approx(wanted, rel=1e-6, abs=1e-9, nan_ok=True), (
            f"{name} is {found}, and should be {wanted}."
        )


def _plain(table):
    """As it would be read from a file."""
    table = table.assign(**{name: table[name].fillna("").astype(str) for name in {"tag"} & set(table)})
    return table.round(dict.fromkeys(table.select_dtypes("float"), 8)).sort_values(
        list(table.columns), ignore_index=True
    )
