"""The rule of a network that sees its account: `act`, in torch, as a policy that the engine can step."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from backtest.accelerate.recorder import Unrecordable, record
from backtest.broker.statement import Line
from backtest.engine.drive import Decisions
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.stage import Stage
from backtest.engine.steps import Policy, Stepper
from backtest.engine.strategy import scope_of
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster, Predictions, Rule, TrainedModel
from backtest.learning.hooks import changed_params, refuse_unread, watched
from backtest.learning.signal_rule import OF_DEFAULT_RULE, in_round_trips


class Statement(NamedTuple):
    """The account at the close of a bar. Each field is a tensor; `broker.statement.Line` defines them."""

    balance: Tensor
    equity: Tensor
    previous_balance: Tensor
    previous_equity: Tensor
    long_lots: Tensor
    short_lots: Tensor
    long_profit: Tensor
    short_profit: Tensor
    aged_profit: Tensor
    spread: Tensor
    day: Tensor
    second: Tensor

    @classmethod
    def of(cls, lines: Tensor) -> "Statement":
        return cls(**{line.name.lower(): lines[..., line.value] for line in Line})


Act = Callable[
    [Tensor, Statement, Tensor], tuple[Tensor, Tensor]
]  # (inputs, account, state) -> (decision, state)


def step_in_torch(act: Act, inputs: Tensor, lines: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    match act(inputs, Statement.of(lines), state):
        case Tensor() as decision, Tensor() as after if decision.numel() >= 3 and after.shape == state.shape:
            return decision.flatten(), after
    raise InputError("`act` should return a tensor of (lots, sl_points, tp_points), and the next state.")


@torch.no_grad()
def _step_on_arrays(act: Act, *arrays: Array) -> tuple[Array, Array]:
    decision, state = step_in_torch(act, *(torch.tensor(one, dtype=torch.float32) for one in arrays))
    return decision.numpy(), state.numpy()


def _examples(input_size: int, state_size: int) -> list[Tensor]:
    """Any plausible values will do, but not zeros, which would hide errors from the recording's check."""
    return [torch.linspace(0.5, 1, size) for size in (input_size, len(Line), state_size)]


def as_policy(act: Act, input_size: int, state_size: int, progress: Progress | None) -> Policy:
    """Recorded on a tape, if it can be and there is a `progress` to say why not. Played or called, it decides alike."""
    examples = _examples(input_size, state_size)
    with torch.no_grad():
        decision_size = len(step_in_torch(act, *examples)[0])
    if progress:
        try:
            return Policy(record(partial(step_in_torch, act), *examples), state_size, decision_size)
        except Unrecordable as obstacle:
            progress.note(f"`act` steps in torch, which is slow: {obstacle}.")
    return Policy(partial(_step_on_arrays, act), state_size, decision_size)


class StepRule(Rule):
    act: Act

    def __init__(
        self, strategy: Forecaster, trained: TrainedModel, state_size: int, act: Act | None = None
    ) -> None:
        self.strategy, self.model, self.state_size = strategy, trained.model, state_size
        if act:
            self.act = act

    def policy(self, input_size: int, progress: Progress | None) -> Policy:
        """Without `progress`, its step is a function."""
        self.model.to_cpu()
        return as_policy(self.act, input_size, self.state_size, progress)

    def extras(self, stage: Stage, rows: Array) -> tuple[Array, Array]:
        """What a step gets besides the network's outputs, and the rows at which its state returns to zero."""
        return np.zeros((len(rows), 0)), np.zeros(len(rows), bool)

    def stepper(self, predictions: Predictions, make_policy: Callable[[int], Policy]) -> Stepper:
        """`make_policy` gets the number of inputs."""
        stage, rows = predictions.stage, predictions.rows
        extras, resets = self.extras(stage, rows)
        inputs = np.column_stack([predictions.outputs, extras])
        return Stepper(
            make_policy(inputs.shape[1]), stage, scope_of(self.strategy).symbol, rows, inputs, resets
        )

    def decisions(self, predictions: Predictions, runtime: Runtime) -> Decisions:
        return Decisions(
            deciders=[self.stepper(predictions, partial(self.policy, progress=runtime.progress))]
        )

    def conviction(self, predictions: Predictions) -> Array:
        return in_round_trips(self.strategy, predictions)

    def wishes(self, predictions: Predictions, decisions: Decisions) -> dict[str, int]:
        made = cast(Stepper, decisions.deciders[0]).decisions
        return {"wanted": int(np.count_nonzero(np.abs(made[:, 0]) > 0))} | self.held_back(made)

    def held_back(self, decisions: Array) -> dict[str, int]:
        return {}

    def meanings(self) -> dict[str, Any]:
        """What the numbers of an exported step are."""
        return {
            "account": list(Statement._fields),
            "inputs": "The outputs of model.onnx.",
            "state": "Zeros at first, and then the last step's next_state.",
            "decision": "The wanted signed lots (NaN for no change), and the stop and target in points.",
        }


class ActRule(StepRule):
    """The user's `act`."""

    def policy(self, input_size: int, progress: Progress | None) -> Policy:
        policy = super().policy(input_size, progress)
        if changed_params(self.strategy, OF_DEFAULT_RULE):
            own, read = watched(self.strategy)
            with suppress(Unrecordable):  # one that branches may read them on another path
                record(partial(step_in_torch, cast(Any, own).act), *_examples(input_size, self.state_size))
                refuse_unread(self.strategy, OF_DEFAULT_RULE, read, "act")
        return policy
