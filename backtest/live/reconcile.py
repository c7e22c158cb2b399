"""How far a backtest of the bars that a live run saw is from what happened."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.api.csv_file import write_csv
from backtest.api.result import Result
from backtest.api.run_folder import check_destination
from backtest.broker.market import opening_spreads
from backtest.broker.records import Reason
from backtest.engine.stage import Stage
from backtest.folders import Output
from backtest.live.holdings import Deal
from backtest.live.journal import Journal
from backtest.live.ledger import deals_on, slippage

_COMPARED = ["lots", "entry_time", "entry_price", "exit_time", "exit_price", "exit_reason", "profit"]
_COSTS = {
    "spread": "Spread, points",
    "slippage": "Slippage, points",
    "commission": "Commission, a lot and side",
}
_ON_THE_PAGE = 25  # positions
_TABLE = "reconcile.csv"
_OUR_TABLE = Output("reconciliation", r"^time,(strategy,)?symbol,side,outcome,live_lots,")
Costs = dict[str, tuple[float, float]]  # by name: what was paid, and what the backtest pays


class Reconciliation(NamedTuple):
    venue: str
    live: Result
    backtest: Result
    positions: pd.DataFrame  # each with its `outcome`: same, differs, missed or extra
    costs: dict[str, Costs]  # by symbol

    def sentences(self) -> list[str]:
        counts, currency = Counter(self.positions["outcome"]), self.live.run.job.account.currency
        live, tested = (one.metrics["net_profit"] or 0.0 for one in (self.live, self.backtest))
        return [
            f"Positions: {counts['same']:,} the same, {counts['differs']:,} with other prices or lots, "
            f"{counts['missed']:,} missed, {counts['extra']:,} extra.",
            f"Net profit: {live:+,.2f} {currency} live, {tested:+,.2f} in the backtest, "
            f"a difference of {round(live - tested, 2) + 0.0:+,.2f}.",
        ]

    def cost_rows(self) -> list[dict[str, str]]:
        return [
            {"Symbol": symbol, "Cost": _COSTS[name], "Live": f"{paid:,.2f}", "Backtest": f"{modelled:,.2f}"}
            for symbol, costs in self.costs.items()
            for name, (paid, modelled) in costs.items()
        ]

    def matching_costs(self) -> str:
        """The `costs` section with which a backtest pays what the live run did."""

        def setting(name: str) -> str:
            digits = 2 if name == "commission" else 0
            paid = {symbol: f"{max(round(own[name][0], digits), 0):g}" for symbol, own in self.costs.items()}
            each = ", ".join(f"{symbol}: {value}" for symbol, value in paid.items())
            return next(iter(paid.values())) if len(set(paid.values())) == 1 else f"{{{each}}}"

        return f"costs: {{{', '.join(f'{name}: {setting(name)}' for name in _COSTS)}}}"

    def save(self, folder: Path, arguments: Sequence[str] = ()) -> Path:
        """The live run's own folder, whose report has a section on this."""
        apart = self.positions[self.positions["outcome"] != "same"]
        furthest = apart.sort_values("difference", key=lambda gaps: -gaps.abs(), kind="stable")[:_ON_THE_PAGE]
        self.live.description["live"] = {
            "venue": self.venue,
            "sentences": self.sentences(),
            "costs": self.cost_rows(),
            "matching_costs": self.matching_costs(),
            "furthest": json.loads(furthest.to_json(orient="records", date_format="iso")),
        }
        with _OUR_TABLE.writing(folder / _TABLE) as draft:
            self.live.save(folder, arguments)
            write_csv(self.positions, draft)
        return folder


def check_live_folder(folder: Path) -> None:
    """Ask before any work. An earlier run's files may be replaced, and nothing else."""
    check_destination(folder)
    _OUR_TABLE.check(folder / _TABLE)


