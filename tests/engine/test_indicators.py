import copy

import numpy as np
import pandas as pd
import pytest
import talib

from backtest import Signals, Strategy, run, simulate_bars, sweep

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


def _rewritten(bars, length):
    bars["close"] = bars["close"] * (1 + length % 3 * bars["high"].diff())
    return bars.close.rolling(10).mean()


def _changed_in_place(bars, length):
    close = bars.close
    close[bars.index.minute % length == 0] = 1.0
    bars.loc[bars.index.minute == length, "high"] = 2.0
    average = close.rolling(10).mean()
    average[bars.index.minute == length] = 0
    return average + bars.high.rolling(10).max() - bars.high


WINDOWS = {
    "keywords": lambda bars, n: bars["close"].rolling(window=n, min_periods=1).quantile(q=n / 40),
    "exponential": lambda bars, n: bars.low.ewm(span=n, adjust=False).mean(),
    "by time": lambda bars, n: bars.high.rolling(pd.Timedelta(minutes=n)).median(),
    "two columns": lambda bars, n: bars.close + bars.close.rolling(n).corr(bars.open).fillna(0) - 0.8,
    "joined": lambda bars, n: pd.concat([bars.high, bars.low.rolling(n).min()], axis=1).mean(axis=1),
    "copied": lambda bars, n: copy.deepcopy(bars).close.rolling(n).mean(),
    "rewritten": _rewritten,
    "changed in place": _changed_in_place,
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_sweep_shares_rolling_statistics_and_gives_what_single_runs_do(name):
    class Windowed(Strategy):
        length: int = 5
        stop: int = 50

        def signals(self, bars):
            return Signals(lots=(bars.open > WINDOWS[name](bars, self.length)) * 0.1, sl_points=self.stop)

    bars = {"SYNTH": simulate_bars(end="2024-01-03")}
    table = sweep(Windowed, bars, grid={"length": [7, 11, 30], "stop": [50, 90]})
    for row in table.itertuples():
        alone = run(Windowed(length=row.length, stop=row.stop), bars, check=False).metrics
        assert (row.net_profit, row.trades) == (alone["net_profit"], alone["trades"])
    assert table["net_profit"].nunique() > 2


def test_each_rolling_statistic_is_computed_once(monkeypatch):
    class Average(Strategy):
        length: int = 5
        stop: int = 50

        def signals(self, bars):
            return Signals(
                lots=(bars.close > bars.close.rolling(self.length).mean()) * 0.1, sl_points=self.stop
            )

    lengths, mean = [], pd.api.typing.Rolling.mean
    monkeypatch.setattr(pd.api.typing.Rolling, "mean", lambda own: lengths.append(own.window) or mean(own))
    grid = {"length": [7, 11], "stop": [50, 70, 90]}
    sweep(Average, {"SYNTH": simulate_bars(end="2024-01-03")}, grid=grid, workers=1, check=False)
    assert lengths == [7, 11]
