"""The figures of a run. What is undefined is None."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from backtest.broker.book import EQUITY, EQUITY_LOW
from backtest.broker.ledger import Ledger
from backtest.broker.records import Status
from backtest.data.clock import DAY, HOUR, Calendar, bar_length, day_ends
from backtest.engine.drawdown import underwater
from backtest.engine.stage import Stage
from backtest.jit import Array

Metrics = dict[str, float | None]
_DAYS_TO_COMPOUND = 20  # fewer say nothing about a year


def measure(ledger: Ledger, stage: Stage) -> Metrics:
    equity, max_drawdown = ledger.curve
    return {
        "net_profit": round(float(equity[-1] - equity[0]), 2),
        "trades": len(ledger.profits),
        **position_figures(ledger.position_profits),
        "sharpe_proxy": sharpe_proxy(ledger.returns),
        **ratios(daily_returns(equity), stage.days_a_year),
        "max_drawdown": max_drawdown,
        "ambiguous_trades": ledger.ambiguous_trades,
        "rejected_orders": ledger.rejected_orders,
    }


def measure_part(ledger: Ledger, stage: Stage, first: int, last: int) -> Metrics:
    """Of the bars from `first` up to `last`: the change in equity, and the trades that closed in them."""
    marks, (orders, deals, *_) = ledger.logs.marks, ledger.logs
    opening = float(marks[EQUITY, first - 1]) if first else stage.terms.account.deposit
    ends = np.union1d(stage.day_ends[(stage.day_ends > first) & (stage.day_ends < last)], [last])
    equity, exits = np.append(opening, marks[EQUITY, ends - 1]), deals[deals["exit"]]
    inside, sent = ((first <= records["bar"]) & (records["bar"] < last) for records in (exits, orders))
    closed = inside[ledger.last_exits]
    return {
        "net_profit": round(float(equity[-1] - equity[0]), 2),
        "trades": int(inside.sum()),
        **position_figures(ledger.position_profits[closed]),
        "sharpe_proxy": sharpe_proxy(ledger.returns[closed]),
        **ratios(daily_returns(equity), stage.days_a_year),
        "max_drawdown": float(
            underwater(marks[EQUITY, first:last], opening, marks[EQUITY_LOW, first:last]).max()
        ),
        "ambiguous_trades": int(exits["ambiguous"][inside].sum()),
        "rejected_orders": int(np.count_nonzero(orders["status"][sent] >= Status.MARKET_CLOSED)),
    }


def position_figures(profits: Array) -> Metrics:
    """Counted by exits, closing half of each winner early would pass for more wins."""
    gains, losses = np.maximum(profits, 0).sum(), -np.minimum(profits, 0).sum()
    return {
        "positions": len(profits),
        "profit_factor": float(gains / losses) if losses else None,
        "win_rate": int(np.count_nonzero(profits > 0)) / len(profits) if len(profits) else None,
    }


def ratios(returns: Array, days_a_year: int) -> Metrics:
    """Sharpe and Sortino of daily returns, annualised."""
    sharpe, losses = sharpe_proxy(returns), np.minimum(returns, 0)
    downside = float(losses @ losses / len(returns)) ** 0.5 if len(returns) > 1 else 0
    return {
        "sharpe": None if sharpe is None else sharpe * days_a_year**0.5,
        "sortino": float(returns.sum()) / len(returns) / downside * days_a_year**0.5 if downside else None,
    }


def sharpe_proxy(returns: Array) -> float | None:
    """Mean over sample standard deviation, not annualised."""
    if len(returns) < 2 or (deviation := returns.std(ddof=1)) <= 1e-12 * np.abs(returns).max():
        return None
    return float(returns.mean() / deviation)


def daily_returns(equity: Array) -> Array:
    """For as long as there is any equity."""
    solvent = np.logical_and.accumulate(equity[:-1] > 0)
    return equity[1:][solvent] / equity[:-1][solvent] - 1


def daily_table(equity: pd.Series, deposit: float) -> pd.DataFrame:
    """`equity` at the end of each day, with its `return`: NaN once there is nothing left to earn one on."""
    returns = daily_returns(np.append(deposit, equity))
    padded = np.pad(returns, (0, len(equity) - len(returns)), constant_values=np.nan)
    return pd.DataFrame({"equity": equity, "return": padded}).rename_axis("date")


def day_closes(times: Array, calendar: Calendar) -> tuple[pd.DatetimeIndex, Array]:
    """The trading days that have bars, and the row of `times` that is the last of each."""
    if len(times) > 1 and np.diff(times[:1000]).min() >= DAY - HOUR and bar_length(times) == DAY:
        times = times + DAY // 2  # a day's bar is of the day that holds its middle, wherever it opens
    ends = day_ends(calendar, times).ends
    following = times.searchsorted(ends)
    traded = np.diff(following, prepend=0) > 0
    return pd.to_datetime((ends[traded] - DAY // 2) // DAY * DAY, unit="us"), following[traded] - 1


def next_rollovers(times: Array, lasting: int) -> Array:
    """For each time, the first FX rollover that is not yet over, if each goes on for `lasting`."""
    if not len(times):
        return times
    rollovers = day_ends("fx", np.array([times.min(), times.max()])).ends
    return rollovers[rollovers.searchsorted(times - lasting, "right")]


def growth(daily: pd.DataFrame, deposit: float, days_a_year: int, years: float) -> Metrics:
    """The figures of a `daily_table` that are not worth their time in every run of a sweep."""
    equity, returns = daily["equity"].to_numpy(), daily["return"].dropna().to_numpy()
    multiple = max(float(equity[-1]) / deposit, 0)
    compounds = len(equity) >= _DAYS_TO_COMPOUND or years >= 1 / 12
    return {
        "total_return": float(equity[-1]) / deposit - 1,
        "cagr": multiple ** (1 / years) - 1 if compounds else None,
        "volatility": float(returns.std(ddof=1)) * days_a_year**0.5 if len(returns) > 1 else None,
        "daily_drawdown": float(underwater(equity, deposit).max()),
        "best_day": float(returns.max()),
        "worst_day": float(returns.min()),
    }


def mean_metrics(several: Iterable[Metrics]) -> Metrics:
    """Each over those that have it."""
    several = list(several)
    names = dict.fromkeys(name for one in several for name in one)
    known = {name: [value for one in several if (value := one.get(name)) is not None] for name in names}
    return {name: sum(values) / len(values) if values else None for name, values in known.items()}
