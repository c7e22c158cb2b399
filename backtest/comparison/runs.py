"""Run folders, results and MetaTrader reports, each in the one form that a comparison takes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from backtest.api.run_folder import StoredRun, read_run_folder
from backtest.comparison.metatrader_file import TesterReport, read_tester_report
from backtest.comparison.metatrader_positions import match_deals
from backtest.data.clock import DAYS_A_YEAR
from backtest.metrics.metatrader import deal_figures, holding_figures
from backtest.metrics.trading import daily_table, position_figures, ratios
from backtest.reports.record import ComparedRun, TestedOn
from backtest.reports.wording import cautions
from backtest.research.ruin import RUINOUS_DRAWDOWN

_FROM_BALANCE = (
    "A MetaTrader report holds no equity curve, so its curve, Sharpe and Sortino come from the daily balance "
    "on the broker's clock, which hides open losses."
)


def folder_entrant(name: str, folder: Path) -> ComparedRun:
    return replace(
        run_entrant(name, read_run_folder(folder)), report=(folder / "report.html").resolve().as_uri()
    )


def run_entrant(name: str, run: StoredRun) -> ComparedRun:
    description = run.description
    settings, test = description["settings"], description["test"]
    symbols = tuple(sorted(settings["data"]["symbols"]))
    instruments = {f"instruments.{symbol}": terms for symbol, terms in description["instruments"].items()}
    sections = {key: value for key, value in settings.items() if key != "instruments"} | instruments
    return ComparedRun(
        name,
        TestedOn(symbols, test["first_bar"][:10], test["last_bar"][:10], description["test_sha256"]),
        _dotted(sections) | {"folds": len(description["folds"])},
        {"positions": run.metrics["trades"]}
        | run.metrics
        | {"total_return": run.statistics["growth"]["total_return"]},
        run.statistics["metatrader"],
        run.daily,
        run.luck["verdict"],
        cautions(description, run.metrics, run.luck),
        description["ruined"] if "ruined" in description else _looks_ruined(run),
    )


def _looks_ruined(run: StoredRun) -> bool:
    """For the folders of the first release, which do not say."""
    short_of_money = run.metrics["net_profit"] < 0 and "no_money" in run.description["rejections"]
    return short_of_money or run.metrics["max_drawdown"] >= RUINOUS_DRAWDOWN


def _dotted(sections: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, section in sections.items():
        is_section = isinstance(section, dict)
        flat |= {f"{name}.{key}": value for key, value in section.items()} if is_section else {name: section}
    return flat


def metatrader_entrant(path: Path) -> ComparedRun:
    report = read_tester_report(path)
    figures, (profits, opened, closed) = deal_figures(report.deals, report.deposit), match_deals(report.deals)
    daily, year = _daily_balance(report)
    printed = report.equity_drawdown
    metrics = {
        "net_profit": figures["net_profit"],
        "trades": figures["trades"],
        "total_return": figures["net_profit"] / report.deposit,
        "max_drawdown": min(figures["balance_drawdown_relative"] if printed is None else printed, 1.0),
    }
    settings = {
        "strategy": report.expert,
        **{f"params.{name}": value for name, value in report.inputs.items()},
        "data.symbols": report.symbols,
        "data.timeframe": report.timeframe,
        **{f"account.{name}": getattr(report, name) for name in ("deposit", "currency", "leverage")},
    }
    transfers = [f"Deposits and withdrawals of {report.transfers:+,.2f} during the test are left out."]
    return ComparedRun(
        f"{report.expert} (MetaTrader)",
        TestedOn(
            tuple(report.symbols), f"{daily.index[0]:%Y-%m-%d}", f"{daily.index[-1]:%Y-%m-%d}", report.server
        ),
        settings,
        metrics | position_figures(profits) | ratios(daily["return"].dropna().to_numpy(), year),
        figures | holding_figures(opened, closed) | {"symbols": len(report.symbols)},
        daily,
        None,
        [_FROM_BALANCE, *(transfers if report.transfers else [])],
        metrics["max_drawdown"] >= RUINOUS_DRAWDOWN,
    )


def _daily_balance(report: TesterReport) -> tuple[pd.DataFrame, int]:
    """With the number of such days in a year. The period's end is excluded."""
    deals = report.deals
    results = (
        (deals["profit"] + deals["swap"] - deals["commission"]).groupby(deals["time"].dt.normalize()).sum()
    )
    every_day = bool((results.index.day_of_week == 5).any())
    days = pd.date_range(report.start, report.end, freq="D" if every_day else "B", inclusive="left")
    days = days.union(results.index) if len(days) + len(results) else pd.DatetimeIndex([report.start])
    balance = report.deposit + results.reindex(days, fill_value=0).cumsum()
    return daily_table(balance, report.deposit), DAYS_A_YEAR["crypto" if every_day else "fx"]
