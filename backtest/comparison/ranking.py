"""Put runs in order, and test whether the best really beats the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.api.run_folder import write_page
from backtest.data.synth import SYMBOL
from backtest.reports.record import ComparedRun, Row, TestedOn
from backtest.reports.wording import SIMULATED, some_symbols, strategy_name
from backtest.research.ranking import leads_of_first
from backtest.research.verdict import CONFIDENCE, FEWEST_DAYS, FEWEST_TRADES

_FIGURES = (
    *("total_return", "net_profit", "trades", "profit_factor", "win_rate"),
    *("sharpe", "sortino", "max_drawdown", "direction_accuracy"),
)


class Comparison:
    """The ground that most runs share comes first, and on each ground the highest Sharpe ratio that can win."""

    def __init__(self, entrants: Sequence[ComparedRun], skipped: Mapping[str, str]) -> None:
        self.skipped = dict(skipped)  # the run files that could not run, and why
        self.standings: list[Row] = []
        self.findings: list[str] = []
        entrants = _with_own_names(entrants)
        grounds = [ground for ground, _ in Counter(entrant.ground for entrant in entrants).most_common()]
        for ground in grounds:
            groups = _by_seed([entrant for entrant in entrants if entrant.ground == ground])
            rows = [_standing(group, _mismatch(ground, grounds[0])) for group in groups]
            rows, finding = _tested(sorted(rows, key=_rank))
            self.standings += rows
            if len(rows) > 1 or ground == grounds[0]:
                self.findings.append(f"On {_describe(ground)}: {finding}" if len(grounds) > 1 else finding)
        if any(SYMBOL in ground.symbols for ground in grounds):
            self.findings.insert(
                0, f"{SIMULATED} A run file uses it when its bars are not found: see --data."
            )
        self.standings = _with_own_names(self.standings)
        self.figure_names = [name for name in _FIGURES if any(name in row.metrics for row in self.standings)]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each run, or for each group of seeds with its means."""
        rows = {
            row.name: {name: row.metrics.get(name) for name in self.figure_names}
            | {"runs": len(row.members), "comparable": not row.mismatch, "p_value": row.p_value}
            for row in self.standings
        }
        table = pd.DataFrame.from_dict(rows, orient="index").apply(pd.to_numeric).rename_axis("run")
        return table.assign(verdict=[row.verdict for row in self.standings])

    def save(self, file: str | Path) -> Path:
        """Write the page."""
        from backtest.reports.comparison_page import render_comparison  # matplotlib is slow to import

        page = render_comparison(self.standings, self.figure_names, self.findings, self.skipped)
        return write_page(Path(file), page)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(), *self.findings])

    def _repr_html_(self) -> str:
        return self.table.to_html()


def _with_own_names(rows: Sequence[Any]) -> list[Any]:
    taken: set[str] = set()
    named = []
    for row in rows:
        names = (f"{row.name} ({number})" if number > 1 else row.name for number in range(1, len(rows) + 1))
        named.append(replace(row, name=next(name for name in names if name not in taken)))
        taken.add(named[-1].name)
    return named


def _by_seed(entrants: Sequence[ComparedRun]) -> list[list[ComparedRun]]:
    """Runs that share even their seed stay apart, since only their code can differ."""
    groups: list[list[ComparedRun]] = []
    for entrant in entrants:
        home = next((group for group in groups if all(_are_seeds(entrant, one) for one in group)), None)
        if home is None:
            groups.append([entrant])
        else:
            home.append(entrant)
    return groups


def _are_seeds(one: ComparedRun, other: ComparedRun) -> bool:
    keys = one.settings.keys() | other.settings.keys()
    return [key for key in keys if one.settings.get(key) != other.settings.get(key)] == ["seed"]


def _standing(members: list[ComparedRun], mismatch: str) -> Row:
    means = pd.DataFrame([member.metrics for member in members]).astype(float).mean()
    metrics = {name: None if np.isnan(mean) else float(mean) for name, mean in means.items()}
    name = (
        members[0].name
        if len(members) == 1
        else f"{strategy_name(members[0].settings)}, {len(members)} seeds"
    )
    return Row(name, members, metrics, mismatch, None)


def _rank(row: Row) -> tuple[bool, bool, float]:
    sharpe = row.metrics["sharpe"]
    return sharpe is None, bool(_why_it_cannot_win(row)), -(sharpe or 0)


def _why_it_cannot_win(row: Row) -> str:
    if any(member.ruined for member in row.members):
        return "ruined its account"
    positions = row.metrics["positions"]
    return f"has too few trades ({positions:g})" if positions < FEWEST_TRADES else ""


def _describe(ground: TestedOn) -> str:
    return f"{some_symbols(ground.symbols)}, {ground.first_day} to {ground.last_day}"


def _mismatch(ground: TestedOn, usual: TestedOn) -> str:
    if _describe(ground) != _describe(usual):
        return f"tested on {_describe(ground)}"
    return "" if ground == usual else "tested on other bars of the same period"


def _tested(rows: list[Row]) -> tuple[list[Row], str]:
    """The rows with their p-values, and the outcome in words. A run whose equity never moved takes no part."""
    rivals = [row for row in rows if row.metrics["sharpe"] is not None]
    if len(rivals) < 2:
        return rows, "There are no two comparable runs with trades, so none is tested against another."
    if _why_it_cannot_win(rivals[0]):
        return rows, f"No run can be called the best: {_barred(rivals)}."
    returns = pd.concat([one.daily["return"] for row in rivals for one in row.members], axis=1, sort=True)
    if len(returns) < FEWEST_DAYS:
        return rows, f"There are too few days ({len(returns)}) to tell whether the best beats the rest."
    groups = np.split(np.arange(returns.shape[1]), np.cumsum([len(row.members) for row in rivals[:-1]]))
    p_values = leads_of_first(returns.fillna(0).to_numpy(), groups)
    others = [replace(row, p_value=float(p)) for row, p in zip(rivals[1:], p_values, strict=True)]
    return [rivals[0], *others, *rows[len(rivals) :]], _finding(rivals[0], others)


def _finding(best: Row, others: Sequence[Row]) -> str:
    higher = [row for row in others if row.metrics["sharpe"] > best.metrics["sharpe"]]
    close = [row.name for row in others if row not in higher and (row.p_value or 0) > 1 - CONFIDENCE]
    finding = f"{best.name} has the highest Sharpe ratio ({best.metrics['sharpe']:.2f})"
    finding += " of the runs that can win" if higher else ""
    if close:
        rivals = ", ".join(close) if len(close) <= 4 else f"{len(close)} of the other {len(others)}"
        finding += f", but its lead over {rivals} could be luck"
    elif not higher:
        finding += ", and beats the rest by more than luck explains"
    finding += "." if best.metrics["net_profit"] > 0 else ". Even so, it made no profit."
    return f"{finding} A higher ratio does not count where {_barred(higher)}." if higher else finding


def _barred(rows: Sequence[Row]) -> str:
    reasons = [f"{row.name} {_why_it_cannot_win(row)}" for row in rows[:4]]
    return ", and ".join(reasons + [f"likewise {len(rows) - 4} more"] * (len(rows) > 4))
