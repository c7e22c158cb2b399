"""A hook that its kind of strategy would never call is an error."""

from inspect import isfunction

from backtest.engine.strategy import ScriptedStrategy, Strategy, has_own
from backtest.errors import InputError
from backtest.learning.forecaster import Forecaster
from backtest.learning.hooks import OF_SOME_MODELS, names_used

_DECIDING = ("signals", "on_bar", "weights")
_OF_ON_BAR = ("prepare", "on_fill")
_OF_MODELS = (*OF_SOME_MODELS, "features", "labels", "forecast")
_IF_A_HELPER = "If it is a helper of your own, rename it."


def is_allocation(strategy: Strategy) -> bool:
    """Whether `weights` is what decides for it."""
    decides_otherwise = isinstance(strategy, Forecaster | ScriptedStrategy) or any(
        has_own(strategy, hook) for hook in ("signals", "on_bar")
    )
    return _defines(strategy, "weights") and not decides_otherwise


def refuse_unused_hooks(strategy: Strategy) -> None:
    own = [hook for hook in (*_DECIDING, *_OF_ON_BAR) if _defines(strategy, hook)]
    is_hook = {"prepare": "on_bar" in own, "weights": is_allocation(strategy)}
    for name in [name for name in own if not is_hook.get(name, True)]:
        if name in names_used(strategy, [name]):  # a helper, which the user's own code calls
            own.remove(name)
    name = type(strategy).__name__
    if not isinstance(strategy, Forecaster):
        _refuse_those_of_other_kinds(strategy)
    if not own:
        return
    if isinstance(strategy, Forecaster):
        raise InputError(
            f"{name} has a model, whose forecasts are traded by its rule, so its `{own[0]}` would never be "
            f"called. To change the rule of a network or an estimator, define `decide`. {_IF_A_HELPER}"
        )
    if isinstance(strategy, ScriptedStrategy):
        raise InputError(f"{name} replays a list of orders, so its `{own[0]}` would never be called.")
    if len(deciding := [hook for hook in own if hook in _DECIDING]) > 1:
        raise InputError(
            f"{name} has both `{deciding[0]}` and `{deciding[1]}`. Keep one, or rename a helper."
        )
    if "on_bar" not in own and own[-1] in _OF_ON_BAR:
        raise InputError(
            f"{name} has `{own[-1]}`, which is called only for a strategy that has `on_bar`. {_IF_A_HELPER}"
        )


def _refuse_those_of_other_kinds(strategy: Strategy) -> None:
    """Unless the user's own code uses them."""
    cls: type = type(strategy)
    hooks = [hook for hook in _OF_MODELS if isfunction(getattr(cls, hook, None))]
    rebalances = getattr(strategy, "rebalance", None) is not None and not is_allocation(strategy)
    if not (hooks or rebalances):
        return
    used = names_used(strategy)
    if idle := [hook for hook in hooks if hook not in used]:
        raise InputError(
            f"{cls.__name__} has `{idle[0]}`, which is called only for a model. Extend NeuralStrategy, "
            f"EstimatorStrategy or PolicyStrategy. {_IF_A_HELPER}"
        )
    if rebalances and "rebalance" not in used:
        raise InputError(
            f"{cls.__name__} has `rebalance`, which applies only to `weights`. Use it in your own code, or remove it."
        )


def _defines(strategy: Strategy, hook: str) -> bool:
    """A parameter or an attribute named `weights` is the user's own."""
    return isfunction(getattr(type(strategy), hook, None)) if hook == "weights" else has_own(strategy, hook)
