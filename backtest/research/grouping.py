"""A log's records by symbol, in one pass however many symbols there are."""

import numpy as np

from backtest.jit import Array


def by_symbol(records: Array, count: int) -> list[Array]:
    """For each of `count` symbols, its own records in their order."""
    if count == 1:
        return [records]
    ends = np.bincount(records["symbol"], minlength=count).cumsum()
    return np.split(records.take(np.argsort(records["symbol"], kind="stable")), ends[:-1])
