"""Episodes behind Gymnasium's two interfaces."""

from datetime import UTC
from operator import index
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete, Space
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from backtest.engine.steps import Ending
from backtest.errors import InputError, require_extra
from backtest.jit import Array
from backtest.learning.samples import LIMIT
from backtest.rl.episodes import Episodes, Task

_LAST_ROW, _RUIN = int(Ending.LAST_ROW), int(Ending.RUIN)
_ALL = slice(None)


def spaces_of(task: Task) -> tuple[Space[Any], Space[Any]]:
    return Box(-LIMIT, LIMIT, (task.size,)), Discrete(3) if task.discrete else Box(-1, 1, (1,))


def _outside_the_space(task: Task, what: str, action: Any) -> InputError:
    allowed = "0 (short), 1 (flat) or 2 (long)" if task.discrete else "one number from -1 to 1"
    return InputError(f"{what} should be {allowed}. {action!r} is outside the action space.")


class TradingEnv(gymnasium.Env[Array, Any]):
    def __init__(self, task: Task, seed: int | None) -> None:
        self.observation_space, self.action_space = spaces_of(task)
        self._task, self._episodes = task, Episodes(task, 1)
        self._lots = {0: -task.lots, 1: 0.0, 2: task.lots}
        if seed is not None:
            super().reset(seed=seed)
            self.action_space.seed(seed)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.begin(0, self.np_random, self._episodes.start_of(options))
        return self._episodes.observations()[0], self._info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        episodes, books, own = self._episodes, self._episodes.books, self._task.reward
        if books.endings.item():
            raise InputError("No episode is running: call `reset` at first, and after each one has ended.")
        books.decisions[0, 0] = self._wanted_lots(action)
        books.step()
        if own:
            reward = float(episodes.own_rewards(own, 0))
        else:
            reward = (books.cents.item(1) - books.cents.item(0)) / (100 * episodes.deposit)
        ending = books.endings.item()
        return episodes.observations()[0], reward, ending == _RUIN, ending == _LAST_ROW, self._info()

    def _wanted_lots(self, action: Any) -> float:
        try:
            if self._task.discrete:
                return self._lots[index(action)]
            if abs(share := np.asarray(action).item()) <= 1:
                return share * self._task.lots
        except (KeyError, TypeError, ValueError):
            pass
        raise _outside_the_space(self._task, "An action", action)

    def _info(self) -> dict[str, Any]:
        books = self._episodes.books
        time = pd.Timestamp(self._episodes.times.item(books.at.item()) * 1000, tz=UTC)
        return {"time": time, "equity": books.cents.item(1) / 100}

    def __reduce__(self) -> Any:
        raise InputError(
            "An environment cannot be copied or pickled. Call `make_env` again, or give it `envs`."
        )


class TradingVectorEnv(VectorEnv[Array, Array, Array]):
    """As in Gymnasium's own, the step after an episode's last starts a new one, and its action is ignored."""

    def __init__(self, task: Task, seed: int | None, count: int) -> None:
        self.metadata, self.num_envs = {"autoreset_mode": AutoresetMode.NEXT_STEP}, count
        self.single_observation_space, self.single_action_space = spaces_of(task)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self._task, self._episodes, self._has_begun = task, Episodes(task, count), False
        self._times = self._episodes.times.view("datetime64[us]")
        self._lots, self._every = np.array([-task.lots, 0, task.lots], np.float32), np.ones(count, bool)
        self._randoms = [np_random(None if seed is None else seed + n)[0] for n in range(count)]
        self.action_space.seed(seed)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        """A `seed` of n gives the environments n, n + 1 and so on. The option `reset_mask` resets only some."""
        options = dict(options or {})
        chosen = options.pop("reset_mask", self._every)
        seeds = seed if np.ndim(seed) else [None if seed is None else seed + n for n in range(self.num_envs)]
        if len(seeds) != self.num_envs:
            raise InputError(f"reset: give one seed, or one for each of the {self.num_envs} environments.")
        start = self._episodes.start_of(options)
        for number in np.flatnonzero(chosen).tolist():
            if (own := seeds[number]) is not None:
                self._randoms[number] = np_random(int(own))[0]
            self._episodes.begin(number, self._randoms[number], start)
        self._has_begun = True
        return self._episodes.observations(), self._info()

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        episodes, books, own = self._episodes, self._episodes.books, self._task.reward
        if not self._has_begun:
            raise InputError("No episode is running: call `reset` at first.")
        books.decisions[:, 0] = self._wanted_lots(np.asarray(actions))
        (ended,) = books.endings.nonzero()
        books.step()
        if own:
            rewards = episodes.own_rewards(own, _ALL)
        else:
            rewards = (books.cents[:, 1] - books.cents[:, 0]) / (100 * episodes.deposit)
        for number in ended.tolist():
            episodes.begin(number, self._randoms[number])
            rewards[number] = 0
        endings = books.endings
        return episodes.observations(), rewards, endings == _RUIN, endings == _LAST_ROW, self._info()

    def to_sb3(self) -> Any:
        """The same environments as a `VecEnv`, which is what Stable-Baselines3 takes."""
        require_extra("rl", "stable_baselines3")
        from backtest.rl.sb3 import Sb3Envs

        return Sb3Envs(self)

    def _wanted_lots(self, actions: Array) -> Array:
        if actions.size != self.num_envs:
            raise InputError(
                f"There should be {self.num_envs} actions, one for each environment, not {actions.size}."
            )
        actions, discrete = actions.ravel(), self._task.discrete
        if actions.dtype.kind not in ("iu" if discrete else "iuf"):
            raise _outside_the_space(self._task, "Each action", actions.tolist()[0])
        inside = (actions >= 0) & (actions <= 2) if discrete else np.abs(actions) <= 1
        if np.count_nonzero(inside) < len(inside):
            raise _outside_the_space(self._task, "Each action", actions[inside.argmin()].item())
        return self._lots[actions] if discrete else actions.astype(float) * self._task.lots

    def _info(self) -> dict[str, Any]:
        """Gymnasium's wrappers expect a mask beside each value."""
        books, every = self._episodes.books, self._every.copy()
        return {
            "time": self._times[books.at],
            "_time": every,
            "equity": books.cents[:, 1] / 100,
            "_equity": every,
        }


def open_env(task: Task, seed: int | None, envs: int | None) -> Any:
    return TradingEnv(task, seed) if envs is None else TradingVectorEnv(task, seed, envs)
