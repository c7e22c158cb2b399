"""The sweep and the folds of a run: what their sections show, and what the terminal says of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from backtest.metrics.record import Description, Extent, Fold, RunRecord, SweepSummary
from backtest.reports.labels import label_of, text_of
from backtest.reports.search_plot import SearchPlot, setting_scale, stepped_scale
from backtest.reports.setting_text import setting_text
from backtest.reports.trials import (
    NO_SKILL,
    Landscape,
    Trials,
    choice_text,
    objective_scale,
    score_of,
    score_text,
)
from backtest.reports.wording import dates

_LISTED_TRIALS, _LISTED_BARRED, _LISTED_IN_A_FOLD = 200, 100, 3
_METRICS = ("net_profit", "trades", "profit_factor", "sharpe", "max_drawdown", "direction_accuracy")
_SUMS = ("net_profit", "trades")
# Of the winner's score that its neighbours keep, and of those neighbours that make a profit.
_PLATEAU, _PEAK = 0.75, 0.5


def search_sections(run: RunRecord) -> dict[str, Any]:
    """What `sweep.html.jinja` and `folds.html.jinja` show."""
    description = run.description
    shown = _folds(run) if description["folds"] else {}
    shown |= _sweep(run, description["sweep"]) if description["sweep"] else {}
    return {
        "search": shown | {"setting_text": setting_text, "score_text": score_text, "choice_text": choice_text}
    }


def chosen_by_fold(description: Description) -> list[str]:
    """The settings that each fold of a walk-forward chose for itself."""
    return next((fold["sweep"]["axes"] for fold in description["folds"] if fold["sweep"]), [])


def settings_as_used(description: Description) -> dict[str, Any]:
    """Without the run file's own values of what each fold chose."""

    def used(section: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        kept = {name: value for name, value in section.items() if f"{prefix}{name}" not in chosen}
        return kept | {
            name: used(own, f"{prefix}{name}.") for name, own in kept.items() if isinstance(own, dict)
        }

    chosen = {name.removeprefix("params.") for name in chosen_by_fold(description)}
    return description["settings"] | {"params": used(description["settings"]["params"], "")}


def _sweep(run: RunRecord, sweep: SweepSummary) -> dict[str, Any]:
    trials = Trials(run.tables["trials"], sweep)
    periods = [(sweep["metrics"], sweep["chosen_on"]), (run.metrics, run.description["test"])]
    names = _metric_names(sweep["objective"], [sweep["metrics"]])
    return {
        "sentences": sweep_sentences(sweep),
        "landscape": Landscape(trials, is_search=bool(run.description["settings"]["sweep"]["search"])),
        "side_by_side": {
            "Period": [dates(span) for _, span in periods],
            **{
                label_of(name): [score_text(score_of(own, name), name) for own, _ in periods]
                for name in names
            },
            **{
                _rate_label(name): [text_of(_rate(*period, name), name) for period in periods]
                for name in _SUMS
            },
        },
        "barred": {why: trials.best_barred(why) for why in sweep["excluded"]},
        "trials": trials.listed(_LISTED_TRIALS, _LISTED_BARRED),
        "metrics": names[1:],
    }


def _metric_names(objective: str, several: Sequence[Mapping[str, Any]]) -> list[str]:
    """The objective comes first."""
    return [name for name in dict.fromkeys([objective, *_METRICS]) if any(name in own for own in several)]


def _rate(metrics: Mapping[str, Any], span: Extent, name: str) -> float:
    """Sums are taken per 30 days, so that periods of different lengths can be compared."""
    days = (pd.Timestamp(span["last_bar"]) - pd.Timestamp(span["first_bar"])) / pd.Timedelta(days=1)
    return score_of(metrics, name) * (30 / max(days, 1) if name in _SUMS else 1)


def _rate_label(name: str) -> str:
    return label_of(name) + " per 30 days" * (name in _SUMS)


def sweep_sentences(sweep: SweepSummary) -> list[str]:
    objective, contenders = sweep["objective"], sweep["contenders"]
    field = f"the best of {sweep['trials']:,} trials"
    if contenders < sweep["trials"]:
        rank = f"the best of the {contenders:,} trials" if contenders > 1 else "the only trial"
        field = f"{rank} that could win, out of {sweep['trials']:,}"
    sentences = [
        f"The winner is {choice_text(sweep['winner'])}, with {label_of(objective)} "
        f"{score_text(score_of(sweep['metrics'], objective), objective)} on {dates(sweep['chosen_on'])}. It is "
        f"{field}, and no other saw the test period.",
        *_surroundings(sweep),
    ]
    if barred := [f"{why} ({count:,})" for why, count in sweep["excluded"].items()]:
        sentences.append(f"Could not win: {', '.join(barred)}.")
    if sweep["without_loss_limit"]:
        sentences.append("No trial could win within `rules.total_loss`, so they were judged without it.")
    if terms := choice_text(sweep["fixed_terms"]):
        sentences.append(f"Terms are not chosen by profit, so the winner is the best with {terms}.")
    if sweep["deflated_sharpe"] is not None:
        sentences.append(
            f"Allowing for the number of trials, the confidence that its Sharpe ratio in training was above zero is "
            f"{sweep['deflated_sharpe']:.0%} (deflated Sharpe)."
        )
    if (overfitting := sweep["overfitting_probability"]) is not None:
        sentences.append(
            f"The probability of overfitting is {overfitting:.0%}; choosing at random gives 50%. A low value alone is "
            "no sign of an edge: with costs, the setting that trades least ranks well even on a random walk."
        )
    return sentences


def _surroundings(sweep: SweepSummary) -> list[str]:
    if not (near := sweep["neighbourhood"]):
        return []
    objective, count, barred = sweep["objective"], near["trials"], near["excluded"]
    median, worst = (text_of(near[name], objective) for name in ("median", "worst"))
    gains, label = round((near["profitable"] or 0) * count), label_of(objective)
    if count > 1:
        found = (
            f"{'All' if gains == count else gains or 'None'} of its {count:,} neighbours made a profit there"
        )
        found += f", with a median {label} of {median} and a worst of {worst}" * (median != "n/a")
    else:
        found = f"Its one neighbour made {'a' if gains else 'no'} profit there, with {label} {median}"
    found += (
        f". Another {barred:,} could not win, and {'are' if barred > 1 else 'is'} not counted."
        if barred
        else "."
    )
    found = found if count else f"None of its neighbours ({barred:,}) could win."
    edges = ", ".join(f"{name} at the {end} end" for name, end in near["edges"].items())
    edge = f"The winner is on the edge of the values tried ({edges}), so a better one may lie beyond."
    return [f"{_terrain(sweep)} {found}", *([edge] if edges else [])]


def _terrain(sweep: SweepSummary) -> str:
    near, floor = sweep["neighbourhood"] or {}, NO_SKILL.get(sweep["objective"], 0)
    if sweep["metrics"]["net_profit"] <= 0:
        return "Even the winner made no profit in training."
    if near["excluded"] > near["trials"]:
        return "It is on no plateau in training, since most trials around it could not win."
    best = score_of(sweep["metrics"], sweep["objective"])
    kept = (
        (near["median"] - floor) / (best - floor)
        if floor < best < np.inf and near["median"] is not None
        else 1
    )
    if min(kept, near["profitable"]) >= _PLATEAU:
        return "It sits on a plateau: nearby settings did about as well in training."
    if min(kept, near["profitable"]) >= _PEAK:
        return "It stands well above its neighbours in training, so expect their results rather than its own."
    return "It is a lone peak in training, which is seldom real."


def _objective(folds: Sequence[Fold]) -> str:
    return folds[0]["sweep"]["objective"] if folds[0]["sweep"] else "sharpe"


def _training(fold: Fold) -> Extent | None:
    """A rule is not trained, but its settings are chosen."""
    return fold["train"] or (fold["sweep"]["chosen_on"] if fold["sweep"] else None)


def _tests(folds: Sequence[Fold]) -> Extent:
    return {**folds[0]["test"], "last_bar": folds[-1]["test"]["last_bar"]}


def _scores(folds: Sequence[Fold]) -> pd.DataFrame:
    """The objective where each fold chose its settings, or else its models' rules, and in its test."""

    def in_training(fold: Fold) -> float:
        if sweep := fold["sweep"]:
            return _rate(sweep["metrics"], sweep["chosen_on"], objective)
        held_out = [score_of(model.get("validation") or {}, objective) for model in fold["models"].values()]
        return float(pd.Series(held_out, dtype=float).mean())

    objective = _objective(folds)
    rows = [(in_training(fold), _rate(fold["metrics"], fold["test"], objective)) for fold in folds]
    return pd.DataFrame(rows, columns=["training", "test"])


def fold_rows(folds: Sequence[Fold], whole: Mapping[str, Any]) -> list[dict[str, str]]:
    """The last is the total: the metrics of the `whole` run."""
    objective, scores = _objective(folds), _scores(folds)
    compared = scores if scores["training"].notna().any() else scores[[]]
    names = _metric_names("net_profit", [fold["metrics"] for fold in folds])
    names = [name for name in names if name in _SUMS or name != objective or compared.empty]
    rows = [
        {"Fold": str(fold["fold"])}
        | ({"Trained": dates(_training(fold))} if any(map(_training, folds)) else {})
        | {"Tested": dates(fold["test"])}
        | ({"Chosen": choice_text(fold["sweep"]["winner"])} if fold["sweep"] else {})
        | {
            f"{_rate_label(objective)}, {when}": score_text(compared[when][at], objective)
            for when in compared
        }
        | {label_of(name): text_of(fold["metrics"].get(name), name) for name in names}
        for at, fold in enumerate(folds)
    ]
    span = _tests(folds)
    total = {"Fold": "Total", "Tested": dates(span)}
    if not compared.empty:
        total[f"{_rate_label(objective)}, test"] = score_text(_rate(whole, span, objective), objective)
    total |= {label_of(name): text_of(whole[name], name) for name in names if name in whole}
    return [*rows, dict.fromkeys(rows[0], "") | total]


def fold_sentences(folds: Sequence[Fold], whole: Mapping[str, Any]) -> list[str]:
    profits, objective = [fold["metrics"]["net_profit"] for fold in folds], _objective(folds)
    sentences = [
        f"{sum(profit > 0 for profit in profits)} of {len(folds)} folds made a profit in their test."
    ]
    if len(folds) > 2 and 0 < sum(profits) < max(profits):
        sentences.append(f"Without fold {np.argmax(profits) + 1}, the total would be a loss.")
    if len(scores := _scores(folds)["training"].dropna()):
        training, test = (
            score_text(one, objective) for one in (scores.median(), _rate(whole, _tests(folds), objective))
        )
        sentences.append(
            f"{_rate_label(objective)} was {training} in the median fold's training, and {test} over all the tests."
        )
    sweeps = [fold["sweep"] for fold in folds if fold["sweep"]]
    if len(sweeps) > 1:
        choice, count = Counter(choice_text(sweep["winner"]) for sweep in sweeps).most_common(1)[0]
        sentences.append(
            f"{count} folds chose {choice}." if count > 1 else "No two folds chose the same settings."
        )
    edges = Counter(
        edge for sweep in sweeps for edge in (sweep["neighbourhood"] or {}).get("edges", {}).items()
    )
    if usual := [
        f"{name} at the {end} end" for (name, end), count in edges.items() if 2 * count > len(sweeps)
    ]:
        sentences.append(
            f"Most folds chose the edge of the values tried ({', '.join(usual)}), so a better one may lie beyond."
        )
    return sentences


def _folds(run: RunRecord) -> dict[str, Any]:
    folds, trials = run.description["folds"], run.tables.get("trials")
    by_fold = {} if trials is None else dict(list(trials.groupby("fold")))
    settings = run.description["settings"]
    return {
        "carries_on": settings["walk_forward"].get("every")
        or any(settings["rules"].get(rule) for rule in ("trailing_loss", "profit_target")),
        "fold_sentences": fold_sentences(folds, run.metrics),
        "fold_rows": fold_rows(folds, run.metrics),
        "timeline": _timeline(folds),
        "fold_plots": _fold_plots(folds),
        "fold_trials": {
            fold["fold"]: Trials(by_fold[fold["fold"]], fold["sweep"]).listed(_LISTED_IN_A_FOLD, 0)
            for fold in folds
            if fold["sweep"] and by_fold
        },
    }


def _timeline(folds: Sequence[Fold]) -> dict[str, Any]:
    """Each period's start and length, and some dates, in percent of the whole."""

    def place(span: Extent) -> tuple[float, float]:
        start, end = (
            100 * (pd.Timestamp(time) - first) / length for time in (span["first_bar"], span["last_bar"])
        )
        return round(start, 2), round(end - start, 2)

    first = min(pd.Timestamp((_training(fold) or fold["test"])["first_bar"]) for fold in folds)
    length = max(pd.Timestamp(folds[-1]["test"]["last_bar"]) - first, pd.Timedelta(seconds=1))
    return {
        "training": [place(span) if span else None for span in map(_training, folds)],
        "tests": [place(fold["test"]) for fold in folds],
        "dates": [f"{first + length * part / 4:%Y-%m-%d}" for part in range(5)],
    }


def _fold_plots(folds: Sequence[Fold]) -> list[SearchPlot]:
    """Training against test, and then each setting that the folds did not agree on."""
    objective, scores, rows = _objective(folds), _scores(folds), np.arange(len(folds))
    numbers = stepped_scale("Fold", pd.Series(rows + 1), len(folds))
    plots, radius = [], 3.5 if len(folds) <= 40 else 2
    if scores["training"].notna().any():
        upwards = objective_scale(_rate_label(objective), scores.to_numpy().T.ravel(), objective)
        plot = SearchPlot(
            "Training against test", numbers._replace(places=np.tile(numbers.places, 2)), upwards
        )
        for when, own in zip(scores, (rows, rows + len(folds)), strict=True):
            plot.line(own, when)
            for at, score in enumerate(scores[when]):
                plot.dot(
                    own[at], f"dot {when}", f"Fold {at + 1}, {when}: {score_text(score, objective)}", r=radius
                )
        plots.append(plot)
    for name, values in pd.DataFrame([fold["sweep"]["winner"] for fold in folds if fold["sweep"]]).items():
        if values.map(setting_text).nunique() > 1:
            plot = SearchPlot(f"The {name} that each fold chose", numbers, setting_scale(str(name), values))
            plot.line(rows, "held")
            for at, value in enumerate(values):
                plot.dot(at, "dot held", f"Fold {at + 1}: {setting_text(value, digits=6)}", r=radius)
            plots.append(plot)
    return plots