def reconcile(journal: Journal, venue: str, live: Result, backtest: Result) -> Reconciliation:
    stage = live.run.testing
    deals = deals_on(journal, stage)
    by_symbol = {name: [one for one in deals if stage.listed[one.number] == name] for name in stage.symbols}
    costs = {symbol: _costs(own, backtest, stage) for symbol, own in by_symbol.items() if own}
    return Reconciliation(venue, live, backtest, _matched(live.positions, backtest.positions, stage), costs)


def _matched(live: pd.DataFrame, tested: pd.DataFrame, stage: Stage) -> pd.DataFrame:
    keys = [name for name in ("strategy", "symbol", "side") if name in live]
    groups: dict[tuple[str, ...], tuple[list[Any], list[Any]]] = {}
    for which, table in enumerate((live, tested)):
        for one in table.sort_values("entry_time", kind="stable").to_dict("records"):
            groups.setdefault(tuple(one[name] for name in keys), ([], []))[which].append(one)
    rows = []
    for key, group in groups.items():
        named = dict(zip(keys, key, strict=True))
        timeframe = stage.members.get(named.get("strategy", ""), stage).timeframe
        rows += [named | _row(*pair) for pair in _pairs(*group, timeframe)]
    compared = [f"{which}_{name}" for name in _COMPARED for which in ("live", "backtest")]
    table = pd.DataFrame(rows, columns=["time", *keys, "outcome", *compared, "difference"])
    return table.sort_values("time", kind="stable", ignore_index=True)


def _pairs(ours: list[Any], theirs: list[Any], timeframe: int) -> list[tuple[Any, Any]]:
    """Partners opened within a bar of each other. The nearest go first, so that a missed one shifts no others."""
    pairs = []
    for gap in (pd.Timedelta(micros, "us") for micros in (0, timeframe - 1, timeframe)):
        alone, passed, coming = [], [], theirs[::-1]
        for one in ours:
            while coming and coming[-1]["entry_time"] < one["entry_time"] - gap:
                passed.append(coming.pop())
            if coming and coming[-1]["entry_time"] <= one["entry_time"] + gap:
                pairs.append((one, coming.pop()))
            else:
                alone.append(one)
        ours, theirs = alone, passed + coming[::-1]
    return pairs + [(one, {}) for one in ours] + [({}, one) for one in theirs]


def _row(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    same = all(ours.get(name) == theirs.get(name) for name in _COMPARED)
    return {
        "time": (ours or theirs)["entry_time"],
        "outcome": "same" if same else "differs" if ours and theirs else "extra" if ours else "missed",
        **{f"live_{name}": ours.get(name) for name in _COMPARED},
        **{f"backtest_{name}": theirs.get(name) for name in _COMPARED},
        "difference": round(ours.get("profit", 0) - theirs.get("profit", 0), 2),
    }


def _costs(deals: list[Deal], backtest: Result, stage: Stage) -> Costs:
    """Of one symbol. A take-profit is a limit order, which never slips."""
    number, market, modelled = deals[0].number, stage.market, backtest.run.ledger.logs.deals
    symbol, step = stage.listed[number], market.contracts[number]["lot_step"]
    theirs = modelled[np.array(stage.listed)[modelled["symbol"]] == symbol]
    bars = np.maximum(market.time.searchsorted([deal.time for deal in deals], "right") - 1, 0)
    slipping = theirs[~np.isin(theirs["reason"], [Reason.TP, Reason.END])]
    in_points = slipping["slippage"] / np.maximum(slipping["entry_value"], 1e-9) * slipping["price"]
    spreads = [deal.spread for deal in deals if deal.spread], opening_spreads(market, number, bars)
    slipped = [slippage(deal) for deal in deals if deal.reason not in (Reason.TP, Reason.END)]
    paid = sum(deal.commission for deal in deals) / sum(deal.volume for deal in deals)
    charged = theirs["commission"].sum() / max(theirs["volume"].sum(), 1)
    return {
        "spread": (_mean(spreads[0]), _mean(spreads[1])),
        "slippage": (_mean(slipped), _mean(in_points)),
        "commission": (float(paid / 100 / step), float(charged / 100 / step)),
    }


def _mean(values: Any) -> float:
    return float(np.mean(values)) if len(values) else 0.0
