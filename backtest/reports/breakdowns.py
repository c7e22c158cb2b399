"""Where the profit came from and where it went."""

import calendar
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.metrics.trading import position_figures
from backtest.reports.labels import EXIT_REASONS

_REJECTIONS = {
    "market_closed": "The symbol had no bar then",
    "invalid_volume": "The lots were outside the instrument's limits or step",
    "invalid_price": "A pending order's price was on the wrong side, or too near",
    "invalid_stops": "The stop-loss or take-profit was on the wrong side, or too near",
    "no_money": "There was not enough free margin",
    "no_position": "The position was already closed",
    "no_order": "The pending order was already gone",
    "loss_limit": "A loss limit had been reached",
    "flat_window": "The rules wanted the account flat",
    "spread_too_wide": "The spread was over the rules' limit",
    "other_leg": "Another leg was refused, and they fill all or none",
    "target_reached": "The profit target had been reached",
    "before_first_bar": "It came before the first bar",
    "after_last_bar": "It came after the last bar",
}


def costs(paid: Mapping[str, float], net_profit: float) -> dict[str, float]:
    """The steps from what prices gave to the net profit, which is their sum."""
    steps = {name.capitalize(): -amount for name, amount in paid.items()}
    return {"Before costs": round(net_profit - sum(steps.values()), 2), **steps}


def breakdowns(positions: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Exits go by a position's last one; weekdays and hours by its entry. One that tells nothing apart is left out."""
    entry, profits = positions["entry_time"].dt, positions["profit"]
    splits = {
        "Side": _split(profits, positions["side"], str.capitalize),
        "Exit": _split(profits, positions["exit_reason"], EXIT_REASONS.__getitem__),
        "Tag": _split(profits, positions["tag"], lambda tag: tag or "No tag") if "tag" in positions else [],
        "Symbol": _split(profits, positions["symbol"], str),
        "Weekday": _split(profits, entry.day_of_week, calendar.day_name.__getitem__),
        "Hour": _split(profits, entry.hour, "{:02}:00".format),
    }
    # Daily bars open at one hour, or at two when the clocks change.
    fewest = {"Side": 1, "Exit": 1, "Hour": 3}
    return {name: rows for name, rows in splits.items() if len(rows) >= fewest.get(name, 2)}


def _split(profits: pd.Series, keys: pd.Series, name: Callable[[Any], Any]) -> list[dict[str, Any]]:
    return [
        {"name": name(key), "net_profit": round(float(own.sum()), 2), **position_figures(own.to_numpy())}
        for key, own in profits.groupby(keys)
    ]


def monthly_returns(equity: pd.Series, deposit: float) -> dict[int, list[float | None]]:
    """For each year, the return of each month and then of the year, from each day's closing `equity`."""
    dates, years = pd.DatetimeIndex(equity.index), dict[int, list[float | None]]()
    for places in (dates.month - 1, np.full(len(dates), 12)):
        before = deposit
        for (year, place), after in equity.groupby([dates.year, places]).last().items():
            years.setdefault(year, [None] * 13)[place] = after / before - 1 if before > 0 else None
            before = after
    return years


def rejections(orders: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"status": status, "why": _REJECTIONS.get(status, ""), "symbols": list(own["symbol"].unique())}
        | {"count": len(own), "first": own["time"].min()}
        for status, own in orders[orders["rejected"]].groupby("status")
    ]
