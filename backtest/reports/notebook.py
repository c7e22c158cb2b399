"""What `result.plot()` gives: a matplotlib figure, which a notebook shows as the report's interactive chart."""

import io
from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd
from markupsafe import Markup
from matplotlib import dates, ticker
from matplotlib.figure import Figure

from backtest.metrics.record import Candles, Description
from backtest.reports.chart_data import chart_data, equity_rows
from backtest.reports.html import render
from backtest.reports.wording import heading

_FRAME = Markup('<iframe title="{}" sandbox="allow-scripts" style="{}" srcdoc="{}"></iframe>')
_FRAME_STYLE = "width: 100%; height: 900px; border: 0; resize: vertical"


class RunFigure(Figure):
    interactive: Callable[[], str | None]

    def _repr_html_(self) -> str | None:
        return self.interactive()

    def _repr_png_(self) -> bytes:
        """For viewers that run no scripts."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def figure_of(
    description: Description, tables: Mapping[str, pd.DataFrame], candles: Mapping[str, Candles]
) -> RunFigure:
    account, figure = description["settings"]["account"], RunFigure(figsize=(10, 5), layout="constrained")
    figure.interactive = partial(_frame, description, tables, candles)
    figure.suptitle(heading(description), parse_math=False)
    rows, falls = equity_rows(tables["equity"], account["deposit"], 1000)
    equity = tables["equity"].iloc[rows].tz_localize(None)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    for name, colour in (("balance", "#9ca3af"), ("equity", "#1f5fbf")):
        top.step(equity.index, equity[name], colour, where="post", linewidth=1, label=name.capitalize())
    top.axhline(account["deposit"], color="#4b5563", linewidth=0.8, linestyle="--")
    top.ticklabel_format(axis="y", style="plain", useOffset=False)
    top.set(ylabel=account["currency"], xmargin=0)
    top.legend(reverse=True)
    bottom.fill_between(equity.index, -falls, step="post", color="#c2362b", alpha=0.4, linewidth=0)
    bottom.set(ylabel="Drawdown", xmargin=0)
    bottom.xaxis.set_major_formatter(dates.ConciseDateFormatter(bottom.xaxis.get_major_locator()))
    bottom.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return figure


def _frame(
    description: Description, tables: Mapping[str, pd.DataFrame], candles: Mapping[str, Candles]
) -> str | None:
    if not candles:  # a saved run has none, and is shown as a picture
        return None
    title = heading(description)
    page = render("chart_page", heading=title, chart_data=chart_data(description, tables, candles))
    return str(_FRAME.format(title, _FRAME_STYLE, page))
