"""Run folders, results and MetaTrader reports, each in the one form that a comparison takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from backtest.api.run_folder import read_run_folder
from backtest.comparison.metatrader_file import TesterReport, read_tester_report
from backtest.comparison.metatrader_positions import match_deals
from backtest.data.clock import DAYS_A_YEAR
from backtest.metrics.metatrader import deal_figures, holding_figures
from backtest.metrics.record import RunRecord, Verdict
from backtest.metrics.trading import daily_table, position_figures, ratios
from backtest.reports.wording import cautions
from backtest.research.ruin import RUINOUS_DRAWDOWN

_FROM_BALANCE = (
    "A MetaTrader report holds no equity curve, so its curve, Sharpe and Sortino come from the daily balance "
    "on the broker's clock, which hides open losses."
)


class TestedOn(NamedTuple):
    """What a run was tested on. Runs are comparable only if this is the same."""

    symbols: tuple[str, ...]
    first_day: str
    last_day: str
    bars: str  # a hash of them, or the server that had them


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """One run, or one MetaTrader report, in a comparison."""

    name: str
    tested_on: TestedOn
    settings: Mapping[str, Any]  # by dotted key
    metrics: Mapping[str, Any]
    metatrader: Mapping[str, Any]
    daily: pd.DataFrame
    verdict: Verdict | None
    notes: list[str]
    ruined: bool
    report: str | None = None  # the address of its own page

    @property
    def gain(self) -> pd.Series:
        """On the deposit, at the end of each day."""
        return self.daily["equity"] / self.settings["account.deposit"] - 1


@dataclass(frozen=True, eq=False)
class RankingRow:
    """A row of a comparison: one run, or several that differ only by seed."""

    name: str
    members: list[ComparedRun]
    metrics: Mapping[str, Any]  # the members' means
    mismatch: str  # why it is not comparable with the first row, if it is not
    p_value: float | None  # of the lead that the best comparable row has over it

    @property
    def verdict(self) -> str:
        verdicts = [member.verdict for member in self.members if member.verdict]
        if len(verdicts) > 1:
            return f"{sum(verdict['favourable'] for verdict in verdicts)} of {len(verdicts)} favourable"
        return verdicts[0]["title"] if verdicts else "Not judged"


def from_folder(name: str, folder: Path) -> ComparedRun:
    report = (folder / "report.html").resolve().as_uri()
    return replace(from_record(name, read_run_folder(folder)), report=report)


def from_record(name: str, run: RunRecord) -> ComparedRun:
    description = run.description
    settings, test = description["settings"], description["test"]
    symbols = tuple(sorted(settings["data"]["symbols"]))
    instruments = {f"instruments.{symbol}": terms for symbol, terms in description["instruments"].items()}
    sections = {key: value for key, value in settings.items() if key != "instruments"} | instruments
    return ComparedRun(
        name,
        TestedOn(symbols, test["first_bar"][:10], test["last_bar"][:10], description["test_sha256"]),
        _dotted(sections) | {"folds": len(description["folds"])},
        {**run.metrics, "total_return": run.statistics["growth"]["total_return"]},
        run.statistics["metatrader"],
        run.daily,
        run.verdict,
        cautions(run),
        description["ruined"],
    )


def _dotted(sections: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, section in sections.items():
        is_section = isinstance(section, dict)
        flat |= {f"{name}.{key}": value for key, value in section.items()} if is_section else {name: section}
    return flat


def from_metatrader(path: Path) -> ComparedRun:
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
    first_day, last_day = daily.index[[0, -1]].strftime("%Y-%m-%d")
    transfers = [f"Deposits and withdrawals of {report.transfers:+,.2f} during the test are left out."]
    return ComparedRun(
        f"{report.expert} (MetaTrader)",
        TestedOn(tuple(report.symbols), first_day, last_day, report.server),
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
    results = deals["profit"] + deals["swap"] - deals["commission"]
    results = results.groupby(deals["time"].dt.normalize()).sum()
    every_day = bool((results.index.day_of_week == 5).any())
    days = pd.date_range(report.start, report.end, freq="D" if every_day else "B", inclusive="left")
    days = days.union(results.index) if len(days) + len(results) else pd.DatetimeIndex([report.start])
    balance = report.deposit + results.reindex(days, fill_value=0).cumsum()
    return daily_table(balance, report.deposit), DAYS_A_YEAR["crypto" if every_day else "fx"]
