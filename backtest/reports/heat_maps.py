"""A sweep's trials, for each pair of settings."""

from itertools import combinations

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from backtest.jit import Array
from backtest.metrics.record import SweepSummary
from backtest.reports.drawing import SMALL, styled, svg
from backtest.reports.labels import label_of

_MOST_MAPS, _MOST_CELLS, _MOST_LABELS = 6, 25, 7
_NEUTRAL = {"profit_factor": 1.0, "win_rate": 0.5, "direction_accuracy": 0.5}


@styled
def heat_maps(trials: pd.DataFrame, sweep: SweepSummary) -> list[tuple[str, Markup]]:
    """One for each pair of settings that varied. Ruined trials and those with too few trades leave no mark."""
    varied = [name for name in sweep["axes"] if trials[name].map(repr).nunique() > 1]
    pairs = list(combinations(varied, 2 if varied[1:] else 1))[:_MOST_MAPS]
    return [(" and ".join(names), svg(_heat_map(trials, sweep, names))) for names in pairs]


def _heat_map(trials: pd.DataFrame, sweep: SweepSummary, names: tuple[str, ...]) -> Axes:
    objective, winner, is_pair = sweep["objective"], sweep["winner_row"], len(names) == 2
    columns, across = _cells(trials[names[0]])
    rows, upwards = _cells(trials[names[1]]) if is_pair else (np.zeros(len(trials), int), [""])
    counted = trials["excluded"].isna() | (trials["excluded"] == "other terms")
    means = pd.to_numeric(trials[objective]).where(counted).groupby([rows, columns]).mean().unstack()
    means = means.reindex(index=range(len(upwards)), columns=range(len(across)))
    axes = Figure(figsize=(SMALL[0], 3.4 if is_pair else 1.8)).add_subplot()
    norm = CenteredNorm(_NEUTRAL.get(objective, 0))
    picture = axes.imshow(means, "RdBu", norm, aspect="auto", origin="lower", interpolation="nearest")
    axes.plot(columns[winner], rows[winner], "*", color="gold", markeredgecolor="black", markersize=13)
    for axis, labels in ((axes.xaxis, across), (axes.yaxis, upwards)):
        ticks = range(0, len(labels), -(-len(labels) // _MOST_LABELS))
        axis.set_ticks(ticks, [labels[tick] for tick in ticks])
    axes.set(xlabel=names[0], ylabel=names[1] if is_pair else "")
    axes.grid(False)
    axes.figure.colorbar(picture, label=label_of(objective))
    return axes


def _cells(axis: pd.Series) -> tuple[Array, list[str]]:
    """Each trial's cell along an axis, and the first value in each cell."""
    numeric = pd.api.types.is_numeric_dtype(axis) and not axis.hasnans
    codes, values = pd.factorize(axis if numeric else axis.map(str), sort=numeric)
    size = -(-len(values) // _MOST_CELLS) if numeric else 1
    labels = [f"{value:.4g}" if isinstance(value, float) else str(value)[:14] for value in values[::size]]
    return codes // size, labels
