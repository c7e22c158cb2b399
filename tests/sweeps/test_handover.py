"""What one fold of a walk-forward by the calendar leaves to the next."""

import numpy as np
import pandas as pd
import pytest

from backtest import Signals, Strategy, run, simulate_bars, walk_forward
from backtest.data.clock import HOUR
from backtest.data.resample import resample

BARS = {"SYNTH": simulate_bars(end="2024-02-10")}
WEEKLY = {"walk_forward": {"train": "1W", "every": "1W"}, "data": {"timeframe": "H1"}}


def test_each_fill_is_heard_once():
    class Listener(Strategy):
        def on_bar(self, ctx):
            if ctx.time.hour == 10:
                ctx.buy(0.1, sl_points=50, tp_points=50)

        def on_fill(self, ctx, fill):
            ctx.log(heard=fill.ticket)

    result = walk_forward(Listener, BARS, **WEEKLY)
    assert len(result.description["folds"]) > 3
    assert len(result.log) == np.count_nonzero(result.deals["reason"] != "end") > 30


def test_a_pending_order_outlives_its_fold():
    class Patient(Strategy):
        def on_bar(self, ctx):
            if ctx.time == pd.Timestamp("2024-01-18 12:00Z"):
                ctx.buy(0.1, limit=0.5, good_for=200)

    walked = walk_forward(Patient, BARS, **WEEKLY).orders
    assert walked["settled"].equals(run(Patient, BARS, data=WEEKLY["data"]).orders["settled"])


def test_a_weight_of_zero_closes_what_the_last_fold_left():
    class Early(Strategy):
        def fit(self, panel):
            self.share = float(panel.index[-1] < pd.Timestamp("2024-01-20", tz="UTC"))

        def weights(self, panel):
            return panel.close * 0 + self.share

    trades = walk_forward(Early, BARS, **WEEKLY).trades
    assert (
        pd.Timestamp("2024-01-20", tz="UTC")
        < trades["exit_time"].max()
        < pd.Timestamp("2024-01-29", tz="UTC")
    )


class Follower(Strategy):
    def signals(self, bars):
        hourly = self.other(bars, timeframe="H1", then=lambda hours: hours.close.diff(3))
        return Signals(lots=(np.sign(bars.close.diff()) + np.sign(hourly)) * 0.1)


class Scaler(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1, take=[(50, 0.5)])


class Stepper(Strategy):
    def on_bar(self, ctx):
        ctx.target(0.1 if ctx.close > ctx.open else -0.1)


class Rotation(Strategy):
    rebalance: str = "1W"
    sparse: bool = False

    def weights(self, panel):
        weights = np.sign(panel.close.ffill().diff())
        return weights[panel.index.day % 9 == 0] if self.sparse else weights


@pytest.mark.parametrize(
    "strategy",
    [
        Follower(),
        Stepper(),
        [Follower(), Scaler()],
        Rotation(sparse=True),
        *(Rotation(rebalance=one) for one in ("1M", "5", "3%")),
    ],
    ids=repr,
)
def test_a_rule_trades_as_in_a_single_run_though_folds_end_inside_its_bars(strategy):
    hours = resample(BARS["SYNTH"], HOUR, "fx")
    bars = {"EURUSD": hours, "GBPUSD": hours[hours.index.day_of_week != 2]}
    given = {"data": {"timeframe": "H4"}, "account": {"deposit": 100_000}, "check": False}
    walked = walk_forward(strategy, bars, walk_forward={"train": "1W", "every": "3D"}, **given)
    single = run(strategy, bars, test={"start": "2024-01-08"}, **given)
    assert len(single.deals) > 4
    pd.testing.assert_frame_equal(walked.deals, single.deals)
