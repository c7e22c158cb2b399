import numpy as np
import pandas as pd
import pytest
import torch

from backtest import InputError, triple_barrier
from backtest.learning.actor.teacher import teacher_labels
from backtest.learning.features import variation_features
from backtest.learning.labels import forward_returns, label_ends, purged_split
from backtest.learning.neural.windows import Windows
from backtest.learning.samples import Scaler, whole_runs
from tests.scenes import candles


def test_scaling_is_fitted_on_what_it_is_given_and_tames_outliers():
    scaler = Scaler.fit(np.array([[1.0, 0], [2, 0], [3, 0], [np.nan, 0]]))
    assert scaler.mean == [2, 0]
    assert scaler(np.array([[2.0, 5], [100, 0]])).tolist() == [[0, 0], [6, 0]]


def test_labels_that_reach_past_a_boundary_are_purged():
    bars = candles(*range(1, 1251))
    values, ends = forward_returns(bars, 10)
    split = purged_split(
        bars.index, label_ends(ends, bars.index, values.notna()), np.ones(1250, bool), bars.index[1000]
    )
    assert (split.train[-1], split.validation[0], split.validation[-1]) == (989, 1000, 1239)


def test_a_window_ends_at_its_row_and_holds_no_gap():
    windows = Windows(np.arange(12, dtype=np.float32).reshape(6, 2), 3, torch.device("cpu"))
    assert windows[np.array([4])].tolist() == [[[4, 5], [6, 7], [8, 9]]]
    assert np.flatnonzero(whole_runs(np.array([1, 1, 1, 0, 1, 1, 1, 1], bool), 3)).tolist() == [2, 6, 7]


def test_triple_barrier():
    bars = candles(
        100,
        (100, 101, 100, 100),
        (100, 102, 100, 100),
        (100, 100, 98, 100),
        (100, 102, 98, 100),
        100,
        100,
        100,
    )
    values, ends = triple_barrier(bars, 2, horizon=2)
    assert values[:6].tolist() == [1, 1, -1, 0, 0, 0]
    assert values[6:].isna().all()
    assert bars.index.get_indexer(ends[:6]).tolist() == [2, 2, 3, 4, 6, 7]


def test_the_teacher_takes_the_next_swing_afresh_at_every_bar():
    bars = candles(
        100,
        (100, 103, 99, 102),
        (102, 106, 102, 105),
        (105, 108, 105, 107),
        (107, 107, 101, 101),
        (101, 101, 95, 96),
        (96, 96, 90, 90),
    )
    labels = teacher_labels(bars, 3, 1, 1000).values
    assert labels[[0, 3]].tolist() == [[1, 1, 6, 1], [-1, -1, 12, 0]]
    assert np.isnan(labels[4:]).all()


def test_pvas_features_are_the_specifications_formulas(fortnight):
    close, expected = fortnight["close"], pd.DataFrame(index=fortnight.index)
    for period in (1, 5, 10, 20):
        expected[f"return_{period}"] = (close / close.shift(period)) - 1
    for period in (1, 5, 20):
        expected[f"acceleration_{period}"] = expected[f"return_{period}"] - expected[
            f"return_{period}"
        ].shift(period)
    return_1 = expected["return_1"]
    expected["volatility_returns"] = volatility = return_1.rolling(20).std()
    expected["volatility_ratio"] = volatility / volatility.rolling(50).mean()
    expected["range_volatility"] = ((fortnight["high"] - fortnight["low"]) / close).rolling(20).std()
    expected["return_skew"] = return_1.rolling(50).skew()
    expected["return_kurt"] = return_1.rolling(50).kurt()
    expected["zscore_return"] = (return_1 - return_1.rolling(50).mean()) / return_1.rolling(50).std()
    features = variation_features(fortnight)
    pd.testing.assert_frame_equal(features, expected, check_exact=True)
    assert features.notna().all(axis=1).argmax() == 69


@pytest.mark.parametrize(
    ("distance", "horizon"), [(0.001, -12), (0.001, 0), (0.001, 2.5), (-1, 5), ([1, 2], 5)]
)
def test_barriers_that_make_no_sense_are_refused(fortnight, distance, horizon):
    with pytest.raises(InputError, match="triple_barrier"):
        triple_barrier(fortnight, distance, horizon)


def test_a_horizon_beyond_the_bars_labels_nothing(fortnight):
    assert triple_barrier(fortnight, 0.001, 2**70).values.isna().all()
