import numpy as np
import pytest

from backtest.learning.panel import top_k_with_dropout
from backtest.metrics.forecasts import Forecast, correlations_across, interval, score_forecasts
from backtest.strategies.stockformer.graphs import slot_graph, struc2vec
from tests.scenes import candles


def test_the_figures_of_four_forecasts():
    bars = candles(100, 110, 99, 99, 108.9, start="2024-01-09 18:30", step="1h")  # from 13:30 New York
    forecast, baseline = Forecast(np.array([0.1, 0.2, 0.1, -0.1, 9])), np.array([2, -1, 0, 1, 9])
    scores = score_forecasts(forecast, baseline, bars, np.arange(5), 1)["forecasts"]
    assert scores["baseline_accuracy"] == 1
    assert scores["direction_accuracy"] == pytest.approx(1 / 3)
    assert scores["majority_accuracy"] == pytest.approx(2 / 3)
    assert scores["accuracy_off_rollover"] == 0.5
    assert scores["magnitude_mae"] == pytest.approx(0.05)
    assert scores["directional_return"] == pytest.approx(-0.025)


def test_the_interval_allows_for_overlapping_labels():
    random, covered, naive = np.random.default_rng(0), 0, 0
    for _ in range(200):
        walk = random.standard_normal(6024).cumsum()
        right = (walk[12:-12] > walk[:-24]) == (walk[24:] > walk[12:-12])
        low, high = interval(right, 12)
        covered += low < 0.5 < high
        naive += abs(right.mean() - 0.5) < 1.96 * 0.5 / np.sqrt(len(right))
    assert covered > 180 > 140 > naive


def test_information_coefficients():
    expected = np.array([[1, 2, 3, np.nan], [1, 2, 3, 4], [np.nan, np.nan, 1, 2]])
    realised = np.array([[1, 2, 30, 4], [1, 2, 3, 4], [4, 3, 2, 1.0]])
    linear = [np.corrcoef([1, 2, 3], [1, 2, 30])[0, 1], 1, np.nan]
    assert np.allclose(correlations_across(expected, realised, ranked=False), linear, equal_nan=True)
    assert np.allclose(correlations_across(expected, realised, ranked=True), [1, 1, np.nan], equal_nan=True)


def test_top_k_replaces_only_the_worst_few():
    scores = np.array(
        [[np.nan] * 6, [6, 5, 4, 3, 2, 1], [1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6], [9, 1, 7, 2, 8, 6.0]]
    )
    held = [np.flatnonzero(row).tolist() for row in top_k_with_dropout(scores, np.isfinite(scores), 3, 1)]
    assert held == [[], [0, 1, 2], [1, 2, 5], [2, 4, 5], [0, 2, 4]]


def test_a_symbol_that_cannot_be_sold_keeps_its_place():
    scores = np.array([[2, 1], [np.nan, 1]])
    assert top_k_with_dropout(scores, np.isfinite(scores), 1, 1).tolist() == [[True, False]] * 2


def test_struc2vec_groups_nodes_by_role_and_not_by_neighbourhood():
    star = np.zeros((6, 6), bool)
    star[0, 1:] = star[1:, 0] = True
    places = struc2vec(np.kron(np.eye(2, dtype=bool), star), 4)
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    assert distances[0, 6] < distances[0, 1]  # the two hubs share no path
    assert distances[1, 7] < distances[1, 0]


def test_the_slot_that_usually_follows_is_learned_from_the_dates_given():
    _, following = slot_graph(np.array([1, 2, 9, 1, 2, 9, 1, 5]), 1, 4)
    assert following[[1, 2, 9, 40]].tolist() == [2, 9, 1, 40]
