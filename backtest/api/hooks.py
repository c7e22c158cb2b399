"""A hook that its kind of strategy would never call is an error."""

from backtest.engine.strategy import ScriptedStrategy, Strategy, has_own, has_weights
from backtest.errors import InputError
from backtest.learning.forecaster import Forecaster

_DECIDING = ("signals", "on_bar", "weights")
_OF_ON_BAR = ("prepare", "on_fill")
_IF_A_HELPER = "If it is a helper of your own, rename it."


def refuse_unused_hooks(strategy: Strategy) -> None:
    name, own = (
        type(strategy).__name__,
        [hook for hook in (*_DECIDING, *_OF_ON_BAR) if _defines(strategy, hook)],
    )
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


def _defines(strategy: Strategy, hook: str) -> bool:
    return has_weights(strategy) if hook == "weights" else has_own(strategy, hook)
