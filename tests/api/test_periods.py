import pytest

from backtest import InputError, Signals, Strategy, run
from tests.scenes import UNIT, candles

BARS = {"X": candles(*[100] * 10, start="2024-03-01", step="1D")}


def days(learns=True, **periods):
    """The days of March that are trained on and tested on."""
    trained = []

    class Rule(Strategy):
        def signals(self, bars):
            return Signals(lots=0)

    class Learner(Rule):
        def fit(self, bars):
            trained.extend(bars.index.day)

    tested = run(Learner if learns else Rule, BARS, instruments=UNIT, **periods).equity.index.day.tolist()
    return (trained[0], trained[-1]) if trained else None, (tested[0], tested[-1])


def test_without_periods_a_rule_gets_all_bars_and_a_learner_the_last_fifth():
    assert days(learns=False) == (None, (1, 10))
    assert days() == ((1, 8), (9, 10))


def test_the_period_that_is_not_given_takes_what_is_left():
    assert days(test={"start": "2024-03-05", "end": "2024-03-08"}) == ((1, 4), (5, 7))
    assert days(train={"start": "2024-03-02", "end": "2024-03-05"}) == ((2, 4), (5, 10))


def test_a_test_may_precede_training():
    assert days(train={"start": "2024-03-06"}, test={"start": "2024-03-01", "end": "2024-03-06"}) == (
        (6, 10),
        (1, 5),
    )


@pytest.mark.parametrize(
    ("periods", "message"),
    [
        ({"train": {"end": "2024-03-06"}, "test": {"start": "2024-03-05"}}, "overlaps"),
        ({"test": {"start": "2025-01-01"}}, "no bars from 2025-01-01"),
        ({"test": {"start": "2024-03-01"}}, "train: X has no bars"),
        ({"test": {"start": "2024-03-05", "end": "2024-03-05"}}, "is empty"),
        ({"test": {"start": "05/03/2024"}}, "test.start: should be a date"),
        ({"test": {"start": 2024}}, "test.start: should be a date"),
    ],
)
def test_unusable_periods(periods, message):
    with pytest.raises(InputError, match=message):
        days(**periods)
