"""`warm_up` is refused if that many bars give other decisions than all of them."""

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run, simulate_bars
from tests.learning.small import Mine

BARS = simulate_bars(start="2024-03-04", end="2024-03-07")
ONE, TWO = (
    {"EURUSD": BARS},
    {"EURUSD": BARS, "GBPUSD": simulate_bars(seed=1, start="2024-03-04", end="2024-03-07")},
)
TEST = {"start": "2024-03-05 12:00"}


class Filtered(Strategy):
    def signals(self, bars):
        return Signals(lots=(bars.close > bars.close.rolling(300).mean()) * 0.1)


class Hourly(Strategy):
    def signals(self, bars):
        mean = self.other(bars, "GBPUSD", "H1", then=lambda hours: hours.close.rolling(5).mean())
        return Signals(entries=(bars.close > mean) & (bars.index.minute == 7), lots=0.1, max_bars=3)


class Prepared(Strategy):
    def prepare(self, bars):
        return {"mean": bars.close.rolling(300).mean()}

    def on_bar(self, ctx):
        pass


class Kept(Prepared):
    def prepare(self, bars):
        self.mean = bars.close.rolling(300).mean().to_numpy()


class Ranked(Strategy):
    rebalance: int = 100

    def weights(self, panel):
        return (panel.close.pct_change(299).rank(axis=1) == 2) * 0.5


class LongFeature(Mine):
    def features(self, bars):
        return pd.DataFrame({"move": bars.close.pct_change(292)})


class LongRule(Mine):
    def decide(self, outputs, bars):
        return Signals(lots=(bars.close > bars.close.rolling(300).mean()) * 0.1)


@pytest.mark.parametrize(
    ("strategy", "bars", "few", "enough", "hook"),
    [
        (Filtered, ONE, 299, 300, "Filtered.signals"),
        (Hourly, TWO, 240, 360, "Hourly.signals"),
        (Prepared, ONE, 299, 300, "Prepared.prepare"),
        (Kept, ONE, 299, 300, "Kept.prepare"),
        (Ranked, TWO, 299, 300, "Ranked.weights"),
        (LongFeature(epochs=1, window=8), ONE, 299, 300, "LongFeature.features"),
        (LongRule(epochs=1, window=8), ONE, 299, 300, "LongRule.decide"),
        ([Prepared, Filtered], ONE, 299, 300, "Prepared: "),
    ],
)
def test_too_few_bars_are_refused_and_enough_change_nothing(strategy, bars, few, enough, hook):
    with pytest.raises(InputError, match=rf"(?=.*{hook}).*warm_up: {few} bars are too few.* at 2024-03-0"):
        run(strategy, bars, test=TEST, warm_up=few, check=False)
    checked, plain = (run(strategy, bars, test=TEST, warm_up=one, check=False) for one in (enough, None))
    pd.testing.assert_frame_equal(checked.trades, plain.trades)


@pytest.mark.parametrize("count", [400, 401, 402, 403])
def test_no_number_is_enough_for_counting_from_the_first_bar(count):
    class Fourth(Strategy):
        def signals(self, bars):
            return Signals(entries=np.arange(len(bars)) % 4 == 0, lots=0.1, max_bars=1)

    with pytest.raises(InputError, match="too few"):
        run(Fourth, ONE, test=TEST, warm_up=count)


def test_a_tie_that_rounds_otherwise_is_no_difference():
    class Tied(Strategy):
        def signals(self, bars):
            total = bars.close.cumsum()
            return Signals(lots=(total.diff(2) / 2 > total.diff(4) / 4) * 0.1)

    whole, part = (Tied().signals(bars).lots[-1000:] for bars in (BARS, BARS[-1010:]))
    assert (whole != part).any()
    run(Tied, ONE, test=TEST, warm_up=5)
