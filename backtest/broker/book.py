"""One account's state and logs."""

from typing import Annotated, Any, Literal

import numpy as np
from numba.core import types
from numba.experimental import structref
from pydantic import Field, StringConstraints

from backtest.broker.market import Market
from backtest.broker.records import DEAL, EXPOSURE, NEVER, ORDER, POSITION, Fills
from backtest.jit import Array, inner_kernel, kernel
from backtest.settings import Section

BALANCE, EQUITY, EQUITY_LOW = range(3)  # the rows of `Book.marks`


class Account(Section):
    deposit: float = Field(10_000, ge=0.01, le=1e12)
    currency: Annotated[str, StringConstraints(to_upper=True)] = "USD"
    leverage: float = Field(100, gt=0)
    mode: Literal["hedging"] = "hedging"
    stop_out: float = Field(50, ge=0, le=100)  # equity as a percentage of margin


class Book(structref.StructRefProxy):
    """Compiled code sees these fields. Python holds a book as a handle, and reads it through a `Ledger`."""

    bar: int  # the next to open
    first: int
    balance: int
    low: float  # the worst equity so far in the bar
    leverage: float
    stop_out: float
    fills: int
    contracts: Array
    exposures: Array
    positions: Array  # oldest first
    position_count: int
    orders: Array
    order_count: int
    deals: Array
    deal_count: int
    marks: Array  # [3, bars from `first`], in account currency


@structref.register
class _BookType(types.StructRef):
    def preprocess_fields(self, fields: Any) -> Any:
        return tuple((name, types.unliteral(kind)) for name, kind in fields)


structref.define_proxy(Book, _BookType, list(Book.__annotations__))


def open_book(market: Market, account: Account, fills: Fills, first: int, last: int) -> Book:
    """An account that trades the bars from `first` up to, but not including, `last`."""
    marks = np.empty((3, last - first))
    deposit = round(100 * account.deposit)
    leverage, stop_out = float(account.leverage), account.stop_out / 100
    return _open_book(market.contracts, marks, int(first), deposit, leverage, stop_out, int(fills))


@kernel
def _open_book(
    contracts: Array, marks: Array, first: int, deposit: int, leverage: float, stop_out: float, fills: int
) -> Book:
    exposures = np.zeros(len(contracts), EXPOSURE)
    for exposure in exposures:
        exposure.bid_ceiling = exposure.ask_ceiling = exposure.expires = NEVER
    positions, orders, deals = np.zeros(8, POSITION), np.zeros(64, ORDER), np.zeros(64, DEAL)
    terms = (leverage, stop_out, fills, contracts)
    return Book(first, first, deposit, np.inf, *terms, exposures, positions, 0, orders, 0, deals, 0, marks)


@inner_kernel
def doubled(records: Array) -> Array:
    larger = np.zeros(2 * len(records), records.dtype)
    for row in range(len(records)):
        larger[row] = records[row]
    return larger


@kernel
def logs(book: Book) -> tuple[Array, Array, Array, int]:
    """The orders, deals and marks so far, and the first bar."""
    marks = book.marks[:, : book.bar - book.first]
    return book.orders[: book.order_count], book.deals[: book.deal_count], marks, book.first
