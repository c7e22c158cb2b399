"""What the FX rollover gave a run, and what it cost.

Bid prices dip around 17:00 New York because the real spread opens. Nobody can buy that dip.
"""

import numpy as np
import pandas as pd

from backtest.broker.costs import default_spreads, widens
from backtest.broker.ledger import Ledger
from backtest.broker.market import CLOSE, OPEN, SPREAD
from backtest.data.check import holds_ticks
from backtest.data.clock import BROKER_CLOCK, DAY, HOUR, bar_length, local_to_utc, micros, stamps
from backtest.data.zones import has_times_of_day
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.metrics.trading import next_rollovers
from backtest.research.grouping import by_symbol

_BEFORE, _AFTER = HOUR, 2 * HOUR  # 16:00 to 19:00 New York
_STEADY = 3  # standard errors
_NOTABLE = 0.25  # of all the spread that was paid


def rollover_cause(ledger: Ledger, stage: Stage) -> str | None:
    """A sentence, if the rollover made half of the profit, or made a fifth of it night after night."""
    profit = float(ledger.profits.sum())
    symbols = [number for number, symbol in enumerate(stage.listed) if _hides_its_ask(stage, symbol)]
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
    deals, extra, daily = ledger.logs.deals, 0.0, False
    if not (
        widening := [
            number for number, symbol in enumerate(stage.listed) if widens(stage.instruments[symbol])
        ]
    ):
        return None
    at_night = by_symbol(deals.compress(_nights(stage.market.time)[1][deals["bar"]]), len(stage.market.bars))
    for number in widening:
        if len(own := at_night[number]):
            usual = cents_per_point(own) * np.median(stage.market.bars[number, SPREAD]) / 2
            extra += np.sum(own["spread"] - usual)
            daily |= _bar_length(stage, number) >= DAY
    if stage.terms.rules.wait_out_rollover or extra <= _NOTABLE * deals["spread"].sum():
        return None
    return (
        f"Spreads that widen at the rollover, 17:00 New York, cost {extra / 100:,.2f} more than usual ones: "
        f"{'give finer bars and ' if daily else ''}set `rules.wait_out_rollover: true` to defer orders until "
        "the spread is back."
    )


def _hides_its_ask(stage: Stage, symbol: str) -> bool:
    quoted = holds_ticks(stage.finest[symbol]) and "spread" not in stage.terms.costs.given_for(symbol)
    return widens(stage.instruments[symbol]) and not quoted


def _bar_length(stage: Stage, number: int) -> int:
    return bar_length(micros(stage.finest[stage.listed[number]].index))


def _rollover_trades(ledger: Ledger, stage: Stage, number: int) -> pd.DataFrame:
    """The symbol's trades that open or close at a rollover, with what each gained by it."""
    deals = ledger.logs.deals
    exits = deals[deals["exit"]]
    exits, profits = exits[exits["symbol"] == number], ledger.profits[exits["symbol"] == number]
    entries = deals[exits["ticket"]]
    opened, opens_in = _nights(stage.market.time[entries["bar"]])
    closed, closes_in = _nights(stage.market.time[exits["bar"]])
    per_point = cents_per_point(exits) / 100
    if _bar_length(stage, number) > _AFTER:
        opens_in, on_entry = _hidden_dips(entries, stage, number)
        closes_in, on_exit = _hidden_dips(exits, stage, number)
        gains = per_point * (on_entry + on_exit)
    else:
        bars, time = stage.market.bars[number], stage.market.time
        ask = (exits["side"] < 0) * np.median(bars[SPREAD])  # a short is closed there
        edges = np.array([opened + _AFTER, closed - _BEFORE])
        after, before = ask + bars[CLOSE, np.maximum(time.searchsorted(edges) - 1, 0)]
        points = opens_in * (after - exits["entry_price"]) + closes_in * (exits["price"] - before)
        within = opens_in & closes_in & (opened == closed)
        gains = np.where(within, profits, per_point * exits["side"] * points)
    trades = pd.DataFrame({"night": np.where(opens_in, opened, closed), "gain": gains, "profit": profits})
    return trades[opens_in | closes_in]


def _hidden_dips(deals: Array, stage: Stage, number: int) -> tuple[Array, Array]:
    """Which deals may lie in a dip that long bars do not show, and their gain: it is half the widening deep."""
    symbol, bars = stage.listed[number], stage.market.bars[number]
    times = micros(stage.finest[symbol].index)
    rows = times.searchsorted(stage.market.time[deals["bar"]], "right") - 1
    if not has_times_of_day(times) and not (stamps(times).day_of_week == 6).any():
        times = local_to_utc(times, BROKER_CLOCK)  # five dates a week are a broker's days
    spreads = default_spreads(
        stage.finest[symbol][["open"]].set_axis(stamps(times)), stage.instruments[symbol]
    )
    widening, at_open = (spreads.widest - spreads.least)[rows], (spreads.opening > spreads.least)[rows]
    buys, per_point = (deals["side"] > 0) != deals["exit"], cents_per_point(deals)
    paid = buys * 2 * deals["spread"] / per_point
    bid = np.rint(deals["price"] - paid - np.where(buys, 1, -1) * deals["slippage"] / per_point)
    opens, closes = bars[OPEN, deals["bar"]], bars[CLOSE, deals["bar"]]
    depth = np.where(at_open, opens, closes) - bid
    inside = (widening > 0) & (depth >= 0) & (depth <= widening) & (at_open | (bid != opens))
    return inside, inside * np.where(buys, widening / 2 - paid + np.median(bars[SPREAD]), -widening / 2)


def cents_per_point(deals: Array) -> Array:
    return deals["entry_value"] / np.where(deals["exit"], deals["entry_price"], deals["price"])


def _nights(times: Array) -> tuple[Array, Array]:
    """For each time, the next rollover that is not yet over, and whether it has begun."""
    following = next_rollovers(times, _AFTER)
    return following, times >= following - _BEFORE
