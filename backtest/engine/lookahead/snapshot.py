"""A strategy as it was before a call, so that each probe starts from there and leaves nothing behind."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from backtest.engine.lookahead.probe import Probe
from backtest.engine.strategy import enter, own_copy, scope_of, with_state


class Snapshot:
    def __init__(self, strategy: Any) -> None:
        own = with_state(strategy, shared := class_state(strategy))
        self.shared = list(shared)  # each copy has its own of these too
        self._strategy, self._rewind = own_copy(own, strategy), mark_random_numbers()
        self._draws: bool | None = None

    def fresh(self, probe: Probe) -> Any:
        """A copy whose `other` gives the probe's bars, and which draws the random numbers that the first call drew."""
        own, scope = own_copy(self._strategy), scope_of(self._strategy)
        # Most code draws none, and rewinding takes as long as a probe's prices do.
        if self._draws is not False:
            self._draws = self._rewind() or self._draws or False
        return enter(own, scope.stage, scope.symbol, probe)


def class_state(strategy: Any) -> dict[str, Any]:
    """The dicts, lists and sets that a strategy shares with others of its class."""
    return {
        name: value
        for cls in reversed(type(strategy).__mro__[:-1])
        for name, value in vars(cls).items()
        if isinstance(value, dict | list | set) and not name.startswith("__") and name not in vars(strategy)
    }


def mark_random_numbers() -> Callable[[], bool]:
    """Returns what puts the global generators back where they are now, and says whether they had moved.

    Unseeded models draw from them.
    """
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    torch = generator and generator.get_state()

    def rewind() -> bool:
        now = np.random.get_state(legacy=False)  # noqa: NPY002
        moved = python != random.getstate() or pickle.dumps(now) != pickle.dumps(numpy)
        if moved := moved or bool(generator and not generator.get_state().equal(torch)):
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002
            if generator:
                generator.set_state(torch)
        return moved

    return rewind
