import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, StackingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn
from xgboost import XGBClassifier, XGBRegressor

from backtest import EstimatorStrategy, InputError, Labels, Live, Signals, optimise, run, simulate_bars, train
from tests.learning.interrupts import interrupted_at_epoch
from tests.learning.small import PVA, STOCKFORMER, Mine, market, trending

PAIRS = ("EURUSD", "GBPUSD", "AUDUSD")


def around(make):
    class Wrapped(EstimatorStrategy):
        window: int = 8

        def estimator(self):
            return make()

    return Wrapped


def three(first_seed, end="2024-03-09"):
    made = (simulate_bars(start="2024-03-04", end=end, edge=0.15, seed=first_seed + n) for n in range(3))
    return dict(zip(PAIRS, made, strict=True))


def test_a_shared_model_beats_separate_ones_on_short_histories():
    def skill(shared, seed):
        strategy = Mine(window=32, epochs=4, batch_size=64, learning_rate=3e-3, shared=shared)
        return run(strategy, three(seed), test={"start": "2024-03-05"}).metrics["rank_ic"]

    shared, separate = (np.array([skill(one, seed) for seed in (0, 10)]) for one in (True, False))
    assert (shared > separate).all() and shared.mean() > 0.02


def test_a_shared_model_scales_each_symbol_and_serves_one_of_them_live():
    bars = three(0)
    bars["AUDUSD"] = bars["EURUSD"].copy()
    bars["AUDUSD"][["open", "high", "low", "close"]] **= 5  # five times the returns
    sections = {"test": {"start": "2024-03-08"}, "params": {"shared": True, "epochs": 2}}
    result = run(Mine, bars, **sections)
    assert len(list(Path("nets").rglob("model.json"))) == 1
    sizes = result.predictions.groupby("symbol")["expected_move"].std()
    assert sizes["AUDUSD"] / sizes["EURUSD"] == pytest.approx(5, rel=0.01)
    assert run(Mine, bars, **sections).trades.equals(result.trades)

    past = bars["AUDUSD"].loc[:"2024-03-08 09:59"]
    live = Live(Mine, {"AUDUSD": past.iloc[:-1]}, **sections).feed(past.iloc[-1])
    own = result.predictions.set_index(["symbol", "time"]).loc["AUDUSD", past.index[-1]]
    assert live["forecast"]["expected"] == pytest.approx(own["expected_move"], rel=1e-3)
    swept = optimise(Mine, bars, sweep={"grid": {"hold": [3, 12]}, "min_trades": 1}, **sections)
    assert len(swept.trials) == 2 and len(list(Path("nets").rglob("model.json"))) == 1


def test_a_shared_model_can_tell_its_symbols_apart():
    class Mirrored(around(lambda: XGBRegressor(n_estimators=10, max_depth=2))):
        window: int = 1

        def features(self, bars):
            side = 1 if self.symbol == "EURUSD" else -1
            return {"trend": side * bars.close.pct_change(20), "side": side + 0 * bars.close}

    bars = {"EURUSD": trending(4), "GBPUSD": trending(4).iloc[500:]}
    assert run(Mirrored, bars, shared=True).metrics["rank_ic"] > 0.3


def test_a_shared_model_learns_from_a_symbol_that_ends_early_and_leaves_out_one_that_lists_late():
    bars = three(0) | {"NZDUSD": trending(5).loc["2024-03-07 22:00":]}
    bars["GBPUSD"] = bars["GBPUSD"].loc[:"2024-03-05"]
    sections = {"test": {"start": "2024-03-08"}, "shared": True}
    result = run(around(Ridge), bars, **sections)
    assert set(result.trades["symbol"]) == {"AUDUSD", "EURUSD"} and result.description["untrained"] == [
        "NZDUSD"
    ]
    assert set(result.models) == set(PAIRS) and len(result.importance()) == 4
    result.save("run")
    swept = optimise(around(Ridge), bars, sweep={"grid": {"hold": [3, 12]}, "min_trades": 1}, **sections)
    assert swept.trials["error"].isna().all()


