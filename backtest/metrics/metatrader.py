"""The figures of MetaTrader 5's tester report, by its own conventions."""

import math
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, MINUTE, Calendar, bar_length, micros
from backtest.engine.drawdown import drawdowns
from backtest.jit import Array
from backtest.metrics.trading import day_closes

Figures = dict[str, Any]
_SUREST = 0.9974  # MetaTrader prints this for any Z-score from 3 up


def deal_figures(deals: pd.DataFrame, deposit: float) -> Figures:
    """All that deals determine. An entry's commission is a loss of its own, and no part of any trade.

    The columns are `time`, `action`, `direction`, `profit`, `swap` and `commission`, as paid.
    """
    results = (deals["profit"] + deals["swap"] - deals["commission"]).to_numpy(float).round(2)
    exits = deals["direction"].str.contains("out").to_numpy(bool)
    balances, trades = (deposit + results.cumsum()).round(2), results[exits]
    gains, losses, net = results[results > 0].sum(), results[results < 0].sum(), results.sum()
    return {
        "net_profit": round(float(net), 2),
        "gross_profit": round(float(gains), 2),
        "gross_loss": round(float(losses), 2),
        "profit_factor": float(gains / -losses) if losses else None,
        "expected_payoff": float(net / len(trades)) if len(trades) else None,
        "deals": int((deals["direction"] != "").sum()),
        **_drawdown_figures("balance", balances, balances, deposit),
        **_trade_figures(trades, (deals["action"] == "sell").to_numpy(bool)[exits]),
        **_streak_figures(trades),
        **_curve_figures(np.append(deposit, balances[exits])),
    }


def holding_figures(opened: Array, closed: Array) -> Figures:
    """In seconds, on the broker's clock. Unless it deals on Saturdays, each weekend crossed takes 48 hours off."""
    times = np.array([opened, closed], "datetime64[s]")
    days = times.astype("datetime64[D]")
    weekends = 0 if np.is_busday(days, "Sat").any() else np.busday_count(days[0], days[1], "Sat")
    seconds = np.maximum((times[1] - times[0]).astype(np.int64) - 48 * 3600 * weekends, 0)
    statistics = {"shortest_hold": "min", "longest_hold": "max", "average_hold": "mean"}
    return {name: int(getattr(seconds, how)()) if len(seconds) else None for name, how in statistics.items()}


