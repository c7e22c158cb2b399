"""Which of a sweep's trials may win it."""

from collections.abc import Mapping
from typing import Any

from backtest.api.job import Job
from backtest.api.space import Range, combinations
from backtest.sweeps.trials import Outcome

_TERMS = ("fills", "costs", "instruments")
_FILLS = ("worst", "mt5", "best")  # from the least kind


def fixed_terms(job: Job, params: Mapping[str, Any]) -> dict[str, Any]:
    """The broker sets the terms, so a sweep cannot pick the most profitable: one value of each is fixed beforehand."""
    terms = {}
    for key, axis in (job.sweep.grid | job.sweep.search).items():
        if key.partition(".")[0] in _TERMS and key not in params:
            if isinstance(axis, Range):
                axis = (
                    [one[key] for one in combinations({key: axis})]
                    if job.sweep.grid
                    else [axis.low, axis.high]
                )
            terms[key] = _fixed_value(job, key, axis)
    return terms


def _fixed_value(job: Job, key: str, values: list[Any]) -> Any:
    """The run file's own, if it is listed. Otherwise the dearest, or the first if they have no such order."""
    own: Any = job.model_dump(include=set(_TERMS))
    for name in key.split("."):
        own = own.get(name) if isinstance(own, dict) else None
    if own in values:
        return own
    if key == "fills":
        return next((fills for fills in _FILLS if fills in values), values[0])
    if all(isinstance(value, int | float) for value in values):
        return min(values) if "swap" in key else max(values)
    return values[0]


def why_excluded(
    combination: Mapping[str, Any], outcome: Outcome, terms: Mapping[str, Any], fewest: int
) -> str | None:
    if outcome.metrics is None:
        return "failed"
    if any(combination[key] != value for key, value in terms.items()):
        return "other terms"
    if outcome.ruined:
        return "ruined"
    return "too few trades" if (outcome.metrics["positions"] or 0) < fewest else None
