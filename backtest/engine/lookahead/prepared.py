"""Trade with `on_bar`, and check what `prepare` hands it: its columns, and whatever else it keeps."""

import io
import pickle
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.broker.records import INSTRUCTION
from backtest.data.clock import micros
from backtest.engine.bar_handler import BarHandler, Prepared, prepare
from backtest.engine.columns import bar_by_bar, kept_columns
from backtest.engine.drive import Decisions, drive
from backtest.engine.lookahead.check import Outputs, refuse_lookahead
from backtest.engine.lookahead.outside import Outside
from backtest.engine.lookahead.probe import Probe
from backtest.engine.lookahead.snapshot import Snapshot
from backtest.engine.simulator import Sent
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, enter, own_attributes, scope_of
from backtest.jit import Array

_ORDER_TRIALS = 8  # each steps through thousands of bars in Python
_TERMS = [
    name
    for name in INSTRUCTION.names or ()
    if name not in ("bar", "lots", "risk", "ticket", "expires", "tag", "group")
]


def bar_handlers(copies: Mapping[str, Strategy], stage: Stage, check: bool, logs: bool) -> Decisions:
    """The real run comes first, so that no probe can leave anything in a module for it to read."""
    if not check:
        return _decisions(
            [
                BarHandler(prepare(own, _own_bars(own, stage, name)), stage, name)
                for name, own in copies.items()
            ],
            logs,
        )
    snapshots, prepared, columns, states, stateless = {}, {}, {}, {}, True
    what = f"{type(next(iter(copies.values()))).__name__}.prepare"
    for symbol, own in copies.items():
        bars, snapshots[symbol] = _own_bars(own, stage, symbol), Snapshot(own)
        before = _other_state(own, bars)
        prepared[symbol] = prepare(own, bars)
        columns[symbol] = {name: values.copy() for name, values in _columns(prepared[symbol], bars).items()}
        states[symbol] = _other_state(own, bars)
        stateless &= states[symbol] == before
    outside = next(iter(snapshots.values())).outside
    sent, keeps_outside = Sent(), outside.changed()

    def verify() -> None:
        keeps_more = [
            _check_columns(snapshots[name], columns[name], states[name], stage, name, what) for name in copies
        ]
        if keeps_outside or (any(keeps_more) and not stateless):
            lead = max(stage.symbols, key=lambda symbol: len(stage.bars[symbol]) - stage.first_row(symbol))
            compute = partial(_orders_of_probe, snapshots, outside, stage, lead)
            orders, first = _order_columns(sent, stage, lead), stage.first_row(lead)
            refuse_lookahead(compute, outside, stage.bars[lead], orders, what, first, _ORDER_TRIALS)

    noted = sent if keeps_outside or not stateless else None
    handlers = [BarHandler(prepared[name], stage, name, noted) for name in copies]
    return _decisions(handlers, logs)._replace(checks=[verify])


def _own_bars(own: Strategy, stage: Stage, symbol: str) -> pd.DataFrame:
    """In a sweep they are a copy, so that not even NumPy can write to the next trial's."""
    return stage.bars[symbol].copy() if scope_of(own).indicators else stage.bars[symbol]


def _decisions(handlers: list[BarHandler], logs: bool) -> Decisions:
    return Decisions(deciders=handlers, notes=[note for one in handlers if logs for note in one.keep_notes()])


def _columns(prepared: Prepared, bars: pd.DataFrame) -> dict[str, Array]:
    kept = {name: vars(prepared.strategy)[name] for name in prepared.kept}
    return prepared.indicators | kept_columns(kept, bars)


def _other_state(own: Any, bars: pd.DataFrame) -> object:
    """What the strategy holds besides columns of numbers, in a form that can be compared."""
    state = own_attributes(own)
    for name, value in bar_by_bar(state, bars).items():
        if np.ndim(value) <= 2 and {kind.kind for kind in pd.DataFrame(value).dtypes} <= set("biuf"):
            del state[name]
    try:
        _ByClassName(packed := io.BytesIO()).dump(sorted(state.items()))
    except Exception:
        return object()
    return packed.getvalue()


class _ByClassName(pickle.Pickler):
    """A probe's classes are copies."""

    def persistent_id(self, value: Any) -> str | None:
        return value.__qualname__ if isinstance(value, type) else None


def _check_columns(
    snapshot: Snapshot, whole: Outputs, state: object, stage: Stage, symbol: str, what: str
) -> bool:
    """Returns whether `prepare` keeps anything else that depends on the bars."""
    keeps_more, probed = False, Probe.applied_to(stage.bars[symbol])

    def compute(probe: Probe) -> Outputs:
        nonlocal keeps_more
        own, bars = snapshot.fresh(probe), probed(probe)
        prepared = prepare(own, bars)
        keeps_more = keeps_more or _other_state(own, bars) != state
        return _columns(prepared, bars)

    refuse_lookahead(compute, snapshot.outside, stage.bars[symbol], whole, what, stage.first_row(symbol))
    return keeps_more


def _orders_of_probe(
    snapshots: Mapping[str, Snapshot], outside: Outside, stage: Stage, lead: str, probe: Probe
) -> Outputs:
    """`prepare` gets the probe's bars, and `on_bar` then trades the real ones up to the last cut."""
    start, end, until = probe.openings(np.array([probe.start, probe.stop, probe.cuts[-1]])).tolist()
    whole = probe.stop - probe.start == len(probe.times)
    part = stage if whole else _part(stage, start if probe.start else None, end)
    handlers, sent = [], Sent()
    outside.rewind()
    for symbol in part.symbols:
        carried = probe.carried_to(micros(stage.bars[symbol].index))
        own = snapshots[symbol].fresh(carried, outside)
        handlers.append(
            BarHandler(prepare(own, Probe.applied_to(stage.bars[symbol])(carried)), part, symbol, sent, until)
        )
        enter(own, stage, symbol)
    drive([Decisions(deciders=handlers)], part)
    return _order_columns(sent, part, lead)


def _part(stage: Stage, start: int | None, end: int) -> Stage:
    """From and up to these times. Symbols that are only read keep their past."""
    finest = {}
    for symbol, bars in stage.finest.items():
        times = micros(bars.index)
        low = times.searchsorted(start) if start is not None and symbol in stage.symbols else 0
        if (high := times.searchsorted(end)) > low:
            finest[symbol] = bars.iloc[low:high]
    symbols = [symbol for symbol in stage.symbols if symbol in finest]
    return Stage(
        finest,
        symbols,
        max(stage.start, start or stage.start),
        stage.timeframe,
        stage.terms,
        named=stage.named,
    )


def _order_columns(sent: Sent, stage: Stage, lead: str) -> dict[str, Array]:
    """For each bar of `lead`, sums over the orders sent by its close; NaN where there were none."""
    orders, first, length = np.array(sent, INSTRUCTION), stage.first_row(lead), len(stage.bars[lead])
    rows = first + stage.fill_bars(lead, np.arange(first, length)).searchsorted(orders["bar"])
    sums = {
        "order_lots": orders["lots"] * np.where(orders["risk"] > 0, orders["risk"], 1),
        "order_terms": sum(orders[name] * (1.0 + place) for place, name in enumerate(_TERMS)),
    }
    any_sent = np.bincount(rows, minlength=length)[:length] > 0
    return {
        name: np.where(any_sent, np.bincount(rows, values, length)[:length], np.nan)
        for name, values in sums.items()
    }
