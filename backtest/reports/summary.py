"""What the first screen says before any metric: what went wrong, and what was traded at which size and cost."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from backtest.engine.drawdown import underwater
from backtest.metrics.record import Description, RunRecord
from backtest.reports.labels import RULES, in_words
from backtest.reports.terms import assumed_terms, size_unit, some_of

_ALL_BUT_LOST = 0.9
_NAMED_PARAMETERS = 12


def alarms(description: Description, equity: pd.DataFrame, orders: pd.DataFrame) -> list[str]:
    """Each limit that was reached, and ruin, with the time."""
    by_rule: dict[str, list[Mapping[str, Any]]] = {}
    for breach in description["breaches"]:
        by_rule.setdefault(breach["rule"], []).append(breach)
    currency, told = description["settings"]["account"]["currency"], []
    for rule, (first, *later) in by_rule.items():
        again = f", and on {len(later):,} more day{'s' * (len(later) > 1)}" if later else ""
        limit = f"{RULES[rule].lower()} of {first['limit']:,.2f} {currency}"
        told.append(f"The {limit} was breached on {_moment(first['time'])}{again}.")
    if description["ruined"] and (ruin := _ruin(description, equity, orders, by_rule)):
        told.append(ruin)
    if time := description["target_reached"]:
        told.append(f"The profit target was reached on {_moment(time)}, which ended the trading.")
    return told


def _ruin(
    description: Description, equity: pd.DataFrame, orders: pd.DataFrame, breached: Mapping[str, Any]
) -> str | None:
    deposit, closes = description["settings"]["account"]["deposit"], equity["equity"].to_numpy()
    left = f"It ended with {closes[-1]:,.2f} of its {deposit:,.2f} deposit"
    falls = underwater(closes, deposit, equity["equity_low"].to_numpy())
    if closes[-1] <= 0:
        return f"The account lost all its money on {_moment(equity.index[np.argmax(closes <= 0)])}. {left}."
    if falls.max() >= _ALL_BUT_LOST:
        time = equity.index[np.argmax(falls >= _ALL_BUT_LOST)]
        return f"The account was ruined: by {_moment(time)} it had fallen {_ALL_BUT_LOST:.0%} from its peak. {left}."
    filled = orders["settled"][(orders["kind"] == "open") & (orders["status"] == "done")]
    refused = orders["time"][orders["status"] == "no_money"]
    if len(refused := refused[refused >= filled.max()] if len(filled) else refused):
        return f"The account ran out of margin on {_moment(refused.min())}, and opened nothing more. {left}."
    return None if breached else f"The account reached its loss limit. {left}."


def _moment(time: Any) -> str:
    return f"{pd.Timestamp(time):%Y-%m-%d %H:%M} UTC"


def facts(run: RunRecord, positions: pd.DataFrame) -> dict[str, str]:
    description, settings = run.description, run.description["settings"]
    chosen = [name for fold in description["folds"] if fold["sweep"] for name in fold["sweep"]["axes"]]
    told = {
        **{f"{at}. {one['name']}": _member(one) for at, one in enumerate(settings.get("strategies", ()), 1)},
        "Parameters": parameters(settings["params"], list(dict.fromkeys(chosen))),
        "Size": _size(positions, size_unit(description)),
        "Costs": ", ".join(_costs(run.evidence)) if len(positions) else "",
        **account_facts(settings),
        "Assumed": assumed_terms(description),
    }
    return {name: text for name, text in told.items() if text}


def _member(member: Mapping[str, Any]) -> str:
    traded = f"{some_of(member['data']['symbols'])} {member['data']['timeframe']}"
    return "; ".join(filter(None, [traded, parameters(member["params"])]))


def account_facts(settings: Mapping[str, Any]) -> dict[str, str]:
    account, rules = settings["account"], settings["rules"]
    limits = [f"{words.lower()} {in_words(rules[name])}" for name, words in RULES.items() if rules.get(name)]
    limits += [f"at least {rules['min_days']} trading days"] if rules.get("min_days") else []
    return {
        "Account": f"{account['deposit']:,.2f} {account['currency']}, leverage 1:{account['leverage']:g}",
        "Rules": ", ".join(limits),
    }


def parameters(params: Mapping[str, Any], chosen: Sequence[str] = ()) -> str:
    """Those `chosen` by each fold for itself have no one value."""
    fixed = [name for name, value in params.items() if value not in (None, {}, []) and name not in chosen]
    fixed.sort(key="preset".__ne__)  # it stands for a network's many sizes
    phrases = [f"{name} {in_words(params[name])[:60]}" for name in fixed]
    more = f" and {len(fixed) - _NAMED_PARAMETERS} more" * (len(fixed) > _NAMED_PARAMETERS)
    by_folds = f"{some_of(list(chosen))}: chosen in each fold" if chosen else ""
    return "; ".join(filter(None, [by_folds, ", ".join(phrases[:_NAMED_PARAMETERS]) + more]))


def _size(positions: pd.DataFrame, unit: str) -> str:
    if not len(positions):
        return ""
    least, most = (f"{lots:,.8f}".rstrip("0").rstrip(".") for lots in positions["lots"].agg(["min", "max"]))
    unit = unit.lower().removesuffix("s" if most == "1" else "")
    return f"{least if least == most else f'{least} to {most}'} {unit} a position"


def _costs(evidence: Mapping[str, Any]) -> Iterator[str]:
    for name, amount in evidence["costs"].items():
        if amount and name == "spread":
            points = next(row["points"] for row in evidence["spread"]["curve"] if row["multiple"] == 1)
            yield f"spread {amount:,.2f} ({points:,.1f} points on average)"
        elif amount:
            yield f"{name} {abs(amount):,.2f}{' earned' * bool(amount < 0)}"
        elif name in ("spread", "commission"):
            yield f"no {name}"
