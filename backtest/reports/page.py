"""The report of a run: one HTML file that needs no network."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import yaml

from backtest.metrics.record import Description, RunRecord
from backtest.reports import charts, wording
from backtest.reports.breakdowns import breakdowns, costs, rejections
from backtest.reports.drawing import styled, svg, wide_and_narrow
from backtest.reports.html import render
from backtest.reports.labels import FORECAST_NAMES, labelled_metrics
from backtest.reports.metatrader_labels import labelled
from backtest.reports.search import search_sections
from backtest.reports.terms import term_groups
from backtest.reports.trade_chart import LISTED_TRADES, bokeh_script, chart_data

_CHARTED_MODELS = 3


@styled
def render_report(run: RunRecord) -> str:
    description, trades, settings = run.description, run.tables["trades"], run.description["settings"]
    shown = labelled_metrics(run.metrics, settings["account"]["currency"])
    return render(
        "report",
        run=run,
        heading=wording.heading(description),
        periods=wording.periods(description),
        cautions=wording.cautions(run),
        planted=wording.planted_sentences(description, run.metrics),
        learned=wording.model_sentences(description, run.metrics),
        headline=[metric for metric in shown if metric.name not in FORECAST_NAMES],
        forecasts=[metric for metric in shown if metric.name in FORECAST_NAMES],
        growth=labelled_metrics(run.statistics["growth"]),
        metatrader=labelled(run.statistics["metatrader"]),
        charts=_charts(run),
        chart_data=chart_data(run.candles, trades, run.tables["deals"]),
        bokeh=bokeh_script(),
        listed_trades=LISTED_TRADES,
        costs=costs(trades),
        breakdowns=breakdowns(run.tables["positions"]),
        rejections=rejections(run.tables["orders"]),
        terms=term_groups(description),
        models=_models(description),
        **search_sections(run),
        settings=yaml.safe_dump(
            settings, sort_keys=False, default_flow_style=None, allow_unicode=True, width=140
        ),
    )


def _charts(run: RunRecord) -> Mapping[str, str]:
    drawn = {"equity": wide_and_narrow(partial(charts.equity_chart, run.tables["equity"], run.description))}
    if run.metrics["trades"]:
        profits = run.evidence["random_entries"]["profits"]
        drawn["random"] = svg(charts.random_chart(profits, run.metrics["net_profit"]))
        drawn["spread"] = svg(charts.spread_chart(run.evidence["spread"]))
        drawn |= {name: svg(charts.excursion_chart(run.tables["trades"], name)) for name in ("mfe", "mae")}
    return drawn


def _models(description: Description) -> dict[str, Any]:
    """Every symbol's figures, and the first few symbols' charts. Of a walk-forward, the last fold's."""
    source = description["folds"][-1] if description["folds"] and not description["models"] else description
    models, diagnostics = source["models"], source["diagnostics"]
    symbols = list(models | diagnostics)
    forecasts = {symbol: own["forecasts"] for symbol, own in diagnostics.items() if own.get("forecasts")}
    return {
        "fold": source.get("fold"),
        "symbols": symbols,
        "forecasts": forecasts,
        "names": [name for name in FORECAST_NAMES if any(name in own for own in forecasts.values())],
        "figures": labelled_metrics(next(iter(forecasts.values()), {})),
        "validations": {symbol: own for symbol, own in models.items() if own.get("validation")},
        "charts": {
            symbol: list(charts.model_charts(models.get(symbol, {}), diagnostics.get(symbol, {})))
            for symbol in symbols[:_CHARTED_MODELS]
        },
    }
