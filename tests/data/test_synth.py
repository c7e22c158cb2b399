import numpy as np

from backtest import simulate_bars
from backtest.data.check import check_bars


def test_it_is_seeded_and_a_later_end_only_adds_bars(fortnight):
    shorter = simulate_bars(start="2024-03-04", end="2024-03-06")
    assert shorter.equals(fortnight[: len(shorter)])
    assert not shorter.equals(simulate_bars(start="2024-03-04", end="2024-03-06", seed=1))


def test_its_bars_are_sound_and_keep_fx_hours(fortnight):
    assert check_bars(fortnight, "SYNTH").notes == []
    assert str(fortnight[:"2024-03-09"].index[-1]) == "2024-03-08 21:59:00+00:00"
    assert str(fortnight["2024-03-09":].index[0]) == "2024-03-10 21:00:00+00:00"


def test_only_a_planted_edge_predicts_the_next_move():
    def score(edge):
        close = simulate_bars(start="2024-03-04", end="2024-03-16", random_walk=True, edge=edge)["close"]
        return (np.sign(close.diff(60)).shift() * close.diff()).mean() / close.diff().sem()

    assert abs(score(0)) < 3.3 < score(0.1)
