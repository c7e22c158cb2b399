"""The class that every strategy extends: a user's parameters and hooks, and nothing else."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast, dataclass_transform

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.engine.context import Context
from backtest.engine.indicators import Indicators
from backtest.engine.lookahead.probe import Probe
from backtest.engine.parameters import marks_of, preset_values, schema_of
from backtest.engine.signals import Signals
from backtest.engine.stage import Stage
from backtest.engine.venue import Fill
from backtest.errors import InputError
from backtest.jit import Array
from backtest.settings import parse

S = TypeVar("S", bound="Strategy")
T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """Where a copy of a strategy is running."""

    stage: Stage
    symbol: str
    probe: Probe | None = None  # while the look-ahead check tries it
    indicators: Indicators | None = None  # of a sweep


@dataclass_transform(kw_only_default=True)
class Strategy:
    """Annotated fields are the parameters. Define `signals`, `on_bar` or `weights`, and `fit` if it learns.

    Each symbol is traded by its own copy, on one shared account; `weights` has one copy for them all.
    """

    if TYPE_CHECKING:  # `enter` sets them

        @property
        def symbol(self) -> str: ...

        @property
        def point(self) -> float: ...

    def __init__(self, **params: Any) -> None:
        cls: type = type(self)
        preset = preset_values(cls, params)
        vars(self).update(parse(schema_of(cls), preset | params, "params"))
        if preset:
            vars(self)["_from_preset"] = tuple(preset.keys() - params.keys())

    def fit(self, bars: pd.DataFrame) -> None:
        """Learn from the training rows, which are all that `bars` holds."""

    def signals(self, bars: pd.DataFrame) -> Signals:
        raise InputError(
            f"{type(self).__name__} needs a method `signals(self, bars)` or `on_bar(self, ctx)`, "
            "or for a portfolio `weights(self, panel)`."
        )

    def prepare(self, bars: pd.DataFrame) -> Any:
        """Compute indicators for `on_bar`. The columns of the dict or frame returned appear in `ctx.bars`."""

    def on_bar(self, ctx: Context) -> None:
        """Called when a bar has closed. Orders fill at the next open."""

    def on_fill(self, ctx: Context, fill: Fill) -> None:
        """Called for each deal, before the `on_bar` that follows it."""

    def other(
        self,
        bars: pd.DataFrame,
        symbol: str | None = None,
        timeframe: str | None = None,
        then: Callable[[pd.DataFrame], Any] | None = None,
    ) -> Any:
        """For each of `bars`, the newest closed bar of another symbol or timeframe.

        `then` computes something on those bars first, such as an indicator. Until a bar has closed, and once
        another symbol has had none for a week, a number is NaN and a condition is False.
        """
        scope, times = scope_of(self), micros(bars.index)
        closed_bars = partial(
            scope.stage.closed_bars, scope.symbol, symbol=symbol or scope.symbol, timeframe=timeframe
        )
        others, closed = scope.probe.others(closed_bars, times) if scope.probe else closed_bars(times)
        others = others.iloc[: closed[-1]]
        if (stale := scope.stage.stale(scope.symbol, times, symbol or scope.symbol, timeframe)) is not None:
            closed = np.where(stale, 0, closed)
        values = others if then is None else then(others)
        is_table = isinstance(values, pd.Series | pd.DataFrame)
        values = values.reindex(others.index) if is_table else pd.Series(values)
        if isinstance(values, pd.Series) and values.dtype.kind in "bf" and isinstance(values.dtype, np.dtype):
            before = np.full(1, False if values.dtype == bool else np.nan, values.dtype)
            return pd.Series(np.append(before, values)[closed], bars.index, name=values.name, copy=False)
        return values.reset_index(drop=True).reindex(closed - 1).set_axis(bars.index)

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(*arguments)`, computed once for all the trials of a sweep that give it the same arguments."""
        indicators = getattr(vars(self).get("_scope"), "indicators", None)
        return indicators.get(function, arguments) if indicators else function(*arguments)

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in params_of(self).items())
        return f"{type(self).__name__}({params})"


class ScriptedStrategy(Strategy):
    """Its orders were made elsewhere."""

    def instructions(self, stage: Stage) -> Array:
        raise NotImplementedError


def has_own(strategy: Strategy, hook: str) -> bool:
    """Whether the user has replaced one of our hooks."""
    return not getattr(getattr(type(strategy), hook), "__module__", "").startswith("backtest.")


def enter(
    strategy: S, stage: Stage, symbol: str, probe: Probe | None = None, indicators: Indicators | None = None
) -> S:
    """Gives a copy its scope, and its `symbol` and `point` unless it has parameters of those names."""
    vars(strategy)["_scope"] = Scope(stage, symbol, probe, indicators)
    for name, value in (("symbol", symbol), ("point", stage.instruments[symbol].point)):
        if not hasattr(strategy, name):
            setattr(strategy, name, value)
    return strategy


def scope_of(strategy: Strategy) -> Scope:
    if "_scope" not in vars(strategy):
        raise InputError("`other` works only while the strategy is being run.")
    return vars(strategy)["_scope"]


def own_attributes(strategy: Strategy) -> dict[str, Any]:
    """Without those that the engine set."""
    ours = {"_scope", "_from_preset", *({"symbol", "point"} - params_of(strategy).keys())}
    return {name: value for name, value in vars(strategy).items() if name not in ours}


def params_of(strategy: Strategy) -> dict[str, Any]:
    return {name: getattr(strategy, name, None) for name in marks_of(cast(type, type(strategy)))}


def with_params(strategy: S, params: Mapping[str, Any]) -> S:
    """A variant that keeps any attributes set on the strategy by hand."""
    return with_state(strategy, changed_state(strategy, params))


def with_state(strategy: S, state: Mapping[str, Any]) -> S:
    variant = object.__new__(type(strategy))
    vars(variant).update(vars(strategy), **state)
    return variant


def own_copy(strategy: S, original: Strategy | None = None) -> S:
    """A deep copy. What refers to the `original`, as its bound methods do, refers to the copy instead."""
    own = with_state(strategy, {})
    vars(own).update(copied_attributes(strategy, {id(strategy if original is None else original): own}))
    return own


def copied_attributes(strategy: Strategy, copied: dict[int, Any]) -> dict[str, Any]:
    """`copied` has the copies that are already made, by the id of their originals."""
    attributes = dict(vars(strategy))
    for name, value in attributes.items():
        if not isinstance(value, int | float | str | Scope | None):
            with suppress(Exception):  # what cannot be copied, such as an open session, is shared
                attributes[name] = deepcopy(value, copied)
    return attributes


def changed_state(strategy: Strategy, params: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that `params` set, checked, with those that follow from them."""
    from_preset = vars(strategy).get("_from_preset", ())
    replaced = {*params, *(from_preset if "preset" in params else ())}
    kept = {name: value for name, value in params_of(strategy).items() if name not in replaced}
    state = {
        name: value for name, value in vars(type(strategy)(**kept, **params)).items() if name not in kept
    }
    left = state.get("_from_preset", ()) if "preset" in params else tuple(set(from_preset) - replaced)
    return state | {"_from_preset": left} if from_preset or left else state
