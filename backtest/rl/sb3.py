"""A vectorised environment as Stable-Baselines3 wants it: an episode's last step also starts the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from backtest.jit import Array


class Sb3Envs(VecEnv):
    def __init__(self, envs: VectorEnv[Array, Array, Array]) -> None:
        self.envs = envs
        self._next_reset: dict[str, Any] = {}
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self._next_reset["seed"] = seeds = super().seed(seed)
        return seeds

    def set_options(self, options: Any = None) -> None:
        self._next_reset["options"] = options

    def reset(self) -> Array:
        given, self._next_reset = self._next_reset, {}
        return self.envs.reset(**given)[0]

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, ruined, truncated, info = self.envs.step(self._actions)
        infos = [
            {"time": time, "equity": equity}
            for time, equity in zip(info["time"], info["equity"], strict=True)
        ]
        if (ended := ruined | truncated).any():
            for number in np.flatnonzero(ended):
                infos[number]["terminal_observation"] = observations[number]
                infos[number]["TimeLimit.truncated"] = bool(truncated[number])
            observations, _ = self.envs.reset(options={"reset_mask": ended})
        return observations, rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.envs, attr_name, value)

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **options: Any) -> list[Any]:
        return [method(*arguments, **options) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
