"""Small forms of benchmarks/rl.py. The edge and the seeds were fixed before any training."""

import numpy as np
import pytest
import torch

from backtest import InputError, run
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.engine.runtime import Progress
from backtest.engine.steps import Stepper, step_apart
from backtest.engine.tape import Tape
from backtest.learning.actor.reinforcement import Reinforcement, Runs
from tests.learning.small import AMCT, DUET, REWARD, STOCKFORMER_ACTOR, market

MODELS = {"amct": AMCT, "stockformer-actor": STOCKFORMER_ACTOR}
LONGER = {"epoch_size": 4000, "batch_size": 64, "reward_epochs": 6, "reward_epoch_size": 8000, "episode": 50}


def trained(name, **synth):
    data = {"symbols": ["SYNTH"], "synth": {"end": "2024-02-10", **synth}}
    return run(
        name, data=data, params=MODELS[name] | REWARD | LONGER, test={"start": "2024-02-01"}, check=False
    )


def test_it_earns_most_of_a_planted_edge_after_costs():
    result = trained("stockformer-actor", edge=0.25)
    assert result.metrics["net_profit"] > result.description["planted"]["rule_profit"] / 2 > 0


def test_it_learns_not_to_trade_a_random_walk():
    result = trained("amct", random_walk=True)
    rewards = [one for one in result.description["models"]["SYNTH"]["history"] if one["phase"] == "Reward"]
    assert result.metrics["positions"] < 10 and rewards[-1]["train"] < rewards[0]["train"]


@pytest.fixture
def duet():
    instance, job = make_job("duet", {"params": DUET | REWARD, "check": False})
    backtest = Backtest(job, instance, load_job_bars(job, market(4)))
    trader, stage = backtest.fit(instance).models["SYNTH"], backtest.testing
    predictions, rule = trader.predictions(stage, backtest.runtime), trader.rule
    rows = predictions.rows[:300].reshape(3, 100)
    inputs = np.column_stack([predictions.outputs[:300], rule.extras(stage, rows.ravel())[0]]).reshape(
        3, 100, -1
    )
    return Reinforcement(rule.actor, stage, "SYNTH"), Runs(rows, torch.tensor(inputs).float()), rule


def test_accounts_in_lock_step_trade_as_a_test_does(duet):
    reinforcement, runs, rule = duet
    rollout, stage = reinforcement.roll_out(runs, None), reinforcement.stage
    rows, inputs = runs.rows, runs.inputs.numpy()
    policy = rule.policy(inputs.shape[2], Progress())
    step_apart(steppers := [Stepper(policy, stage, "SYNTH", *one) for one in zip(rows, inputs, strict=True)])
    assert isinstance(policy.step, Tape) and len(rollout.sides.unique()) == 3
    for number, stepper in enumerate(steppers):
        assert np.allclose(rollout.orders[:, number], stepper.decisions[:, :3], rtol=1e-3)
        assert np.array_equal(rollout.situations.lines[:, number], stepper.statements)


def test_the_critics_opinion_of_the_noise_does_not_come_back_in_the_returns(duet):
    """Without rewards, a critic that prizes distant stop-losses should find them prized in the returns too."""
    reinforcement, runs, _ = duet
    learner = reinforcement.actor.network.actor_critic
    with torch.no_grad():
        learner.critic[-1].weight.zero_()
        learner.critic[-1].bias.copy_(torch.eye(8)[6])
        learner.actor[-1].bias[2] = 100  # always long
    torch.manual_seed(0)
    many = Runs(runs.rows.repeat(10, 0), runs.inputs.repeat_interleave(10, 0))
    rollout = reinforcement.roll_out(many, np.random.default_rng(0))
    situations, orders, _, returns = reinforcement._transitions(rollout._replace(rewards=0 * rollout.rewards))
    opinions = reinforcement.actor.describe(situations, orders)[:, 6]
    assert np.corrcoef(opinions, returns)[0, 1] > 0.3


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("duet", {"training": "reward", "rule": "literal"}, "`literal` is for `training: imitation`"),
        ("amct", {"training": "ppo"}, "should be 'imitation' or 'reward'"),
        ("amct", AMCT | REWARD | {"episode": 5000}, "too few to train"),
        ("stockformer-actor", {"window": 30}, "should be at least 38"),
    ],
)
def test_bad_settings_are_named(name, params, message):
    with pytest.raises(InputError, match=message):
        run(name, market(4), params=params, check=False)
