"""A hook that only calls `super()` changes nothing, and one that could do nothing is refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from backtest import EstimatorStrategy, InputError, Labels, Signals, run, simulate_bars
from backtest.strategies import built_in
from tests.learning.small import DUET, STOCKFORMER, Mine, market, stocks


class Linear(EstimatorStrategy):
    window: int = 8

    def estimator(self):
        return Ridge()


class Classifier(Linear):
    def estimator(self):
        return LogisticRegression()


class Small(Mine):
    window: int = 8
    epochs: int = 1


FROZEN = {"epochs": 0, "trained_until": "2024-01-01"}
BRIEF = {"epochs": 1, "epoch_size": 256, "validation_size": 64}
HOOKS = ("features", "labels", "forecast", "decide", "network", "loss", "optimiser", "fit_estimator")


def wrapped(base, hooks):
    def through(hook):
        return lambda self, *given: getattr(base, hook)(self, *given)

    return type("Wrapped", (base,), {hook: through(hook) for hook in hooks if hasattr(base, hook)})


def calm_and_wild():
    calm, wild = (simulate_bars(end="2024-01-05", edge=0.3, seed=seed) for seed in (1, 2))
    prices = ["open", "high", "low", "close"]
    return {"EURUSD": calm, "GBPUSD": wild.assign(**(wild[prices] ** 4).round(5))}


@pytest.mark.parametrize(
    ("base", "params"),
    [
        (Linear, {}),
        (Linear, {"threshold": 0.2, "hold": 3, "sl_points": 30}),
        (Classifier, {"shared": True}),
        (Small, {}),
        (Small, {"shared": True, "ensemble": 2}),
        (Small, FROZEN),
        ("recurrent", BRIEF | {"preset": "small", "window": 4}),
        ("stockformer", STOCKFORMER | BRIEF | {"shared": True}),
    ],
)
def test_wrapping_every_hook_changes_nothing(base, params):
    base = built_in(base) if isinstance(base, str) else base
    bars = calm_and_wild() if params.get("shared") else market(4)
    plain, same = (run(cls(**params), bars) for cls in (base, wrapped(base, HOOKS)))
    assert len(plain.trades)
    pd.testing.assert_frame_equal(same.trades, plain.trades)
    pd.testing.assert_frame_equal(same.predictions, plain.predictions)
    assert same.metrics == plain.metrics
    assert same.description["diagnostics"] == plain.description["diagnostics"]


def test_a_shared_models_hooks_get_each_symbols_own_returns():
    table = run(Small(shared=True), calm_and_wild()).predictions
    assert np.array_equal(table["output_0"], table["expected_move"])
    calm, wild = table.groupby("symbol")["output_0"].std()
    assert wild > 2 * calm


def test_the_threshold_is_chosen_through_the_users_decide():
    class Contrary(Linear):
        def decide(self, outputs, bars):
            return Signals(entries=-super().decide(outputs, bars).entries, lots=self.lots, max_bars=12)

    plain, contrary = (run(cls, market()).description["models"]["SYNTH"] for cls in (Linear, Contrary))
    assert contrary["validation"]["net_profit"] < 0 < plain["validation"]["net_profit"]
    assert contrary["threshold"] > plain["threshold"]


class Signs(Linear):
    def decide(self, outputs, bars):
        return Signals(entries=np.sign(outputs[:, 0]), lots=self.lots, max_bars=12)


def test_a_decide_that_reads_no_threshold_gets_none():
    result = run(Signs(lots=0.2), market(4))
    model = result.description["models"]["SYNTH"]
    assert (model["threshold"], model["validation"]["rules_tried"]) == (None, 1)
    assert "threshold" not in result.predictions


class Acting(Small):
    def act(self, outputs, account, state):
        return torch.stack([self.lots * outputs[0].sign(), *torch.zeros(2)]), state


def adding(base, **methods):
    return type("Added", (base,), methods)


def in_basis_points(self, bars):
    return Labels(1e4 * bars.close.pct_change(12).shift(-12), bars.index.to_series().shift(-12))


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Signs(sl_points=30), "params.sl_points would have no effect"),
        (Signs(threshold=1), "params.threshold would have no effect"),
        (Acting(hold=3), "params.hold would have no effect"),
        (adding(Acting, decide=Signs.decide)(), "both `decide` and `act`"),
        (adding(Linear, loss=lambda *_: 0)(), "loss would never be called"),
        (adding(Linear, act=Acting.act)(), "act would never be called"),
        (adding(Small, estimator=Linear.estimator)(), "estimator would never be called"),
        (adding(built_in("duet"), decide=Signs.decide)(**DUET), "decide would never be called"),
        (built_in("duet")(**DUET, reward_epochs=2), "it is for `training: reward`"),
        (adding(Small, loss=lambda _, a, b: (a - b).abs().mean())(**FROZEN), "loss would never be called"),
        (Small(**FROZEN, learning_rate=0.1), "params.learning_rate would have no effect"),
        (Small(**FROZEN, ensemble=2), "params.ensemble would have no effect"),
        (Small(**FROZEN, shared=True), "params.shared would have no effect"),
        (
            adding(Small, optimiser=lambda _, weights: torch.optim.SGD(weights, 0.1))(learning_rate=0.5),
            "params.learning_rate would have no effect",
        ),
        (adding(Classifier, labels=in_basis_points)(), "takes each for a class"),
    ],
)
def test_what_would_be_ignored_is_refused(strategy, message):
    with pytest.raises(InputError, match=message):
        run(strategy, market(4))


def test_a_table_learns_from_no_labels():
    market(4)["SYNTH"].close.pct_change().rename("expected").reset_index().to_csv("table.csv", index=False)
    strategy = adding(built_in("predictions"), labels=in_basis_points)
    with pytest.raises(InputError, match="labels would have no effect"):
        run(strategy(file="table.csv", trained_until="2024-01-01"), market(4))


def test_a_panel_has_no_decide():
    with pytest.raises(InputError, match="decide would never be called"):
        run(adding(built_in("stockformer-panel"), decide=Signs.decide)(top_k=3), stocks())


def test_what_the_users_own_code_uses_is_not_refused():
    class Helped(Signs):
        def loss(self):
            return 1.0

        def estimator(self):
            return Ridge(self.loss() + self.sl_points)

    assert len(run(Helped(sl_points=30), market(4)).trades)
    assert set(run(Acting(lots=0.3), market(4)).trades["lots"]) == {0.3}
