"""Keep what one trial leaves outside its strategy from the next, so that each gives what a single run would."""

import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from backtest.engine.indicators import Indicators
from backtest.engine.lookahead.outside import Outside
from backtest.engine.lookahead.snapshot import RandomState
from backtest.engine.strategy import Strategy
from backtest.errors import InputError

T = TypeVar("T")
Trade = Callable[[Strategy, Indicators], T]
_COMPARING_ALL, _COMPARED_VALUES = 5.0, 10  # seconds; and after them, of each setting


class Isolation:
    """Trials run the user's own code, so that a cache or a log works, until one is seen to differ from a fresh copy's.

    Each starts with the random numbers that the sweep found.
    """

    def __init__(self, strategy: Strategy, can_copy: bool) -> None:
        self._strategy, self._outside = strategy, Outside(strategy) if can_copy else None
        self.indicators, self.trials = Indicators(), 0
        self.draws = False  # from the global generators
        self.writes = False  # to modules, classes or closures
        self.apart = False  # each trial now runs in a fresh copy
        self._compared, self._comparing = defaultdict[str, set[str]](set), 0.0

    @property
    def one_at_a_time(self) -> bool:
        return self.draws or self.writes

    def fresh(self) -> Strategy:
        """The strategy, with its outside as the sweep found it. It lasts until the next is asked for."""
        if not (self._outside and self.writes):
            return self._strategy
        self._outside.rewind()
        return self._outside.inside(self._strategy)

    @contextmanager
    def first(self) -> Iterator[None]:
        """For a run of the user's own code that comes before any trial."""
        with self._drawing():
            yield
        self._note_writes()

    def alone(self, trade: Trade[T], settings: Mapping[str, Any], figures: Callable[[T], object]) -> T:
        """A trial with these `settings`, while no other is running."""
        self.trials += 1
        if self.apart:
            return self._in_copy(trade)
        inherits = self.writes
        try:
            result = self._in_place(trade)
        except Exception:
            if inherits:
                with suppress(Exception):
                    result, self.apart = self._in_copy(trade), True
                    return result
            raise
        finally:
            self._note_writes()
        if inherits and self._is_compared(settings):
            started = time.perf_counter()
            with suppress(Exception):  # not all code works as a copy
                if repr(figures(own := self._in_copy(trade))) != repr(figures(result)):
                    result, self.apart = own, True
            self._comparing += time.perf_counter() - started
        return result

    def for_another_period(self, figures: Callable[[Strategy], object]) -> Strategy:
        """A fresh copy, if what the trials left would change the `figures` of a run on other bars."""
        if self.writes and not self.apart:
            (left := Outside(self._strategy)).rewind()
            with suppress(Exception):  # if only the second fails, the copy is needed
                with self._drawing():
                    wanted, self.apart = repr(figures(self.fresh())), True
                with self._drawing():
                    self.apart = repr(figures(left.inside(self._strategy))) != wanted
        return self.fresh() if self.apart else self._strategy

    @contextmanager
    def together(self) -> Iterator[Callable[[], bool]]:
        """Yields what says whether the trials that have ended so far left everything as it was."""
        found = RandomState.now()
        _draw()  # or a trial that seeds might leave them just where an earlier run of it did
        unused = RandomState.now()

        def untouched() -> bool:
            self.draws |= unused.has_moved()
            self._note_writes()
            return not self.one_at_a_time

        try:
            yield untouched
        finally:
            found.restore()

    def _in_place(self, trade: Trade[T]) -> T:
        """Shared arrays are read-only for good. Code that insists on writing to them gets its own."""
        try:
            with self._drawing():
                return trade(self._strategy, self.indicators)
        except ValueError as error:
            if isinstance(error, InputError) or not self.indicators.shares:
                raise
        with self._drawing():
            result, self.indicators = trade(self._strategy, own := Indicators(shares=False)), own
        return result

    def _in_copy(self, trade: Trade[T]) -> T:
        with self._drawing():
            return trade(self.fresh(), Indicators(shares=False))

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        found = RandomState.now()
        try:
            yield
        finally:
            self.draws |= found.restore()

    def _note_writes(self) -> None:
        self.writes = self.writes or bool(self._outside and self._outside.changed())

    def _is_compared(self, settings: Mapping[str, Any]) -> bool:
        """A cache that overlooks a setting shows at a new value of it, and anything else ever more rarely."""
        if self._comparing < _COMPARING_ALL:
            return True
        values = [(self._compared[key], repr(value)) for key, value in settings.items()]
        new = [(seen, value) for seen, value in values if value not in seen and len(seen) < _COMPARED_VALUES]
        for seen, value in new:
            seen.add(value)
        return bool(new) or self.trials.bit_count() == 1


def _draw() -> None:
    random.random()
    np.random.random()  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.rand(1, device="cpu")
