"""What, other than skill, explains a profit. Any one cause withholds the favourable verdict."""

import math
from collections.abc import Mapping
from typing import Any

from backtest.broker.ledger import Ledger
from backtest.engine.stage import Stage
from backtest.research.foresight import suspected_leak
from backtest.research.rollover import rollover_cause
from backtest.research.ruin import RUINOUS_DRAWDOWN

_SURE = 0.995  # the confidence asked of a strategy whose size grows with its losses
_LOPSIDED = 0.7  # a win rate
_WORST_LOSSES = 4  # with no edge, the chance of earning n times the worst loss met on the way is e to the -n
_REPLAY_TOLERANCE = 0.1  # of the profit


def find_causes(
    ledger: Ledger, stage: Stage, metrics: Mapping[str, Any], evidence: Mapping[str, Any], trust_data: bool
) -> list[str]:
    """Each is a sentence."""
    if metrics["net_profit"] <= 0:
        return []
    causes = [
        None if trust_data else suspected_leak(ledger, stage),
        rollover_cause(ledger, stage),
        _no_skill(metrics),
        _losses_not_taken(metrics, evidence),
        _kind_fills(metrics, evidence),
        _near_ruin(metrics),
        _not_reproduced(metrics, evidence),
    ]
    return [cause[0].upper() + cause[1:].removesuffix(".") + "." for cause in causes if cause]


def _no_skill(metrics: Mapping[str, Any]) -> str | None:
    if (low := metrics.get("rank_ic_low")) is None or low > 0:
        return None
    return "judged on every bar, its forecasts show no skill: their rank IC could well be zero"


def _losses_not_taken(metrics: Mapping[str, Any], evidence: Mapping[str, Any]) -> str | None:
    """A real edge can be traded in these ways too, so enough evidence outweighs them."""
    risk = evidence["hidden_risk"]
    thin = metrics["net_profit"] < (_WORST_LOSSES + math.log(evidence["variants"])) * risk["worst_loss"]
    worst = f"Its worst loss, open or closed, was {risk['worst_loss']:,.2f}"
    if risk["size_grows_with_losses"] and (thin or (risk["bar_confidence"] or 0) < _SURE):
        return (
            "its size grows with losses, as in a grid or a martingale, which wins steadily with no edge until "
            f"one long losing run takes it all. {worst}"
        )
    small_wins = 2 * metrics["net_profit"] < metrics["positions"] * risk["worst_loss"]
    if metrics["win_rate"] >= _LOPSIDED and thin and small_wins:
        return (
            "it takes small profits and lets losses run, which wins most trades with no edge. "
            f"{worst}, and a few more like it would take all the profit"
        )
    return None


def _kind_fills(metrics: Mapping[str, Any], evidence: Mapping[str, Any]) -> str | None:
    """Against the replay on the run's own terms, so that only the difference in fills counts."""
    own, default = metrics["net_profit"] + evidence["replay_error"], evidence["default_fills"]
    if default >= own or not (default < own / 2 or default < evidence["hidden_risk"]["least_profit"] <= own):
        return None
    return (
        "its fills are better than ticks would give, as when a stop order is filled at its own price inside a jump: "
        f"with `fills: worst` and `slippage: null`, the same orders make {default:+,.2f}"
    )


def _near_ruin(metrics: Mapping[str, Any]) -> str | None:
    if metrics["max_drawdown"] < RUINOUS_DRAWDOWN:
        return None
    return f"the account was all but lost on the way: it fell by {metrics['max_drawdown']:.0%}"


def _not_reproduced(metrics: Mapping[str, Any], evidence: Mapping[str, Any]) -> str | None:
    if -evidence["replay_error"] <= _REPLAY_TOLERANCE * metrics["net_profit"]:
        return None
    replayed = metrics["net_profit"] + evidence["replay_error"]
    return f"its orders, replayed on the run's own terms, make {replayed:+,.2f} and do not reproduce it"
