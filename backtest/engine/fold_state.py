"""What `on_bar` remembers goes from fold to fold, as its positions do."""

from collections.abc import Collection
from hashlib import sha256
from io import BytesIO
from typing import Any

import cloudpickle
import pandas as pd

from backtest.engine.strategy import Strategy, own_attributes, scope_of


class FoldState:
    """A fold's copy of the strategy, with how `fit`, `prepare` and the fold's parameters left each attribute.

    An attribute that two folds began alike carries on. One that the later began otherwise is something it learned.
    """

    def __init__(self, strategy: Strategy, by_bar: Collection[str]) -> None:
        """The attributes `by_bar` hold a value for each bar."""
        self._copies, self._by_bar, self._began = [strategy], by_bar, own_attributes(strategy)
        self._digests = {name: _digest(value, strategy) for name, value in self._began.items()}

    def take_over(self, earlier: "FoldState") -> None:
        strategy = self._copies[0]
        state = vars(earlier._copies[0])
        for name, value in self._began.items():
            if name in self._by_bar and name in earlier._by_bar:
                if earlier._has_changed(name):
                    _write_over(value, state[name])
                state[name] = value
            elif not self._carries_on(name, earlier):
                state[name] = value
        state["_scope"] = scope_of(strategy)
        # The state may refer to any of the copies, as a bound method does, so they all become one.
        self._copies += earlier._copies
        for copy in self._copies:
            copy.__dict__, copy.__class__ = state, type(strategy)

    def _carries_on(self, name: str, earlier: "FoldState") -> bool:
        if name not in earlier._began:
            return False
        if self._digests[name] is None:  # it cannot be compared, so only a new value is state
            return vars(earlier._copies[0]).get(name) is not earlier._began[name]
        return self._digests[name] == earlier._digests[name]

    def _has_changed(self, name: str) -> bool:
        strategy = self._copies[0]
        value = vars(strategy).get(name)
        return value is self._began[name] and _digest(value, strategy) != self._digests[name]


def _write_over(later: Any, earlier: Any) -> None:
    if isinstance(later, pd.Series | pd.DataFrame):
        later.iloc[: len(earlier)] = earlier.to_numpy()
    else:
        later[: len(earlier)] = earlier


class _Pickler(cloudpickle.Pickler):
    strategy: Strategy

    def persistent_id(self, value: object) -> str | None:
        return "self" if value is self.strategy else None


def _digest(value: object, strategy: Strategy) -> bytes | None:
    pickler = _Pickler(pickled := BytesIO())
    pickler.strategy = strategy
    try:
        pickler.dump(value)
    except Exception:
        return None
    return sha256(pickled.getbuffer()).digest()
