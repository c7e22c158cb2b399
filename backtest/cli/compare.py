"""The work of the `compare` command."""

import glob
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from backtest.api.run_folder import COMPARISON_PAGE, new_run_folder
from backtest.cli.summary import table_lines
from backtest.comparison.compare import compare
from backtest.comparison.runs import AS_PRINTED, RankingRow
from backtest.reports.labels import fill_in, label_of, text_of
from backtest.reports.setting_text import setting_text

_SHOWN = ("total_return", "trades", "profit_factor", "sharpe", "max_drawdown")


def compare_runs(runs: Sequence[str], out: Path | None, changes: Sequence[str], data: Path | None) -> Path:
    """Print the table and write the page, whose path is returned."""
    out = out or new_run_folder("compare").with_suffix(".html")
    COMPARISON_PAGE.check(out)
    # One --set may be followed by several changes, which arrive among the runs.
    further = [run for run in runs if changes and _is_change(run)]
    runs, changes = [run for run in runs if run not in further], [*changes, *further]
    comparison = compare(*runs, changes=changes, data=data, tell=lambda line: print(line, file=sys.stderr))
    rows = comparison.rows
    lines = table_lines([_cells(row, comparison.leading_settings) for row in rows])
    lines += [f"  * {AS_PRINTED}"] if any(row.printed for row in rows) else []
    lines += ["", *comparison.findings]
    lines += [f"{row.name} is not comparable: {row.mismatch}." for row in rows if row.mismatch]
    lines += [f"Left out: {source}" for source in comparison.skipped]
    print("\n".join(lines))
    comparison.save(out)
    print(f"Comparison: {out}")
    return out


def _is_change(word: str) -> bool:
    return "=" in word and not glob.glob(word) and not glob.glob(glob.escape(word))  # noqa: PTH207


def _cells(row: RankingRow, headings: Mapping[str, str]) -> dict[str, str]:
    own = {key: setting_text(value, digits=6) for key, value in row.settings.items()}
    settings = {heading: own.get(key, "") for key, heading in headings.items()}
    figures = {
        label_of(name): text_of(row.metrics[name], name) + "*" * (name in row.printed) for name in _SHOWN
    }
    p_value = "" if row.p_value is None else fill_in("{:.3f}", row.p_value)
    return {"Run": row.name, **settings, **figures, "p": p_value, "Verdict": row.verdict}
