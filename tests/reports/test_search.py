"""Sweeps and walk-forwards in words and shapes. Made-up trials stand in for sweeps of any size."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from backtest import optimise, walk_forward
from backtest.reports.html import render
from backtest.reports.search import (
    fold_rows,
    fold_sentences,
    search_sections,
    settings_as_used,
    sweep_sentences,
)
from backtest.reports.search_plot import setting_scale
from backtest.research.overfitting import neighbourhood
from tests.reports.runs import CoinFlip


@pytest.fixture(scope="module")
def record(fortnight, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("workspace"))
        return optimise(
            CoinFlip, {"EURUSD": fortnight}, sweep={"grid": {"every": [30, 60]}}, workers=1
        ).record()


def grid(**axes):
    return pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))


def swept(record, axes, scores, barred=False, search=False, objective="sharpe"):
    """The record, as if its sweep had given these scores."""
    scores, barred = np.array(scores, float), np.broadcast_to(barred, len(axes))
    counted = np.where(barred, np.nan, scores)
    best, own = int(np.nanargmax(counted)), record.description["sweep"]
    metrics = {"net_profit": scores.clip(max=99), "win_rate": np.where(np.isinf(scores), 1, 0.5)}
    metrics = own["metrics"] | metrics | {objective: np.where(np.isinf(scores), np.nan, scores)}
    table = axes.assign(**metrics, excluded=np.where(barred, "too few trades", None), error=None)
    sweep = own | {
        "objective": objective,
        "axes": list(axes),
        "trials": len(axes),
        "contenders": int((~barred).sum()),
        "excluded": table["excluded"].value_counts().to_dict(),
        "winner": axes.iloc[[best]].to_dict("records")[0],
        "winner_row": best,
        "metrics": table[list(metrics)].iloc[best].to_dict(),
        "neighbourhood": neighbourhood(axes, counted, scores, best),
    }
    settings = record.description["settings"] | {"sweep": {"search": search}}
    description = record.description | {"sweep": sweep, "settings": settings}
    return replace(record, description=description, tables={"trials": table})


def words(run):
    return " ".join(sweep_sentences(run.description["sweep"]))


def section(run):
    return render("sweep", description=run.description, **search_sections(run))


def landscape(run):
    return search_sections(run)["search"]["landscape"]


@pytest.mark.parametrize(
    ("scores", "said", "unsaid"),
    [
        ([0, 1.8, 2, 1.9, 0], "plateau", "edge of"),
        ([0, 1.1, 2, 1.2, 0], "stands well above its neighbours", "plateau"),
        ([1, -0.5, 2, 0.1, 1], "lone peak", "plateau"),
        ([-3, -1.1, -1, -1.1, -3], "Even the winner made no profit", "plateau"),
        ([0, 0, 0, 1.9, 2], "a at the high end", "low end"),
        ([2, 1.9, -9, -9, -9], "Its one neighbour made a profit", "high end"),
    ],
)
def test_the_ground_around_the_winner_is_named(record, scores, said, unsaid):
    text = words(swept(record, grid(a=range(1, 6)), scores))
    assert said in text
    assert unsaid not in text


def test_an_edge_needs_three_ordered_numbers_and_respects_a_log_scale():
    def edges(best, **axes):
        scores = np.arange(len(table := grid(**axes))) == best
        return neighbourhood(table, scores * 1.0, scores * 1.0, best)["edges"]

    assert edges(0, a=[1, 2], b=["x", "y", "z"], seed=[0, 1, 2], c=[5, 6, 7]) == {"c": "low"}
    assert edges(1, rate=[1e-5, 1e-4, 1e-3, 1e-2, 1e-1]) == {}
    assert edges(0, a=[9, 1, 5]) == {"a": "high"}


def test_trials_that_could_not_win_are_counted_apart_everywhere(record):
    axes = grid(a=[1, 2, 3], b=[1, 2, 3])
    run = swept(record, axes, [-9, 9, -9, 1.8, 2, 1.8, 1.6, 1.7, 0], barred=axes["a"] == 1)
    assert "the best of the 6 trials that could win, out of 9" in words(run)
    assert "4 of its 5 neighbours made a profit there, with a median Sharpe of 1.70" in words(run)
    assert "Another 3 could not win" in words(run)
    kinds = [shape.attributes["class"] for shape in landscape(run).maps[0].shapes if shape.tip]
    assert sorted(kinds) == ["cell barred"] * 3 + ["cell better"] * 5 + ["cell worse"]
    assert "a 1, b 2: Sharpe 9.00, with" in section(run)


@pytest.mark.parametrize("search", [False, True], ids=["grid", "search"])
@pytest.mark.parametrize(("count", "maps"), [(1, 0), (2, 1), (5, 10), (7, 10)])
def test_every_setting_has_a_profile_and_no_map_is_silently_missing(record, search, count, maps):
    axes = grid(**dict.fromkeys("abcdefg"[:count], (1, 2, 3)))
    run = swept(record, axes, axes[list("abcde"[:count])].sum(axis=1), search=search)
    assert (len(landscape(run).profiles), len(landscape(run).maps)) == (count, maps)
    assert ("are mapped, and not f, g" in section(run)) == (count == 7)


def test_numbers_lie_at_their_true_distances():
    even = setting_scale("a", pd.Series([10, 11, 12, 20])).places
    assert np.diff(even) / np.diff(even)[0] == pytest.approx([1, 1, 8])
    factors = setting_scale("rate", pd.Series([1e-4, 1e-3, 1e-2, 1e-1]))
    assert (factors.title, np.ptp(np.diff(factors.places))) == ("rate (log scale)", pytest.approx(0))


@pytest.mark.parametrize(
    ("scores", "objective"), [([1] * 500, "sharpe"), ([*range(499), np.inf], "profit_factor")]
)
def test_the_winner_heads_the_best_trials_despite_ties_or_no_losses(record, scores, objective):
    run = swept(record, grid(a=range(500)), scores, objective=objective)
    assert search_sections(run)["search"]["trials"][0]["settings"] == run.description["sweep"]["winner"]
    assert ("no losses" in words(run)) == (objective == "profit_factor")
    assert not re.search(r"\b(nan|inf)\b", section(run))


def test_settings_of_any_kind_are_drawn(record):
    axes = grid(stop=[None, 50, 100], flag=[True, False], symbols=[["A", "B"], ["C"]], fixed=[1])
    run = swept(record, axes, range(12))
    assert [text for _, text in landscape(run).profiles[0].across.ticks] == ["default", "50", "100"]
    assert "stop 100, flag false, symbols C, fixed 1" in words(run)
    assert not re.search(r"\b(nan|inf|None)\b", section(run))


@pytest.mark.parametrize("search", [False, True], ids=["grid", "search"])
def test_the_section_stays_small_for_very_many_trials(record, search):
    random = np.random.default_rng(0)
    axes = (
        pd.DataFrame(random.random((160_000, 5)), columns=list("abcde"))
        if search
        else grid(a=range(400), b=range(400))
    )
    run = swept(record, axes, random.normal(size=len(axes)), random.random(len(axes)) < 0.4, search)
    assert len(section(run)) < 1_000_000


def test_folds_show_what_they_chose_on_which_bars_and_a_total(fortnight):
    sweep = {"grid": {"every": [30, 45, 90]}}
    result = walk_forward(CoinFlip, {"EURUSD": fortnight}, sweep=sweep, walk_forward={"folds": 3}, workers=1)
    folds = result.description["folds"]
    *rows, total = fold_rows(folds, result.metrics)
    for row, fold in zip(rows, folds, strict=True):
        assert row["Trained"].startswith("2024-03-04 to ")
        assert row["Chosen"] == f"every {fold['sweep']['winner']['every']}"
        assert row["Sharpe, training"] == f"{fold['sweep']['metrics']['sharpe']:.2f}"
    assert total["Net profit"] == f"{result.metrics['net_profit']:+,.2f}"
    assert f"{result.metrics['sharpe']:.2f} over all the tests" in str(fold_sentences(folds, result.metrics))
    assert list(settings_as_used(result.description)["params"]) == ["seed", "stop", "lots"]


def test_each_folds_best_trials_are_listed(record):
    folds = [swept(record, grid(a=[1, 2, 3, 4]), scores) for scores in ([1, 2, 3, 4], [4, 2, 3, 1])]
    described = [
        fold.description | {"fold": at, "metrics": record.metrics} for at, fold in enumerate(folds, 1)
    ]
    trials = pd.concat([fold.tables["trials"].assign(fold=at) for at, fold in enumerate(folds, 1)])
    description = record.description | {"folds": described, "sweep": None}
    run = replace(record, description=description, tables={"trials": trials})
    page = render("folds", description=description, **search_sections(run))
    assert re.findall(r"<div>a (\d): ", page) == list("432132")


def test_folds_by_the_calendar_are_not_said_to_start_flat(fortnight):
    run = walk_forward(CoinFlip, {"EURUSD": fortnight}, walk_forward={"train": "5D", "every": "3D"}).record()
    page = render("folds", description=run.description, **search_sections(run))
    assert "open positions included" in page
    assert "starts flat" not in page


def test_folds_that_chose_nothing_claim_no_training(fortnight):
    result = walk_forward(CoinFlip, {"EURUSD": fortnight}, walk_forward={"folds": 2})
    assert list(fold_rows(result.description["folds"], result.metrics)[0])[:3] == [
        "Fold",
        "Tested",
        "Net profit",
    ]