@pytest.mark.parametrize("kind", ["estimator", "network"])
def test_one_object_handed_out_for_every_model_is_trained_as_copies(kind):
    body = XGBRegressor(n_estimators=5) if kind == "estimator" else nn.Linear(32, 4)
    before = deepcopy(body)

    def scores(lend):
        class Tuned(Mine):
            window: int = 8
            epochs: int = 1

            def network(self, features):
                return nn.Sequential(nn.Flatten(), lend(), nn.Linear(4, 1))

        return run(around(lend) if kind == "estimator" else Tuned, three(0, "2024-03-06")).predictions[
            "score"
        ]

    assert scores(lambda: body).equals(scores(lambda: deepcopy(before)))
    assert not body.__sklearn_is_fitted__() if kind == "estimator" else body.weight.equal(before.weight)


def test_each_member_has_its_own_seed_and_its_own_layers():
    forest = around(lambda: RandomForestRegressor(2, max_depth=2, random_state=7))
    members = run(forest, market(3), ensemble=3).models["SYNTH"].members
    assert (
        len({one.estimator.random_state for one in members}) == 3 and members[0].estimator.random_state == 7
    )

    class Headed(Mine):
        def network(self, features):
            self.head = super().network(features)
            return self.head

        def optimiser(self, parameters):
            return torch.optim.Adam(self.head.parameters(), 0.01)

    members = run(Headed(window=8, epochs=2, ensemble=2), market(3)).models["SYNTH"].members
    assert all(one.network[1].weight[0, ::4].mean() > 0.02 for one in members)  # each has learned the trend

    class Astray(Mine):
        def optimiser(self, parameters):
            return torch.optim.Adam(nn.Linear(1, 1).parameters())

    with pytest.raises(InputError, match="not the network's"):
        run(Astray, market(3))
    with pytest.raises(InputError, match="Name it `optimiser`"):
        run(type("American", (Mine,), {"optimizer": Astray.optimiser}), market(3))


def test_an_optimiser_that_needs_a_closure():
    class Newton(Mine):
        def optimiser(self, parameters):
            return torch.optim.LBFGS(parameters, max_iter=5)

    assert run(Newton(window=8, epochs=1, batch_size=5000), market(4)).metrics["rank_ic"] > 0.2


@pytest.mark.parametrize(("name", "params"), [("pva", PVA), ("stockformer", STOCKFORMER)])
def test_built_in_models_can_be_shared_and_averaged(name, params):
    bars = {
        "EURUSD": trending(4),
        "GBPUSD": simulate_bars(start="2024-03-04", end="2024-03-08", edge=0.4, seed=1),
    }
    first, again = (run(name, bars, params=params | {"shared": True, "ensemble": 2}) for _ in range(2))
    assert first.metrics["direction_accuracy"] > 0.6
    assert again.description["models"]["GBPUSD"]["reused"] and again.trades.equals(first.trades)


def test_an_ensemble_varies_less_between_seeds():
    def spread(size):
        runs = (run(Mine(window=16, epochs=1, ensemble=size), market(3), seed=seed) for seed in range(4))
        return np.std([one.predictions["score"] for one in runs], axis=0).mean()

    assert spread(5) < 0.6 * spread(1)


@pytest.mark.parametrize("kind", ["estimator", "network"])
def test_importance_finds_the_one_informative_feature(kind):
    class Ten(around(Ridge) if kind == "estimator" else Mine):
        window: int = 2

        def features(self, bars):
            minutes = bars.index.asi8 // 60_000_000
            noise = {f"noise_{n}": np.sin(minutes * (n + 1.0) * 12.9898 % 1 * 43758.5453) for n in range(9)}
            return noise | {"trend": bars.close.pct_change(20)}

    importance = run(Ten, market()).importance()
    assert importance.index[0] == "trend" and importance.iloc[0] > 5 * importance.iloc[1:].abs().max()


def test_the_users_optimiser_and_scheduler_set_the_rates_and_resume():
    rates = []

    class Halving(Mine):
        def optimiser(self, parameters):
            sgd = torch.optim.SGD(parameters, lr=0.08, momentum=0.5)
            sgd.register_step_pre_hook(lambda own, *_: rates.append(own.param_groups[0]["lr"]))
            return sgd, torch.optim.lr_scheduler.StepLR(sgd, 1, 0.5)

    with interrupted_at_epoch(3):
        run(Halving(epochs=3, epoch_size=256), market(3))
    run(Halving(epochs=3, epoch_size=256), market(3))
    assert rates == [0.08, 0.04, 0.02]


