"""A strategy whose agent learns by trading in an environment."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from backtest.engine.parameters import Positive
from backtest.engine.stage import Stage
from backtest.errors import InputError, require_extra
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster, Rule, TrainedModel
from backtest.learning.model import Model, ModelSpec
from backtest.rl.episodes import Step, Task


class PolicyStrategy(Forecaster):
    """Define `learn`. Replace `features` or `reward` where the defaults do not fit."""

    window: int = 32
    episode: Annotated[int, Field(gt=0, le=10**9)] = 1440  # bars
    lots: Positive[float] = 0.1  # the largest position
    actions: Literal["discrete", "continuous"] = "discrete"
    envs: Annotated[int | None, Field(gt=0, le=65_536)] = (
        None  # with a number, `learn` gets a vectorised environment of that many
    )

    def learn(self, env: Any) -> Any:
        """Train an agent in the Gymnasium environment, and return it.

        It may be a Stable-Baselines3 algorithm, or a torch module or a function from an observation to an action.
        """
        raise InputError(f"{type(self).__name__} needs a method `learn(self, env)`.")

    def reward(self, step: Step) -> Any:
        return step.profit / step.deposit

    # These load torch and ONNX Runtime, which an environment alone does not need.
    def make_model(self, spec: ModelSpec) -> Model:
        require_extra("rl", "gymnasium", "onnxruntime", "onnxscript")
        from backtest.rl.model import AgentModel

        return AgentModel(self)

    def make_rule(self, trained: TrainedModel) -> Rule:
        from backtest.rl.model import AgentRule

        return AgentRule(self, trained)


def task_of(
    strategy: PolicyStrategy,
    stage: Stage,
    symbol: str,
    features: Array,
    rows: Array,
    reward: Callable[[Step], Any] | None,
) -> Task:
    terms = strategy.window, strategy.episode, strategy.lots, strategy.actions == "discrete"
    return Task(stage, symbol, features, rows, *terms, reward)
