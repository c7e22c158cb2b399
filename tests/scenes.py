"""Tiny markets and scripted traders, for rules that are worked out by hand."""

import pandas as pd

from backtest import Strategy, run

FREE = {"spread": 0, "commission": 0, "slippage": 0, "swap_long": 0, "swap_short": 0}
UNIT = {"X": {"currency": "USD", "point": 0.01, "contract": 1, "spread": 0}}


def candles(*rows, start="2024-03-04 12:00", step="1min", times=None):
    """Each row is (open, high, low, close), or one price for a bar that does not move."""
    index = (
        pd.to_datetime(times, utc=True)
        if times
        else pd.date_range(start, periods=len(rows), freq=step, tz="UTC")
    )
    rows = [row if isinstance(row, tuple) else (row,) * 4 for row in rows]
    return pd.DataFrame(rows, index, ["open", "high", "low", "close"], dtype=float)


def play(bars, script, symbol="X", costs=None, **sections):
    """`script` is what to do at the close of the first bar, or maps rows to that. Costs are zero unless given."""
    script = script if isinstance(script, dict) else {0: script}
    bars = bars if isinstance(bars, dict) else {symbol: bars}

    class Scripted(Strategy):
        def on_bar(self, ctx):
            if ctx.index in script and ctx.symbol == symbol:
                script[ctx.index](ctx)

    return run(Scripted, bars, costs=FREE | (costs or {}), **{"instruments": UNIT} | sections)


def outcomes(result):
    return list(
        result.trades[["entry_price", "exit_price", "exit_reason"]].itertuples(index=False, name=None)
    )


def statuses(result):
    return result.orders["status"].tolist()
