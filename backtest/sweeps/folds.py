"""Where a walk-forward's folds lie."""

import numpy as np
import pandas as pd

from backtest.api.job import WalkForward
from backtest.api.periods import Period, Span, common_clock, span_of
from backtest.api.run import Stages
from backtest.data.clock import Calendar, day_ends, stamp
from backtest.engine.stage import Stage, main_calendar
from backtest.errors import InputError
from backtest.jit import Array

_UNITS = {"D": "days", "W": "weeks", "M": "months", "Y": "years"}


def plan_folds(stages: Stages) -> list[tuple[Span, Span]]:
    """Each fold's training and test. The bars from the start of `train` to the end of `test` are walked."""
    job, plan = stages.job, stages.job.walk_forward
    calendar = main_calendar(stages.identified[symbol].instrument for symbol in stages.traded)
    span = span_of(
        Period(start=job.train.start, end=job.test.end or (None if job.test.start else job.train.end))
    )
    times = common_clock(stages.traded.values())
    times = times[slice(*times.searchsorted(span))]
    edges = _by_calendar(plan, times) if plan.every and len(times) else _by_count(plan, times, calendar)
    if len(edges):
        edges = _with_decisions(edges, stages.stage(span.with_warm_up(), int(edges[0])), span.end)
    if not len(edges):
        wanted = f"{plan.train or 'any'} of training and a test" if plan.every else f"{plan.folds} folds"
        raise InputError(f"walk_forward: the {len(times):,} bars from {span} are too few for {wanted}.")
    rows, folds = times.searchsorted(edges), []
    for row, start, end in zip(rows, edges.tolist(), [*edges[1:].tolist(), span.end], strict=True):
        begin = int(times[row - rows[0]]) if plan.mode == "rolling" else span.start
        if plan.train and plan.mode == "rolling":
            begin = max((stamp(start) - _offset(plan.train)).value // 1000, span.start)
        stop = int(times[max(row - plan.gap, 0)]) if plan.gap else start
        folds.append((Span(begin, stop), Span(start, end)))
    return folds


def _with_decisions(edges: Array, whole: Stage, end: int) -> Array:
    """A fold that lies inside one of a strategy's bars is a part of the fold before it."""
    kept = list[int]()
    for edge in edges[::-1].tolist():
        fold = Span(edge, kept[-1] if kept else end)
        trading = [own for own in whole.parts if any(fold.holds_any(own.finest[one]) for one in own.symbols)]
        if all(any(map(fold.holds_any, own.bars.values())) for own in trading):
            kept.append(edge)
    return np.array(kept[::-1], np.int64)


def _by_count(plan: WalkForward, times: Array, calendar: Calendar) -> Array:
    """Of equal length, each starting with a trading day."""
    first = int(len(times) * plan.first_train)
    if len(times) - first < plan.folds or first < 1:
        return times[:0]
    edges = times[np.linspace(first, len(times), plan.folds + 1)[:-1].astype(int)]
    day_starts = day_ends(calendar, times).ends
    rounded = day_starts[day_starts.searchsorted(edges, "right") - 1]
    return rounded if (np.diff(times.searchsorted(rounded), prepend=0) > 0).all() else edges


def _by_calendar(plan: WalkForward, times: Array) -> Array:
    """At midnight UTC: on Sundays, on the first of a month, or on any day. A stretch with no bars is no fold."""
    every, day = str(plan.every), stamp(times[0]).normalize()
    earliest = (
        day + _offset(plan.train)
        if plan.train
        else stamp(times[int(len(times) * plan.first_train)]).normalize()
    )
    if every[-1] in "MY":  # bars that start with the first trading days of a month count as that month
        earliest = pd.offsets.MonthBegin().rollforward(earliest - pd.Timedelta(days=4))
    elif every[-1] == "W":
        earliest = pd.offsets.Week(weekday=6).rollforward(earliest - pd.Timedelta(days=1))
    edges = pd.date_range(earliest, stamp(times[-1]), freq=_offset(every)).as_unit("us").asi8
    rows = times.searchsorted(edges)
    return edges[(np.diff(rows, append=len(times)) > 0) & (rows > 0)]


def _offset(length: str) -> pd.DateOffset:
    return pd.DateOffset(**{_UNITS[length[-1]]: int(length[:-1])})
