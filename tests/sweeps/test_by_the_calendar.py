import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, InputError, Signals, Strategy, run, simulate_bars, walk_forward
from tests.scenes import FREE, UNIT, candles

MONTHLY = {"train": "2M", "every": "1M"}


@pytest.fixture(scope="module")
def months():
    minutes = simulate_bars(start="2024-01-01", end="2024-06-01", edge=0.3, edge_bars=600)
    return (
        minutes.resample("1h").agg({"open": "first", "high": "max", "low": "min", "close": "last"}).dropna()
    )


class Linear(EstimatorStrategy):
    window: int = 8

    def estimator(self):
        return Ridge()


class Cross(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1 * (bars.close > bars.close.rolling(100).mean()), sl_points=400)


@pytest.mark.parametrize(
    ("plan", "starts", "lengths"),
    [
        (MONTHLY, ["03-01", "04-01", "05-01"], [["01-01", "02-29"], ["02-01", "03-31"], ["03-01", "04-30"]]),
        ({"every": "1M"}, ["04-01", "05-01"], [["01-01", "03-31"], ["01-01", "04-30"]]),
        ({"train": "16W", "every": "3W"}, ["04-21", "05-12"], [["01-01", "04-19"], ["01-21", "05-10"]]),
    ],
)
def test_each_fold_starts_on_its_date_and_learns_from_the_stretch_before_it(months, plan, starts, lengths):
    seen = []

    class Recorder(Cross):
        def fit(self, bars):
            seen.append([f"{time:%m-%d}" for time in bars.index[[0, -1]]])

    folds = walk_forward(Recorder, {"EURUSD": months}, walk_forward=plan).description["folds"]
    assert ([fold["test"]["first_bar"][5:10] for fold in folds], seen) == (starts, lengths)


def test_a_rule_that_learns_nothing_trades_as_in_one_run(months):
    walked = walk_forward(Cross, {"EURUSD": months}, walk_forward={"train": "2M", "every": "1W"})
    whole = run(Cross, {"EURUSD": months}, test={"start": walked.equity.index[0]})
    assert walked.trades.equals(whole.trades) and walked.equity.equals(whole.equity)
    folds = walked.description["folds"]
    assert sum(fold["metrics"]["net_profit"] for fold in folds) == pytest.approx(whole.metrics["net_profit"])


def test_a_position_outlives_its_model_and_each_model_is_that_of_a_plain_run(months):
    params, bars = {"threshold": 0, "hold": 48}, {"EURUSD": months}
    walked = walk_forward(Linear, bars, params=params, walk_forward=MONTHLY)
    trades, april = walked.trades, walked.predictions.query("fold == 2")
    assert (trades["entry_time"].dt.month != trades["exit_time"].dt.month).any()
    assert (trades["exit_reason"] == "end").sum() == 1
    periods = {"train": {"start": "2024-02-01", "end": "2024-04-01"}, "test": {"end": "2024-05-01"}}
    alone = run(Linear, bars, params=params, **periods)
    assert alone.description["models"]["EURUSD"]["reused"]
    assert april["score"].tolist() == alone.predictions["score"].tolist()
    assert walked.predictions["time"].tolist() == months.loc["2024-03":].index.tolist()
    assert len(walked.importance()) == 4


def test_a_trailing_loss_remembers_the_peak_of_an_earlier_fold():
    class Holder(Strategy):
        def signals(self, bars):
            return Signals(lots=10)

    prices = [*[100] * 31, *range(100, 129), *range(128, 60, -1)]  # it peaks at the end of February
    bars = {"X": candles(*prices, start="2024-01-01", step="1D")}
    sections = {"costs": FREE, "instruments": UNIT, "rules": {"trailing_loss": 100}}
    result = walk_forward(Holder, bars, walk_forward={"train": "1M", "every": "1M"}, **sections)
    assert result.metrics["net_profit"] == 10 * (128 - 101) - 100
    assert pd.Timestamp(result.description["breaches"][0]["time"]).month == 3


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"train": "6 months"}, "such as 30D"),
        ({"train": "1Y"}, "too few for 1Y of training"),
        ({"every": "1M", "folds": 3}, "not both"),
    ],
)
def test_a_calendar_that_does_not_fit_says_why(months, plan, message):
    with pytest.raises(InputError, match=message):
        walk_forward(Cross, {"EURUSD": months}, walk_forward=plan)


def test_a_model_rests_in_a_fold_that_gives_it_no_forecast():
    class NotOnTheLastDay(EstimatorStrategy):
        threshold: float | None = 0.001

        def features(self, bars):
            return {"last": bars.close.pct_change().where(bars.index.day != 11)}

        def estimator(self):
            return Ridge()

    bars = {"SYNTH": simulate_bars(start="2024-01-01", end="2024-01-12")}
    result = walk_forward(
        NotOnTheLastDay, bars, data={"timeframe": "M5"}, walk_forward={"train": "8D", "every": "1D"}
    )
    assert result.predictions["time"].dt.day.unique().tolist() == [9, 10]
