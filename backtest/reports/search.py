"""The sweep and the folds of a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from backtest.metrics.record import Fold, RunRecord, SweepSummary
from backtest.reports.labels import label_of, text_of
from backtest.reports.wording import dates

_LISTED_TRIALS = 15
_TRIAL_METRICS = ("net_profit", "trades", "profit_factor", "max_drawdown")
_FOLD_FIGURES = ("net_profit", "trades", "profit_factor", "sharpe", "max_drawdown", "direction_accuracy")


def search_sections(run: RunRecord) -> dict[str, Any]:
    """What `sweep.html.jinja` and `folds.html.jinja` show."""
    return {"folds": fold_rows(run.description["folds"]), **_sweep(run)}


def _sweep(run: RunRecord) -> dict[str, Any]:
    if not (sweep := run.description["sweep"]):
        return {}
    from backtest.reports.heat_maps import heat_maps  # matplotlib is slow to import

    trials, objective = run.tables["trials"], sweep["objective"]
    best = trials[trials["excluded"].isna()].sort_values(objective, ascending=False).head(_LISTED_TRIALS)
    return {
        "sweep_sentences": sweep_sentences(sweep),
        "heat_maps": heat_maps(trials, sweep),
        "trial_figures": list(dict.fromkeys([objective, *_TRIAL_METRICS])),
        "best_trials": best.astype(object).where(best.notna(), None).to_dict("records"),
    }


def fold_rows(folds: Sequence[Fold]) -> list[dict[str, str]]:
    names = [name for name in _FOLD_FIGURES if any(name in fold["metrics"] for fold in folds)]
    return [
        {"Fold": str(fold["fold"]), "Trained": dates(fold["train"]), "Tested": dates(fold["test"])}
        | {label_of(name): text_of(fold["metrics"].get(name), name) for name in names}
        | ({"Chosen": _settings(fold["sweep"]["winner"])} if fold["sweep"] else {})
        for fold in folds
    ]


def sweep_sentences(sweep: SweepSummary) -> list[str]:
    objective, near = sweep["objective"], sweep["neighbourhood"]
    failed = f", {sweep['failed']:,} of which failed" if sweep["failed"] else ""
    sentences = [
        f"The winner is {_settings(sweep['winner'])}, with {label_of(objective)} "
        f"{text_of(sweep['metrics'][objective], objective)} on {dates(sweep['chosen_on'])}. It is the best of "
        f"{sweep['trials']:,} trials{failed}, and the only one that saw the test period."
    ]
    if barred := [f"{why} ({count:,})" for why, count in sweep["excluded"].items() if why != "failed"]:
        sentences.append(f"Could not win: {', '.join(barred)}.")
    if sweep["without_loss_limit"]:
        sentences.append("No trial could win within `rules.total_loss`, so they were judged without it.")
    if terms := _settings(sweep["fixed_terms"]):
        sentences.append(f"Terms are not chosen by profit, so the winner is the best with {terms}.")
    if near:
        sentences.append(
            f"Of its {near['trials']} nearest neighbours, {near['profitable']:.0%} made a profit there. Their "
            f"median was {text_of(near['median'], objective)} and their worst "
            f"{text_of(near['worst'], objective)}."
        )
    if sweep["deflated_sharpe"] is not None:
        sentences.append(
            f"Allowing for the number of trials, the confidence that its Sharpe ratio there was above zero is "
            f"{sweep['deflated_sharpe']:.0%} (deflated Sharpe)."
        )
    if (overfitting := sweep["overfitting_probability"]) is not None:
        sentences.append(
            f"The probability of overfitting is {overfitting:.0%}; choosing at random gives 50%. A low value alone is "
            "no sign of an edge: with costs, the setting that trades least ranks well even on a random walk."
        )
    return sentences


def _settings(values: Mapping[str, Any]) -> str:
    texts = {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in values.items()}
    return ", ".join(f"{name} {text}" for name, text in texts.items())
