"""The work of the `compare` command."""

import sys
from collections.abc import Sequence
from pathlib import Path

from backtest.api.run_folder import check_page, new_run_folder
from backtest.cli.summary import table_lines
from backtest.comparison.compare import compare
from backtest.comparison.runs import RankingRow
from backtest.reports.labels import fill_in, label_of, text_of

_PRINTED = ("total_return", "trades", "profit_factor", "sharpe", "max_drawdown")


def compare_runs(runs: Sequence[str], out: Path | None, changes: Sequence[str], data: Path | None) -> Path:
    """Print the league table and write the page, whose path is returned."""
    out = out or new_run_folder("compare").with_suffix(".html")
    check_page(out)
    comparison = compare(*runs, changes=changes, data=data, tell=lambda line: print(line, file=sys.stderr))
    comparison.save(out)
    rows = comparison.rows
    lines = [*table_lines([_cells(row) for row in rows]), "", *comparison.findings]
    lines += [f"{row.name} is not comparable: {row.mismatch}." for row in rows if row.mismatch]
    lines += [f"{file} could not run and is left out." for file in comparison.skipped]
    print("\n".join([*lines, f"Comparison: {out}"]))
    return out


def _cells(row: RankingRow) -> dict[str, str]:
    figures = {label_of(name): text_of(row.metrics[name], name) for name in _PRINTED}
    p_value = "" if row.p_value is None else fill_in("{:.3f}", row.p_value)
    return {"Run": row.name, **figures, "p": p_value, "Verdict": row.verdict}
