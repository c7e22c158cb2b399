"""The terms that a run traded on, and where each came from, in words."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from backtest.metrics.record import Description

_PRINTED = 6  # groups of symbols
_NAMED = 5  # symbols in a group
_CALENDARS = {"fx": "24 hours on weekdays", "crypto": "every day", "stocks": "sessions on weekdays"}


class Group(NamedTuple):
    """Symbols that have the same terms."""

    symbols: list[str]
    taken_for: str
    by_source: dict[str, str]


def term_groups(description: Description) -> list[Group]:
    groups: dict[str, Group] = {}
    for symbol, terms in description["terms"].items():
        phrases: dict[str, list[str]] = {}
        for key, phrase in _phrases(terms["values"], terms["sources"]):
            phrases.setdefault(terms["sources"].get(key, "default"), []).append(phrase)
        group = Group([], terms["taken_for"], {source: ", ".join(own) for source, own in phrases.items()})
        groups.setdefault(repr(group), group).symbols.append(symbol)
    return list(groups.values())


def term_lines(description: Description) -> list[str]:
    groups, lines = term_groups(description), []
    for symbols, taken_for, by_source in groups[:_PRINTED]:
        lines.append(f"Terms of {some_of(symbols)} ({taken_for}):")
        lines += [f"  {source}: {phrases}" for source, phrases in by_source.items()]
    return lines + ["The report lists the other symbols' terms."] * (len(groups) > _PRINTED)


def size_unit(description: Description) -> str:
    values = [terms["values"] for terms in description["terms"].values()]
    return "Shares" if all(own["calendar"] == "stocks" and own["contract"] == 1 for own in values) else "Lots"


def assumed_terms(description: Description) -> str:
    """The symbols whose contract or costs the user did not give."""
    groups = [group for group in term_groups(description) if "built-in" in group.by_source]
    inferred: dict[str, list[str]] = {}
    for symbols, taken_for, _ in groups:
        if ", since" in taken_for:
            inferred.setdefault(taken_for.partition(",")[0], []).extend(symbols)
    told = [f"Taken for {kind}: {some_of(symbols)}." for kind, symbols in inferred.items()]
    symbols = [symbol for group in groups for symbol in group.symbols]
    named = some_of(symbols) if len(symbols) <= _NAMED else f"{len(symbols):,} symbols"
    return (
        " ".join([f"Built-in terms for {named}, which may differ from your broker's.", *told])
        if groups
        else ""
    )


def some_of(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


def _phrases(values: Mapping[str, Any], sources: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each with the key whose source it has."""
    shown = {
        key: np.format_float_positional(value, trim="-") if isinstance(value, float) else value
        for key, value in values.items()
    }
    forms = {
        "currency": "prices in {currency}",
        "contract": "a lot of {contract}",
        "point": "point {point}",
        "tick_size": "tick {tick_size}",
        "calendar": _CALENDARS[values["calendar"]],
        "spread": "spread {spread} points",
        "spread_percent": "spread {spread_percent}%",
        "slippage": "slippage {slippage} points",
        "commission": "commission {commission} a lot",
        "commission_percent": "commission {commission_percent}%",
        "swap_long": "long swap {swap_long} points",
        "swap_short": "short swap {swap_short} points",
        "swap_long_percent": "long swap {swap_long_percent}% a year",
        "swap_short_percent": "short swap {swap_short_percent}% a year",
        "interest_percent": "interest on loans {interest_percent}% a year",
        "margin_rate": f"margin at least {100 * values['margin_rate']:g}%",
        "stops_level": "stops level {stops_level} points",
    }
    if sources.get("quoted_spread"):
        yield "quoted_spread", "each bar's spread where it has one"
    yield from ((key, form.format_map(shown)) for key, form in forms.items() if values[key])
    if any(values[key] for key in forms if key.startswith(("swap", "interest"))):
        if values["calendar"] != "crypto":
            yield "triple_swap", f"triple swap on {values['triple_swap']}"
    else:
        yield "swap_long", "no swap"
    for key in ("spread", "commission"):
        if not values[key] and not values[f"{key}_percent"]:
            yield key, f"no {key}"