def equity_figures(equity: pd.DataFrame, margin: Array, deposit: float, timeframe: int) -> Figures:
    closes, lows = equity["equity"].to_numpy(), equity["equity_low"].to_numpy()
    figures = _drawdown_figures("equity", closes, lows, deposit)
    fall, used = figures["equity_drawdown_maximal"], margin > 0
    bar_ends = np.diff(micros(equity.index) // timeframe, append=-1) != 0
    return figures | {
        "recovery_factor": float(closes[-1] - deposit) / fall if fall else None,
        "margin_level": float((lows[used] / margin[used]).min()) if used.any() else None,
        "sharpe": _sharpe(np.append(deposit, closes[bar_ends]), DAY / timeframe),
    }


def excursion_figures(trades: pd.DataFrame) -> Figures:
    pairs = (("profit", "mfe"), ("profit", "mae"), ("mfe", "mae"))
    return {
        f"correlation_{one}_{other}": _correlation(trades[one].to_numpy(), trades[other].to_numpy())
        for one, other in pairs
    }


def history_quality(times: Array, calendar: Calendar) -> float:
    """Of the bars that fit between each trading day's first and last, the share that are there."""
    steps = np.diff(times, append=times[-1]) // max(bar_length(times), MINUTE)
    steps[day_closes(times, calendar)[1]] = 0
    return len(times) / (len(times) + int(np.maximum(steps - 1, 0).sum()))


def _drawdown_figures(name: str, closes: Array, lows: Array, deposit: float) -> Figures:
    closes, lows = np.append(deposit, closes), np.append(deposit, lows)
    money, shares = drawdowns(closes, deposit, lows)
    return {
        f"{name}_drawdown_absolute": round(float(deposit - lows.min()), 2),
        f"{name}_drawdown_maximal": round(float(money.max()), 2),
        f"{name}_drawdown_maximal_share": float(shares[money.argmax()]),
        f"{name}_drawdown_relative": float(shares.max()),
        f"{name}_drawdown_relative_money": round(float(money[shares.argmax()]), 2),
    }


def _trade_figures(trades: Array, long: Array) -> Figures:
    won = trades >= 0
    figures: Figures = {"trades": len(trades)}
    for name, chosen in (("long", long), ("short", ~long)):
        figures[f"{name}_trades"] = int(chosen.sum())
        figures[f"{name}_won"] = float(won[chosen].mean()) if chosen.any() else 0.0
    for name, own in (("profit", trades[won]), ("loss", trades[~won])):
        figures[f"{name}_trades"] = len(own)
        figures[f"{name}_share"] = len(own) / max(len(trades), 1)
        figures[f"largest_{name}"] = float(own[np.abs(own).argmax()]) if len(own) else None
        figures[f"average_{name}"] = float(own.mean()) if len(own) else None
    return figures


def _streak_figures(trades: Array) -> Figures:
    won = trades >= 0
    starts = np.flatnonzero(np.diff(won.astype(int), prepend=-1))
    lengths, sums = np.diff(starts, append=len(trades)), np.add.reduceat(trades, starts).round(2)
    figures = _z_score(int(won.sum()), int((~won).sum()), len(starts))
    for name, own in (("wins", won[starts]), ("losses", ~won[starts])):
        counts, money = (lengths[own], sums[own]) if own.any() else (np.zeros(1), np.zeros(1))
        longest, largest = np.lexsort((np.abs(money), counts))[-1], np.abs(money).argmax()
        figures |= {
            f"longest_{name}": int(counts[longest]),
            f"longest_{name}_money": float(money[longest]),
            f"largest_{name}_money": float(money[largest]),
            f"largest_{name}_count": int(counts[largest]),
            f"average_{name}_in_a_row": int(counts.mean() + 0.5),
        }
    return figures


def _z_score(wins: int, losses: int, streaks: int) -> Figures:
    count, pairs = wins + losses, 2 * wins * losses
    if pairs <= count:
        return {"z_score": None, "z_confidence": None}
    score = (count * (streaks - 0.5) - pairs) / math.sqrt(pairs * (pairs - count) / (count - 1))
    return {"z_score": score, "z_confidence": min(math.erf(abs(round(score, 2)) / math.sqrt(2)), _SUREST)}


def _curve_figures(balances: Array) -> Figures:
    """`balances` are the deposit and the balance after each exit."""
    count, steps = len(balances) - 1, np.arange(len(balances))
    solvent = count > 0 and balances.min() > 0
    residuals = balances - np.polyval(np.polyfit(steps, balances, 1), steps) if count > 1 else None
    return {
        "ahpr": float(np.mean(balances[1:] / balances[:-1])) if solvent else None,
        "ghpr": float((balances[-1] / balances[0]) ** (1 / count)) if solvent else None,
        "lr_correlation": _correlation(balances, steps),
        "lr_standard_error": None if residuals is None else math.sqrt(np.sum(residuals**2) / (count - 1)),
    }


def _sharpe(equity: Array, bars_a_day: float) -> float | None:
    if equity.min() <= 0:
        return None
    returns = np.diff(np.log(equity))
    returns = returns[returns != 0]
    if len(returns) < 2 or not returns.std():
        return 0.0
    return float(returns.mean() / returns.std()) * math.sqrt(bars_a_day * 252)


def _correlation(one: Array, other: Array) -> float | None:
    varies = len(one) > 1 and np.ptp(one) and np.ptp(other)
    return float(np.corrcoef(one, other)[0, 1]) if varies else None
