"""Each kind of strategy, shown one bar at a time, makes its backtest's trades."""

import pandas as pd
import pytest

from backtest import train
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
