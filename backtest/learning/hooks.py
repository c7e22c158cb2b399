"""What a forecaster's hooks and parameters do is found by running them. One that would do nothing is refused."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from backtest.engine.parameters import preset_values
from backtest.engine.strategy import Strategy, has_own, params_of
from backtest.errors import InputError
from backtest.learning.storage.user_code import UserCode

S = TypeVar("S", bound=Strategy)

OF_SOME_MODELS = (
    *("network", "loss", "optimiser", "decide", "act"),
    *("estimator", "fit_estimator", "learn", "reward"),
)


def our_classes(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.startswith("backtest.")]


def default_hook(strategy: Strategy, hook: str) -> Callable[..., Any]:
    """What `super()` leads to in the end."""
    owner = next(base for base in our_classes(type(strategy)) if hook in vars(base))
    return vars(owner)[hook].__get__(strategy)


def names_used(strategy: Strategy, without: Iterable[str] = ()) -> set[str]:
    """Those that the user's code mentions, in the hooks that we call and in their helpers."""
    cls: type = type(strategy)
    hooks = {name for base in our_classes(cls) for name in (*vars(base), "weights")} - set(without)
    return UserCode(strategy).names_used_by(name for name in hooks if callable(getattr(cls, name, None)))


def refuse_foreign_hooks(strategy: Strategy) -> None:
    """Those of another kind of model, unless the user's own code calls them."""
    cls: type = type(strategy)
    own = [
        hook
        for hook in OF_SOME_MODELS
        if inspect.isfunction(getattr(cls, hook, None)) and has_own(strategy, hook)
    ]
    called = [hook for hook in OF_SOME_MODELS if any(hook in vars(base) for base in our_classes(cls))]
    for hook in own:
        if hook not in called and hook not in names_used(strategy):
            offered = ", ".join(f"`{name}`" for name in ("features", "forecast", *called))
            raise InputError(
                f"{cls.__name__}.{hook} would never be called: {our_classes(cls)[0].__name__} has no such "
                f"method. Remove it, or replace one of {offered}."
            )
    if "act" in called and {"decide", "act"} <= set(own):
        nearest = next(vars(base) for base in cls.__mro__ if {"decide", "act"} & vars(base).keys())
        if "decide" in nearest and "decide" not in names_used(strategy, ["decide"]):
            raise InputError(f"{cls.__name__} has both `decide` and `act`, and only `act` would be called.")


def changed_params(strategy: Strategy, names: Iterable[str]) -> list[str]:
    """Those of `names` that the run has given other values than its class, its preset or its model's file."""
    cls, params = type(strategy), params_of(strategy)
    usual = preset_values(cls, params) | vars(strategy).get("_adopted", {})
    return [name for name in names if params[name] != usual.get(name, getattr(cls, name))]


def watched(strategy: S) -> tuple[S, set[str]]:
    """A shallow copy, and the names that are then looked up on it."""
    read = set[str]()

    def look_up(own: S, name: str) -> Any:
        read.add(name)
        return object.__getattribute__(own, name)

    cls: Any = type(strategy)
    copy = object.__new__(type(cls)(cls.__name__, (cls,), {"__getattribute__": look_up}))
    vars(copy).update(vars(strategy))
    return copy, read


def refuse_unread(strategy: Strategy, names: Iterable[str], read: set[str], hook: str) -> None:
    """`read` is what `hook` looked up, in place of the default that reads `names`."""
    for name in changed_params(strategy, names):
        if name not in read and name not in names_used(strategy, [hook]):
            raise InputError(
                f"params.{name} would have no effect, since {type(strategy).__name__}.{hook} never reads "
                f"`self.{name}`. Use it there, or leave it out."
            )
