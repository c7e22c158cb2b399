"""What one fold of a walk-forward by the calendar leaves to the next."""

import numpy as np
import pandas as pd

from backtest import Strategy, run, simulate_bars, walk_forward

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
