"""Several runs on one page."""

import json
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from backtest.reports.charts import colour_of, overlay_chart
from backtest.reports.drawing import wide_and_narrow
from backtest.reports.html import render
from backtest.reports.metatrader_labels import labelled
from backtest.reports.record import Row

_FEWEST_SHARED_DAYS = 10


def render_comparison(
    standings: Sequence[Row], names: Sequence[str], findings: Sequence[str], skipped: Mapping[str, str]
) -> str:
    """`names` are the figures that get a column."""
    members = [member for standing in standings for member in standing.members]
    return render(
        "comparison",
        standings=standings,
        names=names,
        findings=findings,
        skipped=skipped,
        colours=[colour_of(number) for number in range(len(standings))],
        overlays=[
            (list(rows), wide_and_narrow(partial(overlay_chart, rows))) for rows in _by_period(standings)
        ],
        correlations=correlations(standings).to_numpy().tolist(),
        differences=differing_settings(standings),
        members=members,
        metatrader=[labelled(member.metatrader) for member in members],
    )


def _by_period(standings: Sequence[Row]) -> list[dict[int, Row]]:
    """Rows share a chart if they share most of their days. A far longer run would squash the others."""
    charts: list[tuple[pd.Index, dict[int, Row]]] = []
    for number, standing in enumerate(standings):
        own = standing.members[0].daily.index
        for days, rows in charts:
            if 2 * len(days.intersection(own)) >= len(days.union(own)):
                rows[number] = standing
                break
        else:
            charts.append((own, {number: standing}))
    return [rows for _, rows in charts]


def correlations(standings: Sequence[Row]) -> pd.DataFrame:
    """Of daily returns, on the days that two rows share. Seeds are averaged."""
    returns = {
        standing.name: pd.concat([member.daily["return"] for member in standing.members], axis=1).mean(axis=1)
        for standing in standings
    }
    return pd.DataFrame(returns).corr(min_periods=_FEWEST_SHARED_DAYS)


def differing_settings(standings: Sequence[Row]) -> dict[str, list[str]]:
    """A setting differs if the runs that have it disagree, so one strategy's own parameters are left out."""
    differences = {}
    for key in dict.fromkeys(key for standing in standings for key in standing.members[0].settings):
        rows = [
            dict.fromkeys(_text(own.settings[key]) for own in standing.members if key in own.settings)
            for standing in standings
        ]
        if len({text for row in rows for text in row}) > 1:
            differences[key] = [", ".join(row) for row in rows]
    return differences


def _text(value: object) -> str:
    if value is None:
        return "default"
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    return (
        value.removesuffix("T00:00:00Z") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )
