"""What the pages are made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from backtest.jit import Array


class Candles(NamedTuple):
    times: Array
    prices: Array  # [open, high, low, close; bars], in points
    point: float


@dataclass(frozen=True)
class RunRecord:
    description: Mapping[str, Any]
    metrics: Mapping[str, Any]
    statistics: Mapping[str, Any]
    luck: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]  # trades, positions, orders, deals, equity and daily
    candles: Mapping[str, Candles]


class TestedOn(NamedTuple):
    """What a run was tested on. Runs are comparable only on the same ground."""

    symbols: tuple[str, ...]
    first_day: str
    last_day: str
    bars: str  # a hash of them, or the server that had them


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """One run, or one MetaTrader report, in a comparison."""

    name: str
    ground: TestedOn
    settings: Mapping[str, Any]  # by dotted key
    metrics: Mapping[str, Any]
    metatrader: Mapping[str, Any]
    daily: pd.DataFrame
    verdict: Mapping[str, Any] | None
    notes: list[str]
    ruined: bool
    report: str | None = None  # the address of its own page

    @property
    def gain(self) -> pd.Series:
        """On the deposit, at the end of each day."""
        return self.daily["equity"] / self.settings["account.deposit"] - 1


@dataclass(frozen=True, eq=False)
class Row:
    """A row of a comparison: one entrant, or several that differ only by seed."""

    name: str
    members: list[ComparedRun]
    metrics: Mapping[str, Any]  # the members' means
    mismatch: str  # why it is not comparable with the first row, if it is not
    p_value: float | None  # of the lead that the best on the same ground has over it

    @property
    def verdict(self) -> str:
        verdicts = [member.verdict for member in self.members if member.verdict]
        if len(verdicts) > 1:
            return f"{sum(verdict['favourable'] for verdict in verdicts)} of {len(verdicts)} favourable"
        return verdicts[0]["title"] if verdicts else "Not judged"
