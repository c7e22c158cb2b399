"""Heat maps of a sweep's objective."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from backtest.jit import Array
from backtest.reports.drawing import SMALL, styled, svg
from backtest.reports.figures import label_of

_MOST_MAPS, _MOST_CELLS, _MOST_LABELS = 6, 25, 7
_NEUTRAL = {"profit_factor": 1.0, "win_rate": 0.5, "direction_accuracy": 0.5}


def heat_maps(trials: pd.DataFrame, sweep: Mapping[str, Any]) -> Iterator[tuple[str, Markup]]:
    """One for each pair of settings that varied. Ruined trials and those with too few trades leave no mark."""
    varied = [name for name in sweep["axes"] if trials[name].map(repr).nunique() > 1]
    for names in (list(combinations(varied, 2)) or [(name,) for name in varied])[:_MOST_MAPS]:
        yield " and ".join(names), svg(_heat_map(trials, sweep, names))


@styled
def _heat_map(trials: pd.DataFrame, sweep: Mapping[str, Any], names: tuple[str, ...]) -> Figure:
    axes = [_cells(trials[name]) for name in names]
    (columns, column_labels), (rows, row_labels) = (
        axes if len(axes) == 2 else (axes[0], (np.zeros(len(trials), int), [""]))
    )
    scores = pd.to_numeric(trials[sweep["objective"]]).where(
        trials["excluded"].isna() | (trials["excluded"] == "other terms")
    )
    means = (
        scores.groupby([rows, columns])
        .mean()
        .unstack()
        .reindex(index=range(len(row_labels)), columns=range(len(column_labels)))
    )
    figure = Figure(figsize=(SMALL[0], 3.4 if len(names) == 2 else 1.8))
    plot = figure.subplots()
    picture = plot.imshow(
        means,
        "RdBu",
        CenteredNorm(_NEUTRAL.get(sweep["objective"], 0)),
        aspect="auto",
        origin="lower",
        interpolation="nearest",
    )
    plot.plot(
        columns[sweep["winner_row"]],
        rows[sweep["winner_row"]],
        "*",
        color="gold",
        markeredgecolor="black",
        markersize=13,
    )
    for axis, labels, name in zip(
        (plot.xaxis, plot.yaxis), (column_labels, row_labels), (*names, ""), strict=False
    ):
        ticks = range(0, len(labels), -(-len(labels) // _MOST_LABELS))
        axis.set_ticks(ticks, [labels[tick] for tick in ticks])
        axis.set_label_text(name)
    plot.grid(False)
    figure.colorbar(picture, label=label_of(sweep["objective"]))
    return figure


def _cells(axis: pd.Series) -> tuple[Array, list[str]]:
    """Each trial's cell along an axis, and the first value in each cell."""
    numeric = pd.api.types.is_numeric_dtype(axis) and not axis.hasnans
    codes, values = pd.factorize(axis if numeric else axis.map(str), sort=numeric)
    size = -(-len(values) // _MOST_CELLS) if numeric else 1
    return codes // size, [
        f"{value:.4g}" if isinstance(value, float) else str(value)[:14] for value in values[::size]
    ]
