"""The charts of a model's training and forecasts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.figure import Figure

from backtest.reports.drawing import BLUE, GREY, INK, SMALL, styled, svg


class Chart(NamedTuple):
    title: str
    caption: str
    picture: Markup


def model_charts(model: Mapping[str, Any], diagnostics: Mapping[str, Any]) -> Iterator[Chart]:
    if model.get("history"):
        for phase, epochs in pd.DataFrame(model["history"]).groupby("phase", sort=False):
            caption = "Validation loss that rises while training loss falls is overfitting."
            yield Chart(f"Learning curve: {phase}", caption, svg(_learning(epochs)))
    if diagnostics.get("confidence"):
        bins = pd.DataFrame(diagnostics["confidence"]).astype(float).query("count > 0")
        caption = "A useful model is right more often when it leans harder."
        yield Chart("Accuracy by confidence", caption, svg(_by_confidence(bins)))
        if "stated" in bins and bins["stated"].notna().any():
            yield Chart("Calibration", "Under the dashed line, it is overconfident.", svg(_calibration(bins)))
    for block, shares in enumerate(diagnostics.get("experts") or (), 1):
        yield Chart(f"Expert use: block {block}", "The dashed line is even use.", svg(_experts(shares)))
    for block, mask in enumerate(diagnostics.get("mask") or (), 1):
        caption = "How freely each channel, by row, attends to each other one."
        yield Chart(f"Channel mask: block {block}", caption, svg(_mask(mask)))


@styled
def _learning(epochs: pd.DataFrame) -> Figure:
    figure = Figure(figsize=SMALL)
    axes = figure.add_subplot(xlabel="Epoch", ylabel="Loss")
    for name, colour in (("train", GREY), ("validation", BLUE)):
        losses = pd.to_numeric(epochs[name], errors="coerce")
        axes.plot(epochs["epoch"], losses, ".-", color=colour, label=name.capitalize())
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return figure


@styled
def _by_confidence(bins: pd.DataFrame) -> Figure:
    figure = Figure(figsize=SMALL)
    axes = figure.add_subplot(xlabel="Strength of the forecast", ylabel="Accuracy")
    axes.axhline(0.5, color=INK, linewidth=0.8, linestyle="--")
    axes.plot(bins["strength"], bins["accuracy"], "o-", color=BLUE)
    axes.locator_params(nbins=5)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return figure


@styled
def _calibration(bins: pd.DataFrame) -> Figure:
    figure = Figure(figsize=SMALL)
    axes = figure.add_subplot(xlabel="Stated chance of being right", ylabel="Accuracy")
    axes.axline((0.5, 0.5), slope=1, color=INK, linewidth=0.8, linestyle="--")
    axes.plot(bins["stated"], bins["accuracy"], "o-", color=BLUE)
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1))
    return figure


@styled
def _experts(shares: Sequence[float]) -> Figure:
    figure, numbers = Figure(figsize=SMALL), np.arange(1, len(shares) + 1)
    axes = figure.add_subplot(xlabel="Expert", ylabel="Share of use", xticks=numbers)
    axes.bar(numbers, np.array(shares, float), color=BLUE)
    axes.axhline(1 / len(shares), color=INK, linewidth=0.8, linestyle="--")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return figure


@styled
def _mask(mask: Sequence[Sequence[float]]) -> Figure:
    figure = Figure(figsize=SMALL)
    axes = figure.add_subplot(xlabel="Channel", ylabel="Channel")
    axes.grid(visible=False)
    figure.colorbar(axes.imshow(np.array(mask, float), "Blues", vmin=0, vmax=1, interpolation="none"))
    return figure
