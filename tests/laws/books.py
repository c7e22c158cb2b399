"""The books add up: every figure can be recomputed from the deals and the bars, by naive code."""

import html
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from backtest import load_run
from tests.laws.compare import same_figures, same_trades
from tests.laws.drivers import assume, baseline, command, run_file
from tests.laws.markets import CONVERTERS, LENGTHS, NEW_YORK, SYMBOLS

_CENT = 0.0101


def _traded(case, bars):
    result = baseline(case, bars)
    assume(len(result.trades), "no trades")
    return result


def _bar_of(deal, bars):
    """The symbol's own bar that holds the deal, or else its last before it."""
    own = bars[deal.symbol]
    return own.iloc[own.index.searchsorted(deal.time, "right") - 1]


def deals_are_at_the_prices_of_the_bars(case):
    spread = case.setting("costs", "spread") or 7
    case = case.with_settings(("costs", "spread", spread), ("costs", "slippage", 0), (None, "fills", "worst"))
    bars = case.market.bars()
    result = _traded(case, bars)
    has_pending = result.orders[["limit", "stop"]].notna().any(axis=None)
    for deal in result.deals.itertuples():
        bar, point = _bar_of(deal, bars), 10.0 ** -SYMBOLS[deal.symbol].digits
        bid = deal.price - spread * point * (deal.action == "buy")
        assert bar.low - point / 2 <= bid <= bar.high + point / 2, f"{deal} is outside its bar,\n{bar}"
        if deal.reason == "signal" and not has_pending:
            assert (deal.time, bid) == (bar.name, pytest.approx(bar.open)), (
                f"{deal} is not at the open of\n{bar}"
            )


def profits_follow_from_the_deals(case):
    bars = case.market.bars()
    result, held = _traded(case, bars), {}
    for deal in result.deals.itertuples():
        lots, price = held.get(deal.ticket, (0, 0))
        if deal.direction == "in":
            held[deal.ticket] = lots + deal.lots, (lots * price + deal.lots * deal.price) / (lots + deal.lots)
            continue
        assert deal.lots <= lots + 1e-9, f"{deal} closes more than is held."
        held[deal.ticket] = round(lots - deal.lots, 8), price
        earned = (deal.price - price) * deal.lots * SYMBOLS[deal.symbol].contract
        low, high = sorted(
            earned * rate * (1 if deal.action == "sell" else -1) for rate in _rates(deal, bars, case)
        )
        assert low - _CENT <= deal.profit <= high + _CENT, f"{deal} should earn from {low} to {high}."
    assert not any(lots for lots, _ in held.values()), "A position was never closed."
    deals, deposit = result.deals, case.setting("account", "deposit")
    net = (deals["profit"] + deals["swap"] - deals["commission"]).sum()
    totals = result.metrics["net_profit"], result.trades["profit"].sum(), result.positions["profit"].sum()
    assert (*totals, result.equity["equity"].iloc[-1] - deposit) == pytest.approx([net] * 4, abs=_CENT / 2)
    if len(case.members) > 1:
        shares = result.by_strategy["net_profit"].sum(), result.strategy_daily.sum(axis=None)
        assert shares == pytest.approx([net] * 2, abs=_CENT * len(case.members))


def _rates(deal, bars, case):
    """The least and the most that a unit of the symbol's currency was worth during the deal's bar."""
    if (pair := CONVERTERS.get(SYMBOLS[deal.symbol].currency)) is None:
        return 1, 1
    if pair == deal.symbol:
        return 1 / deal.price, 1 / deal.price
    own, length = bars[pair], LENGTHS[case.market.finest(deal.symbol)]
    near = own.iloc[
        max(own.index.searchsorted(deal.time, "right") - 2, 0) : own.index.searchsorted(deal.time + length)
    ]
    return [price if pair.endswith("USD") else 1 / price for price in (near["low"].min(), near["high"].max())]


