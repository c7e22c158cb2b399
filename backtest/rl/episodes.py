"""What an agent observes, may do and is rewarded with, on any number of accounts. Nothing here needs Gymnasium."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backtest.broker.statement import Line
from backtest.data.clock import micros, stamp
from backtest.engine.stage import Stage
from backtest.engine.steps import Books
from backtest.errors import InputError, blamed_on
from backtest.jit import Array, direct, frozen, kernel, lean_kernel
from backtest.lanes import LANES, load, store
from backtest.learning.labels import as_utc

ACCOUNT_SIZE = 4  # the numbers that follow the window in an observation


class Step(NamedTuple):
    """What a reward is computed from. Money is in account currency. With `envs`, each field is an array."""

    profit: Any  # the change in equity, after all costs
    equity: Any
    deposit: Any
    lots: Any  # signed, as held now
    previous_lots: Any


class Units(NamedTuple):
    """The sizes in which an agent sees its account."""

    lots: float
    points: float  # a bar's usual move
    money: float  # what that move earns on `lots`


@dataclass(frozen=True)
class Task:
    """One symbol's training rows, and the terms of an episode on them."""

    stage: Stage
    symbol: str
    features: Array  # scaled, for every bar
    rows: Array  # those that an episode may visit
    window: int
    episode: int
    lots: float
    discrete: bool
    reward: Callable[[Step], Any] | None

    def __post_init__(self) -> None:
        terms = self.stage.instruments[self.symbol]
        steps = self.lots / terms.lot_step
        if not terms.min_lots <= self.lots <= terms.max_lots or abs(steps - round(steps)) > 1e-6:
            raise InputError(
                f"lots: {self.symbol} trades from {terms.min_lots:g} to {terms.max_lots:g} lots, in steps of "
                f"{terms.lot_step:g}, so not {self.lots:g}."
            )
        if len(self.rows) < 2:
            raise InputError(
                f"train: an episode needs two bars with {self.window} bars of features up to them."
            )

    @property
    def size(self) -> int:
        """Of an observation."""
        return self.window * self.features.shape[1] + ACCOUNT_SIZE

    def units(self) -> Units:
        point = self.stage.instruments[self.symbol].point
        closes = self.stage.bars[self.symbol]["close"].to_numpy()[self.rows]
        move = max(float(np.abs(np.diff(closes)).mean()), point)
        return Units(float(self.lots), move / point, move * self.lots * self.stage.lot_value(self.symbol))


class Episodes:
    def __init__(self, task: Task, count: int) -> None:
        self.task, self.deposit = task, float(task.stage.terms.account.deposit)
        least = task.lots if task.discrete else task.stage.instruments[task.symbol].min_lots
        self.books = books = Books(task.stage, task.symbol, task.rows, count, least)
        self.times = micros(task.stage.bars[task.symbol].index)[task.rows]
        self._shape, self._held = (count, task.size), np.zeros(count)
        starts = frozen((task.rows + 1 - task.window) * task.features.shape[1], np.int64)
        windows = frozen(task.features, np.float32).ravel(), starts, books.at
        self._sources = *windows, books.statements, tuple(task.units()), self.deposit
        self._write = direct(_write_observations, np.empty(self._shape, np.float32), self._sources)

    def begin(self, number: int, random: np.random.Generator, start: int | None = None) -> None:
        last, length = len(self.times) - 1, self.task.episode
        first = int(random.integers(max(last - length, 0) + 1)) if start is None else start
        self.books.open(number, first, min(first + length, last))
        self._held[number] = 0

    def start_of(self, options: dict[str, Any] | None) -> int | None:
        """The first of the rows from the time that `reset` was given, if any."""
        if unknown := (options or {}).keys() - {"start"}:
            raise InputError(f"reset: the only option is 'start', not {unknown.pop()!r}.")
        try:
            if not (time := as_utc((options or {}).get("start"))):
                return None
        except ValueError as error:
            raise InputError(f"reset: 'start' {error}") from None
        wanted = round(time.timestamp() * 1e6)
        if wanted < self.task.stage.start or wanted > self.times[-2]:
            first, last = (f"{stamp(one):%Y-%m-%d %H:%M}" for one in self.times[[0, -2]])
            raise InputError(
                f"reset: an episode can start from {first} to {last}, not at {time:%Y-%m-%d %H:%M}."
            )
        return int(self.times.searchsorted(wanted))

    def observations(self) -> Array:
        self._write(observations := np.empty(self._shape, np.float32), self._sources)
        return observations

    def own_rewards(self, reward: Callable[[Step], Any], which: int | slice) -> Any:
        """The user's, of one account or of all."""
        statements, cents = self.books.statements[which].T, self.books.cents[which].T
        held = np.round((statements[Line.LONG_LOTS] - statements[Line.SHORT_LOTS]).astype(float), 7)
        profit, deposit = (cents[1] - cents[0]) / 100, self.deposit + 0 * held
        step = Step(profit, cents[1] / 100, deposit, held, self._held.copy()[which])
        self._held[which] = held
        with blamed_on("`reward` should take a step and return a number, or with `envs` an array of them"):
            rewards = np.full(np.shape(held), reward(step), float)
        if not np.isfinite(rewards).all():
            bad = np.isfinite(rewards).argmin()
            time = stamp(self.times[np.ravel(self.books.at[which])[bad]])
            raise InputError(
                f"The reward is {rewards.flat[bad]} at {time}. It should be a finite number, not NaN."
            )
        return rewards


@kernel
def _write_observations(observations: Array, sources: Any) -> None:
    _write_each(observations, *sources)


@lean_kernel
def _write_each(
    observations: Array,
    features: Array,
    starts: Array,
    at: Array,
    statements: Array,
    units: Any,
    start: float,
) -> None:
    for number in range(len(at)):
        _write(observations[number], features[starts[at[number]] :], statements[number], units, start)


@kernel
def write_observation(observation: Array, window: Array, statement: Array, units: Any, start: float) -> None:
    _write(observation, window, statement, units, start)


@lean_kernel
def _write(observation: Array, window: Array, statement: Array, units: Any, start: float) -> None:
    """The window; then the position, its profit, the gain on the equity at the `start`, and the spread."""
    size, (lots, points, money) = len(observation) - ACCOUNT_SIZE, units
    for i in range(0, size - LANES + 1, LANES):
        store(observation, i, load(window, i))
    for i in range(size - size % LANES, size):
        observation[i] = window[i]
    held = statement[Line.LONG_LOTS.value] - statement[Line.SHORT_LOTS.value]
    profit = statement[Line.LONG_PROFIT.value] + statement[Line.SHORT_PROFIT.value]
    observation[size] = held / lots
    observation[size + 1] = _squashed(profit / (10 * money))
    observation[size + 2] = _squashed((statement[Line.EQUITY.value] - start) / (100 * money))
    observation[size + 3] = _squashed(statement[Line.SPREAD.value] / points)


@lean_kernel
def _squashed(x: float) -> float:
    return x / (1 + abs(x))
