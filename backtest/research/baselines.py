"""What the same market gave to those who knew nothing, and to a rule that knows SYNTH's edge."""

from typing import Any

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.broker.market import CLOSE, OPEN
from backtest.broker.records import Reason
from backtest.data.clock import MINUTE
from backtest.data.synth import SYMBOL, Synth
from backtest.engine.drawdown import underwater
from backtest.engine.signals import signal_instructions
from backtest.engine.stage import Stage
from backtest.jit import Array, kernel
from backtest.metrics.trading import Metrics, daily_returns, day_closes, ratios
from backtest.research.grouping import by_symbol

RANDOM_STRATEGIES = 1000
_TRADES_AT_ONCE = 2048


def random_entries(ledger: Ledger, stage: Stage) -> dict[str, Any]:
    """The run's rank among copies of its trades that are moved to a random time.

    All of a copy's trades move by one distance, round the end of the period, so that it keeps the run's
    sides, sizes, holding times, costs and overlaps. Moved one by one they would diversify, and be easy to beat.
    """
    deals, first, last = ledger.logs.deals, ledger.logs.first, ledger.logs.last
    exits = deals.compress(deals["exit"])
    paid = sum(exits[name] + exits[f"entry_{name}"] for name in ("spread", "slippage", "commission"))
    shifts = np.sort(np.random.default_rng(0).integers(last - first, size=RANDOM_STRATEGIES))
    cents = np.full(RANDOM_STRATEGIES, np.sum(exits["swap"] - paid))
    for bars, own in zip(stage.market.bars, by_symbol(exits, len(stage.market.bars)), strict=True):
        entries = deals["bar"][own["ticket"]] - first
        ends = own["bar"] - first + ~np.isin(own["reason"], [Reason.SIGNAL, Reason.RULE])  # inside the bar
        prices = np.append(bars[OPEN, first:last], bars[CLOSE, last - 1]).astype(np.float64)
        twice = np.append(prices, prices[1:] * (prices[-1] / prices[0]))  # joined without a jump
        rows = (column.astype(np.uint32) for column in (entries, ends, shifts))
        _add_shifted_gains(cents, twice, own["side"] * own["entry_value"], *rows)
    profits, own_profit = np.sort(cents / 100).round(2), round(float(ledger.profits.sum()), 2)
    return {"beaten": float(np.mean(profits < own_profit)), "profits": profits.tolist()}


@kernel
def _add_shifted_gains(
    gains: Array, prices: Array, stakes: Array, entries: Array, ends: Array, shifts: Array
) -> None:
    """A few trades at a time, so that the prices which one shift reads are still cached for the next."""
    for first in range(0, len(stakes), _TRADES_AT_ONCE):
        for copy in range(len(shifts)):
            shift, gain = shifts[copy], 0.0
            for trade in range(first, min(first + _TRADES_AT_ONCE, len(stakes))):
                row = np.uint64(trade)
                gain += stakes[row] * (prices[ends[row] + shift] / prices[entries[row] + shift] - 1)
            gains[copy] += gain


def buy_and_hold(ledger: Ledger, stage: Stage) -> Metrics:
    """The deposit, split equally between the symbols, with no leverage and no costs."""
    period, deposit = slice(ledger.logs.first, ledger.logs.last), stage.terms.account.deposit
    bars = stage.market.bars[list(stage.numbers.values()) if stage.members else slice(None), :, period]
    equity = deposit * (bars[:, CLOSE] / bars[:, OPEN, :1]).mean(axis=0)
    daily = np.append(deposit, equity[day_closes(stage.market.time[period], stage.calendar)[1]])
    return {
        "net_profit": round(float(equity[-1] - deposit), 2),
        "total_return": float(equity[-1] / deposit - 1),
        "sharpe": ratios(daily_returns(daily), stage.days_a_year)["sharpe"],
        "max_drawdown": float(underwater(equity, deposit).max()),
    }


def planted_edge(synth: Synth, ledger: Ledger, stage: Stage) -> dict[str, Any]:
    """The rule is always in the market, on the run's own terms and at the size of its largest position.

    There is no such rule for an edge that depends on the regime, which the bars do not show.
    """
    planted: dict[str, Any] = {"edge": synth.edge, "edge_bars": synth.edge_bars, "rule_profit": None}
    if synth.regime or stage.listed != [SYMBOL] or not len(ledger.profits):
        return planted
    minutes = Stage(stage.finest, [SYMBOL], stage.start, MINUTE, stage.terms)
    trend = np.sign(synth.edge * minutes.bars[SYMBOL]["close"].diff(synth.edge_bars)).replace(0, np.nan)
    lots = {"lots": trend.to_numpy() * ledger.positions["lots"].max()}
    knowing = minutes.finish(minutes.open_book(whole_curve=False), signal_instructions(lots, minutes, SYMBOL))
    return planted | {"rule_profit": round(float(knowing.profits.sum()), 2)}
