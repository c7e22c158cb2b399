"""What each strategy of a portfolio contributed."""

import numpy as np
import pandas as pd

from backtest.broker.ledger import Ledger
from backtest.broker.market import CLOSE, SPREAD, rates_at
from backtest.engine.drawdown import underwater
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.metrics.trading import day_closes, position_figures, ratios


def daily_profits(ledger: Ledger, stage: Stage) -> pd.DataFrame:
    """Days by member, with open positions at each day's close. Swap counts when a position is closed."""
    dates, rows = day_closes(stage.market.time, stage.calendar)
    so_far = np.zeros((len(rows), len(stage.members)))
    for number, owner in enumerate(stage.market.contracts["owner"]):
        so_far[:, owner] += _cents_so_far(ledger.logs.deals, stage, number, rows)
    profits = np.diff(np.rint(so_far), axis=0, prepend=0) / 100
    return pd.DataFrame(profits, dates.rename("date"), list(stage.members))


def _cents_so_far(deals: Array, stage: Stage, number: int, rows: Array) -> Array:
    own, market = deals[deals["symbol"] == number], stage.market
    made = own["bar"].searchsorted(rows, "right")

    def total(values: Array) -> Array:
        return np.append(0, values.cumsum())[made]

    volumes = np.where(own["exit"], -1, 1) * own["volume"]
    longs, shorts = (total(volumes * (own["side"] == side)) for side in (1, -1))
    cost = total(volumes * own["side"] * np.where(own["exit"], own["entry_price"], own["price"]))
    bids, spreads = (market.bars[number, field, rows].astype(float) for field in (CLOSE, SPREAD))
    points = np.where(longs + shorts, longs * bids - shorts * (bids + spreads) - cost, 0)
    floating = points * market.contracts["point_value"][number] * rates_at(market, number, rows)
    return total(own["profit"] + own["swap"] - own["commission"]) + floating


def member_figures(ledger: Ledger, stage: Stage, daily: pd.DataFrame) -> pd.DataFrame:
    """Returns and drawdowns are measured on the whole deposit."""
    deposit, figures, positions = stage.terms.account.deposit, {}, ledger.positions
    for name, profits in daily.items():
        own = positions[positions["strategy"] == name]
        figures[name] = {
            "net_profit": round(float(own["profit"].sum()), 2),
            "trades": int(own["exits"].sum()),
            **position_figures(own["profit"].to_numpy()),
            "sharpe": ratios(profits.to_numpy() / deposit, stage.days_a_year)["sharpe"],
            "daily_drawdown": float(underwater(deposit + profits.to_numpy().cumsum(), deposit).max()),
        }
    table = pd.DataFrame.from_dict(figures, orient="index").rename_axis("strategy")
    return table.astype(dict.fromkeys(table.select_dtypes(object), float))
