"""How far a backtest of the bars that a live run saw is from what happened."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.api.result import Result
from backtest.api.run_folder import write_page
from backtest.broker.market import opening_spreads
from backtest.broker.records import Reason
from backtest.engine.stage import Stage
from backtest.live.folder import REPLAY, LiveFolder
from backtest.live.holdings import Deal
from backtest.live.journal import reading
from backtest.live.ledger import deals_on, slippage
from backtest.reports.html import render

PAGE = "reconcile.html"
_COMPARED = ["lots", "entry_time", "entry_price", "exit_time", "exit_price", "exit_reason", "profit"]
_COSTS = {
    "spread": "Spread, points",
    "slippage": "Slippage, points",
    "commission": "Commission, a lot and side",
}


class Reconciliation(NamedTuple):
    live: Result
    backtest: Result
    positions: pd.DataFrame  # each with its `outcome`: same, differs, missed or extra
    costs: dict[str, dict[str, tuple[float, float]]]  # by symbol and name: what was paid, and the model's

    @property
    def counts(self) -> dict[str, int]:
        outcomes = self.positions["outcome"].tolist()
        return {name: outcomes.count(name) for name in ("same", "differs", "missed", "extra")}

    def sentences(self) -> list[str]:
        counts, currency = self.counts, self.live.run.job.account.currency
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

    def matching_costs(self) -> str | None:
        """The `costs` section with which a backtest pays what the live run did."""

        def setting(name: str) -> str:
            paid = {
                one: f"{max(round(own[name][0], 2 * (name == 'commission')), 0):g}"
                for one, own in self.costs.items()
            }
            each = ", ".join(f"{symbol}: {value}" for symbol, value in paid.items())
            return next(iter(paid.values())) if len(set(paid.values())) == 1 else f"{{{each}}}"

        return (
            f"costs: {{{', '.join(f'{name}: {setting(name)}' for name in _COSTS)}}}" if self.costs else None
        )


def reconcile(folder: Path) -> Reconciliation:
    """Brings the folder's report up to date, and writes the comparison beside it."""
    with reading(folder) as journal:
        live, backtest = (opened := LiveFolder.reopen(journal)).results()
        stage = live.run.testing
        costs = _costs([one for one in deals_on(journal, stage) if one.reason != Reason.END], backtest, stage)
    found = Reconciliation(live, backtest, _matched(live.positions, backtest.positions, stage), costs)
    if opened.header.venue != REPLAY:
        live.save(folder)
    write_page(folder / PAGE, render("reconcile", found=found, rows=found.positions.to_dict("records")))
    return found


def _matched(live: pd.DataFrame, tested: pd.DataFrame, stage: Stage) -> pd.DataFrame:
    """Positions are partners if they have one symbol and side, and opened within a bar of each other."""
    rows: list[dict[str, Any]] = []
    keys = [name for name in ("strategy", "symbol", "side") if name in live]
    free = {
        key: own.sort_values("entry_time", kind="stable").to_dict("records")
        for key, own in tested.groupby(keys)
    }
    within = pd.Timedelta(stage.timeframe, "us")
    pairs: list[tuple[Any, Any]] = []
    # Exact partners are taken first, so that a missed position does not shift all that follow.
    waiting = live.sort_values("entry_time", kind="stable").to_dict("records")
    for gap in (pd.Timedelta(0), within - pd.Timedelta(1, "us"), within):
        left = []
        for one in waiting:
            others = free.get(tuple(one[name] for name in keys), [])
            near = (
                n for n, other in enumerate(others) if abs(other["entry_time"] - one["entry_time"]) <= gap
            )
            if (place := next(near, None)) is None:
                left.append(one)
            else:
                pairs.append((one, others.pop(place)))
        waiting = left
    pairs += [(one, None) for one in waiting] + [(None, one) for others in free.values() for one in others]
    for ours, theirs in pairs:
        either, same = (
            ours or theirs,
            ours and theirs and all(ours[name] == theirs[name] for name in _COMPARED),
        )
        outcome = "same" if same else "differs" if ours and theirs else "extra" if ours else "missed"
        row = {
            "time": either["entry_time"],
            "symbol": either["symbol"],
            "side": either["side"],
            "outcome": outcome,
        }
        for prefix, one in (("live", ours), ("backtest", theirs)):
            row |= {f"{prefix}_{name}": one[name] if one else None for name in _COMPARED}
        rows.append(row | {"difference": round((row["live_profit"] or 0) - (row["backtest_profit"] or 0), 2)})
    return pd.DataFrame(rows or {"time": [], "outcome": []}, dtype=object).sort_values(
        "time", ignore_index=True
    )


def _costs(deals: list[Deal], backtest: Result, stage: Stage) -> dict[str, dict[str, tuple[float, float]]]:
    costs, market, modelled = {}, stage.market, backtest.run.ledger.logs.deals
    for symbol in dict.fromkeys(stage.listed[deal.number] for deal in deals):
        own = [deal for deal in deals if stage.listed[deal.number] == symbol]
        number, terms = own[0].number, stage.terms.priced(symbol)
        bars = np.maximum(market.time.searchsorted([deal.time for deal in own], "right") - 1, 0)
        quoted = np.array([deal.spread for deal in own])
        spreads = (
            quoted[quoted > 0].mean() if quoted.any() else 0,
            opening_spreads(market, number, bars).mean(),
        )
        theirs = modelled[
            (np.array(stage.listed)[modelled["symbol"]] == symbol) & (modelled["reason"] != Reason.END)
        ]
        # A take-profit is a limit order, which never slips.
        slipping, slipped = (
            theirs[theirs["reason"] != Reason.TP],
            [slippage(one) for one in own if one.reason != Reason.TP],
        )
        in_points = slipping["slippage"] / np.maximum(slipping["entry_value"], 1e-9) * slipping["price"]
        paid = (
            sum(deal.commission for deal in own) / 100 / (sum(deal.volume for deal in own) * terms.lot_step)
        )
        charged = theirs["commission"].sum() / 100 / (theirs["volume"].sum() * terms.lot_step or 1)
        costs[symbol] = {
            "spread": (float(spreads[0]), float(spreads[1])),
            "slippage": (float(np.mean(slipped or [0])), float(in_points.mean()) if len(slipping) else 0.0),
            "commission": (paid, float(charged)),
        }
    return costs
