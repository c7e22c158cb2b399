"""What `on_bar` remembers goes from fold to fold, as its positions do."""

from hashlib import sha256
from io import BytesIO
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd

from backtest.engine.context import Context
from backtest.engine.strategy import Strategy, own_attributes, scope_of

_DEPTH, _MOST_PARTS = 3, 100  # anything deeper or larger is taken as one value


class _Began(NamedTuple):
    """A value as a fold began with it."""

    value: Any
    digest: bytes | None  # if it can be pickled
    parts: dict[Any, "_Began"] | None  # of a dict or an object
    is_by_bar: bool


class FoldState:
    """A fold's copy of the strategy, with how `fit`, `prepare` and the fold's parameters left each attribute.

    What two folds began alike carries on. What the later began otherwise is something that it learned. A dict or
    an object may hold both.
    """

    def __init__(self, strategy: Strategy, bar_count: int) -> None:
        self._copies, self._bar_count = [strategy], bar_count
        self._began = {name: self._note(value, _DEPTH) for name, value in own_attributes(strategy).items()}

    def take_over(self, earlier: "FoldState") -> None:
        strategy = self._copies[0]
        state = vars(earlier._copies[0])
        earlier._merge(state, earlier._began, self._began)
        state["_scope"] = scope_of(strategy)
        # The state may refer to any of the copies, as a bound method does, so they all become one.
        self._copies += earlier._copies
        for copy in self._copies:
            copy.__dict__, copy.__class__ = state, type(strategy)

    def _note(self, value: Any, depth: int) -> _Began:
        parts = _parts_of(value) if depth else None
        noted = None
        if parts is not None and len(parts) <= _MOST_PARTS:
            noted = {name: self._note(part, depth - 1) for name, part in parts.items()}
        is_table = isinstance(value, pd.Series | pd.DataFrame | np.ndarray | list)
        is_by_bar = is_table and getattr(value, "ndim", 1) > 0 and len(value) == self._bar_count
        return _Began(value, _digest(value), noted, is_by_bar)

    def _merge(self, state: dict[Any, Any], own: dict[Any, _Began], later: dict[Any, _Began]) -> None:
        """Put into the `state` that this fold left what the `later` one has learned."""
        for name, new in later.items():
            if name not in own:
                state[name] = new.value
            elif name in state and not (new.digest and new.digest == own[name].digest):
                state[name] = self._merged(state[name], own[name], new)

    def _merged(self, value: Any, old: _Began, new: _Began) -> Any:
        if old.digest and _digest(value) == old.digest:  # `on_bar` has left it alone
            return new.value
        if old.is_by_bar and new.is_by_bar and value is old.value and len(value) == self._bar_count:
            rows = new.value.iloc if isinstance(new.value, pd.Series | pd.DataFrame) else new.value
            rows[: len(value)] = value.to_numpy() if isinstance(value, pd.Series | pd.DataFrame) else value
            return new.value
        parts = _parts_of(value)
        if parts is not None and old.parts and new.parts and type(value) is type(new.value):
            self._merge(parts, old.parts, new.parts)
            for name in old.parts.keys() - new.parts.keys():
                parts.pop(name, None)
            return value
        # Where they cannot be compared, only another value is state.
        return value if not new.digest and value is not old.value else new.value


def _parts_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    is_whole = callable(value) or isinstance(value, pd.Series | pd.DataFrame | pd.Index | Strategy)
    return None if is_whole or hasattr(value, "fit") else getattr(value, "__dict__", None)


class _Pickler(cloudpickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        is_ours = isinstance(value, Context) or (isinstance(value, Strategy) and "_scope" in vars(value))
        return "ours" if is_ours else None


def _digest(value: object) -> bytes | None:
    try:
        _Pickler(pickled := BytesIO()).dump(value)
    except Exception:
        return None
    return sha256(pickled.getbuffer()).digest()
