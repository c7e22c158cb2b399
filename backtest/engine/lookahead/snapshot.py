"""A strategy as it was before a call, so that each probe starts from there and leaves nothing behind."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from backtest.engine.lookahead.outside import Outside
from backtest.engine.lookahead.probe import Probe
from backtest.engine.strategy import enter, own_copy, scope_of


class Snapshot:
    def __init__(self, strategy: Any) -> None:
        self._strategy, self.outside = own_copy(strategy), Outside(strategy)
        self._rewind = mark_random_numbers()
        self._draws: bool | None = None

    def fresh(self, probe: Probe, shared: Outside | None = None) -> Any:
        """A copy whose `other` gives the probe's bars, and which draws the random numbers that the first call drew.

        Several symbols' copies may have one outside that is `shared`, and that the caller rewinds.
        """
        if not shared:
            self.outside.rewind()
        own, scope = (shared or self.outside).inside(self._strategy), scope_of(self._strategy)
        # Most code draws none, and rewinding takes as long as a probe's prices do.
        if self._draws is not False:
            self._draws = self._rewind() or self._draws or False
        return enter(own, scope.stage, scope.symbol, probe)


class RandomState(NamedTuple):
    """Of the global generators, which unseeded code draws from."""

    python: tuple[Any, ...]
    numpy: bytes
    torch: bytes | None  # if it is imported

    @classmethod
    def now(cls) -> Self:
        generator = _torchs_generator()
        numpy = pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002
        return cls(random.getstate(), numpy, generator and generator.get_state().numpy().tobytes())

    def has_moved(self) -> bool:
        now = self.now()
        return now[:2] != self[:2] or bool(self.torch and now.torch and self.torch != now.torch)

    def restore(self) -> bool:
        """Returns whether they had moved."""
        if moved := self.has_moved():
            random.setstate(self.python)
            np.random.set_state(pickle.loads(self.numpy))  # noqa: NPY002
            if self.torch and (generator := _torchs_generator()):
                generator.set_state(sys.modules["torch"].ByteTensor(list(self.torch)))
        return moved


def mark_random_numbers() -> Callable[[], bool]:
    """Returns what puts the global generators back where they are now, and says whether they had moved."""
    return RandomState.now().restore


def _torchs_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)
