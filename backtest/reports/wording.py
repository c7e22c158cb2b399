"""A run in words, for the page and the terminal alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from backtest.reports.figures import label_of, text_of

SIMULATED = "SYNTH is a simulated market. This result says nothing about a real one."
_FOLD_FIGURES = ("net_profit", "trades", "profit_factor", "sharpe", "max_drawdown", "direction_accuracy")
_THIN_MARGIN = 1.5  # times the spread


def strategy_name(settings: Mapping[str, Any]) -> str:
    name = settings["strategy"]
    return name.rpartition(":")[2] if name.rpartition(":")[2].isidentifier() else name


def some_symbols(symbols: Sequence[str]) -> str:
    return ", ".join(symbols) if len(symbols) <= 6 else f"{len(symbols)} symbols"


def heading(description: Mapping[str, Any]) -> str:
    settings = description["settings"]
    traded = f"{some_symbols(settings['data']['symbols'])} {settings['data']['timeframe']}"
    return f"{strategy_name(settings)} on {traded}{' (simulated bars)' if description['synthetic'] else ''}"


def dates(span: Mapping[str, Any] | None) -> str:
    return f"{span['first_bar'][:10]} to {span['last_bar'][:10]}" if span else "none"


def periods(description: Mapping[str, Any]) -> list[str]:
    folds = description["folds"]
    spans = (("Trained", None if folds else description["train"]), ("Tested", description["test"]))
    lines = [f"{verb} on {span['bars']:,} bars, {dates(span)}" for verb, span in spans if span]
    return [*lines, f"Walk-forward in {len(folds)} folds"] if folds else lines


def fold_rows(folds: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    names = [name for name in _FOLD_FIGURES if any(name in fold["metrics"] for fold in folds)]
    return [
        {"Fold": str(fold["fold"]), "Trained": dates(fold["train"]), "Tested": dates(fold["test"])}
        | {label_of(name): text_of(fold["metrics"].get(name), name) for name in names}
        | ({"Chosen": _settings(fold["sweep"]["winner"])} if fold.get("sweep") else {})
        for fold in folds
    ]


def sweep_sentences(sweep: Mapping[str, Any]) -> list[str]:
    objective, near, overfitting = (
        sweep["objective"],
        sweep["neighbourhood"],
        sweep["overfitting_probability"],
    )
    failed = f", {sweep['failed']:,} of which failed" if sweep["failed"] else ""
    sentences = [
        f"The winner is {_settings(sweep['winner'])}, with {label_of(objective)} "
        f"{text_of(sweep['metrics'][objective], objective)} on {dates(sweep['chosen_on'])}. It is the best of "
        f"{sweep['trials']:,} trials{failed}, and the only one that saw the test period."
    ]
    if barred := {why: count for why, count in sweep["excluded"].items() if why != "failed"}:
        sentences.append(
            f"Could not win: {', '.join(f'{why} ({count:,})' for why, count in barred.items())}."
        )
    if sweep["without_loss_limit"]:
        sentences.append("No trial could win within `rules.total_loss`, so they were judged without it.")
    if sweep["fixed_terms"]:
        sentences.append(
            f"Terms are not chosen by profit, so the winner is the best with {_settings(sweep['fixed_terms'])}."
        )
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
    if overfitting is not None:
        sentences.append(
            f"The probability of overfitting is {overfitting:.0%}; choosing at random gives 50%. A low value alone is "
            "no sign of an edge: with costs, the setting that trades least ranks well even on a random walk."
        )
    return sentences


def _settings(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {f'{value:.6g}' if isinstance(value, float) else value}" for name, value in values.items()
    )


def cautions(
    description: Mapping[str, Any], metrics: Mapping[str, Any], luck: Mapping[str, Any]
) -> list[str]:
    """What a reader must know before believing the figures."""
    settings, spread = description["settings"], luck["spread"] or {}
    margin = spread.get("break_even_multiple") or 0
    findings = sum(len(bars.get("findings", ())) for bars in description["data"].values())
    reasons = ", ".join(reason.replace("_", " ") for reason in description["rejections"])
    rejected, ambiguous = metrics["rejected_orders"], metrics["ambiguous_trades"]
    wiped_out = metrics["net_profit"] <= -settings["account"]["deposit"]
    # The first release's folders lack these, and only they have `rollover_profit`.
    replay_error, risk = luck.get("replay_error", 0), luck.get("hidden_risk", {})
    rollover_cost = luck.get("rollover_cost") or ""
    causes = " ".join(luck["verdict"].get("causes", ()))
    checked_later = "causes" in luck["verdict"] and luck["verdict"]["favourable"]
    notes = {
        SIMULATED: description["synthetic"],
        "The test period precedes the training period, so the model knew its future.": description[
            "test_precedes_training"
        ],
        "The look-ahead check was off.": not settings["check"] and not checked_later,
        "The data is trusted, so it was not screened for leaks.": settings.get("trust_data"),
        "Its size grows with losses, as in a grid or a martingale. One long losing run can take the account.": (
            risk.get("size_grows_with_losses") and "size grows" not in causes
        ),
        f"A replay of its orders misses its profit by {replay_error:+,.2f}, so the figures for other spreads "
        "and fills are rough.": abs(replay_error) > 0.01 * abs(metrics["net_profit"]),
        "The account lost all its money.": wiped_out,
        "The account was ruined or reached its loss limit, which flatters its Sharpe ratio.": not wiped_out
        and description.get("ruined"),
        f"Positions closed for lack of margin: {description['stop_outs']:,}.": description["stop_outs"],
        "No spread was paid, which no broker offers.": spread and not spread["paid"],
        f"A spread {margin - 1:.0%} wider would take all the profit.": spread.get("paid")
        and 1 < margin < _THIN_MARGIN,
        rollover_cost: rollover_cost,
        "Most of the profit is from trades opened around 17:00 New York. Run it again for a verdict that "
        "allows for the rollover.": 0 < metrics["net_profit"] < 2 * (luck.get("rollover_profit") or 0),
        f"Rejected orders: {rejected:,} ({reasons}).": rejected,
        f"Trades whose outcome depends on the path inside a bar: {ambiguous:,} (fills: {settings['fills']}).": (
            ambiguous
        ),
        f"Holes and repairs in the bars: {findings:,}, listed in the report under Orders and data.": findings,
    }
    return [note for note, applies in notes.items() if applies]
