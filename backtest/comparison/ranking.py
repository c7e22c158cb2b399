"""Put runs in order, and test whether the best really beats the rest."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.api.run_folder import COMPARISON_PAGE
from backtest.comparison.differences import differing_keys, headings, numbered, telling_names
from backtest.comparison.page import render_comparison
from backtest.comparison.runs import ComparedRun, RankingRow, TestedOn
from backtest.data.synth import SYMBOL
from backtest.reports.setting_text import setting_text
from backtest.reports.wording import SIMULATED, some_symbols, strategy_name
from backtest.research.bootstrap import leads_of_first
from backtest.research.verdict import CONFIDENCE, FEWEST_DAYS

_METRICS = (
    *("total_return", "net_profit", "trades", "profit_factor", "win_rate"),
    *("sharpe", "sortino", "max_drawdown", "direction_accuracy"),
)
_OTHER_COLUMNS = ("run", "runs", "return", "comparable", "p", "p_value", "verdict", "as_printed", "source")
_LEADING_SETTINGS = 4


class Comparison:
    """Runs are grouped by their bars, the commonest first, and ranked by the Sharpe ratios that can win."""

    def __init__(self, runs: Sequence[ComparedRun], skipped: Mapping[str, str]) -> None:
        self.skipped = dict(skipped)  # what could not be read or run, and why
        self.rows: list[RankingRow] = []
        self.findings: list[str] = []
        samples = [bars for bars, _ in Counter(run.tested_on for run in runs).most_common()]
        named = _named([_ranking_row(group, samples[0]) for group in _by_seed(runs)])
        for tested_on in samples:
            rows = [row for row in named if row.members[0].tested_on == tested_on]
            rows, finding = _tested(sorted(rows, key=_rank))
            self.rows += rows
            if len(rows) > 1 or tested_on == samples[0]:
                self.findings.append(f"On {_describe(tested_on)}: {finding}" if len(samples) > 1 else finding)
        if any(SYMBOL in tested_on.symbols for tested_on in samples):
            hint = "A run file uses it when its bars are not found: see --data."
            self.findings.insert(0, f"{SIMULATED} {hint}")
        self.metric_names = [name for name in _METRICS if any(name in row.metrics for row in self.rows)]
        keys = differing_keys([row.settings for row in self.rows])
        self.settings = headings(keys, _METRICS + _OTHER_COLUMNS)  # those that differ, with their headings

    @property
    def leading_settings(self) -> dict[str, str]:
        """The few that there is room for beside the metrics: those that most of the comparable rows have."""
        comparable = [row.settings for row in self.rows if not row.mismatch]
        rows = comparable if comparable[1:] else [row.settings for row in self.rows]
        given = Counter(
            key for row in rows for key in row if row[key] is not None or key.startswith("params.")
        )
        common = [key for key in differing_keys(rows) if 2 * given[key] > len(rows)]
        keys = [key for key in common if key != "strategy"][:_LEADING_SETTINGS]
        return {key: self.settings[key] for key in keys}

    @property
    def table(self) -> pd.DataFrame:
        """One row for each run, or for each group of seeds with its means. The settings that differ come first."""
        table = pd.DataFrame(
            map(self._cells, self.rows), pd.Index([row.name for row in self.rows], name="run")
        )
        numbers = [*self.metric_names, "p_value"]
        return table.assign(**table[numbers].apply(pd.to_numeric))

    def _cells(self, row: RankingRow) -> dict[str, Any]:
        own = {key: _plain(value) for key, value in row.settings.items()}
        return {
            **{heading: own.get(key) for key, heading in self.settings.items()},
            **{name: row.metrics.get(name) for name in self.metric_names},
            "runs": len(row.members),
            "comparable": not row.mismatch,
            "p_value": row.p_value,
            "verdict": row.verdict,
            **({"as_printed": ", ".join(row.printed)} if any(one.printed for one in self.rows) else {}),
            "source": ", ".join(str(member.source) for member in row.members if member.source),
        }

    def save(self, file: str | Path) -> Path:
        """Write the page."""
        return COMPARISON_PAGE.write(Path(file), render_comparison(self, Path(file).parent))

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(), *self.findings])

    def _repr_html_(self) -> str:
        return self.table.to_html()


def _plain(value: object) -> object:
    return value if isinstance(value, int | float) else setting_text(value)


def _by_seed(runs: Sequence[ComparedRun]) -> list[list[ComparedRun]]:
    """Runs that share even their seed stay apart, since only their code can differ."""
    groups, seen = defaultdict(list), Counter[Any]()
    for run in runs:
        others = sorted((key, setting_text(value)) for key, value in run.settings.items() if key != "seed")
        kind = run.tested_on, tuple(others)
        seen[kind, run.settings.get("seed")] += 1
        groups[kind, seen[kind, run.settings.get("seed")]].append(run)
    return [
        sorted(group, key=lambda run: str(run.settings.get("seed")).zfill(20)) for group in groups.values()
    ]


def _ranking_row(members: list[ComparedRun], usual: TestedOn) -> RankingRow:
    """Every mean is over all the seeds. One whose equity never moved has ratios of 0, as in the test of the best."""
    first, metrics = members[0], pd.DataFrame([member.metrics for member in members]).astype(float)
    if (flat := metrics["sharpe"].isna()).any() and not flat.all():
        metrics.loc[flat, ["sharpe", "sortino"]] = 0
    means = {str(key): None if np.isnan(mean) else mean for key, mean in metrics.mean(skipna=False).items()}
    name = first.name if all(one.name == first.name for one in members) else strategy_name(first.settings)
    return RankingRow(name, members, means, _mismatch(first.tested_on, usual))


def _named(rows: Sequence[RankingRow]) -> list[RankingRow]:
    # A group is not named after its first seed.
    settings = [
        {key: value for key, value in row.settings.items() if key != "seed" or not row.members[1:]}
        for row in rows
    ]
    names = telling_names([row.name for row in rows], settings)
    endings = [f", {len(row.members)} seeds" if row.members[1:] else "" for row in rows]
    names = numbered([name + ending for name, ending in zip(names, endings, strict=True)])
    return [replace(row, name=name) for row, name in zip(rows, names, strict=True)]


def _rank(row: RankingRow) -> tuple[bool, bool, float]:
    sharpe = row.metrics["sharpe"]
    return sharpe is None, bool(row.why_it_cannot_win), -(sharpe or 0)


def _describe(tested_on: TestedOn) -> str:
    return f"{some_symbols(tested_on.symbols)}, {tested_on.first_day} to {tested_on.last_day}"


def _mismatch(tested_on: TestedOn, usual: TestedOn) -> str:
    if _describe(tested_on) != _describe(usual):
        return f"tested on {_describe(tested_on)}"
    return "" if tested_on == usual else "tested on other bars of the same period"


def _tested(rows: list[RankingRow]) -> tuple[list[RankingRow], str]:
    """The rows with their p-values, and the outcome in words. A run whose equity never moved takes no part."""
    best, *others = [row for row in rows if row.metrics["sharpe"] is not None] or rows[:1]
    if not others:
        return rows, "There are no two comparable runs with trades, so none is tested against another."
    if best.why_it_cannot_win:
        return rows, f"No run can be called the best: {_barred([best, *others])}."
    if best.members[0].is_metatrader:
        lead = f"{best.name} prints the highest Sharpe ratio of those that can win ({best.metrics['sharpe']:.2f})."
        return rows, f"{lead} A MetaTrader report has no equity curve, so its lead cannot be tested."
    twins = [row.name for row in others if _curves(row) == _curves(best)]
    same = f"{best.name} has the same results, day for day, as {_some(twins, len(others))}." if twins else ""
    if not (others := [row for row in others if row.name not in twins]):
        return rows, same
    rivals = [best, *others]
    returns = pd.concat([one.daily["return"] for row in rivals for one in row.members], axis=1, sort=True)
    if len(returns) < FEWEST_DAYS:
        return rows, f"There are too few days ({len(returns)}) to tell whether the best beats the rest."
    groups = np.split(np.arange(returns.shape[1]), np.cumsum([len(row.members) for row in rivals[:-1]]))
    p_values = leads_of_first(returns.fillna(0).to_numpy(), groups)
    tested = {row: replace(row, p_value=float(p)) for row, p in zip(others, p_values, strict=True)}
    return [tested.get(row, row) for row in rows], f"{_finding(best, [*tested.values()])} {same}".strip()


def _curves(row: RankingRow) -> list[list[float]]:
    return [member.gain.tolist() for member in row.members]


def _some(names: Sequence[str], of: int) -> str:
    if len(names) <= 2:
        return " and ".join(names)
    return f"each of the other {of}" if len(names) == of else f"{len(names)} of the other {of}"


def _finding(best: RankingRow, others: Sequence[RankingRow]) -> str:
    higher = [row for row in others if row.metrics["sharpe"] > best.metrics["sharpe"]]
    close = [row.name for row in others if row not in higher and (row.p_value or 0) > 1 - CONFIDENCE]
    finding = f"{best.name} has the highest Sharpe ratio ({best.metrics['sharpe']:.2f})"
    finding += " of the runs that can win" if higher else ""
    if close:
        finding += f", but its lead over {_some(close, len(others))} could be luck"
    elif not higher:
        finding += ", and beats the rest by more than luck explains"
    finding += "." if best.metrics["net_profit"] > 0 else ". Even so, it made no profit."
    return f"{finding} Higher ratios do not count: {_barred(higher)}." if higher else finding


def _barred(rows: Sequence[RankingRow]) -> str:
    reasons = [f"{row.name} {row.why_it_cannot_win}" for row in rows[:2]]
    return "; ".join(reasons + [f"the table has {len(rows) - 2} more"] * (len(rows) > 2))
