import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from backtest import InputError, Live, PolicyStrategy, make_env, run, sweep
from backtest.rl.agents import function_of, function_of_graph, graph_of, network_of, share_of
from tests.learning.small import market, trending

TEST = {"test": {"start": "2024-03-07", "end": "2024-03-07 12:00"}}


class Momentum(PolicyStrategy):
    """Its own loop: of two fixed networks, it keeps the one that earns more."""

    window: int = 1
    episode: int = 300

    def features(self, bars):
        return bars["close"].diff(20)

    def learn(self, env):
        def earned(network):
            observation, total, over = env.reset(seed=0)[0], 0, False
            while not over:
                observation, reward, _, over, _ = env.step(network(torch.tensor(observation)).argmax().item())
                total += reward
            return total

        networks = [nn.Linear(5, 3, bias=False).requires_grad_(False) for _ in range(2)]
        for sign, network in zip((-1, 1), networks, strict=True):
            network.weight.zero_()[:, 0] = sign * torch.tensor([-1, 0, 1])
        return max(networks, key=earned)


def test_an_agent_is_stored_without_pickle_and_used_like_any_model():
    first, again = (run(Momentum, market(4), **TEST) for _ in range(2))
    assert first.metrics["net_profit"] > 100 and first.metrics["rank_ic"] > 0.1
    assert again.description["models"]["SYNTH"]["reused"] and again.trades.equals(first.trades)
    assert {file.name for file in Path("nets").rglob("*.*")} == {"agent.onnx", "model.json", "sample.parquet"}
    assert "Forecasts on the test period" in (first.save("saved") / "report.html").read_text("utf-8")
    table = sweep(Momentum, market(4), grid={"costs.commission": [0, 5]}, **TEST)
    assert table["net_profit"].max() == first.metrics["net_profit"] > table["net_profit"].min()
    bars = trending(4)
    live = Live(Momentum, {"SYNTH": bars[:"2024-03-07 05:59"]}, **TEST)
    rose = bars["close"].diff(20)["2024-03-07 06:00"]
    assert live.feed(bars.loc["2024-03-07 06:00"])["decision"]["lots"] == pytest.approx(0.1 * np.sign(rose))
    assert pickle.loads(pickle.dumps(first.models["SYNTH"])).files()


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
def test_a_test_shows_the_agent_what_its_environment_would(actions):
    seen, kept = [], {}

    def agent(observation):
        seen.append(observation)
        lean = observation[-8:-4].sum() + observation[-3] + observation[-2]
        return int(np.sign(lean)) + 1 if actions == "discrete" else np.clip([lean], -1, 1)

    class Spy(PolicyStrategy):
        def learn(self, env):
            kept["env"] = env
            return agent

    def moved(bars, days):
        return bars.set_axis(bars.index + pd.Timedelta(days=days))

    # The test's bars are the training bars again, a week later.
    day = trending(4)["2024-03-05":"2024-03-05 12:00"]
    bars = {"SYNTH": pd.concat([day, moved(day, 7)[:400]])}
    result = run(Spy, bars, params={"window": 3, "actions": actions}, test={"start": "2024-03-12 01:00"})
    tested = np.array(seen[-340:])
    observations = [kept["env"].reset(options={"start": "2024-03-05 01:00"})[0]]
    for _ in range(339):
        observations.append(kept["env"].step(agent(observations[-1]))[0])
    assert np.array_equal(tested, observations) and len(result.trades) > 20
    assert result.description["models"]["SYNTH"]["folder"] is None


def test_learning_is_seeded_has_its_own_reward_and_never_reaches_the_held_out_bars():
    found = []

    class Looking(PolicyStrategy):
        def reward(self, step):
            return step.lots + 1

        def learn(self, env):
            env.reset()
            steps = [env.step(np.full(200, 2)) for _ in range(self.episode)]
            found.append((steps[-1][-1]["time"].max(), steps[0][1][0], np.random.rand(), torch.rand(1)))  # noqa: NPY002
            return lambda observation: 1

    results = [run(Looking, market(4), params={"envs": 200, "episode": 9}, seed=n, **TEST) for n in (1, 1, 2)]
    held_out = results[0].description["models"]["SYNTH"]["validation"]["first_bar"]
    assert pd.Timestamp(found[0][0], tz="UTC") < pd.Timestamp(held_out) and found[0][1] == 1.1
    assert found[0] == found[1] != found[2] and results[0].trades.empty
    assert (results[0].save("flat") / "report.html").exists()


@pytest.mark.parametrize(
    ("algorithm", "actions"), [(PPO, "continuous"), (DQN, "discrete"), (SAC, "continuous")]
)
def test_a_stored_agent_acts_as_stable_baselines_does(algorithm, actions):
    envs = make_env(market(4), window=2, actions=actions, envs=20, seed=0, check=False)
    scaled = VecNormalize(envs.to_sb3())
    agent = algorithm("MlpPolicy", scaled, seed=0, **({} if algorithm is PPO else {"buffer_size": 20}))
    scaled.reset()
    observations, discrete = envs.reset()[0], actions == "discrete"
    network = network_of(agent, (envs.single_observation_space, envs.single_action_space))
    stored = function_of_graph(graph_of(network, 12))
    expected = agent.predict(scaled.normalize_obs(observations), deterministic=True)[0].ravel() - discrete
    assert [share_of(stored(one), discrete) for one in observations] == pytest.approx(expected, abs=1e-5)
    assert len(set(expected)) > 1


def test_any_object_that_predicts_is_an_agent():
    class Table:
        def predict(self, observation):
            return 2, None

    assert share_of(function_of(Table(), None)(np.zeros(3)), discrete=True) == 1


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        (lambda env: None, "should return the trained agent"),
        (lambda env: lambda observation: 7, "action should be 0, 1 or 2"),
        (lambda env: lambda observation: [np.nan, 0, 0], "action should be 0, 1 or 2"),
        (lambda env: nn.Linear(3, 3), "fails on an observation of 132 numbers"),
        (lambda env: PPO("MlpPolicy", FrameStackObservation(env, 2)), "in place of a wrapper"),
    ],
)
def test_what_is_no_agent_is_refused(learn, message):
    class Faulty(PolicyStrategy):
        def learn(self, env):
            return learn(env)

    with pytest.raises(InputError, match=message):
        run(Faulty, market(4), check=False, **TEST)
