"""Trade any number of strategies on one account."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from backtest.broker.ledger import Ledger
from backtest.broker.records import in_order
from backtest.engine.runtime import Runtime
from backtest.engine.simulator import NO_INSTRUCTIONS, Simulator
from backtest.engine.stage import Stage
from backtest.jit import Array

_WORTH_A_THREAD = 50_000  # bars, which the broker trades while Python runs the checks
Turn = Callable[[int, int], None]  # makes the decisions from one number up to another


class Decider(Protocol):
    """Decides for one symbol as the account trades: a bar handler, or a stepper."""

    stage: Stage
    number: int  # of its contract
    bars: Array  # each decision is made just before this bar of the market opens

    def join(self, simulator: Simulator) -> Turn: ...


class Decisions(NamedTuple):
    """What a strategy brings to the account."""

    instructions: Array = NO_INSTRUCTIONS  # those that are known beforehand, in order of their bars
    deciders: Sequence[Decider] = ()
    checks: Sequence[Callable[[], None]] = ()  # for look-ahead; they are called once every decision is made
    report_late: bool = False  # whether an instruction after the last bar counts as rejected
    notes: Sequence[Callable[[], pd.DataFrame]] = ()  # each makes some rows of the ledger's `log`
    # For an account that starts at a later time, each gives what takes up the positions that are wanted then.
    openers: Sequence[Callable[[int], Array]] = ()
    # Or, where later instructions depend on when it started, this gives all of its own between two times.
    anew: Callable[[int, int], Array] | None = None


class Trader(Protocol):
    """A strategy that is ready to trade: with its own copies, and all that it had to learn."""

    def decisions(self, stage: Stage, runtime: Runtime) -> Decisions: ...


def drive(strategies: Sequence[Decisions], stage: Stage, whole_curve: bool = True) -> Ledger:
    """Each strategy decided on `stage`, or on one of its `members`.

    Without the `whole_curve`, the ledger may lack its equity table, and comes sooner.
    """
    driver = Driver(stage, whole_curve or any(one.deciders for one in strategies))
    driver.add(strategies)
    return driver.finish(in_order([one.instructions for one in strategies]))


class Driver:
    """An account that strategies may join as it trades, as the folds of a walk-forward do."""

    def __init__(self, stage: Stage, whole_curve: bool = True) -> None:
        self._stage, self._book = stage, stage.open_book(whole_curve=whole_curve)
        self._simulator: Simulator | None = None
        self._strategies = list[Decisions]()
        self._waiting = list[tuple[Decider, Turn, int]]()  # each with the number of its next decision

    def add(self, strategies: Sequence[Decisions]) -> None:
        self._strategies += strategies
        for decider in (decider for one in strategies for decider in one.deciders):
            self._simulator = self._simulator or Simulator(self._book, self._stage)
            self._waiting.append((decider, decider.join(self._simulator), 0))

    def decide(self, instructions: Array, until: int) -> None:
        """Send the `instructions`, and make the decisions that come before the market's bar `until`."""
        assert self._simulator
        self._simulator.send_ahead(instructions)
        waiting = sorted(self._waiting, key=lambda one: one[0].number)  # the order of service
        stops = [int(decider.bars.searchsorted(until)) for decider, _, _ in waiting]
        due = [decider.bars[done:stop] for (decider, _, done), stop in zip(waiting, stops, strict=True)]
        turns, done = [one[1] for one in waiting], [one[2] for one in waiting]
        for number, start, stop in _in_order_of_time(due) if any(map(len, due)) else ():
            turns[number](done[number] + start, done[number] + stop)
        moved = zip(waiting, stops, strict=True)
        self._waiting = [(one, turn, stop) for (one, turn, _), stop in moved if stop < len(one.bars)]

    def finish(self, instructions: Array) -> Ledger:
        """Send the last `instructions`, and trade to the end."""
        stage, strategies = self._stage, self._strategies
        if self._simulator:
            self.decide(instructions, len(stage.market.time) + 1)
            instructions = self._simulator.take_unsent()
        report_late = any(one.report_late for one in strategies)
        finish: Callable[[], Ledger] = partial(stage.finish, self._book, instructions, report_late)
        checks = [check for one in strategies for check in one.checks]
        with ExitStack() as stack:
            if checks and not self._simulator and len(stage.market.time) > _WORTH_A_THREAD:
                finish = stack.enter_context(ThreadPoolExecutor(1)).submit(finish).result
            for check in checks:
                check()
        ledger = finish()
        ledger.notes = [note for one in strategies for note in one.notes]
        return ledger


def _in_order_of_time(bars: Sequence[Array]) -> Iterator[tuple[int, int, int]]:
    """Merge the deciders' decisions, made before `bars`, into turns: (decider, first decision, last + 1)."""
    if len(bars) == 1:
        return iter([(0, 0, len(bars[0]))])
    order = np.argsort(np.concatenate(bars), kind="stable")
    deciders = np.repeat(range(len(bars)), list(map(len, bars)))[order]
    rows = np.concatenate([np.arange(len(one)) for one in bars])[order]
    firsts = np.flatnonzero(np.diff(deciders, prepend=-1))
    stops = rows[firsts] + np.diff(firsts, append=len(rows))
    return zip(deciders[firsts].tolist(), rows[firsts].tolist(), stops.tolist(), strict=True)
