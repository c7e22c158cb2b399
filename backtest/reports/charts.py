"""The charts of a run's trading, and of several runs' together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backtest.metrics.trading import drawdowns
from backtest.reports.drawing import BLUE, GREEN, GREY, INK, RED, SMALL, NotebookFigure, extreme_rows, styled
from backtest.reports.record import Row
from backtest.reports.wording import heading

_PALETTE = ("#1f5fbf", "#e07b00", "#15803d", "#c2362b", "#7c3aed", "#0891b2", "#be185d", "#854d0e", "#4b5563")


def colour_of(number: int) -> str:
    return _PALETTE[number % len(_PALETTE)]


@styled
def equity_chart(equity: pd.DataFrame, description: Mapping[str, Any], size: tuple[float, float]) -> Figure:
    account = description["settings"]["account"]
    times, closes = equity.index.tz_localize(None).to_numpy(), equity["equity"].to_numpy()
    falls = -drawdowns(closes, account["deposit"], equity["equity_low"].to_numpy())[1].clip(max=1)
    # The last value before a weekend stands until the market opens.
    pauses = np.flatnonzero(np.diff(times) > (times[-1] - times[0]) / 1000)
    figure, top, bottom = _over_time(size)
    for name, colour, width in (("balance", GREY, 0.9), ("equity", BLUE, 1.2)):
        rows = np.union1d(extreme_rows(equity[name].to_numpy()), pauses)
        top.step(
            times[rows], equity[name].iloc[rows], colour, where="post", lw=width, label=name.capitalize()
        )
    top.axhline(account["deposit"], color=INK, linewidth=0.8, linestyle="--")
    for fold in description["folds"][1:]:
        top.axvline(pd.Timestamp(fold["test"]["first_bar"]), color=INK, linewidth=0.8, linestyle=":")
    top.set_ylabel(account["currency"])
    top.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, reverse=True)
    rows = np.union1d(extreme_rows(falls), pauses)
    bottom.fill_between(times[rows], falls[rows], step="post", color=RED, alpha=0.4, linewidth=0)
    bottom.set_ylim(min(1.05 * falls.min(), -1e-4), 0)
    return figure


@styled
def titled_equity_chart(equity: pd.DataFrame, description: Mapping[str, Any]) -> Figure:
    figure = equity_chart(equity, description, (10, 5))
    figure.suptitle(heading(description))
    return figure


@styled
def overlay_chart(standings: Mapping[int, Row], size: tuple[float, float]) -> Figure:
    """`standings` are by their row in the table. A row's lines have ids that start with `run-` and that number."""
    figure, top, bottom = _over_time(size)
    for number, standing in standings.items():
        dashes = "--" if standing.mismatch else "-"
        for place, member in enumerate(standing.members):
            gain = member.gain
            days = gain.index.insert(0, gain.index[0] - pd.Timedelta(days=1))
            falls = -drawdowns(1 + gain.to_numpy(), 1)[1].clip(max=1)
            for name, axes, values in (("gain", top, gain), ("fall", bottom, falls)):
                gid = f"run-{number}-{place}-{name}-{size[0]:.0f}"
                axes.plot(days, np.append(0, values), dashes, color=colour_of(number), linewidth=1.3, gid=gid)
    top.axhline(0, color=INK, linewidth=0.8)
    top.set_ylabel("Return on deposit")
    top.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return figure


def _over_time(size: tuple[float, float]) -> tuple[Figure, Axes, Axes]:
    figure = NotebookFigure(figsize=size)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    locator = dates.AutoDateLocator(minticks=3, maxticks=max(7, round(1.2 * size[0])))
    bottom.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    bottom.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    bottom.set_ylabel("Drawdown")
    top.margins(x=0)
    bottom.margins(x=0)
    return figure, top, bottom


@styled
def random_chart(profits: Sequence[float], own: float) -> Figure:
    figure = Figure(figsize=SMALL)
    axes = figure.add_subplot(xlabel="Net profit", ylabel="Random strategies")
    counts, edges = np.histogram(profits, 30)
    axes.stairs(counts, edges, fill=True, color=GREY)
    axes.axvline(own, color=BLUE, linewidth=2, label="This run")
    axes.locator_params(nbins=5)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return figure


@styled
def spread_chart(spread: Mapping[str, Any]) -> Figure:
    figure, curve = Figure(figsize=SMALL), pd.DataFrame(spread["curve"])
    axes = figure.add_subplot(xlabel="Average spread, in points", ylabel="Net profit")
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.plot(curve["points"], curve["profit"], ".-", color=GREY)
    own = curve[curve["multiple"] == int(spread["paid"])]
    axes.plot(own["points"], own["profit"], "o", color=BLUE, label="This run")
    if spread["break_even_points"] is not None:
        axes.plot(spread["break_even_points"], 0, "D", color=RED, label="Break-even")
    axes.locator_params(nbins=5)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


@styled
def excursion_chart(trades: pd.DataFrame, column: str) -> Figure:
    figure, won = Figure(figsize=SMALL), trades["profit"] > 0
    axes = figure.add_subplot(xlabel=column.upper(), ylabel="Net profit")
    axes.axhline(0, color=INK, linewidth=0.8)
    dots: dict[str, Any] = {"markersize": 3.5, "markeredgewidth": 0, "alpha": 0.55}
    for own, colour in ((trades[won], GREEN), (trades[~won], RED)):
        axes.plot(own[column], own["profit"], "o", color=colour, rasterized=len(trades) > 500, **dots)
    axes.locator_params(nbins=5)
    return figure