def equity_follows_from_the_deals(case):
    """At each close, on bars that open together, in dollars, and without swap, which no deal shows as it accrues."""
    market = case.market
    assume(all(SYMBOLS[symbol].currency == "USD" for symbol in market.symbols), "a currency is converted")
    case = case.with_settings(("costs", "spread", 7), ("costs", "swap_long", 0), ("costs", "swap_short", 0))
    bars = market.bars()
    result = _traded(case, bars)
    clock, deals = result.equity.index, result.deals
    assume(len({market.finest(symbol) for symbol in bars}) == 1, "bars of several lengths")
    assume((np.diff(clock) >= LENGTHS[market.finest(market.symbols[0])]).all(), "bars overlap")
    equity = pd.Series(float(case.setting("account", "deposit")), clock)
    for symbol, own in deals.groupby("symbol"):
        terms, close = SYMBOLS[symbol], bars[symbol]["close"].reindex(clock, method="ffill").fillna(0)
        units = own["lots"] * np.where(own["action"] == "buy", 1, -1) * terms.contract
        is_short = (own["action"] == "buy") == (own["direction"] == "out")
        so_far = pd.DataFrame({"cash": -units * own["price"] - own["commission"], "units": units})
        so_far = (
            so_far.assign(short=units * is_short).groupby(own["time"]).sum().reindex(clock).fillna(0).cumsum()
        )
        equity += so_far["cash"] + so_far["units"] * close + so_far["short"] * 7 * 10.0**-terms.digits
    gap = (equity - result.equity["equity"]).abs()
    assert gap.max() <= _CENT * (1 + len(deals) / 2), f"Equity is off by {gap.max():.2f} at {gap.idxmax()}."


def metrics_follow_from_the_tables(case):
    result, deposit = _traded(case, case.market.bars()), case.setting("account", "deposit")
    deals, equity, by_ticket = result.deals, result.equity, defaultdict(float)
    for deal in deals.itertuples():
        by_ticket[deal.ticket] += deal.profit + deal.swap - deal.commission
    profits = np.round(list(by_ticket.values()), 2)
    kinds = {SYMBOLS[symbol].kind for symbol in result.description["terms"] if symbol in case.market.symbols}
    returns = pd.Series([deposit, *result.daily["equity"]]).pct_change().dropna()
    days_a_year = 365 if "coin" in kinds else 260 if "pair" in kinds else 252
    peaks = equity["equity"].shift(fill_value=deposit).cummax()
    expected = {
        "trades": (deals["direction"] == "out").sum(),
        "positions": len(profits),
        "win_rate": np.mean(profits > 0),
        "profit_factor": profits[profits > 0].sum() / -profits[profits < 0].sum()
        if profits.min() < 0
        else None,
        "sharpe": returns.mean() / returns.std() * days_a_year**0.5 if returns.std() > 0 else None,
        "max_drawdown": min((1 - equity["equity_low"] / peaks).max(), 1),
        "rejected_orders": result.orders["rejected"].sum(),
    }
    same_figures(expected, result.metrics)
    assert (equity["equity_low"] <= equity["equity"] + _CENT).all(), "A bar's worst equity is above its last."
    if "coin" in kinds or "pair" in kinds:
        times = equity.index if "coin" in kinds else equity.index.tz_convert(NEW_YORK) + pd.Timedelta(hours=7)
        assert list(result.daily["equity"]) == list(equity["equity"].groupby(times.date).last())
    assert "coin" in kinds or (result.daily.index.day_of_week < 5).all(), "A day of equity is a weekend."


def the_folder_the_page_and_the_terminal_agree(case):
    bars = case.market.bars()
    result = _traded(case, bars)
    printed, saved = command("run", run_file(case, bars), "--out", "out"), load_run("out")
    same_trades(result, saved)
    same_figures(result.metrics, saved.metrics)
    page = re.sub(
        r"<(script|style).*?</\1>|<[^>]+>", " ", Path("out/report.html").read_text("utf-8"), flags=re.S
    )
    for text in (printed, html.unescape(page).replace("\N{MINUS SIGN}", "-")):
        for label, name in (("Net profit", "net_profit"), ("Trades", "trades")):
            shown = re.findall(rf"{label}\s+([-+]?\d[\d,]*\.?\d*)", text)
            assert float(shown[0].replace(",", "")) == result.metrics[name], (
                f"{label} is shown as {shown[0]}."
            )
