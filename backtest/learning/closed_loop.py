"""Step a function that sees its own account, bar by bar with the broker."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from backtest.accelerate.record import Unrecordable, record
from backtest.accelerate.tape import Tape, play
from backtest.broker.advance import advance
from backtest.broker.book import Book
from backtest.broker.ledger import Ledger
from backtest.broker.market import SPREAD
from backtest.broker.records import FARTHEST, NEVER, Kind, new_instructions
from backtest.broker.statement import Line, write_statement
from backtest.engine.stage import Stage, take_turns
from backtest.errors import InputError
from backtest.jit import Array, frozen, kernel


class Statement(NamedTuple):
    """The account at the close of a bar. Each field is a tensor; `broker.statement.Line` defines them."""

    balance: Tensor
    equity: Tensor
    previous_balance: Tensor
    previous_equity: Tensor
    long_lots: Tensor
    short_lots: Tensor
    long_profit: Tensor
    short_profit: Tensor
    aged_profit: Tensor
    spread: Tensor
    day: Tensor
    second: Tensor

    @classmethod
    def of(cls, lines: Tensor) -> "Statement":
        return cls(**{line.name.lower(): lines[..., line.value] for line in Line})


# (latent, account, state) -> (decision, state). A decision starts with the wanted signed lots (NaN for no
# change) and the distances of stop and target in points; whatever follows is only recorded.
Act = Callable[[Tensor, Statement, Tensor], tuple[Tensor, Tensor]]


class Stepper:
    """`act`, with a recording of it if one can be made. Played or called, it decides alike."""

    def __init__(self, act: Act, latent_size: int, state_size: int, recorded: bool = True) -> None:
        self._act, self.state_size = act, state_size
        self.tape: Tape | None = None
        self.obstacle = ""
        # Any plausible values will do, but not zeros, which would hide errors from the recording's check.
        examples = [torch.linspace(0.5, 1, size) for size in (latent_size, len(Line), state_size)]
        with torch.no_grad():
            self.decision_size = len(self.step(*examples)[0])
        try:
            self.tape = record(self.step, *examples) if recorded else None
        except Unrecordable as obstacle:
            self.obstacle = str(obstacle)

    def step(self, latent: Tensor, lines: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        match self._act(latent, Statement.of(lines), state):
            case Tensor() as decision, Tensor() as after if (
                decision.numel() >= 3 and after.shape == state.shape
            ):
                return decision.flatten(), after
        raise InputError("`act` should return a tensor of (lots, sl_points, tp_points), and the next state.")


class Steps(NamedTuple):
    """One symbol's decisions. The last three arrays are filled as it trades."""

    symbol: int
    latents: Array
    bars: Array  # each decision is made just before this market bar opens
    resets: Array  # where the state returns to zero
    state: Array
    statements: Array
    decisions: Array


class Player:
    """A stepper on one symbol."""

    def __init__(self, stepper: Stepper, symbol: int, latents: Array, bars: Array, resets: Array) -> None:
        self._stepper = stepper
        self._memory = stepper.tape.memory.copy() if stepper.tape else None
        inputs = frozen(latents, np.float32), frozen(bars, np.int64), frozen(resets, np.bool_)
        shapes = stepper.state_size, (len(bars), len(Line)), (len(bars), stepper.decision_size)
        self.steps = Steps(symbol, *inputs, *(np.zeros(shape, np.float32) for shape in shapes))

    def decide(self, book: Book, unsent: Array, start: int, stop: int) -> None:
        steps, tape = self.steps, self._stepper.tape
        if tape and self._memory is not None:
            _play_steps(book, unsent, steps, start, stop, tape, self._memory)
            return
        with torch.no_grad():
            for row in range(start, stop):
                _observe(book, unsent, steps, row)
                inputs = map(torch.tensor, (steps.latents[row], steps.statements[row], steps.state))
                steps.decisions[row], steps.state[:] = (x.numpy() for x in self._stepper.step(*inputs))
                _instruct(unsent, steps, row)


