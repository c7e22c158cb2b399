"""The charts of a run: its trading, its model and its sweep."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backtest.engine.drawdown import underwater
from backtest.metrics.record import Description
from backtest.reports.drawing import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    NotebookFigure,
    extreme_rows,
    small_axes,
    styled,
    svg,
)
from backtest.reports.wording import heading


def equity_chart(equity: pd.DataFrame, description: Description, size: tuple[float, float]) -> Axes:
    account = description["settings"]["account"]
    times, closes = equity.index.tz_localize(None).to_numpy(), equity["equity"].to_numpy()
    falls = -underwater(closes, account["deposit"], equity["equity_low"].to_numpy())
    # The last value before a weekend stands until the market opens.
    pauses = np.flatnonzero(np.diff(times) > (times[-1] - times[0]) / 1000)
    top, bottom = over_time(size)
    for name, colour, width in (("balance", GREY, 0.9), ("equity", BLUE, 1.2)):
        rows = np.union1d(extreme_rows(equity[name].to_numpy()), pauses)
        values = equity[name].iloc[rows]
        top.step(times[rows], values, colour, where="post", lw=width, label=name.capitalize())
    top.axhline(account["deposit"], color=INK, linewidth=0.8, linestyle="--")
    for fold in description["folds"][1:]:
        top.axvline(pd.Timestamp(fold["test"]["first_bar"]), color=INK, linewidth=0.8, linestyle=":")
    top.set_ylabel(account["currency"])
    top.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, reverse=True)
    rows = np.union1d(extreme_rows(falls), pauses)
    bottom.fill_between(times[rows], falls[rows], step="post", color=RED, alpha=0.4, linewidth=0)
    bottom.set_ylim(min(1.05 * falls.min(), -1e-4), 0)
    return top


@styled
def titled_equity_chart(equity: pd.DataFrame, description: Description) -> Figure:
    figure = cast(Figure, equity_chart(equity, description, (10, 5)).figure)
    figure.suptitle(heading(description))
    return figure


def over_time(size: tuple[float, float]) -> tuple[Axes, Axes]:
    top, bottom = NotebookFigure(figsize=size).subplots(2, sharex=True, height_ratios=[3, 1])
    locator = dates.AutoDateLocator(minticks=3, maxticks=max(7, round(1.2 * size[0])))
    bottom.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    bottom.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    bottom.set_ylabel("Drawdown")
    top.margins(x=0)
    bottom.margins(x=0)
    return top, bottom


def random_chart(profits: Sequence[float], own: float) -> Axes:
    axes = small_axes("Net profit", "Random strategies")
    counts, edges = np.histogram(profits, 30)
    axes.stairs(counts, edges, fill=True, color=GREY)
    axes.axvline(own, color=BLUE, linewidth=2, label="This run")
    axes.locator_params(nbins=5)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return axes


def spread_chart(spread: Mapping[str, Any]) -> Axes:
    curve = pd.DataFrame(spread["curve"])
    axes = small_axes("Average spread, in points", "Net profit")
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.plot(curve["points"], curve["profit"], ".-", color=GREY)
    own = curve[curve["multiple"] == int(spread["paid"])]
    axes.plot(own["points"], own["profit"], "o", color=BLUE, label="This run")
    if spread["break_even_points"] is not None:
        axes.plot(spread["break_even_points"], 0, "D", color=RED, label="Break-even")
    axes.locator_params(nbins=5)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return axes


def excursion_chart(trades: pd.DataFrame, column: str) -> Axes:
    won = trades["profit"] > 0
    axes = small_axes(column.upper(), "Net profit")
    axes.axhline(0, color=INK, linewidth=0.8)
    dots: dict[str, Any] = {"markersize": 3.5, "markeredgewidth": 0, "alpha": 0.55}
    for own, colour in ((trades[won], GREEN), (trades[~won], RED)):
        axes.plot(own[column], own["profit"], "o", color=colour, rasterized=len(trades) > 500, **dots)
    axes.locator_params(nbins=5)
    return axes


def model_charts(
    model: Mapping[str, Any], diagnostics: Mapping[str, Any]
) -> Iterator[tuple[str, str, Markup]]:
    """Each with its title and caption."""
    if model.get("history"):
        for phase, epochs in pd.DataFrame(model["history"]).groupby("phase", sort=False):
            caption = "Validation loss that rises while training loss falls is overfitting."
            yield f"Learning curve: {phase}", caption, svg(_learning(epochs))
    if diagnostics.get("confidence"):
        bins = pd.DataFrame(diagnostics["confidence"]).astype(float).query("count > 0")
        caption = "A useful model is right more often when it leans harder."
        yield "Accuracy by confidence", caption, svg(_by_confidence(bins))
        if "stated" in bins and bins["stated"].notna().any():
            yield "Calibration", "Under the dashed line, it is overconfident.", svg(_calibration(bins))
    for block, shares in enumerate(diagnostics.get("experts") or (), 1):
        yield f"Expert use: block {block}", "The dashed line is even use.", svg(_experts(shares))
    for block, mask in enumerate(diagnostics.get("mask") or (), 1):
        caption = "How freely each channel, by row, attends to each other one."
        yield f"Channel mask: block {block}", caption, svg(_mask(mask))


def _learning(epochs: pd.DataFrame) -> Axes:
    axes = small_axes("Epoch", "Loss")
    for name, colour in (("train", GREY), ("validation", BLUE)):
        losses = pd.to_numeric(epochs[name], errors="coerce")
        axes.plot(epochs["epoch"], losses, ".-", color=colour, label=name.capitalize())
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return axes


def _by_confidence(bins: pd.DataFrame) -> Axes:
    axes = small_axes("Strength of the forecast", "Accuracy")
    axes.axhline(0.5, color=INK, linewidth=0.8, linestyle="--")
    axes.plot(bins["strength"], bins["accuracy"], "o-", color=BLUE)
    axes.locator_params(nbins=5)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return axes


def _calibration(bins: pd.DataFrame) -> Axes:
    axes = small_axes("Stated chance of being right", "Accuracy")
    axes.axline((0.5, 0.5), slope=1, color=INK, linewidth=0.8, linestyle="--")
    axes.plot(bins["stated"], bins["accuracy"], "o-", color=BLUE)
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1))
    return axes


def _experts(shares: Sequence[float]) -> Axes:
    numbers = np.arange(1, len(shares) + 1)
    axes = small_axes("Expert", "Share of use")
    axes.set_xticks(numbers)
    axes.bar(numbers, np.array(shares, float), color=BLUE)
    axes.axhline(1 / len(shares), color=INK, linewidth=0.8, linestyle="--")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return axes


def _mask(mask: Sequence[Sequence[float]]) -> Axes:
    axes = small_axes("Channel", "Channel")
    axes.grid(visible=False)
    axes.figure.colorbar(axes.imshow(np.array(mask, float), "Blues", vmin=0, vmax=1, interpolation="none"))
    return axes
