import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from stable_baselines3.common.env_checker import check_env as check_for_sb3
from stable_baselines3.common.vec_env import DummyVecEnv

from backtest import InputError, Strategy, make_env, run, simulate_bars

BARS = simulate_bars(start="2024-03-04", end="2024-03-13")
MARKET = {"SYNTH": BARS}
COSTLY = {"costs": {"commission": 3.5, "slippage": 2}}


def play(env, actions, **reset):
    """A row for each step, with the time at which its action was chosen."""
    _, info = env.reset(**reset)
    steps = []
    for action in actions:
        chosen = info["time"]
        _, reward, terminated, truncated, info = env.step(action)
        steps.append(
            {"chosen": chosen, "reward": reward, "terminated": terminated, "truncated": truncated} | info
        )
        if terminated or truncated:
            break
    return pd.DataFrame(steps)


def falling():
    prices = np.round(1.1 - 0.0002 * np.arange(len(BARS[:400])), 5)
    return {"SYNTH": BARS[:400].assign(open=prices, high=prices, low=prices - 0.0002, close=prices - 0.0002)}


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
def test_the_checks_of_gymnasium_and_stable_baselines_pass(actions):
    env = make_env(MARKET, actions=actions, episode=50)
    check_env(env, skip_render_check=True)
    check_for_sb3(env)


@pytest.mark.parametrize(
    ("symbol", "actions", "sections"),
    [
        ("SYNTH", "discrete", {}),
        ("SYNTH", "continuous", COSTLY),
        ("USDJPY", "continuous", {"account": {"mode": "netting"}}),
        ("SYNTH", "discrete", COSTLY | {"data": {"timeframe": "M15"}}),
        ("SYNTH", "discrete", {"rules": {"wait_out_rollover": True, "flat": "11:00 - 13:00"}}),
        ("SYNTH", "continuous", {"rules": {"daily_loss": 1000, "trailing_loss": 9000}}),
    ],
)
def test_the_rewards_sum_to_the_profit_of_a_backtest(symbol, actions, sections):
    market = {symbol: BARS if symbol == "SYNTH" else BARS * 100}
    minutes = 15 if "data" in sections else 1
    count, random = 4500 // minutes, np.random.default_rng(1)
    shares = np.repeat(
        random.integers(-1, 2, count) if actions == "discrete" else random.uniform(-1, 1, count), 3
    )
    shares[-9:] = 1
    chosen = (shares + 1).astype(int) if actions == "discrete" else shares[:, None]
    env = make_env(market, window=8, episode=count, lots=0.5, actions=actions, **sections)
    steps = play(env, chosen, options={"start": "2024-03-06 10:00"})

    wanted = dict(zip(steps["chosen"], (0.5 * shares).round(2), strict=False))

    class Same(Strategy):
        def on_bar(self, ctx):
            if ctx.time in wanted:
                ctx.target(wanted[ctx.time])

    period = {"start": "2024-03-06 10:00", "end": steps["time"].iloc[-1] + pd.Timedelta(minutes=minutes)}
    result = run(Same, market, test=period, check=False, **sections)
    assert steps["truncated"].tolist() == [False] * (count - 1) + [True] and result.trades["swap"].any()
    assert 10_000 * steps["reward"].sum() == pytest.approx(result.metrics["net_profit"], abs=1e-6)
    assert steps["equity"].iloc[-1] == pytest.approx(10_000 + result.metrics["net_profit"], abs=1e-6)


def test_a_seed_repeats_an_episode():
    env, actions = make_env(MARKET, episode=30), np.random.default_rng(0).integers(3, size=30)
    first, other, again = (play(env, actions, seed=seed) for seed in (5, 6, 5))
    assert first.equals(again) and first["time"][0] != other["time"][0]
    assert play(make_env(MARKET, episode=30, seed=5), actions).equals(first)


@pytest.mark.parametrize(
    "options",
    [{}, {"actions": "continuous", "reward": lambda step: step.profit - abs(step.lots - step.previous_lots)}],
)
def test_the_vectorised_form_equals_single_ones(options):
    options = options | {"episode": 20, "window": 4, "check": False}
    ours = make_env(MARKET, envs=3, **options)
    singles = SyncVectorEnv([lambda: make_env(MARKET, **options)] * 3)
    assert isinstance(ours, gymnasium.vector.VectorEnv) and ours.action_space == singles.action_space
    assert np.array_equal(ours.reset(seed=7)[0], singles.reset(seed=7)[0])
    ours.action_space.seed(0)
    for _ in range(70):
        actions = ours.action_space.sample()
        (*found, info), (*expected, each) = ours.step(actions), singles.step(actions)
        assert all(map(np.array_equal, found, expected)) and np.array_equal(info["equity"], each["equity"])
        assert list(pd.to_datetime(info["time"], utc=True)) == list(each["time"])


def test_the_form_for_stable_baselines_equals_its_own():
    options = {"episode": 5, "window": 4, "check": False}
    ours, theirs = (
        make_env(MARKET, envs=2, **options).to_sb3(),
        DummyVecEnv([lambda: make_env(MARKET, **options)] * 2),
    )
    ours.seed(3), theirs.seed(3)
    assert np.array_equal(ours.reset(), theirs.reset())
    for actions in np.random.default_rng(0).integers(3, size=(15, 2)):
        (*found, info), (*expected, each) = ours.step(actions), theirs.step(actions)
        assert all(map(np.array_equal, found, expected))
    assert np.array_equal(info[1]["terminal_observation"], each[1]["terminal_observation"])
    assert info[1]["TimeLimit.truncated"]