@pytest.mark.parametrize(
    "base", [Mine(epochs=8, window=8, learning_rate=0.01), around(Ridge)(), around(KNeighborsRegressor)()]
)
def test_weights_decide_which_rows_teach(base):
    def skill(honest):
        class Mixed(type(base)):
            def labels(self, bars):
                values, end = super().labels(bars)
                even = np.arange(len(bars)) % 2 == 0
                return Labels(values.where(even, -values), end, np.where(even == honest, 1, 0.01))

        return run(Mixed, market(5), params=vars(base)).metrics["rank_ic"]

    assert skill(True) > 0.1 > -0.1 > skill(False)


def test_weights_below_zero_are_refused():
    class Negative(Mine):
        def labels(self, bars):
            return Labels(*super().labels(bars), weight=-1)

    with pytest.raises(InputError, match=r"Labels\.weight"):
        run(Negative, market(3))


@pytest.mark.parametrize(
    "make",
    [
        Ridge,
        RidgeClassifier,
        lambda: StackingRegressor([("ridge", Ridge())], cv=2),
        lambda: make_pipeline(StandardScaler(), LogisticRegression()),
        lambda: RandomForestRegressor(5, max_depth=3),
        lambda: HistGradientBoostingRegressor(max_iter=10),
        lambda: LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
    ],
)
def test_estimators_are_stored_without_pickle(make):
    strategy, sections = around(make), {"test": {"start": "2024-03-07"}}
    folder = Path(train(strategy, market(4), **sections)["SYNTH"]["folder"])
    result = run(strategy, market(4), **sections)
    assert result.description["models"]["SYNTH"]["reused"] and result.metrics["rank_ic"] > 0.1
    assert set(json.loads((folder / "model.json").read_text())["files"]) == {
        "estimator.skops",
        "sample.parquet",
    }
    past = trending(4).loc[:"2024-03-07 09:59"]
    answer = Live(strategy, {"SYNTH": past.iloc[:-1]}, **sections).feed(past.iloc[-1])
    assert answer["outputs"][0] == pytest.approx(
        result.predictions.set_index("time")["output_0"][past.index[-1]], rel=1e-4
    )


def test_an_estimator_that_holds_the_users_code_is_trained_each_time():
    result = run(around(lambda: make_pipeline(FunctionTransformer(lambda x: x * 2), Ridge())), market(3))
    assert result.description["models"]["SYNTH"]["folder"] is None and len(result.trades)


def test_a_nan_feature_reaches_an_estimator_that_takes_it_and_is_counted_otherwise(capsys):
    def sides(make):
        class Gappy(around(make)):
            window: int = 1

            def features(self, bars):
                trend = bars.close.pct_change(20)
                return {"rise": trend.where(trend > 0)}

        result = run(Gappy(threshold=0), market(5))
        return set(result.trades["side"]), result.description["diagnostics"]["SYNTH"].get("gaps", "")

    assert sides(lambda: XGBClassifier(n_estimators=10, max_depth=2)) == ({"long", "short"}, "")
    assert "'rise' is NaN" in sides(LogisticRegression)[1]
    assert "bars are left out, since 'rise' is NaN" in capsys.readouterr().err


def test_a_classifier_needs_two_classes_and_learns_nothing_from_zero_moves():
    def bars_of(steps):
        close = 1.1 + 1e-4 * np.cumsum(steps)
        frame = pd.DataFrame(
            dict.fromkeys(("open", "high", "low", "close"), close), trending(3).index[: len(close)]
        )
        return {"EURUSD": frame}

    classifier = around(lambda: XGBClassifier(n_estimators=5))(horizon=1, threshold=0)
    with pytest.raises(InputError, match="never moved both ways"):
        run(classifier, bars_of(np.arange(3000) % 2))
    mostly_still = np.random.default_rng(0).choice([0, 1, -1], 3000, p=[0.8, 0.15, 0.05])
    assert run(classifier, bars_of(mostly_still)).predictions["score"].mean() > 0.3


def test_a_classifiers_own_labels_are_not_taken_for_a_direction():
    class Wins(around(LogisticRegression)):
        columns: int = 1

        def labels(self, bars):
            values, end = super().labels(bars)
            return Labels(np.column_stack([values.abs() > values.abs().median()] * self.columns), end)

        def decide(self, outputs, bars):
            return Signals(entries=outputs[:, 1] > 0.5, lots=0.1, max_bars=5)

    assert run(Wins, market(3)).metrics["direction_accuracy"] is None
    with pytest.raises(InputError, match="2 columns"):
        run(Wins(columns=2), market(3))
