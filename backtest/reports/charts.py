"""Charts as inline SVG."""

import io

import numpy as np
import pandas as pd
from matplotlib import dates, rc_context, ticker
from matplotlib.figure import Figure

from backtest.jit import Array

_BUCKETS = 1000
_INK, _GRID, _LINE, _LOSS = "#55606e", "#e6e9ee", "#1f5fbf", "#c2362b"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.family": "sans-serif",
    "font.size": 10,
    "axes.edgecolor": _GRID,
    "axes.labelcolor": _INK,
    "axes.grid": True,
    "grid.color": _GRID,
    "xtick.color": _INK,
    "ytick.color": _INK,
}


def extreme_rows(values: Array, buckets: int = _BUCKETS) -> Array:
    """A few thousand rows that keep the ends, and each bucket's low and high."""
    size = -(-len(values) // buckets)
    table = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(table)) * size
    return np.unique([0, len(values) - 1, *(starts + table.argmin(1)), *(starts + table.argmax(1))])


def equity_chart(equity: pd.DataFrame, deposit: float) -> str:
    times, closes = equity.index.tz_localize(None).to_numpy(), equity["equity"].to_numpy()
    peaks = np.maximum.accumulate(np.concatenate([[deposit], closes[:-1]]))
    drawdown = (equity["equity_low"].to_numpy() / peaks - 1).clip(-1, 0)
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(10.5, 4.6), layout="constrained")
        top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        rows = extreme_rows(closes)
        top.plot(times[rows], closes[rows], color=_LINE, linewidth=1.2)
        top.axhline(deposit, color=_INK, linewidth=0.8, linestyle="--")
        top.set_ylabel("Equity")
        top.ticklabel_format(axis="y", style="plain", useOffset=False)
        rows = extreme_rows(drawdown)
        bottom.fill_between(times[rows], drawdown[rows], color=_LOSS, alpha=0.35, linewidth=0)
        bottom.set_ylabel("Drawdown")
        bottom.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        bottom.xaxis.set_major_formatter(dates.ConciseDateFormatter(bottom.xaxis.get_major_locator()))
        bottom.margins(x=0)
        top.margins(x=0)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]
