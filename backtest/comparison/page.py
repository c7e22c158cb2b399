"""Several runs on one page."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

from backtest.comparison.runs import AS_PRINTED, ComparedRun, RankingRow
from backtest.reports.html import render
from backtest.reports.metatrader_labels import labelled
from backtest.reports.setting_text import setting_text

if TYPE_CHECKING:
    from backtest.comparison.ranking import Comparison

_FEWEST_SHARED_DAYS = 10


def render_comparison(comparison: "Comparison", folder: Path) -> str:
    """For a page that is to lie in `folder`."""
    rows = comparison.rows
    members = [member for row in rows for member in row.members]
    notes = [dict.fromkeys(note for member in row.members for note in member.notes) for row in rows]
    shared = [note for note in notes[0] if all(note in own for own in notes)]
    return render(
        "comparison",
        comparison=comparison,
        members=members,
        links={member: _link(member, folder) for member in members},
        metatrader={member: labelled(member.metatrader) for member in members},
        shared_notes=shared,
        own_notes=[[note for note in own if note not in shared] for own in notes],
        as_printed=AS_PRINTED,
        setting_text=setting_text,
        data={
            "table": json.loads(comparison.table.reset_index().to_json(orient="split", double_precision=15)),
            "charts": [_chart(rows, numbers) for numbers in _by_period(rows)],
            "correlations": json.loads(correlations(rows).to_json(orient="values", double_precision=2)),
        },
    )


def _link(run: ComparedRun, folder: Path) -> str | None:
    """Relative, so that it still works once the page and the runs are moved, sent or served together."""
    if run.source is None:
        return None
    page = (run.source if run.is_metatrader else run.source / "report.html").resolve()
    try:
        return quote(os.fsencode(Path(os.path.relpath(page, folder.resolve())).as_posix()))
    except ValueError:  # on another of Windows's drives
        return page.as_uri()


def _by_period(rows: Sequence[RankingRow]) -> list[list[int]]:
    """Rows share a chart if they share most of their days. A far longer run would squash the others."""
    charts: list[tuple[pd.Index, list[int]]] = []
    for number, row in enumerate(rows):
        own = row.members[0].daily.index
        for days, numbers in charts:
            if 2 * len(days.intersection(own)) >= len(days.union(own)):
                numbers.append(number)
                break
        else:
            charts.append((own, [number]))
    return [numbers for _, numbers in charts]


def _chart(rows: Sequence[RankingRow], numbers: Sequence[int]) -> dict[str, Any]:
    """Days count from 1970. Each curve starts at zero on the day before its first, and is null outside its own."""
    curves = [(number, member) for number in numbers for member in rows[number].members]
    starts = [pd.Series(0.0, run.daily.index[:1] - pd.Timedelta(days=1)) for _, run in curves]
    gains = [pd.concat([start, run.gain]) for start, (_, run) in zip(starts, curves, strict=True)]
    table = pd.concat(gains, axis=1, sort=True, ignore_index=True).ffill(limit_area="inside")
    values = json.loads(table.reset_index(drop=True).T.to_json(orient="values", double_precision=6))
    return {
        "days": table.index.to_numpy("datetime64[D]").astype(int).tolist(),
        "curves": [
            {
                "row": number,
                "name": rows[number].name
                + (f": seed {run.settings['seed']}" if rows[number].members[1:] else ""),
                "dashed": bool(rows[number].mismatch),
                "gains": own,
                "isBalance": run.is_metatrader,
                "printedDrawdown": run.metrics["max_drawdown"]
                if "max_drawdown" in rows[number].printed
                else None,
            }
            for (number, run), own in zip(curves, values, strict=True)
        ],
    }


def correlations(rows: Sequence[RankingRow]) -> pd.DataFrame:
    """Of daily returns, on the days that two rows share. Seeds are averaged."""
    returns = {
        row.name: pd.concat([member.daily["return"] for member in row.members], axis=1).mean(axis=1)
        for row in rows
    }
    return pd.DataFrame(returns).corr(min_periods=_FEWEST_SHARED_DAYS)