def trade_in_steps(
    stage: Stage, players: Sequence[Player], first: int = 0, last: int | None = None
) -> Ledger:
    """Let each player decide in order of time, all on one account that trades from bar `first` until `last`."""
    book = stage.open_book(first, last)
    unsent = _nothing_unsent(stage)
    for number, start, stop in take_turns([player.steps.bars for player in players]):
        players[number].decide(book, unsent, start, stop)
    return stage.finish(book, unsent[unsent["bar"] != NEVER])


@kernel
def _observe(book: Book, unsent: Array, steps: Steps, row: int) -> None:
    if steps.bars[row] > book.bar:
        advance(book, unsent[unsent["bar"] != NEVER], steps.bars[row])
        unsent["bar"][:] = NEVER
    write_statement(book, steps.symbol, steps.statements, row)
    if steps.resets[row]:
        steps.state[:] = 0


@kernel
def _instruct(unsent: Array, steps: Steps, row: int) -> None:
    order, decision = unsent[steps.symbol], steps.decisions[row]
    order.bar, order.lots = NEVER if np.isnan(decision[0]) else steps.bars[row], decision[0]
    order.sl_points = min(np.ceil(decision[1] - 0.5), FARTHEST) if decision[1] > 0 else 0
    order.tp_points = min(np.ceil(decision[2] - 0.5), FARTHEST) if decision[2] > 0 else 0


@kernel
def _play_steps(
    book: Book, unsent: Array, steps: Steps, start: int, stop: int, tape: Tape, memory: Array
) -> None:
    latents, statements, state, decisions = steps.latents, steps.statements, steps.state, steps.decisions
    account_at = latents.shape[1]
    state_at = account_at + statements.shape[1]
    decision_from, state_from = tape.outputs[: decisions.shape[1]], tape.outputs[decisions.shape[1] :]
    for row in range(start, stop):
        _observe(book, unsent, steps, row)
        for i in range(account_at):
            memory[i] = latents[row, i]
        for i in range(statements.shape[1]):
            memory[account_at + i] = statements[row, i]
        for i in range(len(state)):
            memory[state_at + i] = state[i]
        play(tape, memory)
        for i in range(len(state)):
            state[i] = memory[state_from[i]]
        for i in range(len(decision_from)):
            decisions[row, i] = memory[decision_from[i]]
        _instruct(unsent, steps, row)


def spreads_at(stage: Stage, symbol: str, rows: Array) -> Array:
    """The spread that a statement gives at the close of each of `rows`."""
    return stage.market.bars[stage.symbols.index(symbol), SPREAD, stage.fill_bars(symbol, rows) - 1]


def statement_after(stage: Stage, decisions: Array) -> Array:
    """What the stage's one symbol reads at the bar that follows those on which it made `decisions`."""
    (symbol,) = stage.symbols
    bars = stage.fill_bars(symbol, stage.first_row(symbol) + np.arange(len(decisions) + 1))
    return _replay(stage, symbol, bars, np.vstack([decisions, np.full(3, np.nan)]))[-1]


def _replay(stage: Stage, symbol: str, bars: Array, decisions: Array) -> Array:
    statements, unsent = np.zeros((len(bars), len(Line)), np.float32), _nothing_unsent(stage)
    inputs = (
        frozen(np.zeros((0, 0)), np.float32),
        frozen(bars, np.int64),
        frozen(np.zeros(len(bars)), np.bool_),
    )
    steps = Steps(
        stage.symbols.index(symbol),
        *inputs,
        np.zeros(0, np.float32),
        statements,
        decisions.astype(np.float32),
    )
    _replay_steps(stage.open_book(), unsent, steps)
    return statements


def _nothing_unsent(stage: Stage) -> Array:
    return new_instructions(len(stage.symbols), bar=NEVER, kind=Kind.FOLLOW, symbol=range(len(stage.symbols)))


@kernel
def _replay_steps(book: Book, unsent: Array, steps: Steps) -> None:
    for row in range(len(steps.bars)):
        _observe(book, unsent, steps, row)
        _instruct(unsent, steps, row)
