"""Live trading decides from all the history, and does not begin with less than it needs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run, simulate_bars
from backtest.live import feed
from backtest.live.journal import reading
from tests.live.fake_terminal import FakeTerminal
from tests.live.sessions import closed, replay, trade

BARS = simulate_bars(seed=2, start="2024-02-01", end="2024-03-06")
MARKET, M1, M15 = {"EURUSD": BARS}, *({"symbols": ["EURUSD"], "timeframe": one} for one in ("M1", "M15"))


def terminal(count, maxbars=100_000):
    fake = FakeTerminal(MARKET, BARS.index[-count])
    fake.terminal.maxbars = maxbars
    return fake


def assert_as_backtested(live, strategy, count, **sections):
    backtest = run(strategy, MARKET, test={"start": BARS.index[-count]}, **sections)
    assert len(closed(backtest)) > 1
    # The terminal's last bar never closes.
    pd.testing.assert_frame_equal(closed(live), closed(backtest).iloc[: max(len(closed(live)), 2)])


def crossing(bars):
    return (bars.close.rolling(2).mean() > bars.close.rolling(3).mean()).to_numpy()


class Regime(Strategy):
    """While the long mean is NaN, it takes the other side."""

    length: int = 4800

    def signals(self, bars):
        is_known = bars.close.rolling(self.length).mean() > 0
        return Signals(lots=np.where(is_known, crossing(bars) * 0.1, ~crossing(bars) * -0.1))


class Fourth(Strategy):
    def signals(self, bars):
        return Signals(entries=np.arange(len(bars)) % 4 == 0, lots=0.1, max_bars=2)


class Tied(Strategy):
    """Where its two means are equal, the rounding of every earlier bar decides."""

    def signals(self, bars):
        total = bars.close.cumsum()
        return Signals(lots=(total.diff(1) > total.diff(2) / 2) * 0.1)


class Daily(Strategy):
    days: int = 20

    def signals(self, bars):
        mean = self.other(bars, timeframe="D1", then=lambda days: days.close.rolling(self.days).mean())
        stop = (mean * 1e5 % 100 + 300).round()  # so that every one of those days shows in the orders
        return Signals(lots=np.where(bars.close > mean / 2, 0.1, -0.1) * crossing(bars), sl_points=stop)


class DailyOnBar(Strategy):
    def on_bar(self, ctx):
        days = ctx.other(timeframe="D1").close
        ctx.target((0.1 if len(days) >= 20 else -0.1) * (ctx.time.minute < 30))


class LongOnBar(Strategy):
    def on_bar(self, ctx):
        ctx.target(0.1 * (ctx.close > ctx.bars.close[-4800:].mean()))


@pytest.mark.parametrize("strategy", [Regime, Fourth, Tied])
def test_a_replay_uses_every_bar(strategy):
    sections = {"test": {"start": BARS.index[-150]}}
    live, backtest = replay(strategy, MARKET, **sections), run(strategy, MARKET, **sections)
    assert len(backtest.trades) > 10
    pd.testing.assert_frame_equal(live.trades, backtest.trades)


def test_warm_up_bounds_what_is_computed_and_a_held_position_is_not_forgotten():
    lengths = []

    class Holding(Strategy):
        def signals(self, bars):
            lengths.append(len(bars))
            minute, moved = bars.index.minute, bars.close.diff(9).notna()
            return Signals(
                lots=np.select([~moved, minute % 30 == 0, minute % 30 == 25], [0.3, 0.1, 0], np.nan)
            )

    sections = {"test": {"start": BARS.index[-100]}, "warm_up": 10}
    live = replay(Holding, MARKET, **sections)
    assert max(lengths[-50:]) < 50
    pd.testing.assert_frame_equal(live.trades, run(Holding, MARKET, **sections).trades)


def test_the_terminal_is_asked_for_all_that_it_has(monkeypatch):
    monkeypatch.setattr(feed, "MOST_BARS", 3001)
    assert_as_backtested(trade(terminal(40), Fourth, data=M1)[0], Fourth, 40)


@pytest.mark.parametrize(
    ("strategy", "warm_up"), [(Daily, None), (Daily, 2200), (DailyOnBar, None), ([Daily, DailyOnBar], None)]
)
def test_older_history_comes_from_coarser_bars_and_survives_a_restart(strategy, warm_up):
    fake = terminal(240, maxbars=3000 if warm_up else 200)
    for until in (fake.bar + 20, None):
        live, reconciled = trade(fake, strategy, until, data=M15, warm_up=warm_up)
    assert set(live.trades["side"]) == {"long"}
    assert_as_backtested(live, strategy, 240, data=M15)
    pd.testing.assert_frame_equal(closed(live), closed(reconciled))
    if strategy is Daily:
        stops = run(Daily, MARKET, data=M15, test={"start": BARS.index[-240]}).deals["sl"]
        assert live.deals["sl"].tolist()[:4] == stops.tolist()[:4]


@pytest.mark.parametrize(
    ("strategy", "sections", "maxbars", "cause"),
    [
        (Regime, {"data": M1}, 3000, "needs more history than the terminal keeps: 2,998 M1 bars.*Max bars"),
        (Fourth, {"data": M1}, 3000, "counts or adds up from the first bar"),
        (Daily, {"data": M15}, 15, "Daily.signals needs more history"),
        (LongOnBar, {"data": M1}, 3000, "LongOnBar.on_bar needs more history"),
        (Regime, {"data": M1, "warm_up": 4800}, 3000, "needs 4,800 M1 bars, and the terminal has 2,998"),
        (Regime, {"data": M1, "warm_up": 1000}, 3000, "1,000 bars are too few"),
        (Daily, {"data": M15, "warm_up": 500}, 100_000, "500 bars are too few"),
    ],
)
def test_it_does_not_begin_with_too_little(strategy, sections, maxbars, cause):
    with pytest.raises(InputError, match=cause):
        trade(fake := terminal(240, maxbars), strategy, **sections)
    assert not fake.requests
    with reading(Path("live")) as journal:
        assert not journal.kept("header")


@pytest.mark.parametrize("strategy", [Regime(length=1000), Tied])
def test_history_that_is_cut_short_will_do_if_no_decision_reaches_its_start(strategy):
    assert len(trade(terminal(30, maxbars=3000), strategy, data=M1)[0].trades) > 2
