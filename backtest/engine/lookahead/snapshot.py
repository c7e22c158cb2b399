"""A strategy as it was before a call, so that each probe starts from there and leaves nothing behind."""

import random
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from typing import Any

import numpy as np

from backtest.engine.lookahead.probe import Probe
from backtest.engine.strategy import enter, scope_of


class Snapshot:
    def __init__(self, strategy: Any) -> None:
        own, shared = copy(strategy), class_state(strategy)
        vars(own).update(shared)
        self.shared = list(shared)  # each copy has its own of these too
        self._strategy, self._rewind = _independent(own, strategy), mark_random_numbers()

    def fresh(self, probe: Probe) -> Any:
        """A copy whose `other` gives the probe's bars, and which draws the random numbers that the first call drew."""
        own, scope = _independent(self._strategy, self._strategy), scope_of(self._strategy)
        self._rewind()
        return enter(own, scope.stage, scope.symbol, probe)


def class_state(strategy: Any) -> dict[str, Any]:
    """The dicts, lists and sets that a strategy shares with others of its class."""
    return {
        name: value
        for cls in reversed(type(strategy).__mro__[:-1])
        for name, value in vars(cls).items()
        if isinstance(value, dict | list | set) and not name.startswith("__") and name not in vars(strategy)
    }


def mark_random_numbers() -> Callable[[], None]:
    """Returns what puts the global generators back where they are now. Unseeded models draw from them."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    torch = generator and generator.get_state()

    def rewind() -> None:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        if generator:
            generator.set_state(torch)

    return rewind


def _independent(strategy: Any, original: Any) -> Any:
    """What refers to `original`, as its bound methods do, refers to the copy instead."""
    own = copy(strategy)
    copied = {id(original): own}
    for name, value in vars(strategy).items():
        with suppress(Exception):  # what cannot be copied, such as an open session, is shared
            vars(own)[name] = deepcopy(value, copied)
    return own
