"""Where a walk-forward's folds lie."""

import numpy as np
import pandas as pd

from backtest.api.job import Job, WalkForward
from backtest.api.periods import Period, Span, common_clock, span_of
from backtest.api.run import Stages
from backtest.data.check import holds_ticks
from backtest.data.clock import Calendar, bar_length, day_ends, micros, stamp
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
        whole = stages.stage(span.with_warm_up(), int(edges[0]))
        edges = _with_decisions(_with_whole_bars(edges, whole), whole, span.end)
    if not len(edges):
        wanted = f"{plan.train or 'any'} of training and a test" if plan.every else f"{plan.folds} folds"
        raise InputError(f"walk_forward: the {len(times):,} bars from {span} are too few for {wanted}.")
    rows, folds = times.searchsorted(edges), []
    for row, start, end in zip(rows, edges.tolist(), [*edges[1:].tolist(), span.end], strict=True):
        begin = int(times[row - rows[0]]) if plan.mode == "rolling" else span.start
        if plan.train and plan.mode == "rolling":
            begin = max((stamp(start) - _offset(plan.train)).value // 1000, span.start)
        stop = int(times[max(row - plan.gap, 0)]) if plan.gap else start
        stop = min(stop, _known_until(stages, start)) if is_continuous(job) else stop
        folds.append((Span(begin, stop), Span(start, end)))
    return folds


def is_continuous(job: Job) -> bool:
    """Whether the folds share one account. These rules remember more than a balance."""
    return bool(job.walk_forward.every or job.rules.trailing_loss or job.rules.profit_target)


def _known_until(stages: Stages, start: int) -> int:
    """A fold may fill at the first open from its `start`, when another symbol's earlier bar has yet to close."""
    spanning, first_open = [], np.iinfo(np.int64).max
    for bars in stages.traded.values():
        times = micros(bars.index)
        row = int(times.searchsorted(start))
        following = int(times[row]) if row < len(times) else np.iinfo(np.int64).max
        first_open = min(first_open, following)
        if row and not holds_ticks(bars):
            spanning.append((int(times[row - 1]), min(int(times[row - 1]) + bar_length(times), following)))
    return min((opening for opening, closing in spanning if closing > first_open), default=start)


def _with_whole_bars(edges: Array, whole: Stage) -> Array:
    """A stock's month opens on the eve of its first prices. As a fold's only bar, it goes to the fold that has them."""
    moved = edges.copy()
    for own in whole.parts:
        for symbol, bars in own.bars.items():
            openings, finer = micros(bars.index), micros(own.finest[symbol].index)
            rows = openings.searchsorted(edges)
            last = openings[rows[1:] - 1]
            is_lost = (np.diff(rows) == 1) & (finer.searchsorted(last) == finer.searchsorted(edges[1:]))
            moved[1:][is_lost] = np.minimum(moved[1:], last)[is_lost]
    return np.unique(moved)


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
