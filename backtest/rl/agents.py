"""Whatever `learn` returned, as a function from one observation to a share of the largest position."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from math import isnan
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from backtest.deploy.onnx_graphs import export_graph
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.onnx_runtime import open_graph

Agent = Callable[[Array], Any]  # from an observation to an action, or to a score for each discrete one


class _Greedy(nn.Module):
    """A Stable-Baselines3 policy's likeliest action, after the scaling that it was trained with."""

    def __init__(self, policy: nn.Module, scaling: Any) -> None:
        super().__init__()
        self.policy, self.limit = policy, float(scaling.clip_obs) if scaling and scaling.norm_obs else None
        if self.limit:
            self.mean = nn.Buffer(torch.tensor(scaling.obs_rms.mean).float())
            self.deviation = nn.Buffer(torch.tensor(scaling.obs_rms.var + scaling.epsilon).sqrt().float())

    def forward(self, observations: Tensor) -> Any:
        if self.limit:
            observations = ((observations - self.mean) / self.deviation).clamp(-self.limit, self.limit)
        return self.policy(observations, deterministic=True)


class _First(nn.Module):
    """Many a network also returns its value."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, observations: Tensor) -> Tensor:
        outputs = self.network(observations)
        return outputs[0] if isinstance(outputs, tuple) else outputs


def network_of(learned: Any, spaces: tuple[Any, Any]) -> nn.Module | None:
    """From [1, observation] to the agent's answer, if it is made of torch."""
    network = learned if isinstance(learned, nn.Module) else getattr(learned, "policy", None)
    if not isinstance(network, nn.Module):
        return None
    if type(network).__module__.startswith(("stable_baselines3", "sb3_contrib")) or hasattr(
        network, "squash_output"
    ):
        if (network.observation_space.shape, network.action_space) != (spaces[0].shape, spaces[1]):
            raise InputError(
                "The agent was trained with other observations or actions than the environment's, and a test gives "
                "it the environment's. Use `features`, `window` and `actions` in place of a wrapper."
            )
        network = _Greedy(network, getattr(learned, "get_vec_normalize_env", lambda: None)())
    return _First(network).cpu().eval()


def function_of(learned: Any, network: nn.Module | None) -> Agent:
    if network:
        return partial(_in_torch, network)
    if hasattr(learned, "predict"):
        return partial(_predict, learned)
    if not callable(learned):
        raise InputError(
            "`learn` should return the trained agent: a Stable-Baselines3 algorithm, a torch module or a function. "
            f"It returned {type(learned).__name__}."
        )
    return learned


@torch.no_grad()
def _in_torch(network: nn.Module, observation: Array) -> Any:
    return network(torch.from_numpy(observation[None])).numpy()


def _predict(learned: Any, observation: Array) -> Any:
    options = {"deterministic": True} if "deterministic" in signature(learned.predict).parameters else {}
    answer = learned.predict(observation, **options)
    return answer[0] if isinstance(answer, tuple) else answer


def graph_of(network: nn.Module, size: int) -> bytes | None:
    """ONNX holds the layers with their weights, so it opens without pickle and without running `learn`."""
    distributions = torch.distributions.Distribution
    validating = distributions._validate_args
    # Their checks branch on values, which a graph cannot.
    distributions.set_default_validate_args(False)
    try:
        return export_graph(network, {"observation": torch.zeros(1, size)}, ["action"])
    except InputError:
        return None
    finally:
        distributions.set_default_validate_args(validating)


def function_of_graph(graph: bytes) -> Agent:
    run = open_graph(graph).run
    return lambda observation: run(["action"], {"observation": observation[None]})[0]


def share_of(answer: Any, discrete: bool) -> float:
    match np.ravel(answer).tolist():
        case [short, flat, long] if discrete and not isnan(short + flat + long):
            return 0.0 if flat >= max(short, long) else 1.0 if long >= short else -1.0
        case [0 | 1 | 2 as action] if discrete:
            return action - 1.0
        case [float() | int() as share] if not discrete and not isnan(share):
            return max(-1.0, min(share, 1.0))
    allowed = "0, 1 or 2, or a score for each of them" if discrete else "one number from -1 to 1"
    raise InputError(f"The agent's action should be {allowed}, not {answer!r}.")
