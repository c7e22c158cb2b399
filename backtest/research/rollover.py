"""What the FX rollover gave a run, and what it cost.

Bid prices dip around 17:00 New York because the real spread opens. Nobody can buy that dip.
"""

import numpy as np
import pandas as pd

from backtest.broker.ledger import Ledger
from backtest.broker.market import CLOSE, OPEN, SPREAD
from backtest.data.check import holds_ticks
from backtest.data.clock import HOUR, bar_length, day_ends, micros
from backtest.engine.stage import Stage
from backtest.jit import Array

_BEFORE, _AFTER = HOUR, 2 * HOUR  # 16:00 to 19:00 New York
_STEADY = 3  # standard errors
_NOTABLE = 0.25  # of all the spread that was paid


def rollover_profit(trades: pd.DataFrame) -> float:
    """Of trades opened from 16:00 to 18:30 New York, when bid prices dip only because the real spread opens."""
    opened = trades["entry_time"].dt.tz_convert("America/New_York").dt
    return round(float(trades["profit"][(opened.hour + opened.minute / 60).between(16, 18.5)].sum()), 2)


def rollover_cause(ledger: Ledger, stage: Stage) -> str | None:
    """A sentence, if the rollover made half of the profit, or made a fifth of it night after night."""
    profit = float(ledger.profits.sum())
    symbols = [number for number, symbol in enumerate(stage.symbols) if _hides_its_ask(stage, symbol)]
    if profit <= 0 or not symbols:
        return None
    trades = pd.concat([_rollover_trades(ledger, stage, number) for number in symbols])
    nightly = trades.groupby("night")["gain"].sum()
    gain, steady = float(nightly.sum()), nightly.mean() > _STEADY * nightly.sem()
    # A strategy that trades all day and barely pays its costs has a large share of its profit in any hour.
    if trades["profit"].sum() < profit / 3 or gain < profit / (5 if steady else 2):
        return None
    share = "All" if gain >= profit else f"{gain / profit:.0%}"
    return (
        f"{share} of the profit was made at the rollover, around 17:00 New York, when bid prices dip "
        "only because the real spread widens."
    )


def rollover_cost_note(ledger: Ledger, stage: Stage) -> str | None:
    """A sentence, if the rollover's widening is a notable part of the spread that the run paid."""
    deals, extra = ledger.logs.deals, 0.0
    for number, symbol in enumerate(stage.symbols):
        if stage.instruments[symbol].calendar == "fx":
            own, spreads = deals[deals["symbol"] == number], stage.market.bars[number, SPREAD]
            extra += np.sum(own["spread"] * (1 - np.median(spreads) / np.maximum(spreads[own["bar"]], 1)))
    if extra <= _NOTABLE * deals["spread"].sum():
        return None
    return (
        f"Spreads that widen at the rollover, 17:00 New York, cost {extra / 100:,.2f} more than usual ones: "
        "set `rules.wait_out_rollover: true` to defer orders until the spread is back."
    )


def _hides_its_ask(stage: Stage, symbol: str) -> bool:
    quoted = holds_ticks(stage.finest[symbol]) and "spread" not in stage.terms.costs.given_for(symbol)
    return stage.instruments[symbol].calendar == "fx" and not quoted


def _rollover_trades(ledger: Ledger, stage: Stage, number: int) -> pd.DataFrame:
    """The symbol's trades that open or close at a rollover, with what each gained while it lasted."""
    deals, time, bars = ledger.logs.deals, stage.market.time, stage.market.bars[number]
    exits = deals[deals["exit"]]
    exits, profits = exits[exits["symbol"] == number], ledger.profits[exits["symbol"] == number]
    entries = deals[exits["ticket"]]
    (opened, opens_in), (closed, closes_in) = _nights(time[entries["bar"]]), _nights(time[exits["bar"]])
    if bar_length(micros(stage.finest[stage.symbols[number]].index)) > _AFTER:
        # All that such long bars show of the dip is the gap at their open.
        closes_in &= np.abs(exits["price"] - bars[OPEN, exits["bar"]]) <= bars[SPREAD, exits["bar"]]
        after, before = (bars[CLOSE, np.maximum(own["bar"] - 1, 0)] for own in (entries, exits))
        whole = np.zeros(len(exits), bool)
    else:
        after, before = (
            bars[CLOSE, np.maximum(time.searchsorted(edge) - 1, 0)]
            for edge in (opened + _AFTER, closed - _BEFORE)
        )
        whole = opens_in & closes_in & (opened == closed)
    ask = (exits["side"] < 0) * int(np.median(bars[SPREAD]))  # a short is closed there
    points = opens_in * (after + ask - exits["entry_price"]) + closes_in * (exits["price"] - before - ask)
    gains = exits["side"] * points * exits["entry_value"] / exits["entry_price"] / 100
    columns = {"night": np.where(opens_in, opened, closed), "gain": np.where(whole, profits, gains)}
    return pd.DataFrame(columns | {"profit": profits})[opens_in | closes_in]


def _nights(times: Array) -> tuple[Array, Array]:
    """For each time, the next rollover that is not yet over, and whether it has begun."""
    if not len(times):
        return times, np.zeros(0, bool)
    rollovers = day_ends("fx", np.array([times.min(), times.max()])).ends
    following = rollovers[rollovers.searchsorted(times - _AFTER, "right")]
    return following, times >= following - _BEFORE
