"""Each kind of strategy, shown one bar at a time, makes its backtest's trades."""

import pandas as pd
import pytest

from backtest import Signals, Strategy, simulate_bars, train
from backtest.live import followers
from tests.live.fake_terminal import FakeTerminal
from tests.live.sessions import closed, trade
from tests.live.shipped import on_the_terminal, replayed, tiny


@pytest.mark.parametrize(
    ("name", "count"),
    [("london", 600), ("replay", 2100), ("momentum", 60), ("gru", 400), ("portfolio", 400)],
)
def test_a_replay_is_the_backtest(name, count):
    live, backtest = replayed(*tiny(name, count))
    assert len(backtest.trades) > 1
    pd.testing.assert_frame_equal(live.trades, backtest.trades)


@pytest.mark.parametrize(("name", "count"), [("momentum", 50), ("portfolio", 200)])
def test_so_is_a_run_on_the_terminal(name, count):
    live, backtest = on_the_terminal(*tiny(name, count, netting=name == "momentum"))
    assert len(closed(backtest)) > 1
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


def test_a_hedging_account_splits_what_weights_add_to_and_earns_the_same():
    live, backtest = on_the_terminal(*tiny("momentum", 80))
    assert len(live.trades) > len(backtest.trades)
    assert live.metrics["net_profit"] == pytest.approx(backtest.metrics["net_profit"], abs=0.1)


def test_duet_restarted_from_its_version_alone_keeps_its_memory():
    file, bars, sections = tiny("duet", 60)
    train(file, bars, **sections, version="v1")
    fake = FakeTerminal(bars, sections["test"]["start"])
    for until in (fake.bar + 25, None):
        live, backtest = trade(fake, file, until, **sections, version="v1")
    assert len(closed(backtest)) > 3
    pd.testing.assert_frame_equal(closed(live), closed(backtest))


class SinceTheHour(Strategy):
    """It needs one bar as the hour begins, and sixty as it ends."""

    def signals(self, bars):
        change = bars.close - bars.close.groupby(bars.index.floor("h")).transform("first")
        return Signals(lots=(change * 1000).round(2))


@pytest.mark.parametrize("minute", [5, 15, 40])
def test_recent_bars_stand_for_all_only_while_they_give_the_same(monkeypatch, minute):
    monkeypatch.setattr(followers, "_REACHES", (16, 128, 512))
    bars = simulate_bars(start="2024-03-05", end="2024-03-06").iloc[: 300 + minute + 70]
    sections = {"test": {"start": bars.index[300 + minute]}, "data": {"timeframe": "M1"}}
    live, backtest = replayed(SinceTheHour, {"EURUSD": bars}, sections)
    assert len(backtest.trades) > 20
    pd.testing.assert_frame_equal(live.trades, backtest.trades)
