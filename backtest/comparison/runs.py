"""Run folders, results and MetaTrader reports, each in the one form that a comparison takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from backtest.api.run_folder import read_run_folder
from backtest.comparison.differences import dotted
from backtest.comparison.metatrader_file import TesterReport, read_tester_report
from backtest.comparison.metatrader_positions import match_deals
from backtest.folders import safe_name
from backtest.metrics.metatrader import deal_figures, holding_figures
from backtest.metrics.record import Description, RunRecord, Verdict
from backtest.metrics.trading import daily_table, position_figures
from backtest.reports.search import chosen_by_fold
from backtest.reports.wording import cautions
from backtest.research.ruin import RUINOUS_DRAWDOWN
from backtest.research.verdict import FEWEST_TRADES

AS_PRINTED = (
    "As MetaTrader prints it. Its Sharpe ratio skips the bars on which equity stood still, so it is not on the "
    "scale of ours."
)
_FROM_BALANCE = (
    "A MetaTrader report holds no equity curve. Its curve and correlations come from the daily balance in "
    "server time, which hides open losses."
)
_DEFAULT_FOLDER = re.compile(r"(.+)-\d{8}-\d{6}-[0-9a-f]{4}")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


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
    source: Path | None = None  # its folder, or MetaTrader's file

    @property
    def is_metatrader(self) -> bool:
        return self.verdict is None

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
    p_value: float | None = None  # of the lead that the best comparable row has over it

    @property
    def settings(self) -> dict[str, Any]:
        """Of a group, `seed` is a list."""
        seeds = [member.settings["seed"] for member in self.members] if self.members[1:] else []
        return {**self.members[0].settings, **({"seed": seeds} if seeds else {})}

    @property
    def printed(self) -> list[str]:
        """The metrics that are MetaTrader's own."""
        first = self.members[0]
        has = {"sharpe": "sharpe", "max_drawdown": "equity_drawdown_relative"}
        return [name for name in has if first.is_metatrader and has[name] in first.metatrader]

    @property
    def why_it_cannot_win(self) -> str:
        if any(member.ruined for member in self.members):
            return "ruined its account"
        positions = self.metrics["positions"]
        return f"has too few trades ({positions:.3g})" if positions < FEWEST_TRADES else ""

    @property
    def verdict(self) -> str:
        verdicts = [member.verdict for member in self.members if member.verdict]
        if len(verdicts) > 1:
            return f"{sum(verdict['favourable'] for verdict in verdicts)} of {len(verdicts)} favourable"
        return verdicts[0]["title"] if verdicts else "Not judged"


def from_folder(folder: Path) -> ComparedRun:
    """A default folder's time says nothing about the run, so it goes by the name of its run file."""
    run, name = read_run_folder(folder), folder.resolve().name
    if default := _DEFAULT_FOLDER.fullmatch(name):
        name = default[1].removesuffix(f"-{safe_name(run.description['settings']['data']['symbols'][0])}")
    return replace(from_record(name, run), source=folder)


def from_record(name: str, run: RunRecord) -> ComparedRun:
    description = run.description
    settings, test = description["settings"], description["test"]
    symbols = tuple(sorted({*settings["data"]["symbols"]} - {*description["without_bars"]}))
    return ComparedRun(
        name,
        TestedOn(symbols, test["first_bar"][:10], test["last_bar"][:10], description["test_sha256"]),
        _settings(description),
        {**run.metrics, "total_return": run.statistics["growth"]["total_return"]},
        run.statistics["metatrader"],
        run.daily,
        run.verdict,
        cautions(run),
        description["ruined"],
    )


def _settings(description: Description) -> dict[str, Any]:
    """Those that took effect."""
    folds = description["folds"]
    sweep = folds[0]["sweep"] if folds else description["sweep"]
    unused = {"sweep": not sweep, "walk_forward": not folds}
    sections = {name: section for name, section in description["settings"].items() if not unused.get(name)}
    if members := {one["name"]: dict(one) for one in sections.pop("strategies", ())}:
        sections |= {
            "params": {name: one.pop("params") for name, one in members.items()},
            "strategies": members,
        }
    counts = {"folds": len(folds), "trials": sweep["trials"] if sweep else 0}
    settings = dotted(counts | sections | {"instruments": dict(description["instruments"])})
    chosen = [
        f"params.{name}" if f"params.{name}" in settings else name for name in chosen_by_fold(description)
    ]
    return settings | dict.fromkeys(chosen, "by fold")


def from_metatrader(path: Path) -> ComparedRun:
    report = read_tester_report(path)
    figures, (profits, opened, closed) = deal_figures(report.deals, report.deposit), match_deals(report.deals)
    daily, printed = _daily_balance(report), report.printed
    drawdown = printed.get("equity_drawdown_relative", float(figures["balance_drawdown_relative"]))
    metrics: dict[str, Any] = {
        "net_profit": figures["net_profit"],
        "trades": figures["trades"],
        "total_return": figures["net_profit"] / report.deposit,
        "sharpe": printed.get("sharpe") if figures["trades"] else None,
        "max_drawdown": min(drawdown, 1.0),
    }
    settings = {
        "strategy": report.expert,
        **{f"params.{name}": _input(text) for name, text in report.inputs.items()},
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
        metrics | position_figures(profits),
        figures | holding_figures(opened, closed) | {"symbols": len(report.symbols)} | printed,
        daily,
        None,
        [_FROM_BALANCE, *(transfers if report.transfers else [])],
        metrics["max_drawdown"] >= RUINOUS_DRAWDOWN,
        path,
    )


def _input(text: str) -> str | float:
    return (float(text) if "." in text else int(text)) if _NUMBER.fullmatch(text) else text


def _daily_balance(report: TesterReport) -> pd.DataFrame:
    """The period's end is excluded."""
    deals = report.deals
    results = deals["profit"] + deals["swap"] - deals["commission"]
    results = results.groupby(deals["time"].dt.normalize()).sum()
    every_day = bool((results.index.day_of_week == 5).any())
    days = pd.date_range(report.start, report.end, freq="D" if every_day else "B", inclusive="left")
    days = days.union(results.index) if len(days) + len(results) else pd.DatetimeIndex([report.start])
    balance = report.deposit + results.reindex(days, fill_value=0).cumsum()
    return daily_table(balance, report.deposit)
