import threading

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, run
from tests.scenes import FREE, UNIT, candles, outcomes, statuses

NAN = np.nan


def trade(bars, sections=None, **fields):
    class Fixed(Strategy):
        def signals(self, bars):
            return Signals(**fields)

    return run(Fixed, {"X": bars}, costs=FREE, instruments=UNIT, check=False, **sections or {})


def test_lots_are_the_wanted_position_and_nan_is_no_change():
    trades = trade(candles(100, 101, 102, 103, 104, 105, 106), lots=[1, NAN, 3, 2, -1, NAN, 0]).trades
    assert trades[["side", "lots", "entry_price", "exit_price"]].to_numpy().tolist() == [
        ["long", 1, 101, 104],
        ["long", 2, 103, 105],
        ["short", 1, 105, 106],
    ]


def test_a_stopped_position_stays_closed_until_the_next_change():
    result = trade(candles(100, 100, 90, 100, 100, 100, 100), lots=[1, 1, 1, 1, 0, 1, 1], sl_points=500)
    assert outcomes(result) == [(100, 90, "sl"), (100, 100, "end")]


def test_entries_open_whenever_flat():
    result = trade(candles(100, 101, 102, 103, 104, 105), entries=[1, -1, 0, -1, 1, 1], lots=2, max_bars=2)
    assert outcomes(result) == [(101, 103, "signal"), (104, 105, "end")]
    assert result.trades["side"].tolist() == ["long", "short"]


def test_entries_sized_by_risk():
    assert trade(candles(100, 100, 100), entries=[-1, 0, 0], risk=0.01, sl_points=400).trades[
        "lots"
    ].tolist() == [25]


def test_an_entry_without_a_size_is_no_entry():
    assert statuses(trade(candles(100, 100, 100), entries=[1, 1, 0], risk=[NAN, 0, 0], sl_points=400)) == []


def test_stops_are_fixed_at_entry():
    bars = candles(100, 100, (100, 100, 95, 95), (95, 95, 80, 80))
    assert outcomes(trade(bars, lots=1, sl_points=[1000, 100, 100, 100], tp_points=NAN)) == [(100, 90, "sl")]


def test_a_position_wanted_in_the_warm_up_is_opened_at_the_start():
    result = trade(
        candles(100, 101, 102, 103, 104),
        {"test": {"start": "2024-03-04 12:02"}},
        lots=[1, NAN, NAN, NAN, NAN],
    )
    assert outcomes(result) == [(103, 104, "end")]


def test_a_higher_timeframe_is_filled_on_the_minutes_beneath_it():
    bars = candles(*[100] * 5, 101, (101, 104, 101, 104), (104, 104, 90, 90), 90, 90)
    result = trade(bars, {"data": {"timeframe": "M5"}}, lots=[1, 1], sl=98, tp=103)
    assert outcomes(result) == [(101, 103, "tp")]
    assert result.trades["exit_time"][0] == bars.index[6]
    assert result.metrics["ambiguous_trades"] == 0


def test_a_series_may_leave_bars_out():
    bars = candles(100, 101, 102, 103)
    assert outcomes(trade(bars, lots=pd.Series([1.0], bars.index[1:2]))) == [(102, 103, "end")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lots": [1, 1]}, "3 bars"),
        ({"lots": 1, "sl_points": -5}, "above zero"),
        ({"lots": ["a", "b", "c"]}, "numbers"),
        ({"entries": 1}, "`lots` or `risk`"),
        ({"entries": 1, "risk": 0.01}, "needs a stop"),
        ({"lots": 1, "sl": 1, "sl_points": 1}, "not both"),
    ],
)
def test_unusable_signals_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        trade(candles(100, 100, 100), **fields)


def test_minutes_without_a_bar_do_not_change_the_timeframe():
    bars = candles(100, 101, 102, 103, times=[f"2024-03-04 12:0{minute}" for minute in (0, 2, 4, 5)])
    assert outcomes(trade(bars, {"data": {"timeframe": "M1"}}, lots=1)) == [(101, 103, "end")]
    with pytest.raises(InputError, match="M1 bars cannot be made from the M2 bars"):
        trade(bars.iloc[:3], {"data": {"timeframe": "M1"}}, lots=1)


def test_a_repeated_time_is_named(fortnight):
    class Repeating(Strategy):
        def signals(self, bars):
            return Signals(lots=bars.close.iloc[[0, 5, 5]] * 0.1)

    with pytest.raises(InputError, match=r"Signals\.lots has two values for 2024-03-04 00:05"):
        run(Repeating, {"SYNTH": fortnight})


def test_what_cannot_be_copied_is_shared(fortnight):
    class WithSession(Strategy):
        def signals(self, bars):
            with self.session:
                return Signals(lots=0.1)

    strategy = WithSession()
    strategy.session = threading.Lock()  # like an ONNX session, it cannot be pickled
    assert len(run(strategy, {"SYNTH": fortnight}).trades) == 1
