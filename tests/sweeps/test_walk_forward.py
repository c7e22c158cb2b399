import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run, walk_forward
from tests.learning.small import Mine, market
from tests.reports.runs import CoinFlip
from tests.scenes import FREE, UNIT, candles


def recorder(seen):
    class Recorder(Strategy):
        def fit(self, bars):
            seen.append(bars.index)
            self.side = (-1) ** len(seen)

        def signals(self, bars):
            return Signals(entries=self.side, lots=0.1, max_bars=100, sl_points=150)

    return Recorder


@pytest.mark.parametrize("mode", ["expanding", "rolling"])
def test_each_fold_fits_on_earlier_bars_only_and_the_tests_join_up(fortnight, mode):
    seen = []
    result = walk_forward(recorder(seen), {"SYNTH": fortnight}, walk_forward={"mode": mode, "gap": 7})
    folds = result.description["folds"]
    assert len(folds) == len(seen) == 5
    for fold, index in zip(folds, seen, strict=True):
        assert (
            fortnight.index.get_loc(pd.Timestamp(fold["test"]["first_bar"]))
            - fortnight.index.get_loc(index[-1])
            == 8
        )
    assert len({len(index) if mode == "rolling" else index[0] for index in seen}) == 1
    assert result.equity.index.equals(fortnight.loc[folds[0]["test"]["first_bar"] :].index)
    assert result.metrics["trades"] == sum(fold["metrics"]["trades"] for fold in folds)
    assert result.metrics["net_profit"] == pytest.approx(sum(fold["metrics"]["net_profit"] for fold in folds))
    assert result.equity["balance"].iloc[-1] - 10_000 == pytest.approx(result.trades["profit"].sum())
    assert (result.trades["exit_time"] - result.trades["entry_time"]).median() <= pd.Timedelta(minutes=100)
    assert (result.trades["side"] != result.trades["side"].shift()).sum() == 5


def test_one_fold_is_an_ordinary_run():
    walked = walk_forward(Mine(epochs=1), market(), walk_forward={"folds": 1})
    ordinary = run(Mine(epochs=1), market(), test={"start": walked.equity.index[0]})
    assert walked.metrics == pytest.approx(ordinary.metrics)
    pd.testing.assert_frame_equal(walked.orders, ordinary.orders)


def test_too_few_bars_for_the_folds(fortnight):
    with pytest.raises(InputError, match="too few for 5 folds"):
        walk_forward(recorder([]), {"SYNTH": fortnight.iloc[:6]})


class Buyer(Strategy):
    def signals(self, bars):
        return Signals(entries=1, lots=10, max_bars=1)


@pytest.mark.parametrize("limit", ["10%", 1000])
def test_the_total_loss_limit_holds_across_folds(limit):
    bars = {"X": candles(*range(1000, 400, -1), step="1h")}
    result = walk_forward(Buyer, bars, costs=FREE, instruments=UNIT, rules={"total_loss": limit})
    assert (result.metrics["net_profit"], result.description["ruined"]) == (-1000, True)
    assert len(result.description["folds"]) > 1


def test_the_daily_loss_limit_stays_a_share_of_the_first_deposit():
    bars = {"X": candles(*range(1000, 400, -1), step="1h")}
    rules = {"daily_loss": "1%", "timezone": "NY+7"}
    result = walk_forward(
        Buyer, bars, costs=FREE, instruments={"X": UNIT["X"] | {"calendar": "fx"}}, rules=rules
    )
    assert set(result.daily["equity"].diff()[1:-1]) == {-100}


@pytest.mark.parametrize("axis", [{"fills": ["worst", "best"]}, {"costs": [{"spread": 0}, {"spread": 9}]}])
def test_folds_cannot_choose_their_terms(fortnight, axis):
    with pytest.raises(InputError, match="cannot differ in"):
        walk_forward(CoinFlip, {"EURUSD": fortnight}, sweep={"grid": axis})


def test_a_replay_reproduces_every_fold(fortnight):
    result = walk_forward(recorder([]), {"SYNTH": fortnight}, rules={"daily_loss": 20})
    luck = result.luck()
    assert (luck["replay_error"], luck["fills"]["worst"]) == (0, result.metrics["net_profit"])
