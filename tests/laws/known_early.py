"""Nothing is known early: change every price from some moment on, and no earlier order, deal or forecast changes."""

from random import Random

import pandas as pd

from backtest import run
from tests.laws.compare import same_rows
from tests.laws.drivers import assume, baseline, call, walked
from tests.laws.markets import LENGTHS, another_future

_ORDER = ["time", "symbol", "kind", "limit", "stop", "tag"]
_DEAL = ["time", "symbol", "action", "direction", "lots", "price", "reason", "profit", "commission", "swap"]


def in_a_run(case):
    bars = case.market.bars()
    _try_other_futures(
        case, bars, baseline(case, bars), lambda changed: call(run, case, changed, check=False)
    )


def in_a_walk_forward(case):
    assume(
        any(member.kind.startswith("Fitted") or member.learns for member in case.members), "nothing is fitted"
    )
    bars = case.market.bars()
    baseline(case, bars)
    _try_other_futures(case, bars, walked(case, bars), lambda changed: walked(case, changed, check=False), 1)


def _try_other_futures(case, bars, result, run_on, count=3):
    """The moments are those of deals, since a leak shows most just as an order fills."""
    assume(len(result.deals), "no deals")
    random = Random(case.seed)
    for moment in random.choices(list(result.deals["time"]), k=count):
        other = run_on(another_future(case.market, bars, moment, random.randrange(10**6)))
        has_pending = any(one.orders[["limit", "stop"]].notna().any(axis=None) for one in (result, other))
        expected, got = (_known_by(moment, one, case.market, bars, has_pending) for one in (result, other))
        for what, table in expected.items():
            same_rows(table, got[what], f"With other prices after {moment}, the {what}")


def _known_by(moment, result, market, bars, has_pending):
    orders, deals = result.orders, result.deals
    # A deal has the time at which its bar opened. Only a market order's is sure to have been made then.
    lengths = pd.to_timedelta([LENGTHS[market.finest(symbol)] for symbol in deals["symbol"]])
    at_the_open = (deals["reason"] == "signal") & (not has_pending)
    known = {
        "orders": orders.loc[orders["time"] <= moment, _ORDER],
        "deals": deals.loc[
            (deals["time"] + lengths <= moment) | (at_the_open & (deals["time"] <= moment)), _DEAL
        ],
    }
    if (forecasts := result.predictions) is not None:
        ends = forecasts["time"] + LENGTHS[market.timeframe]
        made = ends <= moment
        for symbol, own in bars.items():
            # A finer bar that straddles the end of a longer one keeps that one open.
            first_open = own.index[market.closings(symbol, own) > moment].min()
            made &= ~((forecasts["symbol"] == symbol) & (first_open < ends))
        known["forecasts"] = forecasts.loc[made, ["time", "symbol", "score"]]
    return known
