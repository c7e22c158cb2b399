"""Put runs in order, and test whether the best really beats the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.api.run_folder import write_page
from backtest.comparison.runs import ComparedRun, RankingRow, TestedOn
from backtest.data.synth import SYMBOL
from backtest.reports.wording import SIMULATED, some_symbols, strategy_name
from backtest.research.bootstrap import leads_of_first
from backtest.research.verdict import CONFIDENCE, FEWEST_DAYS, FEWEST_TRADES

_METRICS = (
    *("total_return", "net_profit", "trades", "profit_factor", "win_rate"),
    *("sharpe", "sortino", "max_drawdown", "direction_accuracy"),
)


class Comparison:
    """Runs are grouped by their bars, the commonest first, and ranked by the Sharpe ratios that can win."""

    def __init__(self, runs: Sequence[ComparedRun], skipped: Mapping[str, str]) -> None:
        self.skipped = dict(skipped)  # the run files that could not run, and why
        self.rows: list[RankingRow] = []
        self.findings: list[str] = []
        runs = _with_own_names(runs)
        samples = [bars for bars, _ in Counter(run.tested_on for run in runs).most_common()]
        for tested_on in samples:
            groups = _by_seed([run for run in runs if run.tested_on == tested_on])
            rows = [_ranking_row(group, _mismatch(tested_on, samples[0])) for group in groups]
            rows, finding = _tested(sorted(rows, key=_rank))
            self.rows += rows
            if len(rows) > 1 or tested_on == samples[0]:
                self.findings.append(f"On {_describe(tested_on)}: {finding}" if len(samples) > 1 else finding)
        if any(SYMBOL in tested_on.symbols for tested_on in samples):
            hint = "A run file uses it when its bars are not found: see --data."
            self.findings.insert(0, f"{SIMULATED} {hint}")
        self.rows = _with_own_names(self.rows)
        self.metric_names = [name for name in _METRICS if any(name in row.metrics for row in self.rows)]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each run, or for each group of seeds with its means."""
        rows = {
            row.name: {name: row.metrics.get(name) for name in self.metric_names}
            | {"runs": len(row.members), "comparable": not row.mismatch, "p_value": row.p_value}
            for row in self.rows
        }
        table = pd.DataFrame.from_dict(rows, orient="index").apply(pd.to_numeric).rename_axis("run")
        return table.assign(verdict=[row.verdict for row in self.rows])

    def save(self, file: str | Path) -> Path:
        """Write the page."""
        from backtest.comparison.page import render_comparison  # matplotlib is slow to import

        page = render_comparison(self.rows, self.metric_names, self.findings, self.skipped)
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


def _by_seed(runs: Sequence[ComparedRun]) -> list[list[ComparedRun]]:
    """Runs that share even their seed stay apart, since only their code can differ."""
    groups: list[list[ComparedRun]] = []
    for run in runs:
        home = next((group for group in groups if all(_are_seeds(run, one) for one in group)), None)
        if home is None:
            groups.append([run])
        else:
            home.append(run)
    return groups


def _are_seeds(one: ComparedRun, other: ComparedRun) -> bool:
    keys = one.settings.keys() | other.settings.keys()
    return [key for key in keys if one.settings.get(key) != other.settings.get(key)] == ["seed"]


def _ranking_row(members: list[ComparedRun], mismatch: str) -> RankingRow:
    name = f"{strategy_name(members[0].settings)}, {len(members)} seeds" if members[1:] else members[0].name
    means = pd.DataFrame([member.metrics for member in members]).astype(float).mean()
    metrics = {key: None if np.isnan(mean) else float(mean) for key, mean in means.items()}
    return RankingRow(name, members, metrics, mismatch, None)


def _rank(row: RankingRow) -> tuple[bool, bool, float]:
    sharpe = row.metrics["sharpe"]
    return sharpe is None, bool(_why_it_cannot_win(row)), -(sharpe or 0)


def _why_it_cannot_win(row: RankingRow) -> str:
    if any(member.ruined for member in row.members):
        return "ruined its account"
    positions = row.metrics["positions"]
    return f"has too few trades ({positions:g})" if positions < FEWEST_TRADES else ""


def _describe(tested_on: TestedOn) -> str:
    return f"{some_symbols(tested_on.symbols)}, {tested_on.first_day} to {tested_on.last_day}"


def _mismatch(tested_on: TestedOn, usual: TestedOn) -> str:
    if _describe(tested_on) != _describe(usual):
        return f"tested on {_describe(tested_on)}"
    return "" if tested_on == usual else "tested on other bars of the same period"


def _tested(rows: list[RankingRow]) -> tuple[list[RankingRow], str]:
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


def _finding(best: RankingRow, others: Sequence[RankingRow]) -> str:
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


def _barred(rows: Sequence[RankingRow]) -> str:
    reasons = [f"{row.name} {_why_it_cannot_win(row)}" for row in rows[:4]]
    return ", and ".join(reasons + [f"likewise {len(rows) - 4} more"] * (len(rows) > 4))
