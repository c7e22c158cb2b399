"""The rule that turns the evidence into one of seven verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from backtest.metrics.record import Verdict

FEWEST_TRADES, FEWEST_DAYS, CONFIDENCE = 30, 10, 0.95
_TITLES = {
    "no_trades": "No trades",
    "loss": "No profit",
    "too_few": "Too few trades or days to tell",
    "luck": "Could be luck",
    "fragile": "Depends on optimistic fills",
    "withheld": "Verdict withheld",
    "edge": "Unlikely to be luck",
}
_FAILURES = {
    "profit_factor": "its profit factor could well be 1 or less",
    "deflated_sharpe": "its Sharpe ratio is within the reach of chance",
    "bar_risk": "it is small for the risk that was run from bar to bar",
    "random_entries": "random entries do as well too often",
}


def judge(metrics: Mapping[str, Any], evidence: Mapping[str, Any], causes: Sequence[str]) -> Verdict:
    """Only `edge` is favourable. `checks` says which of the tests were passed, if there was enough to test."""
    enough = metrics["positions"] >= FEWEST_TRADES and evidence["days"] >= FEWEST_DAYS
    checks = _checks(evidence) if enough else {}
    if not metrics["trades"]:
        grade, reason = "no_trades", "No trade was made, so there is nothing to judge."
    elif metrics["net_profit"] <= 0:
        grade, reason = "loss", _why_no_profit(metrics, evidence)
    elif not enough:
        grade, reason = "too_few", "It made a profit."
    elif failed := [name for name in _FAILURES if not checks[name]]:
        told = [_FAILURES[name] for name in failed if name != "bar_risk" or checks["deflated_sharpe"]]
        grade, reason = "luck", f"It made a profit, but {', and '.join(told)}."
    elif not checks["worst_fills"]:
        grade = "fragile"
        reason = "The profit is gone if the stop-loss comes first whenever a bar reaches both it and the take-profit."
    elif causes:
        grade, reason = "withheld", "The profit passes the tests of luck, but it may not come from skill."
    else:
        grade, reason = "edge", "The profit passes every test of luck. That is no promise that it will last."
    if metrics["trades"] and not enough:
        reason += " " + _shortage(metrics["positions"], evidence["days"])
    reason = " ".join([reason, *causes])
    if grade == "luck":
        least = evidence["detectable_sharpe"]
        reason += f" The smallest true Sharpe ratio that this test could detect is about {least:.1f}."
    return Verdict(
        grade=grade,
        title=_TITLES[grade],
        reason=reason,
        favourable=grade == "edge",
        checks=checks,
        causes=list(causes),
    )


def _checks(evidence: Mapping[str, Any]) -> dict[str, bool]:
    least_factor = evidence["intervals"]["profit_factor"][0]
    return {
        "profit_factor": least_factor is None or least_factor > 1,
        "deflated_sharpe": (evidence["deflated_sharpe"] or 0) >= CONFIDENCE,
        "bar_risk": (evidence["hidden_risk"]["bar_confidence"] or 0) >= CONFIDENCE,
        "random_entries": evidence["random_entries"]["beaten"] >= CONFIDENCE,
        "worst_fills": evidence["fills"]["worst"] > 0,
    }


def _why_no_profit(metrics: Mapping[str, Any], evidence: Mapping[str, Any]) -> str:
    outcome = "It lost money" if metrics["net_profit"] else "It only broke even"
    costs = evidence["costs"]
    before, largest = metrics["net_profit"] + sum(costs.values()), max(costs, key=costs.__getitem__)
    if before > 0 and largest != "spread":
        rest = before - metrics["net_profit"] - costs[largest]
        others = f", and other costs {rest:,.2f}" * (rest >= 0.005)
        return (
            f"{outcome}. Before costs it made {before:+,.2f}; {largest} took {costs[largest]:,.2f}{others}."
        )
    if not evidence["spread"]["paid"]:
        return f"{outcome}, though it paid no spread."
    if evidence["spread"]["curve"][0]["profit"] > 0:
        return f"{outcome}. The same orders would have made a profit with no spread."
    return f"{outcome}, and the same orders make no profit even with no spread."


def _shortage(trades: int, days: int) -> str:
    if trades < FEWEST_TRADES:
        return f"There are too few trades ({trades}) to tell skill from luck: that takes at least {FEWEST_TRADES}."
    return f"There are too few days ({days}) to tell skill from luck: that takes at least {FEWEST_DAYS}."
