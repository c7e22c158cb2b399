"""Several runs on one page."""

import json
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from backtest.comparison.runs import RankingRow
from backtest.engine.drawdown import underwater
from backtest.reports.charts import over_time
from backtest.reports.drawing import INK, styled, wide_and_narrow
from backtest.reports.html import render
from backtest.reports.metatrader_labels import labelled

_FEWEST_SHARED_DAYS = 10
_PALETTE = ("#1f5fbf", "#e07b00", "#15803d", "#c2362b", "#7c3aed", "#0891b2", "#be185d", "#854d0e", "#4b5563")


@styled
def render_comparison(
    rows: Sequence[RankingRow], names: Sequence[str], findings: Sequence[str], skipped: Mapping[str, str]
) -> str:
    """`names` are the figures that get a column."""
    members = [member for row in rows for member in row.members]
    return render(
        "comparison",
        rows=rows,
        names=names,
        findings=findings,
        skipped=skipped,
        colours=[_PALETTE[number % len(_PALETTE)] for number in range(len(rows))],
        overlays=[(list(own), wide_and_narrow(partial(_overlay, own))) for own in _by_period(rows)],
        correlations=correlations(rows).to_numpy().tolist(),
        differences=differing_settings(rows),
        members=members,
        metatrader=[labelled(member.metatrader) for member in members],
    )


def _overlay(rows: Mapping[int, RankingRow], size: tuple[float, float]) -> Axes:
    """`rows` are by their number in the table. A row's lines have ids that start with `run-` and it."""
    top, bottom = over_time(size)
    for number, row in rows.items():
        colour, dashes = _PALETTE[number % len(_PALETTE)], "--" if row.mismatch else "-"
        for place, member in enumerate(row.members):
            gain = member.gain
            days = gain.index.insert(0, gain.index[0] - pd.Timedelta(days=1))
            falls = -underwater(1 + gain.to_numpy(), 1)
            for name, axes, values in (("gain", top, gain), ("fall", bottom, falls)):
                gid = f"run-{number}-{place}-{name}-{size[0]:.0f}"
                axes.plot(days, np.append(0, values), dashes, color=colour, linewidth=1.3, gid=gid)
    top.axhline(0, color=INK, linewidth=0.8)
    top.set_ylabel("Return on deposit")
    top.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return top


def _by_period(rows: Sequence[RankingRow]) -> list[dict[int, RankingRow]]:
    """Rows share a chart if they share most of their days. A far longer run would squash the others."""
    charts: list[tuple[pd.Index, dict[int, RankingRow]]] = []
    for number, row in enumerate(rows):
        own = row.members[0].daily.index
        for days, chart in charts:
            if 2 * len(days.intersection(own)) >= len(days.union(own)):
                chart[number] = row
                break
        else:
            charts.append((own, {number: row}))
    return [chart for _, chart in charts]


def correlations(rows: Sequence[RankingRow]) -> pd.DataFrame:
    """Of daily returns, on the days that two rows share. Seeds are averaged."""
    returns = {
        row.name: pd.concat([member.daily["return"] for member in row.members], axis=1).mean(axis=1)
        for row in rows
    }
    return pd.DataFrame(returns).corr(min_periods=_FEWEST_SHARED_DAYS)


def differing_settings(rows: Sequence[RankingRow]) -> dict[str, list[str]]:
    """A setting differs if the runs that have it disagree, so one strategy's own parameters are left out."""
    differences = {}
    for key in dict.fromkeys(key for row in rows for key in row.members[0].settings):
        values = [[run.settings[key] for run in row.members if key in run.settings] for row in rows]
        texts = [dict.fromkeys(map(_text, own)) for own in values]
        if len(set().union(*texts)) > 1:
            differences[key] = [", ".join(own) for own in texts]
    return differences


def _text(value: object) -> str:
    if value is None:
        return "default"
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, str):
        return value.removesuffix("T00:00:00Z")
    return json.dumps(value, ensure_ascii=False)
