"""Step a policy that sees its own account: observe, decide, instruct, advance. Nothing here knows of torch."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple, cast

import numpy as np
from numba.typed import List

from backtest.broker.advance import finish, trade_until
from backtest.broker.book import Book, send
from backtest.broker.records import FARTHEST, INSTRUCTION, NEVER, Kind, Reason, Record, Status
from backtest.broker.statement import Line, write_statement
from backtest.broker.valuation import equity
from backtest.engine.drive import Turn
from backtest.engine.simulator import Simulator
from backtest.engine.stage import Stage
from backtest.engine.tape import Tape, play
from backtest.jit import Array, direct, flag, frozen, inner_kernel, kernel, lean_kernel, wide

# (inputs, statement, state) -> (decision, state), as a function of arrays or recorded on a tape. A decision starts
# with the wanted signed lots (NaN for no change), the stop-loss and the take-profit in points. The rest is only kept.
StepFunction = Callable[[Array, Array, Array], tuple[Array, Array]]

_REMEMBERED = 4  # rows that an account in lock-step keeps in its logs; more would crowd the processor's cache
# For one bar at a time, counting references would take longer than its work.
_write_statement = lean_kernel(cast(Any, write_statement).py_func)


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
        self.number = stage.numbers[symbol]
        given = self.number, frozen(inputs, np.float32), self.bars, resets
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
        arrays, step = self._arrays, self._step
        if isinstance(step, Tape):
            _run(book, arrays, step, start, stop)
            return
        symbol, inputs, bars, resets, state, statements, decisions = arrays
        observe = direct(_observe, book, symbol, 0, statements, 0)
        instruct = direct(_instruct_from_python, book, symbol, 0, state)
        for row, bar in enumerate(bars[start:stop].tolist(), start):
            observe(book, symbol, bar, statements, row)
            if resets[row]:
                state[:] = 0
            decisions[row], state[:] = step(inputs[row], statements[row], state)
            instruct(book, symbol, bar, decisions[row])


def step_apart(steppers: Iterable[Stepper]) -> None:
    """Each on a new account of its own, which opens at its first decision."""
    for stepper in steppers:
        book = stepper.stage.open_book(stepper.bars[0] - 1, stepper.bars[-1])
        stepper.run(book, 0, len(stepper.bars))


class Ending(IntEnum):
    NONE = 0
    LAST_ROW = 1
    RUIN = 2  # stopped out, halted for good, or unable to afford the smallest position


class _Accounts(NamedTuple):
    symbol: int
    least_lots: float
    bars: Array
    at: Array
    stops: Array
    statements: Array
    cents: Array
    endings: Array
    decisions: Array


class Books:
    """Accounts in lock-step, each on a run of its own among the same `rows` of one symbol.

    Write `decisions`, call `step`, and read the rest. They keep no history, so each needs a few kilobytes.
    """

    def __init__(self, stage: Stage, symbol: str, rows: Array, count: int, least_lots: float) -> None:
        self.stage, self._bars = stage, frozen(stage.fill_bars(symbol, rows), np.int64)
        self.at, self._stops = np.zeros((2, count), np.int64)  # among `rows`
        statements = np.zeros((count, 2, len(Line)), np.float32)
        self.statements = statements[:, 1]
        self.cents = np.zeros((count, 2))  # of equity, before the last step and after it
        self.endings = np.full(count, Ending.LAST_ROW, np.int8)
        self.decisions = np.zeros((count, 3), np.float32)
        fixed = stage.numbers[symbol], float(least_lots), self._bars
        changing = self.at, self._stops, statements, self.cents, self.endings, self.decisions
        self._accounts = _Accounts(*fixed, *changing)
        self._books = _repeated(book := stage.open_book(0, 1), count)
        self._marks = max(int(np.median(np.diff(self._bars))), 1)
        self._open = direct(_open, self._books, self._accounts, 0, book, 0)
        self._step = direct(_step_books, self._books, self._accounts)

    def open(self, number: int, first: int, last: int, close_out: bool = True) -> None:
        """A new account, which decides at each row from `first` until it has observed `last`.

        With `close_out` it then closes what is open, as a backtest does at its end.
        """
        end = self._bars[last] if close_out else None
        book = self.stage.open_book(self._bars[first] - 1, end, whole_curve=False)
        self.at[number], self._stops[number] = first, last
        self._open(self._books, self._accounts, number, book, self._marks)

    def step(self) -> None:
        """Each account that has not ended carries out its decision, and observes its next row."""
        self._step(self._books, self._accounts)


@kernel
def _run(book: Book, arrays: _Arrays, tape: Tape, start: int, stop: int) -> None:
    for row in range(start, stop):
        _observe(book, arrays.symbol, arrays.bars[row], arrays.statements, row)
        if arrays.resets[row]:
            arrays.state[:] = 0
        _decide(tape, arrays.inputs[row], arrays.statements[row], arrays.state, arrays.decisions[row])
        _instruct(book, arrays.symbol, arrays.bars[row], arrays.decisions[row])


@kernel
def _observe(book: Book, symbol: int, bar: int, statements: Array, row: int) -> None:
    trade_until(book, bar)
    _write_statement(book, symbol, statements, row)


@inner_kernel
def _decide(tape: Tape, inputs: Array, statement: Array, state: Array, decision: Array) -> None:
    memory = tape.memory
    for i in range(len(inputs)):
        memory[i] = inputs[i]
    for i in range(len(statement)):
        memory[len(inputs) + i] = statement[i]
    for i in range(len(state)):
        memory[len(inputs) + len(statement) + i] = state[i]
    play(tape, memory)
    state_from = tape.outputs[len(decision) :]
    for i in range(len(decision)):
        decision[i] = memory[tape.outputs[i]]
    for i in range(len(state)):
        state[i] = memory[state_from[i]]


@lean_kernel
def _instruct(book: Book, symbol: int, bar: int, decision: Array) -> None:
    if np.isnan(decision[0]):
        return
    if book.queue_head == len(book.queue) == 1:
        # Writing over the last instruction saves allocating one, which would take longer than the trade.
        book.queue_head = 0
        book.queue.view(np.uint8)[:] = 0
        _follow(book.queue[0], symbol, bar, decision)
    else:
        _send_new(book, symbol, bar, decision)


@lean_kernel
def _is_in_force(book: Book, symbol: int, decision: Array) -> bool:
    """Whether it asks for the position that is held, with no stops on either. The bar is then a quiet one."""
    exposure, steps = book.exposures[symbol], decision[0] / book.contracts[symbol].lot_step
    held = abs(exposure.long_volume - max(steps, 0)) + abs(exposure.short_volume + min(steps, 0))
    levels = (
        exposure.bid_floor or exposure.ask_floor or min(exposure.bid_ceiling, exposure.ask_ceiling) < NEVER
    )
    busy = levels or decision[1] > 0 or decision[2] > 0 or book.queue_head < len(book.queue)
    return held <= 1e-6 * abs(steps) and not busy


@inner_kernel
def _send_new(book: Book, symbol: int, bar: int, decision: Array) -> None:
    instructions = np.zeros(1, INSTRUCTION)
    _follow(instructions[0], symbol, bar, decision)
    send(book, instructions)


@lean_kernel
def _follow(order: Record, symbol: int, bar: int, decision: Array) -> None:
    order.bar, order.symbol, order.kind, order.lots = bar, symbol, Kind.FOLLOW.value, decision[0]
    order.sl_points = min(np.ceil(decision[1] - 0.5), FARTHEST) if decision[1] > 0 else 0
    order.tp_points = min(np.ceil(decision[2] - 0.5), FARTHEST) if decision[2] > 0 else 0


@kernel
def _instruct_from_python(book: Book, symbol: int, bar: int, decision: Array) -> None:
    _instruct(book, symbol, bar, decision)


@kernel
def _repeated(book: Book, count: int) -> Any:
    books = List()
    for _ in range(count):
        books.append(book)
    return books


@kernel
def _open(books: Any, accounts: _Accounts, number: int, book: Book, marks: int) -> None:
    books[number], book.marks = book, np.empty((len(book.marks), marks))
    statements = accounts.statements[number]
    statements[:] = 0
    _observe(book, accounts.symbol, accounts.bars[accounts.at[number]], statements, 0)
    for line in range(statements.shape[1]):
        statements[1, line] = statements[0, line]
    accounts.cents[number], accounts.endings[number] = book.balance, Ending.NONE.value


@kernel
def _step_books(books: Any, accounts: _Accounts) -> None:
    for number, book in enumerate(books):
        _step_book(book, accounts, number)


@lean_kernel
def _step_book(book: Book, accounts: _Accounts, number: int) -> None:
    symbol, least_lots, bars, at, stops, statements, cents, endings, decisions = accounts
    if endings[number]:
        return
    if book.order_count + book.deal_count > _REMEMBERED + book.position_count:
        _forget(book)
    orders, deals = book.order_count, book.deal_count
    if not _is_in_force(book, symbol, decisions[number]):
        _instruct(book, symbol, bars[at[number]], decisions[number])
    at[number] += 1
    while book.bar < bars[at[number]]:
        # Its few marks are used over.
        book.first = book.bar
        trade_until(book, bars[at[number]])
    if _is_ruined(book, orders, deals, least_lots):
        endings[number], book.last = Ending.RUIN.value, book.bar
    elif at[number] == stops[number]:
        endings[number] = Ending.LAST_ROW.value
    if book.bar == book.last:
        _close_out(book)
    for line in range(statements.shape[2]):
        statements[number, 0, line], statements[number, 1, line] = statements[number, 1, line], 0
    _write_statement(book, symbol, statements[number], wide(1))
    cents[number, 0], cents[number, 1] = cents[number, 1], np.rint(equity(book))


@inner_kernel
def _close_out(book: Book) -> None:
    finish(book, np.zeros(0, INSTRUCTION), np.zeros(0, np.int64), 1.0, flag(False))


@lean_kernel
def _is_ruined(book: Book, orders: int, deals: int, least_lots: float) -> bool:
    """By what its logs show from those rows on."""
    ruined = book.halted_for_good or (book.balance <= 0 and not book.position_count)
    for row in range(deals, book.deal_count):
        ruined |= book.deals[row].reason == Reason.STOP_OUT
    for row in range(orders, 0 if book.position_count else book.order_count):
        order = book.orders[row]
        ruined |= order.status == Status.NO_MONEY and abs(order.lots) < 1.001 * least_lots
    return ruined


@lean_kernel
def _forget(book: Book) -> None:
    """Empty the logs, but for the deals that opened the positions. The broker expects blank rows after the last."""
    for slot, position in enumerate(book.positions[: book.position_count]):
        book.deals[slot], position.ticket = book.deals[position.ticket], slot
    book.deals[book.position_count : book.deal_count].view(np.uint8)[:] = 0
    book.orders[: book.order_count].view(np.uint8)[:] = 0
    book.order_count, book.deal_count = 0, book.position_count
