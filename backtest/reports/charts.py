"""The panes of a matplotlib chart over time."""

from matplotlib import dates, ticker
from matplotlib.axes import Axes

from backtest.reports.drawing import NotebookFigure


def over_time(size: tuple[float, float]) -> tuple[Axes, Axes]:
    top, bottom = NotebookFigure(figsize=size).subplots(2, sharex=True, height_ratios=[3, 1])
    locator = dates.AutoDateLocator(minticks=3, maxticks=max(7, round(1.2 * size[0])))
    bottom.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    bottom.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    bottom.set_ylabel("Drawdown")
    top.margins(x=0)
    bottom.margins(x=0)
    return top, bottom
