"""The charts of a run that need no zooming: its luck, its excursions and its model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from backtest.reports.plot import Plot, shaded_grid


def random_chart(profits: Sequence[float], own: float) -> Plot:
    counts, edges = np.histogram(profits, 30)
    plot = Plot("Net profit", "Random strategies", whole="y")
    plot.add("bars", (edges[1:] + edges[:-1]) / 2, counts, "grey")
    return plot.add("line", [own, own], [0, counts.max()], "blue", "This run")


def spread_chart(spread: Mapping[str, Any]) -> Plot:
    curve = pd.DataFrame(spread["curve"])
    plot = Plot("Average spread, in points", "Net profit").level(0)
    plot.add("line dots", curve["points"], curve["profit"], "grey")
    own = curve[curve["multiple"] == int(spread["paid"])]
    plot.add("dots", own["points"], own["profit"], "blue", "This run")
    even = spread["break_even_points"]
    return plot if even is None else plot.add("dots", even, 0, "loss", "Break-even")


def excursion_chart(trades: pd.DataFrame, column: str) -> Plot:
    excursions, profits = trades[column].to_numpy(), trades["profit"].to_numpy()
    plot = Plot(column.upper(), "Net profit").level(0)
    for own, colour in ((profits > 0, "gain"), (profits <= 0, "loss")):
        plot.add("specks", excursions[own], profits[own], colour)
    return plot


def model_charts(
    model: Mapping[str, Any], diagnostics: Mapping[str, Any]
) -> Iterator[tuple[str, str, Plot | Markup]]:
    """Each with its title and caption."""
    if model.get("history"):
        for phase, epochs in pd.DataFrame(model["history"]).groupby("phase", sort=False):
            caption = "Validation loss that rises while training loss falls is overfitting."
            yield f"Learning curve: {phase}", caption, _learning(epochs)
    if diagnostics.get("confidence"):
        bins = pd.DataFrame(diagnostics["confidence"]).astype(float).query("count > 0")
        plot = Plot("Forecasts in tenths, weakest to strongest", "Accuracy", percent="y", whole="x").level(
            0.5
        )
        plot.add("line dots", bins.index + 1, bins["accuracy"], "blue")
        yield (
            "Accuracy by confidence",
            "A useful model is right more often when its forecast is stronger.",
            plot,
        )
        if "stated" in bins and bins["stated"].notna().any():
            plot = Plot("Predicted probability of being right", "Accuracy", percent="xy")
            plot.add("dashed", bins["stated"], bins["stated"], "soft")
            plot.add("line dots", bins["stated"], bins["accuracy"], "blue")
            yield "Calibration", "Under the dashed line, it is overconfident.", plot
    for block, shares in enumerate(diagnostics.get("experts") or (), 1):
        plot = Plot("Expert", "Share of use", percent="y", whole="x")
        plot.add("bars", np.arange(1, len(shares) + 1), shares, "blue")
        plot.add("line", [0.5, len(shares) + 0.5], [0, 0], "grey").level(1 / len(shares))
        yield f"Expert use: block {block}", "The dashed line is even use.", plot
    for block, mask in enumerate(diagnostics.get("mask") or (), 1):
        caption = "How freely each channel, by row, attends to each other one. Stronger colour is more."
        yield f"Channel mask: block {block}", caption, shaded_grid(np.array(mask, float), "Channel mask")


def _learning(epochs: pd.DataFrame) -> Plot:
    plot = Plot("Epoch", "Loss", whole="x")
    for name, colour in (("train", "grey"), ("validation", "blue")):
        losses = pd.to_numeric(epochs[name], errors="coerce")
        plot.add(
            "line dots" if len(epochs) < 30 else "line", epochs["epoch"], losses, colour, name.capitalize()
        )
    return plot
