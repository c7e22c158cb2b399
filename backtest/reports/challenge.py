"""A prop-firm challenge, tried from many start dates: its page, and its finding in words."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from backtest.reports.html import render
from backtest.reports.labels import RULES
from backtest.reports.plot import Plot
from backtest.reports.summary import account_facts, parameters
from backtest.reports.wording import SIMULATED, some_symbols, strategy_name

OUTCOMES = {"passed": "Passed", **RULES, "time_limit": "Time limit", "unfinished": "Unfinished"}


class Attempts(Protocol):
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def counted(self) -> pd.DataFrame: ...
    @property
    def pass_rate(self) -> float: ...
    @property
    def interval(self) -> tuple[float, float]: ...
    @property
    def independent_starts(self) -> float: ...
    @property
    def days_to_pass(self) -> float | None: ...


def challenge_finding(own: Attempts, random: Attempts, suspicion: str | None = None) -> tuple[str, str, str]:
    """A grade, a title and the reason. Only a rate that is surely above that of random entries is favourable."""
    (low, high), passed = own.interval, int(own.counted["passed"].sum())
    title = f"Passed {passed:,} of {len(own.counted):,} attempts ({own.pass_rate:.0%})"
    uncounted = len(own.table) - len(own.counted)
    reason = f"Another {uncounted:,} began too late to finish, and do not count. " * (uncounted > 1)
    reason += (
        f"Attempts that overlap share their luck, so they are worth {own.independent_starts:.1f} independent ones, "
        f"and the true rate may be anywhere from {low:.0%} to {high:.0%}. "
        f"Random entries of the same risk pass {random.pass_rate:.0%}"
    )
    if (own.table["outcome"] == "unfinished").all():
        return (
            "luck",
            "No attempt ended",
            "None reached the target or a limit. Test a longer period, or a larger size.",
        )
    if not passed or high < random.pass_rate:
        return "loss", title, f"{reason}."
    if suspicion:
        return "luck", title, f"{reason}. Do not believe it yet. {suspicion}"
    # Newcombe's interval of a difference, since the rate of random entries is as uncertain as the strategy's.
    doubt = np.hypot(own.pass_rate - low, random.interval[1] - random.pass_rate)
    if own.pass_rate - random.pass_rate > doubt:
        return "edge", title, f"{reason}, and the lead over them is more than luck explains."
    return "luck", title, f"{reason}, so this could be luck."


def outcome_shares(own: Attempts, random: Attempts) -> pd.DataFrame:
    """How the attempts ended: a column for the strategy's, and one for those of random entries."""
    shares = [one.counted["outcome"].value_counts(normalize=True) for one in (own, random)]
    return pd.concat(shares, axis=1).reindex(list(OUTCOMES)).dropna(how="all").fillna(0)


def render_challenge(
    own: Attempts, random: Attempts, settings: Mapping[str, Any], suspicion: str | None = None
) -> str:
    """`settings` are a whole run file, with the symbols that were traded."""
    table, symbols = own.table, settings["data"]["symbols"]
    facts = {"Parameters": parameters(settings["params"]), **account_facts(settings)}
    return render(
        "challenge",
        heading=f"Challenge: {strategy_name(settings)} on {some_symbols(symbols)}",
        own=own,
        random=random,
        finding=challenge_finding(own, random, suspicion),
        cautions=[SIMULATED] * ("SYNTH" in symbols),
        facts={name: text for name, text in facts.items() if text},
        outcomes=OUTCOMES,
        shares=outcome_shares(own, random),
        attempts=table.assign(counted=table.index.isin(own.counted.index)).to_dict("records"),
        over_time=_passed_within(own, random) if own.pass_rate or random.pass_rate else None,
    )


def _passed_within(own: Attempts, random: Attempts) -> Plot:
    plot = Plot("Calendar days from the start", "Passed by then", percent="y")
    longest = max(one.table["days"].max() for one in (own, random))
    for one, colour, label in ((random, "grey", "Random entries"), (own, "blue", "This strategy")):
        days = np.sort(one.table["days"][one.table["passed"]])
        shares = np.arange(len(days) + 1).repeat(2) / len(one.counted)
        plot.add("line", np.r_[0, days.repeat(2), longest], shares, colour, label)
    return plot
