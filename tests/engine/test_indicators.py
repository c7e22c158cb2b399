import numpy as np
import talib

from backtest import Signals, Strategy, sweep

GRID = {"fast": [5, 10, 20], "slow": [40, 80]}
lengths = []


def average(closes, length):
    lengths.append(len(closes))
    return closes.rolling(length).mean()


def table(fortnight, compute):
    class Cross(Strategy):
        fast: int = 5
        slow: int = 40

        def signals(self, bars):
            return Signals(lots=0.1 * (compute(self, bars, self.fast) > compute(self, bars, self.slow)))

    return sweep(Cross, {"SYNTH": fortnight}, grid=GRID, workers=1, check=False)


def test_each_average_is_computed_once_for_a_sweep(fortnight):
    plain = table(fortnight, lambda own, bars, length: average(bars.close, length))
    lengths.clear()
    assert table(fortnight, lambda own, bars, length: own.once(average, bars.close, length)).equals(plain)
    assert len(lengths) == 5 and plain["net_profit"].nunique() == 6


def test_no_trial_gets_what_another_changed_or_read_elsewhere(fortnight):
    def overwriting(own, bars, length):
        mean = own.once(average, bars.close, length)
        kept, mean[:] = mean.copy(), 0
        return kept

    def reading_self(own, bars, length):
        own.length = length
        return own.once(lambda closes: average(closes, own.length), bars.close)

    def on_changed_bars(own, bars, length):
        bars["close"] += length
        return own.once(average, bars.close, 1).rolling(length).mean() - (5 if length == 5 else 0)

    def from_talib(own, bars, length):
        return own.once(talib.MAX, bars.close, length) - own.once(
            lambda bars: bars.close * length * 1e-5, bars
        )

    for compute in (overwriting, reading_self, on_changed_bars, from_talib):

        def unshared(own, bars, length, compute=compute):
            own.once = lambda function, *arguments: function(*arguments)
            return compute(own, bars, length)

        assert np.array_equal(
            table(fortnight, compute)["net_profit"], table(fortnight, unshared)["net_profit"]
        )
