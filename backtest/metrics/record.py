"""The record of a finished run: what its folder stores, and what pages, the terminal and `compare` read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

import pandas as pd

from backtest.jit import Array


class Extent(TypedDict):
    first_bar: str  # ISO 8601, in UTC
    last_bar: str
    bars: int


class SweepSummary(TypedDict):
    objective: str
    min_trades: int
    axes: list[str]
    trials: int
    failed: int
    contenders: int
    excluded: dict[str, int]  # the trials that could not win, by reason
    chosen_on: Extent
    winner: dict[str, Any]
    winner_row: int
    metrics: dict[str, Any]
    neighbourhood: dict[str, Any] | None
    overfitting_probability: float | None
    deflated_sharpe: float | None
    fixed_terms: dict[str, Any]
    without_loss_limit: bool


class Split(TypedDict):
    """One training and its test."""

    train: Extent | None
    test: Extent
    models: dict[str, Any]  # by symbol, as are the diagnostics
    diagnostics: dict[str, Any]
    sweep: SweepSummary | None


class Fold(Split):
    fold: int
    metrics: dict[str, Any]


class SymbolTerms(TypedDict):
    taken_for: str  # what the symbol was taken to be, and why
    values: dict[str, Any]  # the instrument's, under the run's `costs`
    sources: dict[str, str]  # of those that are not defaults


class Description(Split):
    """What was run on which data: `run.json`."""

    format: int
    synthetic: bool
    planted: dict[str, Any] | None
    stands_in_for: list[str]
    settings: dict[str, Any]  # a whole run file
    test_sha256: str
    rejections: dict[str, int]
    stop_outs: int
    breaches: list[dict[str, Any]]  # each with its time, rule and limit
    target_reached: str | None  # the profit target's time
    ruined: bool
    test_precedes_training: bool
    data: dict[str, Any]
    instruments: Mapping[str, Any]
    terms: dict[str, SymbolTerms]
    ended_early: dict[str, str]  # the last bar of each symbol that was closed at it
    without_bars: list[str]  # in the test
    untrained: list[str]
    folds: list[Fold]
    days_a_year: int  # of its daily returns
    device: str
    versions: dict[str, str]
    command: NotRequired[str]
    sources: NotRequired[dict[str, str]]  # a digest of each of the user's source files, by its path
    live: NotRequired[dict[str, Any]]  # where it was traded, and how that compares with its backtest


class Verdict(TypedDict):
    grade: str
    title: str
    reason: str
    favourable: bool
    checks: dict[str, bool]
    causes: list[str]


class Candles(NamedTuple):
    times: Array
    prices: Array  # [open, high, low, close; bars], in points
    point: float
    spreads: Array  # in points
    decisions: Array  # the rows at which the strategy's own bars open


@dataclass(frozen=True)
class RunRecord:
    description: Description
    metrics: Mapping[str, Any]
    statistics: Mapping[str, Any]
    verdict: Verdict
    evidence: Mapping[str, Any]  # the rest of `luck.json`
    daily: pd.DataFrame
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # only to be saved, as are the candles
    candles: Mapping[str, Candles] = field(default_factory=dict)
    cautions: Sequence[str] = ()  # about a verdict that an earlier release gave
