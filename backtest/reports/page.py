"""The report: one HTML file that needs no network."""

from collections.abc import Mapping
from typing import Any

import jinja2
import pandas as pd
import yaml

from backtest.reports.charts import equity_chart
from backtest.reports.figures import cautions, figures, heading, periods

_LISTED_TRADES = 2000
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("backtest.reports", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["money"] = lambda amount: f"{amount + 0.0:,.2f}"
_TEMPLATES.filters["number"] = lambda value: f"{value:.10f}".rstrip("0").rstrip(".")
_TEMPLATES.filters["minute"] = lambda time: f"{time:%Y-%m-%d %H:%M}"


def render_report(
    description: Mapping[str, Any], metrics: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> str:
    account, trades, orders = description["settings"]["account"], tables["trades"], tables["orders"]
    rejected = orders[orders["rejected"]].groupby(["symbol", "status"])["time"].agg(["size", "min"])
    costs = {name: -trades[name].sum() for name in ("spread", "slippage", "commission")} | {
        "swap": trades["swap"].sum()
    }
    validations = {
        symbol: (model["validation"], figures(model["validation"], account["currency"]))
        for symbol, model in description["models"].items()
        if "validation" in model
    }
    return _TEMPLATES.get_template("report.html.jinja").render(
        heading=heading(description),
        periods=periods(description),
        cautions=cautions(description, metrics),
        figures=figures(metrics, account["currency"]),
        chart=equity_chart(tables["equity"], account["deposit"]),
        costs=costs,
        net_profit=metrics["net_profit"],
        rejected=list(rejected.itertuples(name=None)),
        validations=validations,
        trades=list(trades.head(_LISTED_TRADES).itertuples()),
        trade_count=len(trades),
        settings=yaml.safe_dump(
            description["settings"], sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
        versions=description["versions"],
    )