def test_gymnasiums_vector_wrappers_work():
    env = DictInfoToList(RecordEpisodeStatistics(make_env(MARKET, envs=2, episode=3)))
    env.reset(seed=0)
    info = [env.step([2, 1])[-1] for _ in range(3)][-1]
    assert (
        info[0]["episode"]["r"] == pytest.approx(info[0]["equity"] / 10_000 - 1)
        and info[1]["equity"] == 10_000
    )


def test_an_observation_is_the_scaled_window_and_the_account():
    env = make_env(MARKET, window=3, features=lambda bars: bars["close"].diff(), train={"end": "2024-03-08"})
    moves = BARS["close"].diff()[:"2024-03-07"]
    observation, info = env.reset(options={"start": "2024-03-05 12:00"})
    expected = ((moves - moves.mean()) / moves.std(ddof=0))[: info["time"]].tail(3)
    assert info == {"time": pd.Timestamp("2024-03-05 12:00Z"), "equity": 10_000}
    assert observation[:6] == pytest.approx([*expected, 0, 0, 0], abs=1e-5) and 0 < observation[6] < 1
    observation, reward, *_ = env.step(0)
    assert observation[3] == -1 and np.sign(observation[4]) == np.sign(observation[5]) == np.sign(reward)


def test_nothing_after_the_training_period_is_seen():
    later = BARS.index >= "2024-03-06"
    changed = {"SYNTH": BARS.mask(pd.Series(later, BARS.index), BARS * 1.001, axis=0).round(5)}
    periods = {"train": {"start": "2024-03-05"}, "test": {"start": "2024-03-06"}}
    one, other = (make_env(bars, envs=64, episode=1400, **periods) for bars in (MARKET, changed))
    (observations, info), (same, _) = one.reset(seed=0), other.reset(seed=0)
    assert np.array_equal(observations, same) and len(set(info["time"])) > 1
    times = [info["time"], *(one.step(np.full(64, 2))[-1]["time"] for _ in range(1400))]
    assert np.datetime64("2024-03-05") < np.min(times) and np.max(times) == np.datetime64("2024-03-05T23:59")
    with pytest.raises(InputError, match="can start from 2024-03-05 00:32 to 2024-03-05 23:58"):
        one.reset(options={"start": "2024-03-06"})


def test_features_that_look_ahead_are_refused():
    with pytest.raises(InputError, match=r"Look-ahead in make_env\.features"):
        make_env(MARKET, features=lambda bars: bars["close"].shift(-1) - bars["close"])


@pytest.mark.parametrize(
    ("sections", "action", "left"),
    [
        ({"account": {"deposit": 1500}}, 2, 550),
        ({"rules": {"total_loss": 500}}, 2, 9500),
        ({"rules": {"trailing_loss": 500}}, 2, 9500),
        ({"rules": {"profit_target": 500}}, 0, 10_500),
    ],
    ids=["stop-out", "loss limit", "trailing loss", "profit target"],
)
def test_the_end_of_an_accounts_trading_terminates(sections, action, left):
    env = make_env(falling(), window=2, lots=1, **sections)
    steps = play(env, [action] * 300, options={"start": BARS.index[10]})
    last = steps.iloc[-1]
    assert last["terminated"] and not last["truncated"] and last["equity"] == pytest.approx(left, abs=25)
    with pytest.raises(InputError, match="call `reset`"):
        env.step(1)


def test_an_account_that_cannot_afford_its_position_is_ruined():
    steps = play(
        make_env(MARKET, lots=1, account={"deposit": 1200}, costs={"commission": 20}), [0, 2] * 50, seed=0
    )
    assert steps["terminated"].iloc[-1] and 1 < len(steps) < 10


@pytest.mark.parametrize(
    ("actions", "bad"),
    [("discrete", bad) for bad in (3, -1, 0.5, np.nan, "long", None)]
    + [("continuous", bad) for bad in (1.01, -2, np.nan, "long", None)],
)
@pytest.mark.parametrize("envs", [None, 2])
def test_an_action_outside_the_space_is_refused(actions, bad, envs):
    env = make_env({"SYNTH": BARS[:200]}, actions=actions, envs=envs, check=False)
    env.reset(seed=0)
    with pytest.raises(InputError, match="outside the action space"):
        env.step([1, bad] if envs else bad)


@pytest.mark.parametrize("envs", [None, 2])
def test_a_bad_reward_and_an_early_step_are_refused(envs):
    env, action = make_env(MARKET, reward=lambda step: step.profit * np.nan, envs=envs), [1, 1] if envs else 1
    with pytest.raises(InputError, match="call `reset`"):
        env.step(action)
    env.reset(options={"start": "2024-03-05"})
    with pytest.raises(InputError, match="reward is nan at 2024-03-05 00:01"):
        env.step(action)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lots": 0.015}, "in steps of 0.01"),
        ({"window": 0}, "^window: should be greater than 0"),
        ({"window": 20_000}, "an episode needs two bars"),
        ({"actions": "box"}, "^actions: should be 'discrete' or 'continuous'"),
        ({"reward": 1}, "should be a function"),
        ({"epsiode": 5}, "unknown key 'epsiode'"),
        ({"train": {"start": "2030-01-01"}}, "has no bars"),
        ({"bars": MARKET | {"EURUSD": BARS}}, "trades one symbol"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        make_env(**{"bars": MARKET} | options)
