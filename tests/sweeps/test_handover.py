"""What one fold of a walk-forward by the calendar leaves to the next."""

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run, simulate_bars, walk_forward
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


class Remembering(Strategy):
    """Each way in which `on_bar` can keep something."""

    count: int = 0

    def prepare(self, bars):
        self.recent, self.marks, self.step = [], np.zeros(len(bars)), self.wait

    def on_bar(self, ctx):
        self.count += 1
        self.recent.append(ctx.close)
        self.marks[-1] = self.marks[-2] + 1
        self.step(ctx)
        ctx.log(count=self.count, recent=len(self.recent), marks=self.marks[-1])

    def wait(self, ctx):
        if ctx.positions:
            self.held, self.since, self.step = ctx.positions[0], self.count, self.hold
        else:
            ctx.buy(0.1)

    def hold(self, ctx):
        if self.count - self.since > 170:
            self.held.close()
            self.step = self.wait


def test_on_bar_remembers_across_folds():
    walked = walk_forward(Remembering, BARS, **WEEKLY)
    single = run(Remembering, BARS, data=WEEKLY["data"], test={"start": "2024-01-07"})
    assert len(single.trades) == 4
    pd.testing.assert_frame_equal(walked.trades, single.trades)
    pd.testing.assert_frame_equal(walked.log, single.log)


def test_what_a_fold_learns_replaces_what_the_last_one_had():
    class Learning(Strategy):
        def fit(self, bars):
            self.level, self.seen = bars.index[-1].day, 0

        def on_bar(self, ctx):
            self.level, self.seen = self.level + 0.001, self.seen + 1
            ctx.log(level=int(self.level), seen=self.seen)

    log = walk_forward(Learning, BARS, **WEEKLY).log.groupby("name")["value"]
    assert log.unique()["level"].tolist() == [5, 12, 19, 26, 2]
    assert log.max()["seen"] == log.size()["seen"]


def test_a_members_sweep_is_not_dropped():
    member = {"strategy": Rotation, "sweep": {"grid": {"sparse": [False, True]}}}
    with pytest.raises(InputError, match="Rotation has a `sweep`"):
        walk_forward([member], BARS, **WEEKLY)
    overruled = walk_forward([member], BARS, **WEEKLY, sweep={})
    assert overruled.metrics == walk_forward(Rotation, BARS, **WEEKLY).metrics


class Seldom(Strategy):
    """It says what it wants less often than its warm-up reaches back."""

    def signals(self, bars):
        lots = np.sign(bars.close.diff(10)).where(bars.index.day % 9 == 0) * 0.1
        return Signals(lots=lots, plot={"seen": len(bars)})


@pytest.mark.parametrize(
    "strategy", [Seldom(), Rotation(sparse=True, rebalance="1M"), Remembering()], ids=repr
)
def test_a_warm_up_changes_no_trade(strategy):
    given = WEEKLY | {"account": {"deposit": 100_000}}
    short, whole = (walk_forward(strategy, BARS, warm_up=bars, **given) for bars in (11, None))
    assert len(whole.deals) >= 2
    pd.testing.assert_frame_equal(short.deals, whole.deals)


def test_folds_see_only_their_warm_up_and_too_short_a_one_is_refused():
    assert walk_forward(Seldom, BARS, warm_up=11, **WEEKLY).log["value"].max() == 11 + 5 * 24
    with pytest.raises(InputError, match="warm_up: 5 bars are too few"):
        walk_forward(Seldom, BARS, warm_up=5, **WEEKLY)
