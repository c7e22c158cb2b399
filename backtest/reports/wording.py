"""A run in words, for the page and the terminal alike."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from backtest.metrics.record import Description, Extent, RunRecord, Split
from backtest.reports.labels import in_words
from backtest.reports.terms import some_of

SIMULATED = "SYNTH is a simulated market. This result says nothing about a real one."
UNCHECKED = "The look-ahead check was off."
_THIN_MARGIN = 1.5  # times the spread
_HARDLY_ANY = 0.02  # as a share of the forecasts
_HELD_BACK = {
    "no_features": "lacked a full window of features",
    "threshold": "fell short of the threshold",
    "veto": "were vetoed by the direction model",
    "too_small": "had too small a size or take-profit",
}

_RULE = {
    "threshold": "enter when the expected move is over {} times the cost of a trade",
    "entry": "enter when the direction model leads by {}",
    "exit": "exit when the other side reaches {} of that threshold",
    "floor": "stop-loss and take-profit at least {} ATRs away",
    "max_lots": "at most {} lots",
}


def strategy_name(settings: Mapping[str, Any]) -> str:
    name = settings["strategy"]
    return name.rpartition(":")[2] if name.rpartition(":")[2].isidentifier() else name


def some_symbols(symbols: Sequence[str]) -> str:
    return ", ".join(symbols) if len(symbols) <= 6 else f"{len(symbols)} symbols"


def heading(description: Description) -> str:
    settings = description["settings"]
    traded = f"{some_symbols(settings['data']['symbols'])} {settings['data']['timeframe']}"
    if members := settings.get("strategies"):
        timeframes = dict.fromkeys(member["data"]["timeframe"] for member in members)
        traded = f"{some_symbols(settings['data']['symbols'])} {', '.join(timeframes)}"
    return f"{strategy_name(settings)} on {traded}{' (simulated bars)' if description['synthetic'] else ''}"


def dates(span: Extent | None) -> str:
    return f"{span['first_bar'][:10]} to {span['last_bar'][:10]}" if span else "none"


def periods(description: Description) -> list[str]:
    folds = description["folds"]
    given = any(model.get("given") for model in description["models"].values())
    spans = (
        ("Rule tuned" if given else "Trained", None if folds else description["train"]),
        ("Tested", description["test"]),
    )
    lines = [f"{verb} on {span['bars']:,} bars, {dates(span)}" for verb, span in spans if span]
    if sweep := description["sweep"]:
        lines.insert(-1, f"Chosen from {sweep['trials']:,} trials on {dates(sweep['chosen_on'])}")
    lines += [f"Traded on {live['venue']}"] if (live := description.get("live")) else []
    return [*lines, f"Walk-forward in {len(folds)} folds"] if folds else lines


def cautions(run: RunRecord, with_ruin: bool = True) -> list[str]:
    """What a reader must know before believing the metrics."""
    description, metrics, evidence = run.description, run.metrics, run.evidence
    settings, spread = description["settings"], evidence["spread"] or {}
    margin = spread.get("break_even_multiple") or 0
    findings = sum(len(bars["findings"]) for bars in description["data"].values())
    reasons = ", ".join(reason.replace("_", " ") for reason in description["rejections"])
    rejected, ambiguous, fills = metrics["rejected_orders"], metrics["ambiguous_trades"], settings["fills"]
    wiped_out = metrics["net_profit"] <= -settings["account"]["deposit"]
    ruined, backwards = description["ruined"] and not wiped_out, description["test_precedes_training"]
    missed, thin = evidence["replay_error"], spread.get("paid") and 1 < margin < _THIN_MARGIN
    grows = evidence["hidden_risk"]["size_grows_with_losses"]
    ended = [f"{symbol} on {time[:10]}" for symbol, time in description["ended_early"].items()]
    absent, untrained = description["without_bars"], description["untrained"]
    unread = [
        f"{symbol} is missing for part of the run. {' '.join(bars['absences'][:2])}"
        for symbol, bars in description["data"].items()
        if bars.get("absences")
    ]
    when = " in some folds" * bool(description["folds"])
    notes = {
        SIMULATED: description["synthetic"],
        "The test period precedes the training period, so the model knew its future.": backwards,
        # A verdict is favourable only after the check.
        UNCHECKED: not settings["check"] and not run.verdict["favourable"],
        "The data is trusted, so it was not screened for leaks.": settings["trust_data"],
        "Its size grows with losses, as in a grid or a martingale. One long losing run can take the account.": (
            grows and "size grows" not in " ".join(run.verdict["causes"])
        ),
        f"A replay of its orders misses its profit by {missed:+,.2f}, so the results for other spreads "
        "and fills are rough.": abs(missed) > 0.01 * abs(metrics["net_profit"]),
        "The account lost all its money.": wiped_out and with_ruin,
        "The account was ruined or reached its loss limit, which flatters its Sharpe ratio.": ruined
        and with_ruin,
        f"Positions closed for lack of margin: {description['stop_outs']:,}.": description["stop_outs"],
        f"Closed at their last bar, since their bars end before the test does: {some_of(ended)}.": ended,
        f"Not traded, since they have no bars in the test: {some_of(absent)}.": absent,
        f"Not traded{when}, since they had too few bars to learn from: {some_of(untrained)}.": untrained,
        "No spread was paid, which no broker offers.": spread and not spread["paid"],
        f"A spread {margin - 1:.0%} wider would take all the profit.": thin,
        evidence["rollover_cost"]: evidence["rollover_cost"],
        f"Rejected orders: {rejected:,} ({reasons}).": rejected,
        f"Trades whose outcome depends on the path inside a bar: {ambiguous:,} (fills: {fills}).": ambiguous,
        **dict.fromkeys(unread[:3], True),
        f"Holes and repairs in the bars: {findings:,}, listed in the report under Orders and data.": findings,
    }
    return [*(note for note, applies in notes.items() if applies), *run.cautions]


def model_sentences(description: Description, metrics: Mapping[str, Any]) -> list[str]:
    splits: list[Split] = [*description["folds"]] or [description]
    symbols = [own for split in splits for own in split["diagnostics"].values()]
    wishes: Counter[str] = sum((Counter(own.get("wishes", {})) for own in symbols), Counter())
    beat_cost = [own["forecasts"]["beat_cost"] for own in symbols if "beat_cost" in own.get("forecasts", {})]
    sentences = [
        metrics.get("rank_ic") is not None and _skill(metrics),
        wishes and _wishes(wishes, metrics),
        wishes and beat_cost and _cost(sum(beat_cost) / len(beat_cost), wishes),
        *list(dict.fromkeys(own["gaps"] for own in symbols if own.get("gaps")))[:2],
    ]
    return [sentence for sentence in sentences if isinstance(sentence, str)]


def _skill(metrics: Mapping[str, Any]) -> str:
    low, baseline = metrics.get("rank_ic_low"), metrics.get("baseline_rank_ic")
    lead_low, lead_high = metrics.get("rank_ic_lead_low"), metrics.get("rank_ic_lead_high")
    if low is None:
        finding = "The test is too short to tell whether the model learned anything"
    elif low <= 0:
        finding = "The model learned nothing that this test can tell from chance"
    elif lead_low is None or lead_high is None:
        finding = "The model learned something"
    elif lead_low > 0:
        finding = "The model beat the linear baseline"
    elif lead_high < 0:
        finding = "The model learned less than the linear baseline"
    else:
        finding = "The model matched the linear baseline"
    interval = "" if low is None else f" (95% interval {low:.3f} to {metrics['rank_ic_high']:.3f})"
    beside = "" if baseline is None else f", against the baseline's {baseline:z.3f}"
    return f"{finding}: its rank IC is {metrics['rank_ic']:z.3f}{interval}{beside}."


def _wishes(wishes: Counter[str], metrics: Mapping[str, Any]) -> str:
    counts = [f"{wishes['wanted']:,} wanted a trade"]
    counts += [f"{wishes[why]:,} {words}" for why, words in _HELD_BACK.items() if wishes[why]]
    opened, rejected = metrics["positions"], metrics["rejected_orders"]
    outcomes = [f"{opened:,} opened a position", *([f"{rejected:,} were rejected"] if rejected else [])]
    outcomes += ["the rest found one open"] if opened and wishes["wanted"] > opened + rejected else []
    what_followed = f" Of those that wanted one, {_listed(outcomes)}." if wishes["wanted"] else ""
    return f"Of {wishes['bars']:,} bars, {_listed(counts)}.{what_followed}"


def _cost(beaten: float, wishes: Counter[str]) -> str | None:
    anyway = ", so it traded its most confident bars all the same" if wishes["wanted"] else ""
    if not beaten:
        return f"No forecast was as large as the cost of a trade{anyway}."
    if beaten < min(_HARDLY_ANY, wishes["wanted"] / wishes["bars"] / 2):
        return f"Only {beaten:.2%} of forecasts were as large as the cost of a trade{anyway}."
    return None


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def rule_in_words(model: Mapping[str, Any]) -> str:
    """How a model's forecasts become orders."""
    rule = model["rule"] if isinstance(model.get("rule"), Mapping) else model
    phrases = [
        form.format(in_words(float(f"{rule[key]:.3g}"))) for key, form in _RULE.items() if rule.get(key)
    ]
    if not rule.get("threshold"):
        phrases.insert(
            0, "enter on every forecast" if rule.get("threshold") == 0 else "the strategy's own rule"
        )
    sentence = "; ".join(phrases)
    return sentence[0].upper() + sentence[1:]


def planted_sentences(description: Description, metrics: Mapping[str, Any]) -> list[str]:
    if not (planted := description["planted"]):
        return []
    drift = f"{'with' if planted['edge'] > 0 else 'against'} its last {planted['edge_bars']} minutes"
    sentences = [f"These bars are simulated, with a planted edge: the price drifts {drift}."]
    if (profit := planted["rule_profit"]) is not None:
        share = f", and this run earned {metrics['net_profit'] / profit:.0%} of that" if profit > 0 else ""
        sentences.append(f"A rule that knows the edge makes {profit:+,.2f} after costs{share}.")
    return sentences
