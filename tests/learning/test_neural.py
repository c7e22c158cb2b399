import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from backtest import InputError, Labels, Signals, run, simulate_bars
from tests.learning.small import Mine, market, trending


def test_a_users_network_learns_a_planted_edge_and_trades_it():
    metrics = run(Mine(), market()).metrics
    assert metrics["direction_accuracy"] > 0.75
    assert metrics["trades"] > 50
    assert metrics["profit_factor"] > 2


def test_it_finds_nothing_in_a_random_walk():
    result = run(
        Mine(horizon=2), {"SYNTH": simulate_bars(start="2024-03-04", end="2024-04-27", random_walk=True)}
    )
    scores = result.description["diagnostics"]["SYNTH"]["forecasts"]
    half_width = (scores["accuracy_high"] - scores["accuracy_low"]) / 2 * 3.29 / 1.96  # 99.9%
    assert abs(scores["direction_accuracy"] - 0.5) < half_width < 0.03


def test_nothing_in_the_test_period_reaches_the_model():
    split = {"test": {"start": "2024-03-14"}}
    changed = trending().copy()
    changed.loc["2024-03-14":, ["open", "high", "low", "close"]] *= 1.5
    models = [
        run(Mine(epochs=2), {"SYNTH": bars}, **split).description["models"]["SYNTH"]
        for bars in (trending(), changed)
    ]
    assert (models[1]["folder"], models[1]["reused"]) == (models[0]["folder"], True)


def test_own_features_labels_loss_and_rule_see_extra_columns_and_other_symbols():
    class Follower(Mine):
        window: int = 1

        def features(self, bars):
            return {
                "hint": bars["hint"],
                "leader": self.other(bars, "GBPUSD", then=lambda other: other.close.diff()),
            }

        def labels(self, bars):
            return Labels(np.sign(bars.close.diff().shift(-1)), bars.index.to_series().shift(-1))

        def loss(self, outputs, labels):
            return nn.functional.softplus(-outputs * labels).mean()

        def decide(self, outputs, bars):
            return Signals(lots=0.1 * np.sign(outputs[:, 0]))

    leader = simulate_bars(start="2024-03-04", end="2024-03-09")
    bars = {"EURUSD": leader.shift().dropna().assign(hint=1.0), "GBPUSD": leader}
    result = run(Follower(learning_rate=0.05), bars, data={"symbols": ["EURUSD"]}, costs={"spread": 0})
    assert result.metrics["win_rate"] > 0.9
    assert result.metrics["direction_accuracy"] is None


def test_leaking_features_and_rules_are_caught():
    class Centred(Mine):
        def features(self, bars):
            return bars.close - bars.close.mean()

    class Peeking(Mine):
        def decide(self, outputs, bars):
            return Signals(lots=(outputs[:, 0] > np.nan_to_num(outputs).mean()) * 0.1)

    for strategy, method in ((Centred, "features"), (Peeking, "decide")):
        with pytest.raises(InputError, match=rf"Look-ahead in \w+\.{method}"):
            run(strategy(epochs=1), market())


def test_the_threshold_is_chosen_on_validation_unless_given():
    chosen = run(Mine(epochs=2), market())
    assert chosen.description["models"]["SYNTH"]["validation"]["rules_tried"] == 4
    assert run(Mine(epochs=2, threshold=1000), market()).metrics["trades"] == 0 < chosen.metrics["trades"]


def test_size_stop_and_holding_time_are_parameters():
    trades = run(
        Mine(epochs=2, lots=0.3, hold=3, sl_points=20), market(), costs={"spread": 2, "slippage": 0}
    ).trades
    assert set(trades["lots"]) == {0.3}
    assert (trades["exit_time"] - trades["entry_time"]).max() == pd.Timedelta(minutes=3)
    assert set(trades["profit"][trades["exit_reason"] == "sl"]) == {-6}


class Careful(Mine):
    """Stands aside while under water, and counts the bars in its state."""

    state_size = 1

    def act(self, outputs, account, state):
        lots = torch.where(account.equity < account.balance, 0.0, 0.1 * outputs[0].sign())
        return torch.stack([lots, 50 + state[0] % 7, torch.zeros(())]), state + 1


class Branching(Careful):
    def act(self, outputs, account, state):
        lots = 0.0 if account.equity < account.balance else 0.1 * float(outputs[0].sign())
        return torch.tensor([lots, 50 + float(state[0]) % 7, 0]), state + 1


def test_act_sees_the_account_and_gives_the_same_trades_recorded_or_not(capsys):
    bars = market(4) | {"EURUSD": trending(4).iloc[7:-90]}
    recorded = run(Careful(epochs=1), bars)
    assert "steps in torch" not in capsys.readouterr().err
    stepped = run(Branching(epochs=1), bars)
    assert "steps in torch" in capsys.readouterr().err
    pd.testing.assert_frame_equal(recorded.deals, stepped.deals)
    assert recorded.trades["symbol"].value_counts().min() > 20


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Linear(7, 1), "fails on windows of"),
        (nn.Sequential(nn.Flatten(), nn.LazyLinear(3)), "gives 3 numbers"),
        (nn.Sequential(nn.LSTM(4, 2), nn.Linear(2, 1)), "not tuple"),
        (None, "torch module"),
    ],
)
def test_an_unfit_network_is_explained(network, message):
    class Unfit(Mine):
        def network(self, features):
            return network

    with pytest.raises(InputError, match=message):
        run(Unfit, market())


def test_an_unreduced_loss_and_an_empty_feature_are_explained():
    class Unreduced(Mine):
        def loss(self, outputs, labels):
            return (outputs - labels) ** 2

    class Empty(Mine):
        def features(self, bars):
            return {"return": bars.close.pct_change(), "flow": (0 * bars.volume).pct_change()}

    for strategy, message in ((Unreduced, "should return one number"), (Empty, "'flow' is NaN")):
        with pytest.raises(InputError, match=message):
            run(strategy, market())


def test_too_few_bars():
    with pytest.raises(InputError, match="too few"):
        run(Mine, {"SYNTH": trending().iloc[:80]})


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_device_says_how_to_get_one():
    with pytest.raises(InputError, match="install a build of torch"):
        run(Mine, market(), device="cuda")
