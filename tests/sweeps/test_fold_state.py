"""`on_bar` may keep its state anywhere, and a walk-forward by the calendar still trades as one run does."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from backtest import Signals, Strategy, run, simulate_bars, walk_forward

BARS = {"SYNTH": simulate_bars(end="2024-02-03")}
HOURLY = {"data": {"timeframe": "H1"}}
WEEKLY = {"walk_forward": {"train": "1W", "every": "1W"}, **HOURLY}


class BesideColumns(Strategy):
    def prepare(self, bars):
        self.own = SimpleNamespace(mean=bars.close.rolling(9).mean().to_numpy(), seen={"bars": 0})

    def on_bar(self, ctx):
        self.own.seen["bars"] += 1
        if self.own.seen["bars"] % 7 == 0:
            ctx.target(0.1 if ctx.close > self.own.mean[ctx.index] else -0.1)


class KeepsTheContext(Strategy):
    def on_bar(self, ctx):
        if not hasattr(self, "plan"):
            self.plan = self.steps(ctx, ctx.bars, ctx.other(timeframe="H4"))
        next(self.plan)

    def steps(self, ctx, hours, longer):
        while True:
            ctx.target(0.1 if hours.close[-1] > longer.open[-1] else -0.1)
            yield from range(7)


class InAClosure(Strategy):
    def prepare(self, bars):
        rises, count = (bars.close.diff() > 0).to_numpy(), 0

        def side(row):
            nonlocal count
            count += rises[row]
            return count // 7 % 2

        self.side = side

    def on_bar(self, ctx):
        ctx.target(0.1 * self.side(ctx.index))


def with_idle_fit(cls):
    return type(cls.__name__, (cls,), {"fit": lambda self, bars: None, "__module__": __name__})


@pytest.mark.parametrize(
    "strategy",
    [BesideColumns, KeepsTheContext, InAClosure, *map(with_idle_fit, [BesideColumns, KeepsTheContext])],
)
def test_it_trades_as_a_single_run(strategy):
    walked = walk_forward(strategy, BARS, **WEEKLY)
    single = run(strategy, BARS, test={"start": "2024-01-07"}, **HOURLY)
    assert len(single.trades) > 10
    pd.testing.assert_frame_equal(walked.trades, single.trades)


def test_an_object_takes_what_was_learned_and_keeps_the_rest():
    class Both(Strategy):
        def fit(self, bars):
            self.own = SimpleNamespace(learned=bars.index[-1].day, count=0)

        def on_bar(self, ctx):
            self.own.count += 1
            ctx.log(**vars(self.own))

    logged = walk_forward(Both, BARS, **WEEKLY).log.groupby("name", observed=True)["value"]
    assert logged.get_group("learned").unique().tolist() == [5, 12, 19, 26]
    assert (np.diff(logged.get_group("count")) == 1).all()


def test_what_a_later_fold_learns_into_the_class_is_not_known_early():
    class Shared(Strategy):
        model = SimpleNamespace()

        def fit(self, bars):
            self.model.until = bars.index[-1]

        def on_bar(self, ctx):
            ctx.log(age=(ctx.time - self.model.until) / pd.Timedelta(hours=1))

    assert walk_forward(Shared, BARS, **WEEKLY).log["value"].min() >= 0


def test_a_fold_does_not_learn_from_a_day_that_is_open_as_it_first_trades():
    def days(times, price):
        return pd.DataFrame(
            dict.fromkeys(["open", "high", "low", "close"], price + np.arange(len(times)) / 1000), times
        )

    eves = pd.bdate_range("2024-01-02", "2024-03-05", tz="UTC") - pd.Timedelta(hours=2)
    bars = {
        "EURUSD": days(eves, 1.1),
        "BTCUSD": days(pd.date_range("2024-01-01", "2024-03-05", tz="UTC"), 400),
    }
    learned = []

    class Learner(Strategy):
        def fit(self, panel):
            learned.append(panel.index[-1].strftime("%m-%d"))

        def weights(self, panel):
            return panel.close * 0 + 0.1

    walk_forward(Learner, bars, walk_forward={"train": "1M", "every": "1M"})
    assert learned == ["01-31", "02-29"]


def random_days(times, seed):
    closes = (100 + np.random.default_rng(seed).normal(size=len(times)).cumsum()).round(2)
    return pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], closes), times)


STOCK_AND_COIN = {
    "AAPL": random_days(pd.bdate_range("2024-01-02", "2024-12-20", tz="UTC"), 0),
    "BTCUSD": random_days(pd.date_range("2024-01-01", "2024-12-20", tz="UTC"), 1),
}


class ByTheLastDay(Strategy):
    def signals(self, bars):
        return Signals(lots=np.sign(self.other(bars, timeframe="D1", then=lambda days: days.close.diff())))


class Turning(Strategy):
    def on_bar(self, ctx):
        ctx.target(ctx.index % 2)


@pytest.mark.parametrize(
    ("strategy", "symbols", "timeframe"),
    [
        (ByTheLastDay, ["AAPL"], "MN1"),
        (ByTheLastDay, ["AAPL", "BTCUSD"], "MN1"),
        ([Turning, ByTheLastDay], ["AAPL", "BTCUSD"], "W1"),
    ],
)
def test_long_bars_that_reach_beyond_their_folds_trade_as_in_one_run(strategy, symbols, timeframe):
    bars, data = {symbol: STOCK_AND_COIN[symbol] for symbol in symbols}, {"timeframe": timeframe}
    walked = walk_forward(strategy, bars, data=data, walk_forward={"train": "2M", "every": "1M"})
    single = run(strategy, bars, data=data, test={"start": "2024-03-01"})
    assert len(single.trades) > 2
    pd.testing.assert_frame_equal(walked.trades, single.trades)
