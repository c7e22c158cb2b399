"""Step a policy that sees its own account: observe, decide, instruct, advance. Nothing here knows of torch."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np
from numba.extending import overload

from backtest.broker.advance import advance
from backtest.broker.book import Book, send
from backtest.broker.records import FARTHEST, INSTRUCTION, Kind
from backtest.broker.statement import Line, write_statement
from backtest.engine.drive import Turn
from backtest.engine.simulator import Simulator
from backtest.engine.stage import Stage
from backtest.engine.tape import Tape, play
from backtest.jit import Array, frozen, kernel

# (inputs, statement, state) -> (decision, state), as a function of arrays or recorded on a tape. A decision starts
# with the wanted signed lots (NaN for no change), the stop-loss and the take-profit in points. The rest is only kept.
StepFunction = Callable[[Array, Array, Array], tuple[Array, Array]]


class Policy(NamedTuple):
    step: StepFunction | Tape
    state_size: int
    decision_size: int


class _Arrays(NamedTuple):
    symbol: int
    inputs: Array
    bars: Array
    resets: Array
    state: Array
    statements: Array
    decisions: Array


class Stepper:
    """A policy on some `rows` of one symbol. Its `statements` and `decisions` are filled as it trades."""

    def __init__(
        self,
        policy: Policy,
        stage: Stage,
        symbol: str,
        rows: Array,
        inputs: Array,
        resets: Array | None = None,
    ) -> None:
        """The state returns to zero at `resets`."""
        self.stage, self.bars = stage, frozen(stage.fill_bars(symbol, rows), np.int64)
        self.statements = np.zeros((len(rows), len(Line)), np.float32)
        self.decisions = np.zeros((len(rows), policy.decision_size), np.float32)
        resets = frozen(np.zeros(len(rows)) if resets is None else resets, np.bool_)
        given = stage.numbers[symbol], frozen(inputs, np.float32), self.bars, resets
        self._arrays = _Arrays(
            *given, np.zeros(policy.state_size, np.float32), self.statements, self.decisions
        )
        step = policy.step
        self._step = step._replace(memory=step.memory.copy()) if isinstance(step, Tape) else step

    def join(self, simulator: Simulator) -> Turn:
        def turn(start: int, stop: int) -> None:
            if simulator.unsent:
                send(simulator.book, simulator.take_unsent())
            self.run(simulator.book, start, stop)
            simulator.quiet = -1

        return turn

    def run(self, book: Book, start: int, stop: int) -> None:
        loop = _run if isinstance(self._step, Tape) else cast(Any, _run).py_func
        loop(book, self._arrays, self._step, start, stop)


def step_apart(steppers: Iterable[Stepper]) -> None:
    """Each on a new account of its own, which opens at its first decision."""
    for stepper in steppers:
        book = stepper.stage.open_book(stepper.bars[0] - 1, stepper.bars[-1])
        stepper.run(book, 0, len(stepper.bars))


def statement_after(stage: Stage, symbol: str, decisions: Array) -> Array:
    """What a symbol reads at the bar that follows its first ones, on which it made `decisions`."""
    rows, inputs = (
        stage.first_row(symbol) + np.arange(len(decisions) + 1),
        np.vstack([decisions, [np.nan] * 3]),
    )
    step_apart(
        [stepper := Stepper(Policy(Tape.repeating(3, 3 + len(Line)), 0, 3), stage, symbol, rows, inputs)]
    )
    return stepper.statements[-1]


@kernel
def _run(book: Book, arrays: _Arrays, step: Any, start: int, stop: int) -> None:
    """Compiled for a tape. For a function, Python runs these same lines."""
    for row in range(start, stop):
        _observe(book, arrays, row)
        _decide(step, arrays, row)
        _instruct(book, arrays, row)


@kernel
def _observe(book: Book, arrays: _Arrays, row: int) -> None:
    advance(book, arrays.bars[row])
    write_statement(book, arrays.symbol, arrays.statements, row)
    if arrays.resets[row]:
        arrays.state[:] = 0


def _decide(step: Any, arrays: _Arrays, row: int) -> None:
    arrays.decisions[row], arrays.state[:] = step(arrays.inputs[row], arrays.statements[row], arrays.state)


@overload(_decide)
def _decide_by_tape(step, arrays, row):  # type: ignore[no-untyped-def]  # numba compares the annotations
    def decide(step, arrays, row):  # type: ignore[no-untyped-def]
        memory, inputs, statement, state = (
            step.memory,
            arrays.inputs[row],
            arrays.statements[row],
            arrays.state,
        )
        for i in range(len(inputs)):
            memory[i] = inputs[i]
        for i in range(len(statement)):
            memory[len(inputs) + i] = statement[i]
        for i in range(len(state)):
            memory[len(inputs) + len(statement) + i] = state[i]
        play(step, memory)
        decision = arrays.decisions[row]
        state_from = step.outputs[len(decision) :]
        for i in range(len(decision)):
            decision[i] = memory[step.outputs[i]]
        for i in range(len(state)):
            state[i] = memory[state_from[i]]

    return decide


@kernel
def _instruct(book: Book, arrays: _Arrays, row: int) -> None:
    decision = arrays.decisions[row]
    if not np.isnan(decision[0]):
        instructions = np.zeros(1, INSTRUCTION)
        order = instructions[0]
        order.bar, order.symbol, order.kind, order.lots = (
            arrays.bars[row],
            arrays.symbol,
            Kind.FOLLOW.value,
            decision[0],
        )
        order.sl_points = min(np.ceil(decision[1] - 0.5), FARTHEST) if decision[1] > 0 else 0
        order.tp_points = min(np.ceil(decision[2] - 0.5), FARTHEST) if decision[2] > 0 else 0
        send(book, instructions)
