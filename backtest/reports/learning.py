"""What a model learned, and what became of its forecasts, in words."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

_HARDLY_ANY = 0.02  # as a share of the forecasts
_HELD_BACK = {
    "no_features": "had no whole window of features",
    "threshold": "fell short of the threshold",
    "veto": "were vetoed by the direction model",
    "too_small": "had too small a size or target",
}


def model_sentences(description: Mapping[str, Any], metrics: Mapping[str, Any]) -> list[str]:
    symbols = [own for part in description["folds"] or [description] for own in part["diagnostics"].values()]
    wishes: Counter[str] = sum((Counter(own.get("wishes", {})) for own in symbols), Counter())
    beat_cost = [own["forecasts"]["beat_cost"] for own in symbols if "beat_cost" in own.get("forecasts", {})]
    sentences = [
        metrics.get("rank_ic") is not None and _skill(metrics),
        wishes and _wishes(wishes, metrics),
        wishes and beat_cost and _cost(sum(beat_cost) / len(beat_cost), wishes),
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
    beside = "" if baseline is None else f", against the baseline's {baseline:.3f}"
    return f"{finding}: its rank IC is {metrics['rank_ic']:.3f}{interval}{beside}."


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


def planted_sentences(description: Mapping[str, Any], metrics: Mapping[str, Any]) -> list[str]:
    if not (planted := description.get("planted")):
        return []
    drift = f"{'with' if planted['edge'] > 0 else 'against'} its last {planted['edge_bars']} minutes"
    sentences = [f"These bars are simulated, with a planted edge: the price drifts {drift}."]
    if (profit := planted["rule_profit"]) is not None:
        share = f", and this run earned {metrics['net_profit'] / profit:.0%} of that" if profit > 0 else ""
        sentences.append(f"A rule that knows the edge makes {profit:+,.2f} after costs{share}.")
    return sentences
