"""The report of a run: one HTML file that needs no network."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import yaml

from backtest.metrics.record import Description, RunRecord
from backtest.reports import small_charts, wording
from backtest.reports.breakdowns import breakdowns, costs, monthly_returns, rejections
from backtest.reports.chart_data import chart_data
from backtest.reports.html import render
from backtest.reports.labels import FORECAST_NAMES, labelled_metrics
from backtest.reports.metatrader_labels import labelled
from backtest.reports.plot import Plot
from backtest.reports.search import search_sections
from backtest.reports.summary import alarms, facts
from backtest.reports.terms import term_groups

_CHARTED_MODELS = 3
_USERS_OWN = ("params", "instruments", "grid", "search")  # settings in which an empty value may be meant


def render_report(run: RunRecord) -> str:
    description, tables, settings = run.description, run.tables, run.description["settings"]
    models = _models(description)
    shown = labelled_metrics({**run.metrics, **_yardstick(run, models)}, settings["account"]["currency"])
    return render(
        "report",
        run=run,
        heading=wording.heading(description),
        periods=wording.periods(description),
        alarms=alarms(description, tables["equity"], tables["orders"]),
        facts=facts(run, tables["positions"]),
        cautions=wording.cautions(run, with_ruin=False),
        planted=wording.planted_sentences(description, run.metrics),
        learned=wording.model_sentences(description, run.metrics),
        headline=[metric for metric in shown if metric.name not in FORECAST_NAMES],
        forecasts=[metric for metric in shown if metric.name in FORECAST_NAMES],
        growth=labelled_metrics(run.statistics["growth"]),
        months=monthly_returns(run.daily["equity"], settings["account"]["deposit"]),
        metatrader=labelled(run.statistics["metatrader"]),
        charts=_charts(run) if run.metrics["trades"] else {},
        chart_data=chart_data(description, tables, run.candles),
        costs=costs(run.evidence["costs"], run.metrics["net_profit"]),
        breakdowns=breakdowns(tables["positions"]),
        rejections=rejections(tables["orders"]),
        terms=term_groups(description),
        models=models,
        portfolio=_portfolio(tables) if "by_strategy" in tables else None,
        settings=yaml.safe_dump(
            _given(settings), sort_keys=False, default_flow_style=None, allow_unicode=True, width=120
        ),
        **search_sections(run),
    )


def _charts(run: RunRecord) -> dict[str, Plot]:
    profits = run.evidence["random_entries"]["profits"]
    return {
        "random": small_charts.random_chart(profits, run.metrics["net_profit"]),
        "spread": small_charts.spread_chart(run.evidence["spread"]),
        **{name: small_charts.excursion_chart(run.tables["trades"], name) for name in ("mfe", "mae")},
    }


def _models(description: Description) -> dict[str, Any]:
    """Every symbol's metrics, and the first few symbols' charts. Of a walk-forward, the last fold's."""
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
        "rules": {symbol: wording.rule_in_words(own) for symbol, own in models.items()},
        "validations": {
            symbol: own["validation"]
            for symbol, own in models.items()
            if "trades" in (own.get("validation") or ())
        },
        "seen_until": max((str(own.get("seen_until") or "")[:10] for own in models.values()), default=""),
        "charts": {
            symbol: list(small_charts.model_charts(models.get(symbol, {}), diagnostics.get(symbol, {})))
            for symbol in symbols[:_CHARTED_MODELS]
        },
    }


def _yardstick(run: RunRecord, models: Mapping[str, Any]) -> dict[str, float]:
    """An accuracy means nothing alone, and a model from elsewhere has no linear baseline."""
    majorities = [share for own in models["forecasts"].values() if (share := own.get("majority_accuracy"))]
    needed = majorities and run.metrics.get("baseline_accuracy") is None
    return {"majority_accuracy": sum(majorities) / len(majorities)} if needed else {}


def _portfolio(tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    members = tables["by_strategy"]
    return {
        "members": members.astype(object).where(members.notna(), None).to_dict("index"),
        "names": [metric.name for metric in labelled_metrics(dict.fromkeys(members, 0) | {"positions": 1})],
        "correlations": tables["strategy_daily"].corr(min_periods=10),
    }


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are unset or empty, which a run file need not name."""
    inner = {
        name: _given(value) if isinstance(value, dict) and name not in _USERS_OWN else value
        for name, value in settings.items()
    }
    return {name: value for name, value in inner.items() if value not in (None, {}, [])}
